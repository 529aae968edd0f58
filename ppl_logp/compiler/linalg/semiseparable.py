"""The Kalman filter of a covariance along one input, as scans whose time and memory are linear in the rows.

Under the diagonal of the sorted matrix, entry (i, j) is `u[i] @ T(x[i] - x[j]) @ v[j]`, for a T that turns
sums into products. Its factors `L D Lᵀ` are alike: L has ones on the diagonal, and a gain `w[j]` in place of
`v[j]`. A term's states are the sums, over earlier rows, of `distance**k * exp(rate * distance)` times a
weight, so T is a decaying Pascal matrix.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.linalg.matrices import by_rows
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import FLOAT, Node, placeholder
from ppl_logp.compiler.tensor.ordering import argsort
from ppl_logp.compiler.tensor.reductions import all_of, sum_of
from ppl_logp.compiler.tensor.scan import Carry, Rows, scan
from ppl_logp.compiler.tensor.shaping import concatenate
from ppl_logp.compiler.tensor.views import (
    broadcast_to,
    compact,
    constant,
    data_of,
    full,
    number_of,
    subscript,
)

_ZERO = constant(0.0)


class Term(NamedTuple):
    """`scale[i] * scale[j] * exp(rate * d) * sum(coefficients[k] * d**k)`, at the distance d."""

    rate: Node
    coefficients: Sequence[Node]
    scale: Node


def _dot(a: Sequence[Node], b: Sequence[Node]) -> Node:
    return sum((x * y for x, y in zip(a, b, strict=True) if 0 not in (number_of(x), number_of(y))), _ZERO)


class _Step:
    """One step's view of the matrix: its row's u and v, and T for the gap to the next row."""

    def __init__(self, terms: Sequence[Term], gaps: Node, block: Node | None = None):
        self.rows: dict[Node, Rows] = {}
        self._block, self._gaps = block, gaps
        states = [(term, k) for term in terms for k in range(len(term.coefficients))]
        self.rates = [term.rate for term, _ in states]
        self.u = [term.coefficients[k] * self.row(term.scale) for term, k in states]
        self.v = [_ZERO if k else self.row(term.scale) for term, k in states]
        self.shift = [
            [math.comb(k, m) * self.row(gaps ** (k - m)) if a is b and m < k else _ZERO for b, m in states]
            for a, k in states
        ]
        """T without its decay, less the identity."""

    def row(self, sequence: Node) -> Node:
        if compact(sequence).size == 1:
            return compact(sequence)
        if sequence not in self.rows:
            values = take(sequence, self._block) if self._block else sequence
            self.rows[sequence] = Rows(placeholder(values.shape[1:]), values)
        return self.rows[sequence].row

    def decay(self, rate: Node, function: Callable[[Node], Node] = f.exp) -> Node:
        return function(_ZERO) if number_of(rate) == 0 else self.row(function(rate * self._gaps))

    def forward(self, state: Sequence[Node]) -> list[Node]:
        parts = zip(self.rates, state, self.shift, strict=True)
        return [self.decay(rate) * (x + _dot(row, state)) for rate, x, row in parts]

    def backward(self, state: Sequence[Node]) -> list[Node]:
        parts = zip(self.rates, state, zip(*self.shift, strict=True), strict=True)
        return [self.decay(rate) * (x + _dot(column, state)) for rate, x, column in parts]


class Semiseparable:
    """The terms, plus `noise` on the diagonal. Its square root W is triangular once the rows are sorted."""

    def __init__(self, inputs: Node, terms: Sequence[Term], noise: Node):
        inputs, self.n = cast(inputs, FLOAT), inputs.size
        values = data_of(inputs)
        self.is_triangular = values is not None and any(
            (sign * np.diff(values) >= 0).all() for sign in (1, -1)
        )
        """Whether W is the Cholesky factor."""
        self.order = constant(np.arange(self.n)) if self.is_triangular else argsort(inputs, 0)
        ordered = take(inputs, self.order)
        gaps = abs(subscript(ordered, slice(1, None)) - subscript(ordered, slice(-1)))
        self._gaps = concatenate([gaps, full((1,), 0.0)])
        self._terms = [term._replace(scale=take(term.scale, self.order)) for term in terms]
        self._noise = take(broadcast_to(noise, (self.n,)), self.order)
        self.states = sum(len(term.coefficients) for term in terms)

    def describe(self) -> str:
        return f"Kalman filter with {self.states} state{'s' * (self.states > 1)}"

    @functools.cached_property
    def _factors(self) -> list[Node]:
        """D, and then each element of w.

        The scan carries S, the sum over earlier rows of `T w D wᵀ Tᵀ`. Across a tiny gap S barely changes,
        and rounding it at each step would act as a random walk added to the process. So the change is
        computed by itself, and what adding it loses is carried to the next step.
        """
        step, states = _Step(self._terms, self._gaps), range(self.states)
        pairs = list(itertools.combinations_with_replacement(states, 2))
        carried, lost = ({pair: placeholder(()) for pair in pairs} for _ in range(2))

        def symmetric(entries: dict[tuple[int, int], Node]) -> list[list[Node]]:
            return [[entries[min(i, j), max(i, j)] for j in states] for i in states]

        unexplained = [v - _dot(row, step.u) for v, row in zip(step.v, symmetric(carried), strict=True)]
        pivot = step.row(self._noise) + _dot(step.u, unexplained)
        gains = [x * (1 / pivot) for x in unexplained]
        learned = {(i, j): gains[i] * unexplained[j] for i, j in pairs}
        updated = symmetric({pair: carried[pair] + learned[pair] for pair in pairs})
        shifted = [[_dot(row, column) for column in updated] for row in step.shift]
        carries = []
        for i, j in pairs:
            rate, old = step.rates[i] + step.rates[j], carried[i, j]
            moved = shifted[i][j] + shifted[j][i] + _dot(shifted[i], step.shift[j])
            change = step.decay(rate) * (learned[i, j] + moved) + step.decay(rate, f.expm1) * old + lost[i, j]
            carries.append(Carry(old, _ZERO, old + change))
            carries.append(Carry(lost[i, j], _ZERO, f.stop_gradient(change - ((old + change) - old))))
        return scan(self.n, carries, list(step.rows.values()), [pivot, *gains])[1]

    @functools.cached_property
    def diagonal(self) -> Node:
        """That of W, once sorted. Like a dense factor, it is NaN unless the matrix is positive definite."""
        return select(self.is_positive(), f.sqrt(self._factors[0]), np.nan)

    def is_positive(self) -> Node:
        return all_of(self._factors[0] > 0)

    def log_determinant(self) -> Node:
        return 2 * sum_of(f.log(self.diagonal))

    def sweep(
        self,
        values: Node,
        block: Node | None = None,
        start: Sequence[Node] | None = None,
        solving: bool = True,
    ) -> tuple[list[Node], Node]:
        """The last states, and `inverse(L) @ values` or `L @ values`, for the sorted rows or a block."""
        step, shape = _Step(self._terms, self._gaps, block), values.shape[1:]
        given, states = placeholder(shape), [placeholder(shape) for _ in range(self.states)]
        predicted = _dot(step.u, states)
        result = given - predicted if solving else given + predicted
        innovation = result if solving else given
        updates = step.forward(
            [x + step.row(w) * innovation for x, w in zip(states, self._factors[1:], strict=True)]
        )
        carries = list(map(Carry, states, start or [full(shape, 0.0)] * self.states, updates))
        last, [results] = scan(values.shape[0], carries, [*step.rows.values(), Rows(given, values)], [result])
        return last, results

    def whiten(self, right: Node) -> Node:
        """`inverse(W) @ right`."""
        return self.sweep(take(right, self.order))[1] / by_rows(self.diagonal, right)

    def colour(self, white: Node) -> Node:
        """`W @ white`."""
        return self._unsorted(self.sweep(white * by_rows(self.diagonal, white), solving=False)[1])

    def weigh(self, white: Node) -> Node:
        """`inverse(W.T) @ white`."""
        step, shape = _Step(self._terms, self._gaps), white.shape[1:]
        given, states = placeholder(shape), [placeholder(shape) for _ in range(self.states)]
        later = step.backward(states)
        result = given - _dot([step.row(w) for w in self._factors[1:]], later)
        updates = [x + u * result for x, u in zip(later, step.u, strict=True)]
        carries = list(map(Carry, states, [full(shape, 0.0)] * self.states, updates))
        rows = [*step.rows.values(), Rows(given, white / by_rows(self.diagonal, white))]
        return self._unsorted(scan(self.n, carries, rows, [result], backwards=True)[1][0])

    def solve(self, right: Node) -> Node:
        return self.weigh(self.whiten(right))

    def _unsorted(self, values: Node) -> Node:
        return values if self.is_triangular else take(values, argsort(self.order, 0))
