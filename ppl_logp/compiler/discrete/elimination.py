"""Variable elimination: the order in which labels are summed out, the sum, and draws from what it hid."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ppl_logp.compiler.discrete.buckets import Bucket, Step
from ppl_logp.compiler.discrete.chains import Chain, find_chains
from ppl_logp.compiler.discrete.choices import IMPOSSIBLE, Noise
from ppl_logp.compiler.discrete.counts import BRIEF_ENTRIES, CountBucket
from ppl_logp.compiler.discrete.elements import readers_of
from ppl_logp.compiler.discrete.factors import Factor, Message, Share, TermRows
from ppl_logp.compiler.discrete.opaque import tabulate_opaque
from ppl_logp.compiler.discrete.plain import in_plain_ops
from ppl_logp.compiler.discrete.positions import lookup
from ppl_logp.compiler.discrete.ranges import Range
from ppl_logp.compiler.discrete.scopes import Labels, TooCostlyError, find_scopes, widths
from ppl_logp.compiler.discrete.terms import split
from ppl_logp.compiler.tensor.elementwise import name_of, select
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.reductions import sum_of, total
from ppl_logp.compiler.tensor.shaping import flattened
from ppl_logp.compiler.tensor.views import broadcast_to, constant

_WIDEST = 16
"""No table for a row that reads more labels would be worth its cost."""
_MOST_ENTRIES = 2**28
_TIMES_GIBBS, _GIBBS_STATES = 32, 32
"""A sum may cost this many sweeps of a Gibbs sampler that tries so many states of each label."""
_BRIEF_STATES = 24
"""So many cost as much as one number from a generator."""
_FEW_STEPS, _MOST_STEPS = 8, 160
"""Each lengthens the code."""
_MANY_ROWS = 6
_PERIODIC = frozenset(["mod", "sin", "cos", "tan", "xor"])


class Elimination:
    """Raises TooCostlyError if the variables, each with its range, are not worth summing out together.

    One that `is_brief` gives up far sooner, as there is another way.
    """

    def __init__(
        self, density: Node, ranges: Mapping[Node, Range], least_budget: float = 2**18, is_brief: bool = False
    ) -> None:
        self.joint, self.labels = density, (labels := Labels(ranges, is_brief))
        [density] = in_plain_ops([density], ranges)
        [density] = in_plain_ops([tabulate_opaque(density, labels)], ranges)
        parts = split(density, readers_of(ranges, [density]))
        self._others = [*parts.other_sums, *parts.other_guards()]
        self._unlabelled: list[TermRows] = []
        #: Each factor with its rows that no step has taken yet.
        self._live: list[tuple[Factor, np.ndarray]] = []
        self._add_terms(parts.with_guards())
        self.steps: list[Step] = []
        self._ends: list[Step] = []
        self._plan(least_budget)

    def _add_terms(self, terms: Sequence[Node]) -> None:
        labels, alike = self.labels, dict[Any, tuple[Node, Any]]()
        scopes = find_scopes(terms, labels.starts, readers_of(labels.starts, terms), _WIDEST)
        for term in terms:
            if (own := scopes.get(term)) is None:
                self._others.append(sum_of(term))
                continue
            key = term.shape, own.indptr.astype(np.int64).tobytes(), own.indices.astype(np.int64).tobytes()
            alike[key] = (alike[key][0] + term if key in alike else term), own
        joined = _rejoined(alike.values())
        dependent = readers_of(labels.starts, [term for term, _ in joined])
        for term, own in joined:
            for width in np.unique(counts := widths(own)):
                positions = np.flatnonzero(counts == width)
                read = own.indices[own.indptr[positions, None] + np.arange(width)].astype(np.int64)
                factor = TermRows(term, positions, read, labels, dependent)
                if width:
                    self._live.append((factor, np.arange(len(positions))))
                else:
                    self._unlabelled.append(factor)
        endless = labels.variables(np.flatnonzero(np.isinf(labels.sizes)))
        for node in readers_of(endless, terms) if endless else ():
            if name_of(node) in _PERIODIC:
                raise TooCostlyError(
                    set(labels.under(node)) & set(endless), "its weights may rise and fall for ever"
                )

    # ---- the order

    def _plan(self, least_budget: float) -> None:
        labels, sizes = self.labels, self.labels.sizes
        gibbs = sum(np.minimum(sizes[x.scopes], _GIBBS_STATES).sum() for x, _ in self._live)
        budget, spent = max(least_budget, min(_TIMES_GIBBS * gibbs, _MOST_ENTRIES)), 0.0
        if labels.is_brief:
            budget = max(BRIEF_ENTRIES, _BRIEF_STATES * labels.count)
        is_left = np.ones(labels.count, bool)
        while is_left.any():
            done = len(self.steps)
            self._next_steps(is_left)
            new = self.steps[done:]
            spent += sum(step.cost for step in new)
            if spent > budget or len(self.steps) > _MOST_STEPS:
                # The dearest step shows which variables are at fault.
                dearest = max(new, key=lambda step: step.cost)
                involved = getattr(dearest, "cliques", dearest.summed)
                raise TooCostlyError(labels.variables(involved[involved >= 0]), "its sum would cost too much")
            for step in new:
                is_left[step.summed[step.summed >= 0]] = False

    def _neighbours(self) -> tuple[Any, np.ndarray]:
        """The labels that share a row with each, and the most that one of its rows reads."""
        count = self.labels.count
        pairs = [np.zeros((2, 0), np.int64)]
        widest = np.ones(self.labels.count, np.int64)
        for factor, rows in self._live:
            scopes = factor.scopes[rows]
            widest[scopes] = np.maximum(widest[scopes], scopes.shape[1])
            first, second = np.nonzero(~np.eye(scopes.shape[1], dtype=bool))
            pairs.append(np.stack([scopes[:, first].ravel(), scopes[:, second].ravel()]))
        ends = np.concatenate(pairs, axis=1)
        graph = sparse.csr_array((np.ones(ends.shape[1], bool), tuple(ends.astype(np.int32))), (count, count))
        return graph, widest

    def _next_steps(self, is_left: np.ndarray) -> None:
        """Counts come first, then labels that tie no others together, then chains, and then the cheapest."""
        labels, (graph, widest) = self.labels, self._neighbours()
        if (is_count := is_left & np.isinf(labels.sizes)).any():
            if (is_shared := is_count & (graph @ is_count)).any():
                raise TooCostlyError(labels.variables(np.flatnonzero(is_shared)), "one row reads two counts")
            return self._add_buckets(np.flatnonzero(is_count), graph, CountBucket)
        logs = np.log(np.where(is_left, labels.sizes, 1))
        cost = logs + graph @ logs
        chosen = _apart(is_left & (widths(graph) < widest), cost, graph)
        left = np.flatnonzero(is_left)
        if 3 * len(chosen) < len(left):
            # More loose ends than chains have are leaves, which would make a chain wider.
            components = csgraph.connected_components(graph[left][:, left], directed=False)[0]
            has_leaves = len(chosen) > 2 * components and len(self.steps) < _FEW_STEPS
            if not has_leaves and (chains := list(find_chains(graph, left, labels))):
                return self._add_chains(chains)
            if not has_leaves and 8 * len(chosen) < len(left):
                chosen = _apart(is_left & (cost <= np.quantile(cost[left], 0.25) + 1e-9), cost, graph)
        self._add_buckets(chosen, graph, Bucket)

    def _take_rows(self, chosen: np.ndarray) -> list[Share]:
        """The live rows that read one of the labels, each with the place of such a label among them."""
        place, taken, left = np.full(self.labels.count, -1), [], []
        place[chosen] = np.arange(len(chosen))
        for factor, rows in self._live:
            owners = place[factor.scopes[rows]].max(axis=1)
            taken += [Share(factor, rows[owners >= 0], owners[owners >= 0])] if owners.max() >= 0 else []
            left += [(factor, rows[owners < 0])] if owners.min() < 0 else []
        self._live = left
        return taken

    def _add_chains(self, chains: Sequence[np.ndarray]) -> None:
        for layers in chains:
            live = [share[:2] for share in self._take_rows(layers[layers >= 0])]
            self.steps.append(Chain(layers, live, self.labels))
            self._ends.append(self.steps[-1])

    def _add_buckets(self, chosen: np.ndarray, graph: Any, kind: type[Bucket]) -> None:
        sizes, degrees = self.labels.sizes, widths(graph)[chosen]
        if degrees.max() > _WIDEST:
            raise TooCostlyError(
                self.labels.variables(chosen[degrees > _WIDEST]), "its sum would cost too much"
            )
        for degree in np.unique(degrees):
            own = chosen[degrees == degree]
            cliques = np.column_stack([graph.indices[graph.indptr[own, None] + np.arange(degree)], own])
            codes = np.zeros(len(own), np.int64)
            for column in sizes[cliques].T:
                codes = np.unique(
                    codes * len(own) + np.unique(column, return_inverse=True)[1], return_inverse=True
                )[1]
            for code in range(codes.max() + 1):
                alike = cliques[codes == code].astype(np.int64)
                self.steps.append(bucket := kind(alike, self._take_rows(alike[:, -1]), self.labels))
                if degree:
                    self._live.append((Message(alike[:, :-1], bucket), np.arange(len(alike))))
                else:
                    self._ends.append(bucket)

    # ---- the graphs

    @cached_property
    def is_too_long(self) -> Node:
        """Whether some count is spread over more states than are summed."""
        flags = [step.is_too_long for step in self.steps if isinstance(step, CountBucket)]
        return sum(flags, constant(0)) > 0

    @cached_property
    def density(self) -> Node:
        """With the labels summed out."""
        sums = [sum_of(step.message, compensated=True) for step in self._ends]
        for factor in self._unlabelled:
            rows = np.arange(len(factor.scopes))
            sums.append(sum_of(broadcast_to(factor.at(rows, []), rows.shape), compensated=True))
        value = total([*self._others, *sums])
        return select((value <= IMPOSSIBLE / 2) | self.is_too_long, -np.inf, value)

    def draw(self, noise: Noise) -> dict[Node, Node]:
        """Each variable, from their joint law given all else. The last to be summed out is drawn first."""
        place, states = np.zeros(self.labels.count, np.int64), list[Node]()

        def drawn(labels: np.ndarray) -> Node:
            return broadcast_to(lookup(flattened(states), place[labels]), labels.shape)

        for step in reversed(self.steps):
            summed, so_far = step.summed.ravel(), sum(x.size for x in states)
            states.append(broadcast_to(step.draw(drawn, noise), step.summed.shape))
            place[summed[summed >= 0]] = so_far + np.flatnonzero(summed >= 0)
        values = {}
        for x, start in self.labels.starts.items():
            own = (start + np.arange(x.size)).reshape(x.shape)
            values[x] = drawn(own) + self.labels.lower[own]
        return values

    def routes(self, variable: Node) -> list[str]:
        """How its labels are summed out, for `explain()`."""
        own = [x.route for x in self.steps if variable in self.labels.variables(x.summed[x.summed >= 0])]
        return list(dict.fromkeys(own))


def _rejoined(terms: Iterable[tuple[Node, Any]]) -> list[tuple[Node, Any]]:
    """Of terms with their scopes. Data may deal a label's many rows out to two terms, as binary answers do.

    Apart, each would be a ragged gather. Together they are a plain loop.
    """
    found, halves = list[tuple[Node, Any]](), dict[Any, int]()
    for term, scopes in terms:
        counts = widths(scopes)
        if counts.max() == 1 and term.size > _MANY_ROWS * len(np.unique(scopes.indices)):
            if (k := halves.pop((term.shape, (counts == 0).tobytes()), None)) is not None:
                found[k] = found[k][0] + term, found[k][1] + scopes
                continue
            halves[term.shape, (counts == 1).tobytes()] = len(found)
        found.append((term, scopes))
    return found


def _apart(is_wanted: np.ndarray, cost: np.ndarray, graph: Any) -> np.ndarray:
    """Wanted labels of which no two are neighbours. The cheaper win, and of equals every other one."""
    wanted = np.flatnonzero(is_wanted)
    order = np.arange(1, len(wanted) + 1)
    ties = np.random.default_rng(0).permutation(len(wanted))
    rank = np.argsort(np.lexsort((ties, order & -order, cost[wanted].round(6))))
    one, other = graph[wanted][:, wanted].nonzero()
    is_open, is_chosen = np.ones(len(wanted), bool), np.zeros(len(wanted), bool)
    while is_open.any():
        wins = is_open.copy()
        wins[one[is_open[other] & (rank[other] < rank[one])]] = False
        is_chosen, is_open = is_chosen | wins, is_open & ~wins
        is_open[one[wins[other]]] = False
    return wanted[is_chosen]
