"""A count whose log weights are data plus a multiple of its state, so that their sum is a power series.

The coefficients are tabulated in blocks, each of which is a polynomial in a number that is at most one. A
greater slope only moves weight upward. So the slopes at which a block matters are known beforehand.
"""

import itertools
import operator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.discrete.choices import IMPOSSIBLE, NEGLIGIBLE, floored
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.gradient import CustomDerivative
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import FLOAT, INT, ChainRule, Node, Shape, placeholder
from ppl_logp.compiler.tensor.reductions import reduce, sum_of
from ppl_logp.compiler.tensor.scan import Carry, for_each
from ppl_logp.compiler.tensor.views import broadcast_to, compact, constant, full

TERMS, LONGEST = 32, 2**14
"""The states of a block, and the most of a series."""
_MARGIN = np.log(LONGEST) - NEGLIGIBLE
"""What is left out is at most the longest series' number of states, each this far below one that is kept."""
_DEEPEST = -600.0
"""The coefficient at either end of a block must not underflow."""


class _Block(NamedTuple):
    """Its weights are `exp(scale) * coefficients[k] * ratio**k`, for k from its last state if `is_rising`."""

    start: Node
    is_rising: Node
    scale: Node
    ratio: Node
    coefficients: list[Node]

    def state(self, rank: Node) -> Node:
        return self.start + select(self.is_rising, TERMS - 1 - rank, rank)


def series_of(
    level: Node, slope: Node, states: np.ndarray, known: np.ndarray, size: int, lanes: Shape
) -> "Series | None":
    """`known` has a row for each of the states: the first `size`, in whole blocks, and some far ones."""
    is_possible = abs(known) < -IMPOSSIBLE
    is_live = is_possible.any(axis=0)
    if not (is_possible[:size] == is_live).all():
        return None
    known = np.where(is_possible, known, IMPOSSIBLE * is_live)
    blocks = known[:size].reshape(-1, TERMS, *known.shape[1:])
    tilts = (blocks[:, -1] - blocks[:, 0]) / (TERMS - 1)
    bends = blocks - blocks[:, :1] - tilts[:, None] * _along(np.arange(TERMS), known)
    heights = bends.max(axis=1)
    if heights.max() > -_DEEPEST:
        return None
    skips, stops = _limits(states, known, size)
    return Series(
        floored(level + np.where(is_live, 0, -np.inf)),
        compact(floored(slope)),
        lanes,
        np.stack([blocks[:, 0], blocks[:, -1]]) + heights,
        tilts,
        np.exp(bends - heights[:, None]),
        np.where(is_live, skips, -np.inf),
        np.where(is_live, stops, np.inf),
    )


def _along(numbers: np.ndarray, table: np.ndarray) -> np.ndarray:
    """With an axis for each of the table's lanes."""
    return numbers.reshape(*numbers.shape, *[1] * (table.ndim - 1))


