"""Views and assembly, as slices, pads and joins wherever those can say it: XLA fuses them into loops."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from ppl_logp.compiler.tensor.node import Shape
from ppl_logp.compiler.tensor.views import Index, Step

_MOST_PADDED = 16
"""Each padded piece costs a pass over the whole result, so more pieces are scattered."""


def _is_diagonal(index: Index) -> bool:
    drivers = [position.axis for position in index if position.axis >= 0]
    return len(set(drivers)) < len(drivers)


def _positions(shape: Shape, index: Index) -> tuple[Any, ...]:
    return tuple(
        p.start + p.step * lax.broadcasted_iota(jnp.int64, shape, p.axis) if p.axis >= 0 else p.start
        for p in index
    )


def _span(shape: Shape, position: Step) -> tuple[int, int, int]:
    """The least position, one past the greatest, and the stride between them."""
    last = position.start + (position.step * (shape[position.axis] - 1) if position.axis >= 0 else 0)
    return min(position.start, last), max(position.start, last) + 1, abs(position.step) or 1


def view(array: Any, shape: Shape, index: Index) -> Any:
    if _is_diagonal(index):
        return array.at[_positions(shape, index)].get(mode="promise_in_bounds")
    if index:
        array = lax.slice(array, *zip(*(_span(shape, position) for position in index), strict=True))
    array = lax.rev(array, [k for k, position in enumerate(index) if position.step < 0])
    order = sorted(range(len(index)), key=lambda k: index[k].axis)
    drivers = [index[k].axis for k in order if index[k].axis >= 0]
    array = array.transpose(order).reshape([shape[axis] for axis in drivers])
    return lax.broadcast_in_dim(array, shape, drivers)


def _block(piece: Any, index: Index) -> Any:
    """The piece with the axes of the whole, each in rising order."""
    drivers = [position.axis for position in index if position.axis >= 0]
    turned = piece.transpose([*drivers, *(axis for axis in range(piece.ndim) if axis not in drivers)])
    block = turned.reshape([piece.shape[p.axis] if p.axis >= 0 else 1 for p in index])
    return lax.rev(block, [k for k, position in enumerate(index) if position.step < 0])


def _joined(shape: Shape, pieces: Sequence[Any], places: Sequence[Index]) -> Any:
    """The whole, if the pieces fill it one after another along one axis."""
    spans = [[_span(piece.shape, p) for p in index] for piece, index in zip(pieces, places, strict=True)]
    axes = {axis for span in spans for axis, n in enumerate(shape) if span[axis] != (0, n, 1)}
    if len(axes) != 1 or any(map(_is_diagonal, places)):
        return None
    [axis] = axes
    order = sorted(range(len(pieces)), key=lambda k: spans[k][axis])
    starts, ends, strides = zip(*(spans[k][axis] for k in order), strict=True)
    if (*starts, shape[axis]) != (0, *ends) or set(strides) != {1}:
        return None
    return jnp.concatenate([_block(pieces[k], places[k]) for k in order], axis)


def _padded(shape: Shape, piece: Any, index: Index) -> Any:
    spans = [_span(piece.shape, position) for position in index]
    margins = [(start, n - end, stride - 1) for (start, end, stride), n in zip(spans, shape, strict=True)]
    return lax.pad(_block(piece, index), jnp.zeros((), piece.dtype), margins)


def assemble(shape: Shape, pieces: Sequence[Any], places: Sequence[Index]) -> Any:
    if (whole := _joined(shape, pieces, places)) is not None:
        return whole
    pairs = list(zip(pieces, places, strict=True))
    pads = [len(pieces) <= _MOST_PADDED and not _is_diagonal(index) for index in places]
    padded = [_padded(shape, *pair) for pair, is_padded in zip(pairs, pads, strict=True) if is_padded]
    whole = functools.reduce(operator.add, padded) if padded else jnp.zeros(shape, pieces[0].dtype)
    if rest := [pair for pair, is_padded in zip(pairs, pads, strict=True) if not is_padded]:
        axes = zip(
            *([jnp.broadcast_to(p, x.shape).ravel() for p in _positions(x.shape, at)] for x, at in rest),
            strict=True,
        )
        values = jnp.concatenate([x.ravel() for x, _ in rest])
        whole = whole.at[tuple(map(jnp.concatenate, axes))].add(values, mode="promise_in_bounds")
    return whole
