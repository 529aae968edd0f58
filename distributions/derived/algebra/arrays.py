"""Pieces that whole arrays make: rearranged or joined."""

from collections.abc import Callable, Sequence
from itertools import accumulate, zip_longest
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Tails
from ppl_logp.distributions.derived.algebra import numbers
from ppl_logp.distributions.derived.algebra.graphs import Underivable
from ppl_logp.distributions.derived.algebra.numbers import Bound, folded, tensor
from ppl_logp.distributions.derived.algebra.pieces import Law, Piece
from ppl_logp.distributions.shapes import Shape, broadcast_shapes, shape_of
from ppl_logp.graph.walk import among

Function = Callable[[TensorVariable], TensorVariable]


def spread(x: Any, shape: Shape) -> TensorVariable:
    """`x`, broadcast so that its last axes have `shape`."""
    x = tensor(x)
    own, leading = shape_of(x), max(x.ndim - len(shape), 0)
    if x.ndim >= len(shape) and 1 not in x.type.shape[leading:]:
        return x
    return pt.broadcast_to(x, broadcast_shapes({"the value": own, "the variable": shape}, "a density"))


def at_value(outputs: Sequence[Any], stand_in: Variable, value: TensorVariable) -> list[TensorVariable]:
    """Graphs of `stand_in`, at a value that may have more axes."""
    return vectorize_graph(list(map(tensor, outputs)), {stand_in: value})


def _of_bounds(change: Function, bounds: Sequence[Bound]) -> numbers.Bounds:
    lower, upper = (x if isinstance(x, float) else folded(change(x)) for x in bounds)
    return lower, upper


def without(stand_ins: Sequence[Variable], bounds: numbers.Bounds) -> tuple[numbers.Bounds, bool]:
    """The bounds that do not depend on `stand_ins`, and whether any does."""
    moves = [isinstance(x, Variable) and bool(among([x], set(stand_ins))) for x in bounds]
    return (-np.inf if moves[0] else bounds[0], np.inf if moves[1] else bounds[1]), any(moves)