def _limits(states: np.ndarray, known: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each block, the least slope at which the sum can begin after it, and the greatest to end there.

    Past such an edge the weights must fall all the way, and some state inside must outweigh it by the margin.
    """
    steps = np.where(known[1:] > IMPOSSIBLE, np.diff(known, axis=0) / _along(np.diff(states), known), -np.inf)
    ends, distances = np.arange(TERMS - 1, size, TERMS), np.unique(np.geomspace(1, size, 32).astype(int))

    def outweighed(direction: int) -> np.ndarray:
        inside = np.clip(ends + direction * distances[:, None], 0, size - 1)
        with np.errstate(divide="ignore"):
            return ((_MARGIN + known[ends] - known[inside]) / _along(abs(inside - ends), known)).min(axis=0)

    skips = np.maximum(-np.minimum.accumulate(steps)[ends - 1], outweighed(1))
    stops = -np.maximum(np.maximum.accumulate(steps[::-1])[::-1][ends] + 1 / LONGEST, outweighed(-1))
    return np.minimum.accumulate(skips[::-1])[::-1], np.maximum.accumulate(stops)


@dataclass(frozen=True, eq=False)
class Series:
    """The first states of many counts. The arrays have an axis for the blocks, and broadcast to the lanes."""

    level: Node
    slope: Node
    lanes: Shape
    #: The log weights, but for the slope, by which the coefficients are scaled from either end.
    scales: np.ndarray
    tilts: np.ndarray
    coefficients: np.ndarray
    skips: np.ndarray
    stops: np.ndarray

    @property
    def size(self) -> int:
        return TERMS * len(self.tilts)

    def _passed(self, limits: np.ndarray, name: str) -> Node:
        """How many of the limits a lane's slope exceeds: the "min" or the "max" over the lanes."""
        own = np.broadcast_shapes(self.slope.shape, (1,) * limits.ndim)
        shared = tuple(axis for axis in range(1, limits.ndim) if own[axis] == 1)
        limits = (np.max if name == "min" else np.min)(limits, shared, keepdims=True)
        return cast(reduce(name, sum_of(cast(self.slope > limits, FLOAT), [0])), INT)

    @cached_property
    def _span(self) -> tuple[Node, Node]:
        """The first block that matters, and how many do."""
        final = f.min(self._passed(self.stops, "max"), len(self.tilts) - 1)
        first = f.min(self._passed(self.skips, "min"), final)
        return first, final - first + 1

    @property
    def is_cut_short(self) -> Node:
        """Whether states beyond the table may matter."""
        return self._passed(self.stops, "max") >= len(self.tilts)

    def _block(self, number: Node) -> _Block:
        number = self._span[0] + number

        def own(table: np.ndarray) -> Node:
            return take(constant(np.ascontiguousarray(table)), number)

        start, step = cast(number * TERMS, FLOAT), self.slope + own(self.tilts)
        is_rising, terms = step > 0, [own(self.coefficients[:, k]) for k in range(TERMS)]
        low, high = (
            own(x) + self.slope * (start + k) for x, k in zip(self.scales, (0, TERMS - 1), strict=True)
        )
        ordered = [select(is_rising, *pair) for pair in zip(terms[::-1], terms, strict=True)]
        return _Block(start, is_rising, select(is_rising, high, low), f.exp(-abs(step)), ordered)

    @cached_property
    def _without_level(self) -> Node:
        number, so_far, mean = placeholder((), INT), placeholder(self.lanes), placeholder(self.lanes)
        block = self._block(number)
        derivative, value = (
            block.coefficients[-1],
            block.coefficients[-1] * block.ratio + block.coefficients[-2],
        )
        for coefficient in block.coefficients[-3::-1]:
            derivative, value = derivative * block.ratio + value, value * block.ratio + coefficient
        own, own_mean = block.scale + f.log(value), block.state(block.ratio * derivative / value)
        carries = [
            Carry(so_far, full(self.lanes, -np.inf), f.logaddexp(so_far, own)),
            Carry(mean, full(self.lanes, 0.0), mean + (own_mean - mean) * f.sigmoid(own - so_far)),
        ]
        mass, mean = for_each(number, self._span[1], carries)
        return _LogSum().build(mass, broadcast_to(self.slope, self.lanes), mean)

    @property
    def mass(self) -> Node:
        return self.level + self._without_level

    def draw(self, total: Node, uniforms: Node) -> tuple[Node, Node]:
        number, so_far, state = placeholder((), INT), placeholder(self.lanes), placeholder(self.lanes)
        block = self._block(number)
        powers = itertools.accumulate([block.ratio] * (TERMS - 1), operator.mul, initial=constant(1.0))
        *sums, whole = itertools.accumulate(map(operator.mul, block.coefficients, powers))
        share = whole * f.exp(block.scale - (total - self.level))
        fraction = f.min((uniforms - so_far) / share, 1.0)
        goal = whole * select(block.is_rising, 1 - fraction, fraction)
        rank = sum((select(x < goal, 1.0, 0.0) for x in sums), constant(0.0))
        carries = [
            Carry(
                state,
                full(self.lanes, 0.0),
                select((so_far <= uniforms) & (share > 0), block.state(rank), state),
            ),
            Carry(so_far, full(self.lanes, 0.0), so_far + share),
        ]
        state, mass = for_each(number, self._span[1], carries)
        return cast(state, INT), mass


@dataclass(frozen=True)
class _LogSum(CustomDerivative):
    """Of the slope, in which its derivative is the mean state."""

    def __repr__(self) -> str:
        return "the sum over a count with no upper bound"

    def shares(self, node: Node, cotangent: Node, chain: ChainRule) -> list[Node | None]:
        return [cotangent * node.args[2], None]
