"""Summing out many labels at once, none of which shares a row with another."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol, TypeAlias

import numpy as np

from ppl_logp.compiler.discrete.choices import Noise, floored, log_total
from ppl_logp.compiler.discrete.factors import Share, all_states, tabulate
from ppl_logp.compiler.discrete.scopes import Labels
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import broadcast_to, constant, row_major

#: The drawn states of some labels that were summed out later.
Drawn: TypeAlias = Callable[[np.ndarray], Node]


class Step(Protocol):
    """One step of elimination. Its graphs are built only when they are asked for."""

    #: The labels that it sums out, in the shape of `draw`. A -1 is none.
    summed: np.ndarray
    cost: float

    @property
    def route(self) -> str: ...

    @property
    def message(self) -> Node:
        """The log of the sum, with one axis for the cliques and one for each neighbour."""

    def draw(self, drawn: Drawn, noise: Noise) -> Node: ...


class Bucket:
    """Each clique holds a label's neighbours, and then that label. All have the same numbers of states."""

    def __init__(self, cliques: np.ndarray, shares: Sequence[Share], labels: Labels) -> None:
        self.cliques, self.shares, self.summed = cliques, shares, cliques[:, -1]
        self.around = tuple(map(int, labels.sizes[cliques[0, :-1]]))
        self.size, terms = self._states(labels)
        self.cost = len(cliques) * math.prod(self.around) * terms
        self._is_cut = False
        for factor, rows, _ in shares:
            sizes = labels.sizes[factor.scopes[rows]]
            entries = np.where(sizes < np.inf, sizes, terms).prod(axis=1)
            if factor.cuts and np.isfinite(sizes).all():
                self.cost = self.cost + factor.cuts.cost(len(rows), len(cliques) * entries.max())
                self._is_cut = True
            else:
                self.cost += entries.sum() * sizes.shape[1]

    def _states(self, labels: Labels) -> tuple[int, float]:
        """How many the table has, and how many are likely to be summed."""
        return int(size := labels.sizes[self.summed[0]]), size

    @property
    def route(self) -> str:
        return (
            "running sums over the places of a change" if self._is_cut else f"a sum over {self.size:,} states"
        )

    @cached_property
    def table(self) -> Node:
        sizes = (*self.around, self.size)
        table = tabulate(self.cliques, all_states(sizes), self.shares, cut=True)
        return broadcast_to(floored(table), (len(self.cliques), *sizes))

    @cached_property
    def message(self) -> Node:
        return log_total(self.table)

    def given(self, table: Node, drawn: Drawn) -> Node:
        """The part of a table for each clique's drawn neighbours."""
        if not self.around:
            return table
        count, rest = math.prod(self.around), table.shape[1 + len(self.around) :]
        rows = constant(count * np.arange(len(self.cliques)))
        for column, stride in zip(self.cliques.T, row_major(self.around), strict=False):
            rows += stride * drawn(column)
        return take(reshape(table, (count * len(self.cliques), *rest)), rows)

    def draw(self, drawn: Drawn, noise: Noise) -> Node:
        return noise.choose(self.given(self.table, drawn), noise.uniforms(self.summed.shape))