class Moved(Piece):
    """The elements of `base` in other places: `there` takes an array to its layout, and `back` to ours."""

    def __init__(self, base: Piece, there: Function, back: Function) -> None:
        self.base, self.there, self.back, self.bounds = base, there, back, _of_bounds(back, base.bounds)
        self.take_after(base)

    def logp(self, value: TensorVariable) -> TensorVariable:
        return self.back(self.base.logp(self.there(value)))

    def tails(self, value: TensorVariable, closed: bool) -> Tails:
        below, above = self.base.tails(self.there(value), closed)
        return self.back(below), self.back(above)

    def nearest(self, value: TensorVariable) -> TensorVariable:
        return self.back(self.base.nearest(self.there(value)))

    def point(self) -> TensorVariable:
        return self.back(self.base.point())

    def constrain(self, u: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        value, log_jacobian = self.base.constrain(self.there(u))
        return self.back(value), self.back(log_jacobian)

    def release(self, value: TensorVariable) -> TensorVariable:
        return self.back(self.base.release(self.there(value)))


def transposed(order: Sequence[Any], ndim: int) -> tuple[Function, Function]:
    """For `Moved`, of a DimShuffle. A new axis goes among the leading ones, where a value may be longer."""
    new = [place for place, axis in enumerate(order) if axis == "x"]

    def shuffle(x: TensorVariable, count: int, pattern: Sequence[Any]) -> TensorVariable:
        lead = (x := pt.atleast_Nd(x, n=count)).ndim - count
        return x.dimshuffle(*range(lead), *(axis if axis == "x" else lead + axis for axis in pattern))

    there = [*new, *(order.index(axis) if axis in order else "x" for axis in range(ndim))]
    back = [new.index(place) if axis == "x" else len(new) + axis for place, axis in enumerate(order)]
    return lambda x: shuffle(x, len(order), there), lambda x: shuffle(x, len(new) + ndim, back)


def picked(places: TensorVariable, shape: Shape) -> tuple[Function, Function]:
    """For `Moved`, where `places` holds the flat position of each element in an array of `shape`."""
    size = pt.prod(pt.as_tensor(shape, dtype="int64", ndim=1))

    def flat(x: TensorVariable, own: Shape, length: Any) -> tuple[TensorVariable, Shape]:
        lead = shape_of(x := spread(x, own))[: x.ndim - len(own)]
        return x.reshape((*lead, length)), lead

    def there(x: TensorVariable) -> TensorVariable:
        x, lead = flat(x, shape_of(places), places.size)
        return pt.zeros((*lead, size))[..., places.ravel()].set(x).reshape((*lead, *shape))

    return there, lambda x: flat(x, shape, size)[0][..., places]


class Joined(Piece):
    """Pieces side by side along a negative `axis`. None has no mass."""

    def __init__(self, parts: Sequence[Piece | None], shapes: Sequence[Shape], axis: int) -> None:
        self.parts, self.shapes, self.axis = parts, shapes, axis
        self.take_after(*(present := [x for x in parts if x is not None]))
        if axis >= -self.event_ndim or any(x.event_ndim != self.event_ndim for x in present):
            raise Underivable(f"concatenate can put the draws of {self.tied_by} only beside others like them")
        ends = [(np.inf, -np.inf) if x is None else x.bounds for x in parts]
        lower, upper = (self._bound([x[side] for x in ends]) for side in (0, 1))
        self.bounds = lower, upper

    def _bound(self, ends: list[Bound]) -> Bound:
        is_shared = all(isinstance(x, float) and x == ends[0] for x in ends)
        return ends[0] if is_shared else folded(self.join(ends))

    def join(self, arrays: Sequence[Any]) -> TensorVariable:
        return pt.concatenate(list(map(spread, arrays, self.shapes)), axis=self.axis)

    def _each(self, value: TensorVariable, method: Callable[..., Any], count: int, lost: int = 0) -> Any:
        """The `count` results of a method, for every part's slice of `value`. They lack `lost` last axes."""
        results = []
        for part, x in zip(self.parts, slices(value, self.shapes, self.axis), strict=True):
            found = [-np.inf] * count if part is None else method(part, x)
            results.append([spread(each, shape_of(x)[: x.ndim - lost]) for each in found])
        return tuple(pt.concatenate(column, axis=self.axis + lost) for column in zip(*results, strict=True))

    def logp(self, value: TensorVariable) -> TensorVariable:
        return self._each(value, lambda part, x: [part.logp(x)], 1, self.event_ndim)[0]

    def tails(self, value: TensorVariable, closed: bool) -> Tails:
        return self._each(value, lambda part, x: part.tails(x, closed), 2)

    def nearest(self, value: TensorVariable) -> TensorVariable:
        return self._each(value, lambda part, x: [part.nearest(x)], 1)[0]

    def point(self) -> TensorVariable:
        return self.join([0.0 if part is None else part.point() for part in self.parts])

    def constrain(self, u: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        return self._each(u, lambda part, x: part.constrain(x), 2)

    def release(self, value: TensorVariable) -> TensorVariable:
        return self._each(value, lambda part, x: [part.release(x)], 1)[0]


def slices(value: TensorVariable, shapes: Sequence[Shape], axis: int) -> list[TensorVariable]:
    ends, whole = [0, *accumulate(shape[axis] for shape in shapes)], list(shapes[0])
    whole[axis] = ends[-1]
    value, after = spread(value, tuple(whole)), [slice(None)] * (-1 - axis)
    parts = [value[..., start:end, *after] for start, end in zip(ends, ends[1:], strict=False)]
    lengths = [[None] * value.ndim for _ in parts]
    for each, shape in zip(lengths, shapes, strict=True):
        each[axis] = shape[axis] if isinstance(shape[axis], int) else None
    return list(map(pt.specify_shape, parts, lengths))


def joined(parts: Sequence[Law], shapes: Sequence[Shape], axis: int) -> Law:
    kinds = [[[x for x in law if x.is_atomic == is_atomic] for law in parts] for is_atomic in (False, True)]
    return [Joined(row, shapes, axis) for kind in kinds for row in zip_longest(*kind)]
