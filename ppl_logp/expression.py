"""The base of the tensors that have an `eval` of their own."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

__all__ = ["Expression"]


def _inherited(name: str) -> Callable[..., Any]:
    plain = getattr(TensorVariable, name)

    def method(self: "Expression", *args: Any, **kwargs: Any) -> Any:
        return self.adopt(plain(self, *args, **kwargs))

    return method


class Expression(TensorVariable):
    """An ordinary tensor whose arithmetic, slices and reductions are of its own class again."""

    __add__, __sub__, __mul__, __truediv__ = map(_inherited, ("__add__", "__sub__", "__mul__", "__truediv__"))
    __radd__, __rsub__, __rmul__ = map(_inherited, ("__radd__", "__rsub__", "__rmul__"))
    __rtruediv__, __pow__, __rpow__ = map(_inherited, ("__rtruediv__", "__pow__", "__rpow__"))
    __matmul__, __rmatmul__, dot = map(_inherited, ("__matmul__", "__rmatmul__", "dot"))
    __getitem__, __neg__, __abs__ = map(_inherited, ("__getitem__", "__neg__", "__abs__"))
    sum, mean, cumsum, exp, log, sqrt = map(_inherited, ("sum", "mean", "cumsum", "exp", "log", "sqrt"))
    reshape, flatten, transpose = map(_inherited, ("reshape", "flatten", "transpose"))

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
