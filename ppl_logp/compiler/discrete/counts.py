"""Sums over a count that has no upper bound.

The first states are a power series or else a table, in which the work on data is done once. Probes at
doubling distances then bound what is left: each stands for the states up to the next, wherever the weights
fall. If that is not below rounding, a loop narrows the range around each peak and adds up every state in it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.discrete.buckets import Bucket, Drawn
from ppl_logp.compiler.discrete.choices import (
    IMPOSSIBLE,
    NEGLIGIBLE,
    Noise,
    floored,
    largest,
    last,
    log_total,
)
from ppl_logp.compiler.discrete.factors import Share, all_states, tabulate
from ppl_logp.compiler.discrete.positions import shrunk
from ppl_logp.compiler.discrete.scopes import Labels
from ppl_logp.compiler.discrete.series import LONGEST, TERMS, Series, series_of
from ppl_logp.compiler.discrete.slopes import Parts, at_each, separated
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.gradient import CustomDerivative, pullback
from ppl_logp.compiler.tensor.node import FLOAT, INT, ChainRule, Node, placeholder, rebuild
from ppl_logp.compiler.tensor.reductions import all_of, reduce, sum_of
from ppl_logp.compiler.tensor.running import running
from ppl_logp.compiler.tensor.scan import Carry, captured, for_each, repeat_while
from ppl_logp.compiler.tensor.shaping import concatenate
from ppl_logp.compiler.tensor.views import broadcast_to, constant, data_of, full, move_axis, number_of

_BLOCK, _MOST_TABULATED, _PROBES = 16, 512, 24
_LEAST_LIMIT, _MOST_ENTRIES = 2**15, 2**23
"""A sum may take so many states, or more if all its rows together stay under so many entries."""
_SERIES_ENTRIES = 2**16, 2**20
"""A series has so many entries for all its rows: at least, and at most where the counts seem large."""
BRIEF_ENTRIES = 2**14
"""They take as long as a call to a generator in Python."""


class _Tail(NamedTuple):
    """The states from `first` on, in `blocks` blocks, and the log of their weight."""

    first: Node
    blocks: Node
    mass: Node
    is_too_long: Node


@dataclass(frozen=True, eq=False)
class _Table:
    """Log weights along the last axis: of the first states, and of the last of those and the probes."""

    weights: Node
    probes: Node

    @property
    def size(self) -> int:
        return self.weights.shape[-1]

    @property
    def mass(self) -> Node:
        return log_total(self.weights)

    def draw(self, total: Node, uniforms: Node) -> tuple[Node, Node]:
        """The state at which the weights over `exp(total)` pass the uniform number, and the sum of those."""
        share = f.exp(self.mass - total)
        return Noise().choose(self.weights, f.min(uniforms / share, 1 - 2.0**-52)), share


class CountBucket(Bucket):
    def __init__(self, cliques: np.ndarray, shares: Sequence[Share], labels: Labels) -> None:
        super().__init__(cliques, shares, labels)
        self._is_brief, self._least = labels.is_brief, labels.lower[self.summed]
        typical, suggested = (_states_for(x[self.summed]) for x in (labels.typical, labels.suggested))
        usual, most = (entries // self._rows for entries in _SERIES_ENTRIES)
        self._expected = max(typical, suggested)
        length = max(self.size, usual, min(self._expected, most))
        self._series_size = TERMS * math.ceil(min(length, LONGEST) / TERMS)
        # A series that holds a large count costs next to nothing.
        is_large = not self._is_brief and _MOST_TABULATED < typical <= 2 * self._series_size
        if is_large and isinstance(self._head[0], Series):
            self.cost = len(cliques) * TERMS

    def _states(self, labels: Labels) -> tuple[int, float]:
        terms = [_states_for(x[self.summed]) for x in (labels.typical, labels.suggested)]
        size = max(x for x in (*terms, _BLOCK) if x <= _MOST_TABULATED)
        return _BLOCK * math.ceil(size / _BLOCK), terms[0] + _PROBES

    @property
    def route(self) -> str:
        head = self._head[0]
        form = "a power series of up to" if isinstance(head, Series) else "a sum over"
        return f"{form} {head.size:,} states and as many more as it needs"

    @property
    def _is_tail_rare(self) -> bool:
        return self._expected <= 2 * self._head[0].size

    @property
    def _lanes(self) -> tuple[int, ...]:
        return len(self.cliques), *self.around

    @property
    def _rows(self) -> int:
        return max(sum(len(x.rows) for x in self.shares) * math.prod(self.around), 1)

    def _written(self, states: Node) -> Node:
        """The log weights of states that lie along the last axis."""
        own = broadcast_to(states, np.broadcast_shapes(states.shape, (1,) * (2 + len(self.around))))
        return tabulate(self.cliques, [*all_states((*self.around, 1))[:-1], own], self.shares)

    def _at(self, states: Node) -> Node:
        """The states count from the head's first."""
        table = self._written(states + self._head[1][..., None])
        return broadcast_to(floored(table), (*self._lanes, states.shape[-1]))

    def _separated(self, origin: np.ndarray) -> tuple[Parts, Node]:
        """For each lane, as functions of a placeholder for the state, which counts from the origin."""
        state, ndim = placeholder(self._lanes, INT), len(self._lanes) + 1
        parts = separated(self._written(last(state + origin, None)), state, self._series_size)
        full_rank = (broadcast_to(x, np.broadcast_shapes(x.shape, (1,) * ndim)) for x in parts)
        return Parts(*(last(x, 0) for x in full_rank)), state

    @cached_property
    def _head(self) -> tuple[_Table | Series, np.ndarray]:
        """The first states, and where they begin."""
        return self._head_from(np.zeros((1,) * len(self._lanes), int))

    def _head_from(self, origin: np.ndarray) -> tuple[_Table | Series, np.ndarray]:
        parts, state = self._separated(origin)
        is_series = number_of(parts.rest) == 0 and not self._is_brief
        # Neighbours can raise the first possible state, and there may be no rest from there on.
        size = self._series_size if is_series or self.around else self.size
        states = _with_probes(size)
        known = data_of(at_each(parts.known, state, states.reshape(-1, *[1] * origin.ndim)))
        if known is not None:
            # The level must be that of the first possible state, or else a steep slope would cancel it.
            firsts = (abs(known[:size]) < -IMPOSSIBLE).argmax(axis=0)
            if firsts.any() and not origin.any():
                return self._head_from(firsts)
            if is_series and (series := series_of(*parts[:2], states, known, size, self._lanes)):
                return series, origin
        return self._tabulated(parts, state, origin)

    def _tabulated(self, parts: Parts, state: Node, origin: np.ndarray) -> tuple[_Table, np.ndarray]:
        """Counts that begin close together are tabulated at the same values, so that they share the work."""
        least = self._least.reshape(-1, *[1] * len(self.around)) + origin
        lead = shrunk((least - least.min()) * (np.ptp(least) < self.size // 2))

        def weights(places: np.ndarray) -> Node:
            states = places - lead[..., None]
            known, rest = (
                move_axis(at_each(x, state, np.moveaxis(states, -1, 0)), 0, lead.ndim) for x in parts[2:]
            )
            line = last(parts.level, None) + last(parts.slope, None) * states
            table = floored(select(states < 0, -np.inf, known) + (line + rest))
            return broadcast_to(table, (*self._lanes, len(places)))

        places = _with_probes(self.size)
        return _Table(weights(places[: self.size]), weights(places[self.size - 1 :])), origin - lead

    def _block(self, first: Node, number: Node) -> Node:
        return self._at(last(first, None) + (number * _BLOCK + np.arange(_BLOCK)))

    def _reach(self) -> tuple[Node, Node]:
        """The state beyond which all is negligible, and a log weight that the sum reaches."""
        head = self._head[0]
        mass = last(f.stop_gradient(head.mass), None)
        if isinstance(head, _Table):
            return _probed(head.probes, head.size, mass)
        zero, end, best = placeholder((), INT), placeholder(self._lanes, INT), placeholder(mass.shape)
        probed = _probed(self._at(zero + _with_probes(head.size)[head.size - 1 :]), head.size, mass)
        carries = [
            Carry(zero, constant(0), zero),  # Only what reads a carry stays in the loop.
            Carry(end, full(self._lanes, head.size, INT), probed[0]),
            Carry(best, mass, probed[1]),
        ]
        _, end, best = repeat_while(head.is_cut_short, constant(False), carries, self._is_tail_rare)
        return end, best

    def _narrowed(self, end: Node, best: Node) -> tuple[Node, Node]:
        """Each pass tries evenly spaced states, and drops those at the ends that are low and no peak."""
        low, high = placeholder(self._lanes, INT), placeholder(self._lanes, INT)
        ranks, stride = np.arange(_BLOCK), last(f.floordiv(high - low, _BLOCK - 1) + 1, None)
        values, axis = self._at(last(low, None) + stride * ranks), len(self._lanes)
        edge = full((*self._lanes, 1), IMPOSSIBLE)
        left = concatenate([edge, last(values, slice(-1))], axis)
        right = concatenate([last(values, slice(1, None)), edge], axis)
        is_heavy = values + f.log(stride * _BLOCK) > f.max(best, largest(values)) + NEGLIGIBLE
        is_kept = (is_heavy | ((values >= left) & (values >= right))) & (values > IMPOSSIBLE)
        first = reduce("min", select(is_kept, ranks, _BLOCK), [-1])
        final = reduce("max", select(is_kept, ranks, -1), [-1])
        new_low = select(final < 0, low, low + last(stride, 0) * f.max(first - 1, 0))
        new_high = select(final < 0, high, f.min(low + last(stride, 0) * (final + 1) + 1, high))
        is_done = (new_high - new_low <= 4 * _BLOCK) | (4 * (new_high - new_low) > 3 * (high - low))
        size = self._head[0].size
        carries = [Carry(low, full(self._lanes, size, INT), new_low), Carry(high, end, new_high)]
        low, high = repeat_while(
            ~all_of(end <= size + 4 * _BLOCK), ~all_of(is_done), carries, self._is_tail_rare
        )
        return low, high

    @cached_property
    def _tail(self) -> _Tail:
        end, best = self._reach()
        first, stop = self._narrowed(end, best)
        width = reduce("max", stop - first)
        least, entries = (4 * _BLOCK, BRIEF_ENTRIES) if self._is_brief else (_LEAST_LIMIT, _MOST_ENTRIES)
        is_too_long = width > max(least, entries // self._rows)
        is_too_long |= reduce("max", stop) >= 2 * _probes(self._head[0].size)[-1]
        blocks = select(is_too_long, 0, f.floordiv(width + (_BLOCK - 1), _BLOCK))
        number, so_far = placeholder((), INT), placeholder(self._lanes)
        block = self._block(first, number)
        adding = Carry(so_far, full(self._lanes, IMPOSSIBLE), f.logaddexp(so_far, log_total(block)))
        [mass] = for_each(number, blocks, [adding], self._is_tail_rare)
        outer = captured([block], [number])
        inner = {x: placeholder(x.shape, x.kind) for x in outer}
        op = _TailMass(number, tuple(inner.values()), rebuild([block], inner)[0], self._is_tail_rare)
        return _Tail(first, blocks, op.build(mass, blocks, *outer), is_too_long)

    @property
    def is_too_long(self) -> Node:
        return self._tail.is_too_long

    @cached_property
    def message(self) -> Node:
        return f.logaddexp(self._head[0].mass, self._tail.mass)

    def draw(self, drawn: Drawn, noise: Noise) -> Node:
        """By one uniform number and the cumulative probability, in the first states and then beyond them."""
        (head, origin), tail = self._head, self._tail
        uniforms = noise.uniforms((len(self.cliques), *[1] * len(self.around)))
        states, mass = head.draw(self.message, uniforms)
        number, so_far, count = placeholder((), INT), placeholder(self._lanes), placeholder(self._lanes, INT)
        chances = f.exp(self._block(tail.first, number) - last(self.message, None))
        totals = last(so_far, None) + running("add", chances, len(self._lanes))
        more, later = sum_of(totals <= last(uniforms, None), [-1]), last(totals, -1)
        carries = [Carry(count, full(self._lanes, 0, INT), count + more), Carry(so_far, mass, later)]
        beyond = for_each(
            number, select(all_of(uniforms < mass), 0, tail.blocks), carries, self._is_tail_rare
        )[0]
        # Rounding can leave the probabilities' sum just under the uniform number.
        is_beyond = (mass <= uniforms) & (beyond < tail.blocks * _BLOCK) & (tail.mass > IMPOSSIBLE)
        return self.given(origin + select(is_beyond, tail.first + beyond, states), drawn)


def _states_for(sizes: np.ndarray) -> float:
    """How many are likely to matter, for counts of about these sizes."""
    return 32 + 4 * sizes.max()


def _probes(size: int) -> np.ndarray:
    """They stay under 2**31, since a model may square its count in integers."""
    return size * 2 ** np.arange(min(_PROBES, 32 - size.bit_length()))


def _with_probes(size: int) -> np.ndarray:
    return np.append(np.arange(size), _probes(size))


def _probed(weights: Node, size: int, mass: Node) -> tuple[Node, Node]:
    """The reach, from the log weights of the last tabulated state and of the probes."""
    marks, weights = _probes(size), f.stop_gradient(weights)
    probes, before = last(weights, slice(1, None)), last(weights, slice(-1))
    best = f.max(mass, largest(probes))
    is_heavy = (probes + np.log(marks) > best + NEGLIGIBLE) & (probes > IMPOSSIBLE)
    return reduce("max", select(is_heavy | (probes > before), 2 * marks, size), [-1]), best


@dataclass(frozen=True)
class _TailMass(CustomDerivative):
    """Of a count of blocks and the `fixed` values. Its gradient is the weighted mean of each state's."""

    number: Node
    fixed: tuple[Node, ...]
    block: Node
    is_rare: bool

    def __repr__(self) -> str:
        return "the sum over a count with no upper bound"

    def shares(self, node: Node, cotangent: Node, chain: ChainRule) -> list[Node | None]:
        _, blocks, *outer = node.args
        pairs = list(zip(self.fixed, outer, strict=True))
        real = [x for x in self.fixed if x.kind == FLOAT]
        weights = select(self.block > IMPOSSIBLE, f.exp(self.block - last(node, None)), 0.0)
        seed = placeholder(self.block.shape)
        found = pullback([(self.block, seed)], real, chain.within_loop(pairs))
        used = {x: share for x, share in zip(real, found, strict=True) if share is not None}
        shares = rebuild(rebuild(list(used.values()), {seed: weights * last(cotangent, None)}), dict(pairs))
        sums = [placeholder(x.shape) for x in used]
        carries = [
            Carry(x, full(x.shape, 0.0), x + cast(share, FLOAT))
            for x, share in zip(sums, shares, strict=True)
        ]
        totals = dict(zip(used, for_each(self.number, blocks, carries, self.is_rare), strict=True))
        return [None, *(totals.get(x) for x in self.fixed)]
