"""Finds kernels of one input that are sums of polynomials in the distance times exponentials of it.

Those are the Matérn kernels of half-integer order, their sums and products, and constants.
"""

import functools
import math

import numpy as np

from ppl_logp.compiler.linalg.semiseparable import Semiseparable, Term
from ppl_logp.compiler.tensor.elementwise import f, name_of
from ppl_logp.compiler.tensor.node import Node, placeholder
from ppl_logp.compiler.tensor.views import constant, data_of, number_of
from ppl_logp.compiler.transformations.covariance.entries import COLUMN, ROW, Entries, Leaf
from ppl_logp.compiler.transformations.covariance.kernels import ROUNDING, Covariance, table_of
from ppl_logp.compiler.transformations.covariance.polynomials import (
    NoStructureError,
    Polynomial,
    Powers,
    arithmetic,
    product_of,
)

_MAX_STATES = 24
"""The filter's code grows as the square of this."""
_MAX_OFFSET = 1e-12
"""The most that may be added under a distance's root, as PyMC does to keep its gradient finite."""
_ONE = Polynomial([(1.0, {})])


def as_series(covariance: Covariance) -> Semiseparable:
    route = Semiseparable(*read_terms(covariance.entries, covariance.kernel), covariance.noise)
    if not 0 < route.states <= _MAX_STATES or 15 * route.states**2 * route.n > covariance.dense_cost():
        raise NoStructureError
    return route


def read_terms(entries: Entries, kernel: Node) -> tuple[Node, list[Term]]:
    """A kernel's inputs, and its terms."""
    reader = _Reader(entries)
    terms = reader.terms(reader.polynomial(kernel))
    if reader.inputs is None:
        raise NoStructureError
    return reader.inputs, terms


