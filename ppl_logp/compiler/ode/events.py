"""Doses, jumps and inputs as the breaks between segments, and as the values that each segment reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.ode.schedule import Moments, joined
from ppl_logp.compiler.tensor.elementwise import select
from ppl_logp.compiler.tensor.indexing import scatter, take
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.views import constant, full

_NONE = np.zeros(0, np.int64)


def last_times(outputs: Moments, subjects: int) -> np.ndarray:
    """-inf for a subject with no output."""
    ends = np.full(subjects, -np.inf)
    np.maximum.at(ends, outputs.who, outputs.when)
    return ends


class Breaks:
    """Every time at which a subject's segment begins, in order. Each method gives a value for each of them.

    Each of the `events` has a break of its own, in the order given where times are equal. The `knots` only
    need one at their time. Nothing after a subject's last output is kept.
    """

    def __init__(
        self, starts: np.ndarray, outputs: Moments, events: Sequence[Moments], knots: Sequence[Moments]
    ):
        subjects, ends = np.unique(outputs.who), last_times(outputs, len(starts))
        nothing = Moments(_NONE, np.zeros(0))
        happening, bare = joined(nothing, *events), joined(nothing, *knots)
        bare = bare.at(np.flatnonzero((starts[bare.who] < bare.when) & (bare.when < ends[bare.who])))
        bare = bare.at(np.unique(bare.keys, return_index=True)[1])
        bare = bare.at(np.flatnonzero(~np.isin(bare.keys, happening.keys)))
        every = joined(
            Moments(subjects, starts[subjects]), happening, bare, Moments(subjects, ends[subjects])
        )
        kept = np.flatnonzero(every.when <= ends[every.who])
        self._sources = kept[np.lexsort((every.when[kept], every.who[kept]))]
        self._firsts = np.cumsum([len(subjects), *(len(x.who) for x in events)])
        self.moments = every.at(self._sources)
        self.count = len(self._sources)

    def middles(self) -> np.ndarray:
        who, when = self.moments
        return np.append(np.where(who[1:] == who[:-1], (when[1:] + when[:-1]) / 2, when[:-1]), when[-1])

    def are_of(self, number: int) -> np.ndarray:
        """Flags for those of one set of events."""
        return (self._firsts[number] <= self._sources) & (self._sources < self._firsts[number + 1])

    def of_events(self, number: int, values: Node) -> Node:
        """Each event's value at its break, and zero at the others."""
        if not (is_own := self.are_of(number)).any():
            return full((self.count,), 0.0)
        rows = np.where(is_own, self._sources - self._firsts[number], 0)
        return select(constant(is_own), take(values, constant(rows)), 0.0)

    def during(self, starts: Moments, stops: Moments, values: Node) -> Node:
        """The sum of the values whose intervals hold the segment."""
        first, stop = (np.searchsorted(self.moments.keys, x.keys) for x in (starts, stops))
        counts = stop - first
        rows = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(rows)) + (first - np.cumsum(counts) + counts)[rows]
        return scatter(take(values, constant(rows)), constant(places), self.count)

    def of_input(self, given: Moments, values: Node, is_linear: bool) -> "Line":
        """Every subject must have a value at its start."""
        order = np.argsort(given.keys, kind="stable")
        who, when = given.at(order)
        row = np.searchsorted(given.keys[order], self.moments.keys, "right") - 1
        level = take(values, constant(order[row]))
        if not is_linear:
            return Line(level, None)
        following = np.minimum(row + 1, len(order) - 1)
        width = np.where(who[following] == who[row], when[following] - when[row], 0.0)
        slope = (take(values, constant(order[following])) - level) / np.where(width > 0, width, np.inf)
        return Line(level + slope * (self.moments.when - when[row]), slope)


class Line(NamedTuple):
    """An input at the start of each segment, and its slope if it has one."""

    level: Node
    slope: Node | None
