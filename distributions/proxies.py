"""Carrying a tensor through the operators that pandas and xarray do not hand over to it.

`frame @ beta` and `data_array * slope` ask the tensor for an array. They get one of proxies, each
standing for one element of the result, and return a container of those. Proxies record the arithmetic
done on them, and `tensor_behind` replays it on the whole tensor.
"""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.arrays import as_array
from ppl_logp.distributions.shapes import describe_tensor

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow)
_SELECTED = "its rows are selected, reordered or replaced"
_COMBINED = "its rows are combined with each other, or with other rows"
_WAY_OUT = "Write ppl.math.dot(X, b) for X @ b, or put the variable first, as in b * x."


class _Source(NamedTuple):
    tensor: TensorVariable
    shape: tuple[int, ...]


def _recorded(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    # np.dot mishandles an exception from its elements, so a refusal waits until the result is used.
    def method(self: "_Proxy", *others: Any) -> Any:
        kind = type(others[0]) if others else None
        if kind is _Coefficient:
            return NotImplemented
        if kind is _Proxy and others[0].position != self.position:
            return _Proxy(self.source, _COMBINED)
        operands = (*others, self) if reflected else (self, *others)
        return _Proxy(self.source, self.position, function, operands)

    return method


class _Proxy:
    """The element of `source` at a flat position or, given `function`, that function of `operands`.

    One that stands for no single element has, for its position, the reason why.
    """

    __slots__ = ("function", "operands", "position", "source")

    def __init__(
        self, source: _Source, position: int | str, function: Any = None, operands: tuple = ()
    ) -> None:
        self.source, self.position, self.function, self.operands = source, position, function, operands

    __add__, __sub__, __mul__, __truediv__, __pow__ = map(_recorded, _ARITHMETIC)
    __radd__, __rsub__, __rmul__, __rtruediv__, __rpow__ = (_recorded(f, True) for f in _ARITHMETIC)
    __neg__, __abs__ = _recorded(operator.neg), _recorded(operator.abs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """On an array of objects, a NumPy ufunc calls the method of its own name."""
        if not (isinstance(vars(np).get(name), np.ufunc) and hasattr(pt, name)):
            raise AttributeError(name)
        return partial(_recorded(getattr(pt, name)), self)

    def refuse(self, reason: str) -> NoReturn:
        raise TypeError(
            f"pandas or xarray holds {describe_tensor(self.source.tensor)} element by element, "
            f"and cannot carry it when {reason}. {_WAY_OUT}"
        )

    def _refuse_value(self, *_: Any) -> NoReturn:
        self.refuse("it is compared, rounded or taken for a number")

    __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __float__ = __int__ = _refuse_value
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __floor__ = __ceil__ = __round__ = _refuse_value

    def __repr__(self) -> str:
        # Some of pandas's own errors, such as that of mean(), show only this.
        return f"<element of {describe_tensor(self.source.tensor)}; for a tensor, write ppl.math.dot(X, b)>"


class _Coefficient:
    """What `np.dot` multiplies and adds in a tensor's place. Only the last term of each sum counts."""

    def __init__(self, results: Iterator[Any] | None = None) -> None:
        self.results = results

    def __rmul__(self, weight: Any) -> Any:
        return self if self.results is None else next(self.results)

    def __add__(self, later: Any) -> Any:
        return later


def _proxies(tensor: TensorVariable, shape: tuple[int, ...]) -> np.ndarray:
    source = _Source(tensor, shape)
    return np.fromiter((_Proxy(source, i) for i in range(math.prod(shape))), object).reshape(shape)


def _present_shape(tensor: TensorVariable) -> tuple[int, ...]:
    return tuple(tensor.shape.eval().tolist()) if None in tensor.type.shape else tensor.type.shape


def _coefficients(table: Any, tensor: TensorVariable) -> np.ndarray:
    """An array for which `np.dot(table, array)` is the proxies of `table @ tensor`."""
    name = describe_tensor(tensor)
    if tensor.ndim > 2:
        raise TypeError(f"pandas cannot multiply by {name}, which has {tensor.ndim} axes. {_WAY_OUT}")
    weights = tensor_behind(table) if holds_proxies(table) else as_array(table, f"X in X @ {name}")
    product = weights @ tensor
    columns = _present_shape(tensor)[1:] if tensor.ndim == 2 else ()
    if product.ndim == 0:
        results: Any = [[product]]  # pandas returns a lone item as it is.
    else:
        results = _proxies(product, table.shape[:-1] + columns).reshape(-1, math.prod(columns)).T
    array = np.full((table.shape[-1], len(results)), _Coefficient())
    array[-1:] = [_Coefficient(iter(column)) for column in results]
    return array.reshape(len(array), *columns)


def array_for(tensor: TensorVariable, caller: FrameType) -> Callable[..., np.ndarray] | None:
    """The `__array__` method that `tensor` shows to `caller`. To all but these two, it has none."""
    library = caller.f_globals.get("__name__", "").partition(".")[0]
    if library == "pandas" and caller.f_code.co_name == "dot":
        table = caller.f_locals["self"]
        return lambda *_, **__: _coefficients(table, tensor)
    if library == "xarray":
        return lambda *_, **__: _proxies(tensor, _present_shape(tensor))
    return None


def holds_proxies(value: Any) -> bool:
    if type(value) is _Proxy:
        return True
    if not hasattr(value, "__array__"):
        return False
    dtypes = [value.dtype] if hasattr(type(value), "dtype") else getattr(value, "dtypes", ())
    return any(x is np.dtype(object) for x in dtypes) and _Proxy in map(type, np.asarray(value).flat)


def tensor_behind(value: Any) -> TensorVariable:
    """The tensor that an array or a container of proxies stands for."""
    array = np.asarray(value)
    items = array.ravel().tolist()
    first = next(item for item in items if type(item) is _Proxy)
    positions = [getattr(item, "position", None) for item in items]
    if positions != list(range(len(items))):
        first.refuse(next((x for x in positions if isinstance(x, str)), _SELECTED))
    return first.source.tensor.adopt(_replay(items, array.shape, first))


def _replay(items: list[Any], shape: tuple[int, ...], witness: _Proxy) -> TensorVariable:
    """Do to whole tensors what was done to every one of `items`."""
    first = items[0]
    if _Proxy not in (kinds := set(map(type, items))):
        if any(issubclass(kind, TensorVariable) for kind in kinds):
            witness.refuse("each of its rows meets a whole tensor")
        is_uniform = all(item is first for item in items)
        numbers = np.fromiter(items, object).reshape(shape)
        array = as_array(numbers, f"What is combined with {describe_tensor(witness.source.tensor)}")
        return pt.constant(array.flat[0] if is_uniform else array)
    if len(kinds) > 1 or any(x.source is not first.source or x.function is not first.function for x in items):
        witness.refuse("its rows are not all treated alike")
    if first.function is not None:
        columns = ([item.operands[i] for item in items] for i in range(len(first.operands)))
        return first.function(*(_replay(column, shape, witness) for column in columns))
    tensor, whole = first.source
    if len(items) != math.prod(whole):
        witness.refuse(_SELECTED)
    return tensor if shape == whole else tensor.reshape(shape)
