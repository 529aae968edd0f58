"""A Gibbs sweep over one variable, in which a label's update computes only the rows that read it.

Labels that share no row are updated together, as one step of a scan. A sum that reads many labels, such as
a linear predictor, is carried through the scan and corrected for each change.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from ppl_logp.compiler.discrete.choices import Noise, floored, last, log_total
from ppl_logp.compiler.discrete.elements import Reader, along_first, readers_of
from ppl_logp.compiler.discrete.plain import in_plain_ops
from ppl_logp.compiler.discrete.positions import in_reduction, lookup, padded_runs, shrunk
from ppl_logp.compiler.discrete.ranges import Range
from ppl_logp.compiler.discrete.scopes import find_scopes, widths
from ppl_logp.compiler.discrete.tallies import with_tallies
from ppl_logp.compiler.discrete.terms import split
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.indexing import scatter, take
from ppl_logp.compiler.tensor.node import INT, Node, placeholder, postorder
from ppl_logp.compiler.tensor.reductions import Reduce, sum_of
from ppl_logp.compiler.tensor.scan import Carry, Rows, scan
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import broadcast_to, compact, constant, move_axis, subscript, transpose

MOST_STATES = 32
"""A label with more tries a window of states around its own, at a random spacing."""
_WINDOW = 6
_WIDE_SUM = 4
"""A sum that reads more labels is corrected, and not computed again."""


class GibbsSweep:
    """Raises TooCostlyError if the rows that each label touches cannot be told."""

    def __init__(self, density: Node, variable: Node, span: Range) -> None:
        self.variable, self.span = variable, span
        [density] = in_plain_ops([density], [variable])
        terms = split(density, readers_of([variable], [density])).with_guards()
        self._follow(terms)
        if (tallied := with_tallies(terms, set(filter(self._is_wide_sum, postorder(terms))))) != terms:
            self._follow(terms := tallied)
        #: For each term and each wide sum, the elements that each label touches.
        self.terms = [(x, self._scopes[x].tocsc()) for x in terms if x in self.dependent]
        self.sums = {x: self._scopes[x].tocsc() for x in postorder(terms) if self._is_wide_sum(x)}
        self.addends = {x: self._addends(x) for x in self.sums}
        self.states = int(most) if (most := span.sizes.max()) <= MOST_STATES else None
        rows = sparse.vstack([sparse.csc_array((0, variable.size), dtype=bool), *(x for _, x in self.terms)])
        self.touched = widths(rows := rows.tocsc())
        self._schedules = list(_schedules(rows))

    def _follow(self, terms: list[Node]) -> None:
        self.dependent = readers_of([self.variable], terms)
        self._scopes = find_scopes(terms, {self.variable: 0}, self.dependent)

    def _is_wide_sum(self, node: Node) -> bool:
        is_sum = node in self.dependent and isinstance(node.op, Reduce) and node.op.name == "add"
        is_long = is_sum and node.args[0].size > _WIDE_SUM * node.size
        return is_long and widths(self._scopes[node]).max() > _WIDE_SUM

    def _addends(self, total: Node) -> tuple[np.ndarray, np.ndarray]:
        """The positions in a sum's argument, sorted by a key of the element that they enter and a label."""
        inner = in_reduction(total, np.arange(total.size))
        element = np.empty(total.args[0].size, np.int64)
        element[inner] = np.arange(total.size)
        positions, labels = self._scopes[total.args[0]].nonzero()
        order = np.argsort(keys := element[positions] * self.variable.size + labels, kind="stable")
        return keys[order], positions[order].astype(np.int64)

    @property
    def route(self) -> str:
        tried = f"all {self.states} states" if self.states else "a random window of states"
        return f"Gibbs updates among {tried}, each of {self.touched.mean():,.0f} rows on average"

    def updates(self) -> Iterator[Callable[[Noise], Node]]:
        """Each gives the variable with some of its labels drawn anew. They are to be applied in turn."""
        return (functools.partial(self._update, *schedule) for schedule in self._schedules)

    def _update(self, members: np.ndarray, is_real: np.ndarray, noise: Noise) -> Node:
        step, variable = _Step(self, members, is_real), self.variable
        candidates = step.candidates(noise)
        weights = transpose(step.log_weights(candidates), [2, 0])
        chosen = noise.choose(weights, reshape(step.uniforms(noise), (len(members),)))
        is_chosen = f.eq(np.arange(candidates.shape[0])[:, None, None, None], reshape(chosen, step.old.shape))
        new = select(step.local(constant(is_real)), sum_of(select(is_chosen, candidates, 0), [0]), step.old)
        place = np.full(variable.size, -1)
        place[members.T[is_real.T]] = np.flatnonzero(is_real.T)
        values = lookup(step.run(new, is_kept=True), np.maximum(place, 0).reshape(variable.shape))
        return broadcast_to(select((place >= 0).reshape(variable.shape), values, variable), variable.shape)

    def probabilities(self) -> Node:
        """Of each state of each label, from its least, given all the other labels."""
        assert self.states
        table = constant(0.0)
        for members, is_real in self._schedules:
            step = _Step(self, members, is_real)
            weights = transpose(step.log_weights(step.candidates(Noise())), [2, 0])
            own = step.run(f.exp(weights - last(log_total(weights), None)), is_kept=False)
            table += scatter(select(is_real.T[..., None], own, 0.0), constant(members.T), self.variable.size)
        return table


