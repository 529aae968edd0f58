"""The one conversion of user input into a float64, int64 or bool tensor."""

import functools
from abc import ABC
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.type import TensorType
from pytensor.tensor.variable import TensorConstant, TensorVariable

from ppl_logp.distributions.arrays import as_array, library_of
from ppl_logp.distributions.context import open_models
from ppl_logp.distributions.proxies import holds_proxies, tensor_behind
from ppl_logp.distributions.shapes import describe_tensor
from ppl_logp.graph.dtypes import require_float64, wide_outputs, widen
from ppl_logp.graph.walk import ordered_nodes
from ppl_logp.messages import warn

# Each variable met so far -> its wide form, or None if it needs none. Walks stop here, so that
# building a model costs time in proportion to its size.
_wide: WeakKeyDictionary[Variable, Variable | None] = WeakKeyDictionary()


class TensorLike:
    """The base of our own classes that PyTensor converts to a tensor."""


def as_tensor(value: Any, label: str) -> TensorVariable:
    """Convert a literal, list, array, data frame, column or expression. `label` names it in errors.

    The result shares no memory with the user's arrays, and none of the arithmetic behind it is
    narrower than 64 bits. Missing values become NaN.
    """
    require_float64()
    if holds_proxies(value):
        value = tensor_behind(value)
    if isinstance(value, Variable | TensorLike):
        return widen(_own_wide_graph(pt.as_tensor_variable(value)))
    if _holds_variables(value):
        if not isinstance(value, np.ndarray):
            return pt.stack([as_tensor(item, label) for item in value])
        if _looks_looped(value):
            warn(
                f"{label} is a NumPy array that has {describe_tensor(value.flat[0])}, whole, in each "
                "element. np.dot, np.multiply and the like take a variable for one number: "
                "use operators or ppl.math instead."
            )
        return as_tensor(value.tolist(), label)
    array = as_array(value, label)
    array.flags.writeable = False
    constant = TensorConstant(TensorType(array.dtype.name, array.shape), array)
    _wide[constant] = None
    return constant


def as_float(value: Any, label: str = "value") -> TensorVariable:
    """User input as a float64 tensor, so that no formula meets integer or boolean arithmetic."""
    tensor = value if isinstance(value, TensorVariable) else as_tensor(value, label)
    if tensor.dtype == "float64":
        return tensor
    if tensor.dtype.startswith("complex"):
        raise TypeError(f"{label} must be real, not {tensor.dtype}")
    if isinstance(tensor, TensorConstant):
        return pt.constant(tensor.data.astype(np.float64), name=tensor.name, dtype="float64")
    return tensor.astype("float64")


def _looks_looped(array: np.ndarray) -> bool:
    """Whether every element is one operation on one variable that has axes, as NumPy's own loops give."""
    if array.size < 2 or not all(isinstance(x, TensorVariable) and x.ndim and x.owner for x in array.flat):
        return False
    first, last = array.flat[0], array.flat[-1]
    is_alike = first.owner.op == last.owner.op and describe_tensor(first) == describe_tensor(last)
    return is_alike and isinstance(first.owner.op, Elemwise) and not first.name


def _holds_variables(value: Any) -> bool:
    if holds_proxies(value):
        return True
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(isinstance(item, Variable) for item in value.flat)
    return isinstance(value, list | tuple) and any(
        isinstance(item, Variable | TensorLike) or _holds_variables(item) for item in value
    )


def _take_copy(root: Variable) -> None:
    """Read-only, since compiled code would not see a change."""
    if isinstance(root, TensorConstant) and type(root.type) is TensorType:
        root.data = np.array(root.data, order="C")
        root.data.flags.writeable = False
    elif isinstance(root, TensorConstant):
        root.data = root.data.copy()


def _copy_inner_arrays(node: Apply) -> None:
    """The body of a scan holds the arrays that it closes over."""
    if isinstance(node.op, HasInnerGraph):
        for variable in ancestors(node.op.inner_outputs):
            _take_copy(variable)
            if variable.owner is not None:
                _copy_inner_arrays(variable.owner)


def _own_wide_graph(root: Variable) -> Variable:
    """Give an expression its own copy of each array, and redo its narrow arithmetic in 64 bits.

    PyTensor wraps an array without copying it, and version 3.0 types `5.0` as float32 and `5` as int8.
    """

    def wide_form(variable: Variable) -> Variable:
        if variable not in _wide:
            _take_copy(variable)
        known = _wide.setdefault(variable, None)
        return variable if known is None else known

    for node in ordered_nodes([root], _wide):
        _copy_inner_arrays(node)
        outputs = wide_outputs(node, list(map(wide_form, node.inputs)))
        for old, new in zip(node.outputs, outputs, strict=True):
            _wide[old] = None if new is old else new
            _wide.setdefault(new, None)
    return wide_form(root)


#: PyTensor has no public way to teach `as_tensor` a type. PyMC registers its own here too.
CONVERSIONS = pt._as_tensor_variable


class _ForeignArray(ABC):  # noqa: B024
    """Every pandas, polars and xarray container, recognised without importing those libraries."""

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        return hasattr(kind, "__array__") and any(
            library_of(base) in ("pandas", "polars", "xarray") for base in kind.__mro__
        )


# PyTensor knows none of these types, so `pt.exp(slope) * frame["x"]` gains a meaning and nothing loses one.
@CONVERSIONS.register(_ForeignArray)
def _convert(value: Any, name: str | None = None, ndim: int | None = None, **options: Any) -> TensorVariable:
    column = getattr(value, "name", None)
    if name is None and isinstance(column, str) and column:
        name = column
    try:
        if _holds_variables(value):
            return as_tensor(value, "An operand")
        array = as_array(value, f"The column {name!r}" if name else "An operand")
    except TypeError as error:
        # Operators answer a TypeError by trying the other operand, which would bury the message.
        raise ValueError(str(error)) from None
    return pt.constant(array, name=name, ndim=ndim, dtype=options.get("dtype"))


def _is_refused_by_pytensor(array: np.ndarray) -> bool:
    kind = array.dtype
    is_plain = kind.kind == "c" or (kind.kind in "biuf" and kind.isnative and kind.itemsize <= 8)
    return not is_plain or isinstance(array, np.ma.MaskedArray)


def as_operand(value: Any, partner: TensorVariable) -> Any:
    """What `partner` is combined with, converted wherever PyTensor's own way would not do."""
    if isinstance(value, list | str) or holds_proxies(value):  # PyTensor would bury their errors.
        return as_tensor(value, f"What is combined with {describe_tensor(partner)}")
    if isinstance(value, np.ndarray):
        needs_us = _is_refused_by_pytensor(value) or (value.dtype == np.uint64 and (value >= 2**63).any())
        return _convert(value) if needs_us else value
    # PyMC registers a conversion of its own for pandas, which drops the column's name.
    return _convert(value) if isinstance(value, _ForeignArray) else value


@functools.cache
def accept_all_arrays() -> None:
    """Let PyTensor take masked, object and byte-swapped arrays whenever one of our models is open.

    Our own tensors need no such hook. `pt.exp(slope) * masked_array` does, as none of our code runs in it.
    """
    plain = CONVERSIONS.dispatch(np.ndarray)

    @CONVERSIONS.register(np.ndarray)
    def convert(value: np.ndarray, *args: Any, **options: Any) -> TensorVariable:
        is_ours = open_models.get() and _is_refused_by_pytensor(value)
        return (_convert if is_ours else plain)(value, *args, **options)


# Without this, `series * expression` multiplies the expression by each row in turn.
TensorVariable.__pandas_priority__ = 5000
