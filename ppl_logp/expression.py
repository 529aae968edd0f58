"""The base of our own tensors, which have an `eval`, and whose operators name what does not fit."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable, as_tensor_variable

from ppl_logp.distributions.arrays import library_of
from ppl_logp.distributions.inputs import as_operand, as_tensor
from ppl_logp.distributions.proxies import array_for
from ppl_logp.distributions.shapes import describe_tensor, format_shape, shape_of
from ppl_logp.graph.dtypes import with_numpy_types


def describe_operand(tensor: TensorVariable) -> str:
    return f"{describe_tensor(tensor)} with shape {format_shape(shape_of(tensor))}"


def sparse_product(a: Any, b: Any) -> TensorVariable | None:
    """a @ b if either is a SciPy sparse matrix, and otherwise None."""
    if "scipy" not in (library_of(type(a)), library_of(type(b))):
        return None
    from pytensor import sparse
    from scipy.sparse import csr_matrix, issparse

    def operand(x: Any) -> Any:
        if issparse(x):
            return sparse.as_sparse_variable(csr_matrix(x, dtype=np.float64, copy=True))
        return as_tensor(x, "What a sparse matrix multiplies")

    return sparse.dot(operand(a), operand(b))


def _inherited(name: str) -> Callable[..., Any]:
    plain = getattr(TensorVariable, name)

    def method(self: "Expression", *args: Any, **kwargs: Any) -> Any:
        return self.adopt(plain(self, *args, **kwargs))

    return method


def _on_counts(name: str) -> Callable[..., Any]:
    """Of booleans, PyTensor would declare the result a boolean or a float32, and build on that."""
    method = _inherited(name)
    return lambda x, *args, **options: method(x.astype("int64") if x.dtype == "bool" else x, *args, **options)


def _count_or_mask(index: TensorVariable) -> TensorVariable:
    return with_numpy_types([index])[0] if index.dtype == "bool" else index


def _operator(name: str, symbol: str, reflected: bool = False) -> Callable[..., Any]:
    plain = getattr(TensorVariable, name)

    def method(self: "Expression", other: Any) -> Any:
        def in_order(x: Any) -> tuple[Any, Any]:
            return (x, self) if reflected else (self, x)

        if symbol == "@" and (product := sparse_product(*in_order(other))) is not None:
            return self.adopt(product)
        other = as_operand(other, self)
        try:
            return self.adopt(plain(self, other))
        except ValueError:
            pass
        # If the fault lies in the operand itself, converting it raises that again.
        x, y = map(describe_operand, in_order(as_tensor_variable(other)))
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
    __neg__, __abs__ = _inherited("__neg__"), _inherited("__abs__")
    sum, mean, prod, max, min, std, var = map(_inherited, ("sum", "mean", "prod", "max", "min", "std", "var"))
    cumsum, cumprod, exp, log, sqrt = map(_on_counts, ("cumsum", "cumprod", "exp", "log", "sqrt"))
    reshape, flatten, transpose = map(_inherited, ("reshape", "flatten", "transpose"))
    squeeze, dimshuffle, astype, clip = map(_inherited, ("squeeze", "dimshuffle", "astype", "clip"))

    def __getitem__(self, key: Any) -> TensorVariable:
        parts = key if isinstance(key, tuple) else (key,)
        index = tuple(_count_or_mask(x) if isinstance(x, TensorVariable) else x for x in parts)
        return self.adopt(super().__getitem__(index if isinstance(key, tuple) else index[0]))

    def __iter__(self) -> Iterator[TensorVariable]:
        """PyTensor unpacks only vectors."""
        if self.ndim > 1 and (rows := self.type.shape[0]) is not None:
            return (self[k] for k in range(rows))
        return super().__iter__()

    @property
    def __array__(self) -> Callable[..., np.ndarray]:
        # `frame @ beta` and `data_array * slope` never defer to us: they call np.asarray on the tensor. So do
        # np.exp(x) and np.array([x, y]), which must not take it apart. Only the caller tells the two apart.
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