class _Reader:
    """Writes a formula as a polynomial in the signed gap, the distance, decays and cusps.

    `sqrt(r² + e²)` is read as `r + e exp(-r / e)`, whose last factor is a cusp. The two agree at r = 0, in
    value and slope, and within e / 8 elsewhere. Terms of order e² are left out, so a smooth kernel has none.
    """

    def __init__(self, entries: Entries):
        self.entries = entries
        self.inputs: Node | None = None
        self.gap, self.distance = placeholder(()), placeholder(())
        self.decays: dict[Node, Node] = {}
        self.cusps: dict[Node, Node] = {}
        """The variables `exp(rate * distance)` of the two kinds, with their rates."""
        self.polynomial = functools.cache(self._polynomial)

    def terms(self, polynomial: Polynomial) -> list[Term]:
        entries, found = self.entries, []
        for powers, in_distance in polynomial.collected(lambda x: self._varies(x) and x is not self.distance):
            rates = self.decays | self.cusps
            rate = sum((k * rates[x] for x, k in powers.items() if x in rates), constant(0.0))
            row, column = (
                {x: k for x, k in powers.items() if entries.side(x) == side} for side in (ROW, COLUMN)
            )
            if self.gap in powers or {entries.mirrored(x): k for x, k in row.items()} != column:
                raise NoStructureError  # It is not plain that the matrix is symmetric.
            by_degree = {sum(x.values()): c.node() for x, c in in_distance.collected(self._varies)}
            coefficients = [by_degree.get(k, constant(0.0)) for k in range(max(by_degree) + 1)]
            found.append(Term(rate, coefficients, entries.vector(product_of(row))))
        return found

    def _varies(self, x: Node) -> bool:
        return (
            x in (self.gap, self.distance)
            or x in self.decays
            or x in self.cusps
            or bool(self.entries.side(x))
        )

    def _polynomial(self, node: Node) -> Polynomial:
        side, name = self.entries.side(node), name_of(node)
        if side in (ROW, COLUMN):
            return Polynomial.of(node)
        if (result := arithmetic(node, self.polynomial, self.entries.side)) is not None:
            return self._reduced(result)
        if not side:
            return Polynomial.of(node)
        if leaf := self.entries.leaves.get(node):
            return self._leaf(leaf)
        if name == "to_float" and node.args[0] in self.entries.leaves:
            return self.polynomial(node.args[0])
        if name in ("abs", "sqrt"):
            inner = self.polynomial(node.args[0])
            return self._root(inner) if name == "sqrt" else self._magnitude(inner)
        if name == "exp":
            return self._exponential(self.polynomial(node.args[0]))
        if name == "pow" and (power := number_of(node.args[1])) in range(_MAX_STATES):
            return functools.reduce(
                lambda a, b: self._reduced(a * b), [self.polynomial(node.args[0])] * int(power)
            )
        raise NoStructureError

    def _reduced(self, polynomial: Polynomial) -> Polynomial:
        """With the gap's square as the distance's, and with cusps to first order."""
        terms = []
        for number, given in polynomial:
            pairs, odd = divmod(given.get(self.gap, 0), 2)
            powers = given | {self.gap: odd, self.distance: given.get(self.distance, 0) + 2 * pairs}
            if powers[self.distance] >= _MAX_STATES:
                raise NoStructureError
            cusps = sum(k for x, k in powers.items() if x in self.cusps)
            if not cusps:
                terms.append((number, powers))
            elif cusps == 1 and not (odd or powers[self.distance]):
                terms.append((number, {x: k for x, k in powers.items() if x not in self.decays}))
        return Polynomial(terms)

    def _variable(self, kind: dict[Node, Node], rate: Node) -> Polynomial:
        variable = next((x for x, known in kind.items() if known is rate), None) or placeholder(())
        kind[variable] = rate
        return Polynomial.of(variable)

    def _magnitude(self, inner: Polynomial) -> Polynomial:
        groups = inner.collected(self._varies)
        if len(groups) != 1 or groups[0][0] not in ({self.gap: 1}, {self.distance: 1}):
            raise NoStructureError
        return Polynomial.of(abs(groups[0][1].node())) * Polynomial.of(self.distance)

    def _root(self, inner: Polynomial) -> Polynomial:
        scale, offset = None, 0.0
        for powers, coefficient in inner.collected(self._varies):
            if powers == {self.distance: 2}:
                scale = _square_root(coefficient)
            elif powers or not 0 < (offset := number_of(coefficient.node()) or 0.0) <= _MAX_OFFSET:
                raise NoStructureError
        if scale is None:
            raise NoStructureError
        root = Polynomial.of(scale) * Polynomial.of(self.distance)
        if not offset:
            return root
        width = math.sqrt(offset)
        return root + Polynomial([(width, {})]) * self._variable(self.cusps, scale * (-1 / width))

    def _exponential(self, inner: Polynomial) -> Polynomial:
        result = _ONE
        for powers, coefficient in inner.collected(self._varies):
            if powers == {self.distance: 1}:
                result *= self._variable(self.decays, coefficient.node())
            elif not powers:
                result *= Polynomial.of(f.exp(coefficient.node()))
            elif list(powers.values()) == [1] and self.cusps.keys() >= powers.keys():
                result *= _ONE + coefficient * Polynomial([(1.0, powers)])
            else:
                raise NoStructureError
        return self._reduced(result)

    def _leaf(self, leaf: Leaf) -> Polynomial:
        if leaf.is_gap:
            return Polynomial([(self._ratio(leaf.values), {self.gap: 1})])
        if (table := table_of(self.entries, leaf)) is None or table.dtype.kind == "b":
            raise NoStructureError
        table = table.astype(float, copy=False)
        if has_gaps(table, inputs := table[:, 0].copy(), inputs):
            return Polynomial([(self._ratio(constant(inputs)), {self.gap: 1})])
        end = np.argmax(abs(table[0]))
        sign = np.sign(table[0, end])
        for power in (1, 2):
            inputs = (sign * table[end]) ** (1 / power)
            if has_gaps(table, inputs, inputs, sign, power):
                ratio = abs(self._ratio(constant(inputs)))
                return Polynomial([(sign * ratio**power, {self.distance: power})])
        raise NoStructureError

    def _ratio(self, inputs: Node) -> float:
        """That of the gaps between these inputs to those between the first that were met."""
        self.inputs = self.inputs or inputs
        return gap_ratio(inputs, self.inputs)


def gap_ratio(inputs: Node, others: Node) -> float:
    """That of the gaps between the inputs to those between the others, which must be the same throughout."""
    if inputs is others:
        return 1.0
    new, known = data_of(inputs), data_of(others)
    if new is None or known is None:
        raise NoStructureError
    low, high = np.argmin(known), np.argmax(known)
    estimate = (new[high] - new[low]) / (known[high] - known[low])
    for ratio in (np.sign(estimate), estimate):
        error = abs((new - new[low]) - ratio * (known - known[low])).max()
        if error <= ROUNDING * max(abs(new).max(), abs(ratio * known).max()):
            return float(ratio)
    raise NoStructureError


def _square_root(square: Polynomial) -> Node:
    if len(square.terms) > 1 or not square.is_sum_of_squares():
        return f.sqrt(square.node())
    [(number, powers)] = square
    halved: Powers = {x: k // 2 for x, k in powers.items()}
    return math.sqrt(number) * abs(product_of(halved))


def has_gaps(
    table: np.ndarray, rows: np.ndarray, columns: np.ndarray, sign: float = 1.0, power: int | None = None
) -> bool:
    """Whether `sign * table` holds the gaps between these inputs, or that `power` of their distances."""
    tolerance, step = ROUNDING * max(abs(rows).max(), abs(columns).max()), 1 + 2**14 // len(columns)
    for start in range(0, len(rows), step):
        given, gaps = sign * table[start : start + step], rows[start : start + step, None] - columns
        if not abs(given ** (1 / power) - abs(gaps) if power else given - gaps).max() <= tolerance < np.inf:
            return False
    return True
