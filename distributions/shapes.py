"""Shapes whose lengths are integers where they are fixed, and scalar tensors where they follow data."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from ppl_logp.graph.source import names_behind

Shape = tuple[Any, ...]


def shape_of(tensor: TensorVariable | np.ndarray) -> Shape:
    if isinstance(tensor, np.ndarray):
        return tensor.shape
    return tuple(tensor.shape[axis] if n is None else n for axis, n in enumerate(tensor.type.shape))


def static_shape(shape: Shape) -> tuple[int | None, ...]:
    return tuple(None if isinstance(n, Variable) else n for n in shape)


def format_shape(shape: Shape) -> str:
    return str(static_shape(shape)).replace("None", "?")


def describe_tensor(tensor: TensorVariable) -> str:
    """Its name, or the nearest names behind it: "an expression of 'a', 'b'"."""
    if tensor.name:
        return repr(tensor.name)
    names = ", ".join(map(repr, names_behind([tensor])))
    return f"an expression of {names}" if names else "an array"


def as_shape(shape: Any, label: str) -> Shape:
    """Read a user's `shape=` or `size=`: a length, a sequence of lengths, or a tensor's `.shape`."""
    is_single = not np.iterable(shape) if not isinstance(shape, Variable) else shape.ndim == 0
    lengths = []
    for n in [shape] if is_single else shape:
        if isinstance(n, Constant):
            n = n.data
        if isinstance(n, Variable):
            if n.ndim != 0 or np.dtype(n.dtype).kind not in "iu":
                raise TypeError(f"{label} must hold whole numbers, but holds {n} of type {n.type}")
            lengths.append(n)
            continue
        try:
            lengths.append(operator.index(n))
        except TypeError:
            hint = "; names of dimensions go in dims=" if isinstance(n, str) else ""
            raise TypeError(f"{label} must hold whole numbers, but is {shape!r}{hint}") from None
        if n < 0:
            raise ValueError(f"{label} cannot hold a negative length, but is {shape!r}")
    return tuple(lengths)


def broadcast_shapes(shapes: Mapping[str, Shape], label: str) -> Shape:
    """Broadcast named shapes together. Fixed lengths that disagree raise a ValueError that lists them."""
    result = []
    for axis in range(-max(map(len, shapes.values()), default=0), 0):
        lengths = [shape[axis] for shape in shapes.values() if len(shape) >= -axis]
        fixed = {n for n in lengths if not isinstance(n, Variable)} - {1}
        if len(fixed) > 1:
            listed = ", ".join(f"{name} {format_shape(shape)}" for name, shape in shapes.items() if shape)
            raise ValueError(f"the shapes in {label} do not broadcast together: {listed}")
        varying = [n for n in lengths if isinstance(n, Variable)]
        result.append(fixed.pop() if fixed else reduce(_broadcast_lengths, varying) if varying else 1)
    return tuple(result)


def _broadcast_lengths(a: TensorVariable, b: TensorVariable) -> TensorVariable:
    return pt.switch(pt.eq(a, 1), b, a)


def fits_into(shape: Shape, target: Shape) -> bool:
    """Whether `shape` broadcasts to `target`, as far as fixed lengths can tell."""
    pairs = zip(static_shape(shape)[::-1], static_shape(target)[::-1], strict=False)
    return len(shape) <= len(target) and all(n in (None, 1) or m in (None, n) for n, m in pairs)


def with_last_lengths(tensor: TensorVariable, lengths: tuple[int | None, ...], label: str) -> TensorVariable:
    """`tensor`, checked to end in `lengths`: now if its own are fixed, else once they are known."""
    own = tensor.type.shape[max(tensor.ndim - len(lengths), 0) :]
    complaint = f"{label} must have a shape that ends in {format_shape(lengths)}"
    pairs = list(zip(own, lengths, strict=False))
    if len(own) < len(lengths) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise ValueError(f"{complaint}, but has shape {format_shape(tensor.type.shape)}")
    if all(wanted in (None, length) for length, wanted in pairs):
        return tensor
    tests = [pt.eq(tensor.shape[axis], n) for axis, n in enumerate(lengths, -len(lengths)) if n is not None]
    checked = CheckAndRaise(ValueError, complaint)(tensor, *tests)
    return pt.specify_shape(checked, (None,) * (tensor.ndim - len(lengths)) + lengths)
