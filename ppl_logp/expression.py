"""The base of our own tensors, which have an `eval`, and whose operators name what does not fit."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable, as_tensor_variable

from ppl_logp.distributions.placeholders import array_for, holds_placeholders, tensor_behind
from ppl_logp.distributions.shapes import describe_tensor, format_shape, shape_of

__all__ = ["Expression", "describe_operand"]


def describe_operand(tensor: TensorVariable) -> str:
    return f"{describe_tensor(tensor)} with shape {format_shape(shape_of(tensor))}"


def _inherited(name: str) -> Callable[..., Any]:
    plain = getattr(TensorVariable, name)

    def method(self: "Expression", *args: Any, **kwargs: Any) -> Any:
        return self.adopt(plain(self, *args, **kwargs))

    return method


def _operator(name: str, symbol: str, reflected: bool = False) -> Callable[..., Any]:
    plain = getattr(TensorVariable, name)

    def method(self: "Expression", other: Any) -> Any:
        if holds_placeholders(other):
            other = tensor_behind(other)
        try:
            return self.adopt(plain(self, other))
        except ValueError:
            pass
        # If the fault lies in the operand itself, converting it raises that again.
        operands = (self, as_tensor_variable(other))
        x, y = map(describe_operand, operands[::-1] if reflected else operands)
        raise ValueError(f"the shapes in x {symbol} y do not fit together: x is {x}, and y is {y}")

    return method


def _both_ways(name: str, symbol: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(f"__{name}__", symbol), _operator(f"__r{name}__", symbol, reflected=True)


class Expression(TensorVariable):
    """An ordinary tensor whose arithmetic, slices and reductions are of its own class again."""

    __add__, __radd__ = _both_ways("add", "+")
    __sub__, __rsub__ = _both_ways("sub", "-")
    __mul__, __rmul__ = _both_ways("mul", "*")
    __truediv__, __rtruediv__ = _both_ways("truediv", "/")
    __floordiv__, __rfloordiv__ = _both_ways("floordiv", "//")
    __mod__, __rmod__ = _both_ways("mod", "%")
    __pow__, __rpow__ = _both_ways("pow", "**")
    __matmul__, __rmatmul__ = _both_ways("matmul", "@")
    __lt__, __le__ = _operator("__lt__", "<"), _operator("__le__", "<=")
    __gt__, __ge__ = _operator("__gt__", ">"), _operator("__ge__", ">=")
    dot = _operator("dot", "@")
    __getitem__, __neg__, __abs__ = map(_inherited, ("__getitem__", "__neg__", "__abs__"))
    sum, mean, cumsum, exp, log, sqrt = map(_inherited, ("sum", "mean", "cumsum", "exp", "log", "sqrt"))
    reshape, flatten, transpose = map(_inherited, ("reshape", "flatten", "transpose"))

    @property
    def __array__(self) -> Callable[..., np.ndarray]:
        # Were it there for every caller, np.exp(x) and np.array([x, y]) would take the tensor apart.
        if (method := array_for(self, sys._getframe(1))) is None:
            raise AttributeError("a tensor has no __array__")
        return method

    @property
    def T(self) -> TensorVariable:
        return self.adopt(super().T)

    @classmethod
    def adopt(cls, result: Any) -> Self:
        """Make a computed tensor one of this class, unless it has a special class already."""
        if type(result) is TensorVariable and result.owner is not None:
            result.__class__ = cls
        return result

    def _givens(self, inputs_to_values: Mapping[Any, Any] | None) -> dict[Variable, Any]:
        """The argument of `eval`, in which a key is a variable or its name."""
        return {self._find(key): value for key, value in (inputs_to_values or {}).items()}

    def _find(self, key: Any) -> Variable:
        if not isinstance(key, str):
            return key
        found = [x for x in ancestors([self]) if x.name == key]
        if len(found) != 1:
            raise ValueError(f"this expression has {len(found) or 'no'} variables named {key!r}")
        return found[0]