def _schedules(rows: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Labels by place and step, and which are no padding. Those of one scan touch like numbers of rows."""
    sizes = np.log2(np.maximum(widths(rows), 4)) // 2
    for size in np.unique(sizes):
        # In a random order, no label waits for a long line of neighbours.
        own = np.random.default_rng(0).permutation(np.flatnonzero(sizes == size))
        busy_until, colours = np.zeros(rows.shape[0], np.int64), np.zeros(len(own), np.int64)
        for k, (start, stop) in enumerate(zip(rows.indptr[own], rows.indptr[own + 1], strict=True)):
            touched = rows.indices[start:stop]
            colours[k] = colour = busy_until[touched].max(initial=0)
            busy_until[touched] = colour + 1
        counts = np.bincount(colours)
        width = -(-len(own) // len(counts))
        steps = -(-counts // width)
        firsts = np.repeat(np.cumsum(counts) - counts, steps)
        ranks = (np.arange(steps.sum()) - np.repeat(np.cumsum(steps) - steps, steps)) * width
        lengths = np.minimum(np.repeat(counts, steps) - ranks, width)
        members, is_real = padded_runs(firsts + ranks, lengths, own[np.lexsort((own, colours))])
        yield members, np.broadcast_to(is_real, members.shape)


class _Step:
    """The body of one scan. Its tensors have the axes: candidate, touched row, place, and step."""

    def __init__(self, sweep: GibbsSweep, members: np.ndarray, is_real: np.ndarray) -> None:
        self._sweep, self._members, self._is_real = sweep, members, is_real
        self._rows: dict[Node, Node] = {}
        #: The placeholder for the variable or a sum as it is before the step, once that has been read.
        self._carried: dict[Node, Node] = {}
        self.old = broadcast_to(self.local(lookup(sweep.variable, members)), (len(members), 1))
        self._before = self._reader(self.old)

    def local(self, node: Node) -> Node:
        """This step's part of a tensor whose last axis is that of the steps."""
        if not (node := compact(node)).shape or node.shape[-1] == 1:
            return node
        return self._rows.setdefault(node, placeholder((*node.shape[:-1], 1), node.kind))

    def uniforms(self, noise: Noise) -> Node:
        return self.local(noise.uniforms(self._members.shape))

    def _present(self, node: Node, positions: np.ndarray) -> Node:
        state = self._carried.setdefault(node, placeholder((node.size,), node.kind))
        return (
            lookup(state, positions)
            if positions.shape[-1] == 1
            else take(state, self.local(constant(positions)))
        )

    def _reader(self, value: Node) -> Reader:
        """With this value for the labels of the step."""

        def intercept(node: Node, positions: np.ndarray) -> Node | None:
            if node is self._sweep.variable:
                if (is_own := shrunk(positions == self._members)).all():
                    return value
                return select(self.local(constant(is_own)), value, self._present(node, positions))
            if node not in self._sweep.sums:
                return None
            present = self._present(node, positions)
            return present if value is self.old else present + self._change(node, positions, reader)

        reader = Reader(self._sweep.dependent, intercept, self.local)
        return reader

    def _change(self, total: Node, elements: np.ndarray, after: Reader) -> Node:
        keys, positions = self._sweep.addends[total]
        wanted = elements * self._sweep.variable.size + self._members
        starts = np.searchsorted(keys, wanted)
        inner, is_real = padded_runs(starts, np.searchsorted(keys, wanted, "right") - starts, positions)
        change = after.read(total.args[0], inner) - self._before.read(total.args[0], inner)
        return along_first("add", select(self.local(constant(is_real)), change, 0), len(inner), inner.ndim)

    def _touched(self, scopes: Any) -> tuple[np.ndarray, Node]:
        starts, sizes = scopes.indptr[self._members], widths(scopes)[self._members]
        positions, is_real = padded_runs(starts, sizes, scopes.indices.astype(np.int64))
        return positions[None], self.local(constant(is_real))

    def _bound(self, bounds: np.ndarray) -> Node:
        return self.local(constant(shrunk(bounds[self._members])))

    def candidates(self, noise: Noise) -> Node:
        """A window holds the old state at a random place, so that any of its states would have made it."""
        span, count = self._sweep.span, self._sweep.states or _WINDOW
        ranks = np.arange(count)[:, None, None, None]
        if self._sweep.states:
            return ranks + cast(self._bound(span.lower), INT)
        widest = np.where(span.sizes < np.inf, span.sizes, 4 * span.typical + 64) / 2
        spacing = cast(f.exp(self.uniforms(noise) * self._bound(np.log(np.maximum(widest, 1)))), INT)
        return self.old + spacing * (ranks - cast(self.uniforms(noise) * count, INT))

    def log_weights(self, candidates: Node) -> Node:
        """By candidate and place. Rows are floored one by one, so an impossible start sheds its faults."""
        reader, weights, span = self._reader(candidates), constant(0.0), self._sweep.span
        for term, scopes in self._sweep.terms:
            if widths(scopes)[self._members].any():
                positions, is_real = self._touched(scopes)
                values = select(is_real, floored(reader.read(term, positions)), 0.0)
                shape = np.broadcast_shapes(values.shape, (*positions.shape[:2], 1, 1))
                weights += sum_of(broadcast_to(values, shape), [1], keepdims=True)
        is_inside = (candidates >= self._bound(span.lower)) & (candidates <= self._bound(span.upper))
        return broadcast_to(
            select(is_inside, weights, -np.inf), (candidates.shape[0], 1, len(self._members), 1)
        )

    def run(self, output: Node, is_kept: bool) -> Node:
        """The output of every step. If it `is_kept`, it is the labels' new value."""
        variable, updates = self._sweep.variable, dict[Node, Node]()
        after, is_real = self._reader(output), self.local(constant(self._is_real))
        while waiting := [x for x in self._carried if x not in updates]:
            for node in waiting:
                updates[node] = self._carried[node]
                if is_kept and node is variable:
                    updates[node] += self._added(output - self.old, self._members[None], node)
                elif is_kept and widths(self._sweep.sums[node])[self._members].any():
                    elements, is_touched = self._touched(self._sweep.sums[node])
                    change = select(is_touched & is_real, self._change(node, elements, after), 0)
                    updates[node] += self._added(change, elements, node)
        carries = [Carry(state, reshape(x, (x.size,)), updates[x]) for x, state in self._carried.items()]
        rows = [Rows(row, _by_step(x)) for x, row in self._rows.items()]
        return scan(self._members.shape[1], carries, rows, [output])[1][0]

    def _added(self, changes: Node, positions: np.ndarray, target: Node) -> Node:
        shape, steps = (*positions.shape[:-1], 1), positions.shape[-1]
        places = self.local(constant(shrunk(positions.reshape(-1, steps))))
        count = positions.size // steps
        indices = reshape(broadcast_to(places, (count, 1)), (count,))
        return scatter(reshape(broadcast_to(changes, shape), (count,)), indices, target.size)


def _by_step(node: Node) -> Node:
    return subscript(move_axis(node, node.ndim - 1, 0), *[slice(None)] * node.ndim, None)
