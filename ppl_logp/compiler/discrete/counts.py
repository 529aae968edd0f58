"""Sums over a count that has no upper bound.

The first states come from a table, in which the work on data is done once. Probes at doubling distances
then bound what is left: each stands for the states up to the next, wherever the weights fall. If that is not
below rounding, a loop narrows the range around each peak and adds up every state in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.discrete.buckets import Bucket, Drawn
from ppl_logp.compiler.discrete.choices import IMPOSSIBLE, Noise, floored, largest, last, log_total
from ppl_logp.compiler.discrete.factors import all_states, tabulate
from ppl_logp.compiler.discrete.scopes import Labels
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.gradient import CustomDerivative, pullback
from ppl_logp.compiler.tensor.node import FLOAT, INT, ChainRule, Node, placeholder, rebuild
from ppl_logp.compiler.tensor.ordering import argmax
from ppl_logp.compiler.tensor.reductions import all_of, reduce, sum_of
from ppl_logp.compiler.tensor.running import running
from ppl_logp.compiler.tensor.scan import Carry, captured, repeat_while
from ppl_logp.compiler.tensor.shaping import concatenate
from ppl_logp.compiler.tensor.views import broadcast_to, constant, full

_NEGLIGIBLE = -38.0
"""The log of a share of the sum that rounding would lose."""
_BLOCK, _MOST_TABULATED, _PROBES = 16, 512, 24
_LEAST_LIMIT, _MOST_ENTRIES = 2**15, 2**23
"""A sum may take so many states, or more if all its rows together stay under so many entries."""
BRIEF_ENTRIES = 2**14
"""They take as long as a call to a generator in Python."""


class _Tail(NamedTuple):
    """The states from `first` on, in `blocks` blocks, and the log of their weight."""

    first: Node
    blocks: Node
    mass: Node
    is_too_long: Node


class CountBucket(Bucket):
    def _states(self, labels: Labels) -> tuple[int, float]:
        self._limits = (4 * _BLOCK, BRIEF_ENTRIES) if labels.is_brief else (_LEAST_LIMIT, _MOST_ENTRIES)
        terms = 32 + 4 * labels.typical[self.summed].max()
        return _BLOCK * -int(-terms // _BLOCK) if terms <= _MOST_TABULATED else _BLOCK, terms + _PROBES

    def _route(self) -> str:
        return f"a sum over {self.size} states and as many more as it needs"

    @property
    def _lanes(self) -> tuple[int, ...]:
        return len(self.cliques), *self.around

    def _at(self, states: Node) -> Node:
        """The log weights of states that lie along the last axis."""
        own = broadcast_to(states, np.broadcast_shapes(states.shape, (1,) * (2 + len(self.around))))
        table = tabulate(self.cliques, [*all_states((*self.around, 1))[:-1], own], self.shares)
        return broadcast_to(floored(table), (*self._lanes, states.shape[-1]))

    @cached_property
    def table(self) -> Node:
        return self._at(constant(np.arange(self.size)))

    def _block(self, first: Node, number: Node) -> Node:
        return self._at(last(first, None) + (number * _BLOCK + np.arange(_BLOCK)))

    def _reach(self) -> tuple[Node, Node]:
        """The state beyond which all is negligible, and the largest log weight that was seen."""
        marks = self.size * 2 ** np.arange(_PROBES + 1)
        probes, table = f.stop_gradient(self._at(constant(marks[:-1]))), f.stop_gradient(self.table)
        best = f.max(largest(table), largest(probes))
        before = concatenate([last(table, slice(-1, None)), last(probes, slice(-1))], probes.ndim - 1)
        is_heavy = (probes + np.log(marks[:-1]) > best + _NEGLIGIBLE) & (probes > IMPOSSIBLE)
        return reduce("max", select(is_heavy | (probes > before), marks[1:], self.size), [-1]), best

    def _narrowed(self, end: Node, best: Node) -> tuple[Node, Node]:
        """Each pass tries evenly spaced states, and drops those at the ends that are low and no peak."""
        low, high = placeholder(self._lanes, INT), placeholder(self._lanes, INT)
        ranks, stride = np.arange(_BLOCK), last(f.floordiv(high - low, _BLOCK - 1) + 1, None)
        values, axis = self._at(last(low, None) + stride * ranks), len(self._lanes)
        edge = full((*self._lanes, 1), IMPOSSIBLE)
        left = concatenate([edge, last(values, slice(-1))], axis)
        right = concatenate([last(values, slice(1, None)), edge], axis)
        is_heavy = values + f.log(stride * _BLOCK) > f.max(best, largest(values)) + _NEGLIGIBLE
        is_kept = (is_heavy | ((values >= left) & (values >= right))) & (values > IMPOSSIBLE)
        first = reduce("min", select(is_kept, ranks, _BLOCK), [-1])
        final = reduce("max", select(is_kept, ranks, -1), [-1])
        new_low = select(final < 0, low, low + last(stride, 0) * f.max(first - 1, 0))
        new_high = select(final < 0, high, f.min(low + last(stride, 0) * (final + 1) + 1, high))
        is_done = (new_high - new_low <= 4 * _BLOCK) | (4 * (new_high - new_low) > 3 * (high - low))
        carries = [Carry(low, full(self._lanes, self.size, INT), new_low), Carry(high, end, new_high)]
        low, high = repeat_while(~all_of(end <= self.size + 4 * _BLOCK), ~all_of(is_done), carries)
        return low, high

    @cached_property
    def _tail(self) -> _Tail:
        end, best = self._reach()
        first, stop = self._narrowed(end, best)
        width, rows = reduce("max", stop - first), sum(len(x.rows) for x in self.shares)
        is_too_long = width > max(
            self._limits[0], self._limits[1] // max(rows * np.prod(self.around, dtype=int), 1)
        )
        is_too_long |= reduce("max", stop) >= self.size * 2**_PROBES
        blocks = select(is_too_long, 0, f.floordiv(width + (_BLOCK - 1), _BLOCK))
        number, so_far = placeholder((), INT), placeholder(self._lanes)
        block = self._block(first, number)
        adding = Carry(so_far, full(self._lanes, IMPOSSIBLE), f.logaddexp(so_far, log_total(block)))
        [mass] = _for_each(number, blocks, [adding])
        outer = captured([block], [number])
        inner = {x: placeholder(x.shape, x.kind) for x in outer}
        op = _TailMass(number, tuple(inner.values()), *rebuild([block], inner))
        return _Tail(first, blocks, op.build(mass, blocks, *outer), is_too_long)

    @property
    def is_too_long(self) -> Node:
        return self._tail.is_too_long

    @cached_property
    def message(self) -> Node:
        return f.logaddexp(log_total(self.table), self._tail.mass)

    def draw(self, drawn: Drawn, noise: Noise) -> Node:
        """By one uniform number and the cumulative probability, in the table and then beyond it."""
        tail, shape = self._tail, (len(self.cliques), *[1] * len(self.around))
        total, uniforms = last(self.message, None), last(noise.uniforms(shape), None)

        def passed(log_weights: Node, before: Node) -> tuple[Node, Node]:
            totals = last(before, None) + running("add", f.exp(log_weights - total), len(shape))
            return sum_of(totals <= uniforms, [-1]), last(totals, -1)

        states, mass = passed(self.table, constant(0.0))
        number, so_far, count = placeholder((), INT), placeholder(self._lanes), placeholder(self._lanes, INT)
        more, later = passed(self._block(tail.first, number), so_far)
        carries = [Carry(count, full(self._lanes, 0, INT), count + more), Carry(so_far, mass, later)]
        beyond = _for_each(number, select(all_of(states < self.size), 0, tail.blocks), carries)[0]
        # Rounding can leave the probabilities' sum just under the uniform number.
        is_beyond = (states >= self.size) & (beyond < tail.blocks * _BLOCK) & (tail.mass > IMPOSSIBLE)
        likeliest = argmax(self.table, [len(shape)])
        states = select(is_beyond, tail.first + beyond, select(states < self.size, states, likeliest))
        return self.given(states, drawn)


def _for_each(number: Node, count: Node, carries: Sequence[Carry]) -> list[Node]:
    return repeat_while(count > 0, number + 1 < count, [Carry(number, constant(0), number + 1), *carries])[1:]


@dataclass(frozen=True)
class _TailMass(CustomDerivative):
    """Of a count of blocks and the `fixed` values. Its gradient is the weighted mean of each state's."""

    number: Node
    fixed: tuple[Node, ...]
    block: Node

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
        totals = dict(zip(used, _for_each(self.number, blocks, carries), strict=True))
        return [None, *(totals.get(x) for x in self.fixed)]
