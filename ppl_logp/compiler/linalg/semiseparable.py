"""The Kalman filter of a covariance along one input, as scans whose time and memory are linear in the rows.

Under the diagonal of the sorted matrix, entry (i, j) is `u[i] @ T(x[i] - x[j]) @ v[j]`, for a T that turns
sums into products. Its factors `L D Lᵀ` are alike: L has ones on the diagonal, and a gain `w[j]` in place of
`v[j]`. A term's states are the coefficients of the polynomial that, times `exp(rate * distance)`, the earlier
rows give further on. So T is a decaying Pascal matrix, and u picks the first state. Were u to weigh all the
states, a small pivot would be left over from a sum of large products, and lose two or three more digits.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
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


def dot(a: Sequence[Node], b: Sequence[Node]) -> Node:
    return sum((x * y for x, y in zip(a, b, strict=True) if 0 not in (number_of(x), number_of(y))), _ZERO)


def _symmetric(upper: Mapping[tuple[int, int], Node]) -> list[list[Node]]:
    states = range(max(upper)[0] + 1)
    return [[upper[min(i, j), max(i, j)] for j in states] for i in states]


class Factors(NamedTuple):
    """Along the sorted rows: D, and each element of w and of `D w`."""

    pivots: Node
    gains: Sequence[Node]
    unexplained: Sequence[Node]


class Transition:
    """One step's view of the matrix: its row's u and v, and T for the gap to the next row."""

    def __init__(self, terms: Sequence[Term], gaps: Node, block: Node | None = None):
        self._rows: dict[Node, Rows] = {}
        self._block, self._gaps = block, gaps
        states = [(term, k) for term in terms for k in range(len(term.coefficients))]
        self.rates = [term.rate for term, _ in states]
        self.u = [_ZERO if k else self.row(term.scale) for term, k in states]
        self.v = [term.coefficients[k] * self.row(term.scale) for term, k in states]
        self.shift = [
            [math.comb(m, k) * self.row(gaps ** (m - k)) if a is b and m > k else _ZERO for b, m in states]
            for a, k in states
        ]
        """T without its decay, less the identity."""

    def row(self, sequence: Node) -> Node:
        if compact(sequence).size == 1:
            return compact(sequence)
        if sequence not in self._rows:
            values = take(sequence, self._block) if self._block else sequence
            self._rows[sequence] = Rows(placeholder(values.shape[1:]), values)
        return self._rows[sequence].row

    def sequences(self) -> list[Rows]:
        """Those that have been read."""
        return list(self._rows.values())

    def decay(self, rate: Node, function: Callable[[Node], Node] = f.exp) -> Node:
        return function(_ZERO) if number_of(rate) == 0 else self.row(function(rate * self._gaps))

    def forward(self, state: Sequence[Node]) -> list[Node]:
        parts = zip(self.rates, state, self.shift, strict=True)
        return [self.decay(rate) * (x + dot(row, state)) for rate, x, row in parts]

    def backward(self, state: Sequence[Node]) -> list[Node]:
        parts = zip(self.rates, state, zip(*self.shift, strict=True), strict=True)
        return [self.decay(rate) * (x + dot(column, state)) for rate, x, column in parts]


class Semiseparable:
    """The terms, plus `noise` on the diagonal. Its square root W is triangular once the rows are sorted."""

    def __init__(self, inputs: Node, terms: Sequence[Term], noise: Node):
        self.inputs, self.terms, self.noise = cast(inputs, FLOAT), terms, noise
        self.n, self.states = inputs.size, sum(len(term.coefficients) for term in terms)
        values = data_of(self.inputs)
        self.is_triangular = values is not None and any((k * np.diff(values) >= 0).all() for k in (1, -1))
        """Whether W is the Cholesky factor."""
        self.order = constant(np.arange(self.n)) if self.is_triangular else argsort(self.inputs, 0)
        ordered = take(self.inputs, self.order)
        gaps = abs(subscript(ordered, slice(1, None)) - subscript(ordered, slice(-1)))
        self._gaps = concatenate([gaps, full((1,), 0.0)])
        self._sorted_terms = [term._replace(scale=take(term.scale, self.order)) for term in terms]

    def describe(self) -> str:
        return f"Kalman filter with {self.states} state{'s' * (self.states > 1)}"

    def step(self, block: Node | None = None) -> Transition:
        """For a scan over the sorted rows, or over a block of them."""
        return Transition(self._sorted_terms, self._gaps, block)

    @functools.cached_property
    def factors(self) -> Factors:
        """The scan carries S, the sum over earlier rows of `T w D wᵀ Tᵀ`.

        Across a tiny gap S barely changes, and rounding it at each step would act as a random walk added to
        the process. So the change is computed by itself, and what adding it loses goes to the next step.
        """
        step, pairs = self.step(), list(itertools.combinations_with_replacement(range(self.states), 2))
        carried, lost = ({pair: placeholder(()) for pair in pairs} for _ in range(2))
        unexplained = [
            v - dot(row, step.u) - dot(rest, step.u)
            for v, row, rest in zip(step.v, _symmetric(carried), _symmetric(lost), strict=True)
        ]
        pivot = step.row(take(broadcast_to(self.noise, (self.n,)), self.order)) + dot(step.u, unexplained)
        gains = [x * (1 / pivot) for x in unexplained]
        learned = {(i, j): gains[i] * unexplained[j] for i, j in pairs}
        updated = _symmetric({pair: carried[pair] + learned[pair] for pair in pairs})
        shifted = [[dot(row, column) for column in updated] for row in step.shift]
        carries = []
        for i, j in pairs:
            rate, old = step.rates[i] + step.rates[j], carried[i, j]
            moved = shifted[i][j] + shifted[j][i] + dot(shifted[i], step.shift[j])
            change = step.decay(rate) * (learned[i, j] + moved) + step.decay(rate, f.expm1) * old + lost[i, j]
            carries.append(Carry(old, _ZERO, old + change))
            carries.append(Carry(lost[i, j], _ZERO, f.stop_gradient(change - ((old + change) - old))))
        pivots, *others = scan(self.n, carries, step.sequences(), [pivot, *gains, *unexplained])[1]
        return Factors(pivots, others[: self.states], others[self.states :])

    @functools.cached_property
    def diagonal(self) -> Node:
        """That of W, once sorted. Like a dense factor, it is NaN unless the matrix is positive definite."""
        return select(self.is_positive(), f.sqrt(self.factors.pivots), np.nan)

    def is_positive(self) -> Node:
        return all_of(self.factors.pivots > 0)

    def log_determinant(self) -> Node:
        return 2 * sum_of(f.log(self.diagonal))

    def sweep(
        self,
        values: Node,
        *,
        solving: bool = True,
        transposed: bool = False,
        gains: Sequence[Node] | None = None,
        block: Node | None = None,
        start: Sequence[Node] | None = None,
    ) -> tuple[list[Node], Node]:
        """The last states, and `inverse(L) @ values` or `L @ values`, for the sorted rows or a block.

        Other `gains` take the place of w.
        """
        step, shape = self.step(block), values.shape[1:]
        given, states = placeholder(shape), [placeholder(shape) for _ in range(self.states)]
        column = list(map(step.row, gains or self.factors.gains))
        here, read, written = (
            (step.backward(states), column, step.u) if transposed else (states, step.u, column)
        )
        result = given - dot(read, here) if solving else given + dot(read, here)
        updates = [x + dot([k], [result if solving else given]) for x, k in zip(here, written, strict=True)]
        updates = updates if transposed else step.forward(updates)
        carries = list(map(Carry, states, start or [full(shape, 0.0)] * self.states, updates))
        rows = [*step.sequences(), Rows(given, values)]
        last, [results] = scan(values.shape[0], carries, rows, [result], backwards=transposed)
        return last, results

    def whiten(self, right: Node, plus: Node | None = None) -> Node:
        """`inverse(W) @ right`. The vector `plus`, along the sorted rows, is first added to W's diagonal."""
        diagonal = self.diagonal + plus if plus else self.diagonal
        gains = [gain * (self.diagonal / diagonal) for gain in self.factors.gains] if plus else None
        return self.sweep(take(right, self.order), gains=gains)[1] / by_rows(diagonal, right)

    def colour(self, white: Node) -> Node:
        """`W @ white`."""
        return self._unsorted(self.sweep(white * by_rows(self.diagonal, white), solving=False)[1])

    def weigh(self, white: Node) -> Node:
        """`inverse(W.T) @ white`."""
        return self._unsorted(self.sweep(white / by_rows(self.diagonal, white), transposed=True)[1])

    def solve(self, right: Node) -> Node:
        return self.weigh(self.whiten(right))

    def _unsorted(self, values: Node) -> Node:
        return values if self.is_triangular else take(values, argsort(self.order, 0))
