"""Predictions at new inputs by Bryson and Frazier's smoother, in time linear in the old and new points."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from ppl_logp.compiler.linalg.matrices import by_rows, on_diagonal
from ppl_logp.compiler.linalg.semiseparable import Semiseparable, Term, dot
from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import INT, Node, placeholder
from ppl_logp.compiler.tensor.ordering import argsort, sort
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.scan import Carry, Rows, scan
from ppl_logp.compiler.tensor.shaping import concatenate, stack
from ppl_logp.compiler.tensor.views import broadcast_to, constant, full, move_axis, subscript, transpose

_NOTHING = 1e-290
"""The reciprocal of a smaller pivot could overflow."""


class Smoother:
    """For the covariance C between the old points of K and new ones, which has some of K's terms.

    `inputs` holds the old points and then the new. The filter runs over both, and learns nothing from a new
    point, whose noise is infinite.
    """

    def __init__(self, old: Semiseparable, inputs: Node, scales: Sequence[Node | None]):
        """`scales` has each term's on all the points, or None if C lacks the term."""
        self._old, self._m = old, inputs.size - old.n
        terms = [
            term._replace(scale=scale or self._joined(term.scale, 0.0))
            for term, scale in zip(old.terms, scales, strict=True)
        ]
        self._both = Semiseparable(inputs, terms, self._joined(old.noise, np.inf))
        self._terms = list(itertools.compress(terms, scales))
        self._inputs = inputs
        self._places = subscript(argsort(self._both.order, 0), slice(old.n, None))
        """Of the new points among all, once those are sorted."""

    def _joined(self, old: Node, new: float) -> Node:
        return concatenate([broadcast_to(old, (self._old.n,)), full((self._m,), new)])

    def times(self, weights: Node) -> Node:
        """`C.T @ weights`."""
        cross = Semiseparable(self._inputs, self._terms, constant(0.0))
        v = [x * take(term.scale, cross.order) for term in self._terms for x in term.coefficients]
        padded = take(concatenate([weights, full((self._m, *weights.shape[1:]), 0.0)]), cross.order)
        before, after = (cross.sweep(padded, solving=False, transposed=k, gains=v)[1] for k in (False, True))
        return take(before + after, self._places)

    def explained_variances(self) -> Node:
        """The diagonal of `C.T @ inverse(K) @ C`."""
        rows, columns = (take(x, self._places) for x in self._generators)
        return self._explained(sum_of(rows * columns, [1]))

    def explained_covariance(self) -> Node:
        """`C.T @ inverse(K) @ C`."""
        m, places = self._m, sort(self._places, 0)
        rows, columns = (take(x, places) for x in self._generators)
        index, row, column = placeholder((), INT), placeholder(rows.shape[1:]), placeholder(rows.shape[1:])
        move, earlier = placeholder(row.shape * 2), placeholder((row.size, m))
        now = select(f.eq(index, np.arange(m)), by_rows(column, earlier), matmul(move, earlier))
        sequences = [Rows(index, constant(np.arange(m))), Rows(row, rows), Rows(column, columns)]
        sequences.append(Rows(move, take(self._moves(), places)))
        _, [lower] = scan(m, [Carry(earlier, full(earlier.shape, 0.0), now)], sequences, [matmul(row, now)])
        remaining, ranks = (
            select(on_diagonal(m, m), lower, lower + transpose(lower)),
            argsort(argsort(self._places, 0), 0),
        )
        return self._explained(take(transpose(take(remaining, ranks)), ranks))

    def _explained(self, remaining: Node) -> Node:
        """The prior's variances or covariance at the new points, less what remains of it."""

        def pair(vector: Node) -> tuple[Node, Node]:
            new = subscript(vector, slice(self._old.n, None))
            return by_rows(new, remaining), new

        distance = abs(operator.sub(*pair(self._inputs)))
        prior = sum(
            (math.prod(pair(x.scale), start=_kernel(x, distance)) for x in self._terms), constant(0.0)
        )
        return select(self._both.is_positive(), prior - remaining, np.nan)

    @functools.cached_property
    def _generators(self) -> tuple[Node, Node]:
        """Each sorted row's h and g. For new points s <= t, `h[t] @ moves @ g[s]` remains unexplained.

        g is what the rows before leave of v, and h is `u - M g`, where M is the information that the rows
        after give about the states. With little noise M is huge in a direction that g nearly misses, and its
        own entries would round that product away. So the scan carries factors, `M = R diag(d) Rᵀ`.
        """
        both, step = self._both, self._both.step()
        states, one, zero = range(both.states), constant(1.0), constant(0.0)
        weights = [placeholder(()) for _ in states]
        lower = {(i, j): placeholder(()) for j, i in itertools.combinations(states, 2)}
        columns = [
            step.backward([lower.get((i, j), one if i == j else zero) for i in states]) for j in states
        ]
        g, precision = list(map(step.row, both.factors.unexplained)), step.row(1 / both.factors.pivots)
        seen = [dot(column, g) for column in columns]
        weighted = [weight * x for weight, x in zip(weights, seen, strict=True)]
        pairs = list(zip(step.u, zip(*columns, strict=True), strict=True))
        outputs = [u - dot(row, weighted) for u, row in pairs]
        updated = [
            [u, *(x - u * (precision * y) for x, y in zip(row, seen, strict=True))] for u, row in pairs
        ]
        new_lower, new_weights = _triangulated(updated, [precision, *weights])
        carries = [Carry(x, zero, new) for x, new in zip(weights, new_weights, strict=True)]
        carries += [Carry(x, zero, new_lower[pair]) for pair, x in lower.items()]
        _, rows = scan(both.n, carries, step.sequences(), outputs, backwards=True)
        return transpose(stack(rows)), transpose(stack(both.factors.unexplained))

    def _moves(self) -> Node:
        """For each sorted row, the filter's transition matrix from the last new point before it."""
        both, step = self._both, self._both.step()
        is_new = step.row(select(both.order >= self._old.n, 1.0, 0.0)) > 0
        carried = [placeholder((both.states,)) for _ in range(both.states)]
        seen = dot(step.u, carried)
        updated = [
            select(is_new, unit, x - step.row(gain) * seen)
            for unit, x, gain in zip(np.eye(both.states), carried, both.factors.gains, strict=True)
        ]
        carries = [
            Carry(x, full(x.shape, 0.0), new) for x, new in zip(carried, step.forward(updated), strict=True)
        ]
        return move_axis(stack(scan(both.n, carries, step.sequences(), carried)[1]), 0, 1)


def _triangulated(
    rows: list[list[Node]], weights: Sequence[Node]
) -> tuple[dict[tuple[int, int], Node], list[Node]]:
    """The factors `L D Lᵀ` of `rows @ diag(weights) @ rows.T`, by the modified Gram-Schmidt process."""
    lower, pivots = {}, []
    for j, row in enumerate(rows):
        weighted = [weight * x for weight, x in zip(weights, row, strict=True)]
        pivots.append(dot(weighted, row))
        scale = 1 / select(pivots[j] > _NOTHING, pivots[j], np.inf)
        for i in range(j + 1, len(rows)):
            lower[i, j] = dot(weighted, rows[i]) * scale
            rows[i] = [x - lower[i, j] * y for x, y in zip(rows[i], row, strict=True)]
    return lower, pivots


def _kernel(term: Term, distance: Node) -> Node:
    polynomial = functools.reduce(lambda total, x: total * distance + x, reversed(term.coefficients))
    return polynomial * f.exp(term.rate * distance)
