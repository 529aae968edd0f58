"""How to walk a shape: which axes become loops, and which are written out element by element."""

import functools
import itertools
import math
from dataclasses import dataclass

from ppl_logp.compiler.tensor.node import Shape
from ppl_logp.compiler.tensor.views import Index, Step, row_major

_SCALAR_LENGTH, _SCALAR_SIZE = 3, 16
"""A tensor within both is written out whole, since no axis would fill a vector."""
_ALWAYS_UNROLLED, _UNROLLED_BESIDE_LONG = 4, 12
"""Rows of so few elements are written out, so that they share a loop with vectors along the long axis."""
_SHORT_FOR_VECTORS, _SHORT_IN_A_BATCH = 32, 8
"""A last axis under this length gives the innermost loop to a long one. A batch of square matrices would be
read once for each entry that way, with a long stride, so it keeps shorter rows."""


@dataclass(frozen=True, eq=False)
class Plan:
    """Plans with equal `extents` can share a kernel. That is how rows of a few columns fuse with vectors."""

    looped: tuple[int, ...]
    """The axes that become loops, outermost first."""
    extents: Shape
    positions: tuple[Index, ...]
    """The elements of one iteration. In a position, a step's `axis` is the depth of a loop."""
    strides: tuple[int, ...]
    """The layout in which the innermost loop reads neighbours."""

    def follows(self, position: Index) -> bool:
        """Whether `position` is among `positions`."""
        return all(
            step == Step(0, self.looped.index(axis), 1) if axis in self.looped else step.axis < 0
            for axis, step in enumerate(position)
        )


def _looped_axes(shape: Shape) -> tuple[int, ...]:
    length, size = max(shape, default=1), math.prod(shape)
    if length <= _SCALAR_LENGTH and size <= _SCALAR_SIZE:
        return ()
    axes = [axis for axis, n in enumerate(shape) if n > 1]
    longest, width = max(reversed(axes), key=shape.__getitem__), size // length
    if width <= _ALWAYS_UNROLLED or (width <= _UNROLLED_BESIDE_LONG and length >= 8 * width):
        return (longest,)
    is_batch = len(axes) > 2 and shape[axes[-1]] == shape[axes[-2]]
    short = _SHORT_IN_A_BATCH if is_batch else _SHORT_FOR_VECTORS
    if shape[axes[-1]] < short and length >= 4 * shape[axes[-1]]:
        return (*(axis for axis in axes if axis != longest), longest)
    return tuple(axes)


@functools.lru_cache(maxsize=1024)
def plan_for(shape: Shape) -> Plan:
    looped = _looped_axes(shape)
    choices = [
        [Step(0, looped.index(axis), 1)] if axis in looped else [Step(k) for k in range(n)]
        for axis, n in enumerate(shape)
    ]
    order = [*(axis for axis in range(len(shape)) if axis not in looped), *looped]
    in_order = row_major(tuple(shape[axis] for axis in order))
    strides = tuple(in_order[order.index(axis)] for axis in range(len(shape)))
    return Plan(looped, tuple(shape[axis] for axis in looped), tuple(itertools.product(*choices)), strides)
