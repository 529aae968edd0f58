"""Splits the formula for a row into terms: a scalar times data times a core with fewer distinct rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from ppl_logp.compiler.tensor.elementwise import apply, f, name_of, select
from ppl_logp.compiler.tensor.node import BOOL, Node
from ppl_logp.compiler.tensor.views import broadcast_to, compact, constant, is_data, number_of
from ppl_logp.compiler.transformations.algebra import Signed, addends, factors, is_sum, product, signed_sum
from ppl_logp.compiler.transformations.patterns import capture, like
from ppl_logp.compiler.transformations.reduction.distinct import DistinctRows, accurate_sum
from ppl_logp.compiler.transformations.reduction.rows import array_of, is_inner, substitute, walk

_MAX_TERMS = 64  # Sharing terms out among loops takes quadratic time.
_MAX_ADDEND = 2e6
"""Data that is larger stays beside what is added to it: summed apart, they could cancel to few digits."""
_MAX_OFFSET = 100.0
"""The largest data that is moved out of an exponential: neither factor then overflows by itself."""
_FEWER_ROWS = 0.85
"""An identity that costs operations is used only if it leaves less than this share of the distinct rows."""


@dataclass(frozen=True)
class WeightedTerm:
    """`scale * weight * core` in the rows where `mask` and `when` hold, and exactly zero in the others.

    `scale` is a scalar; `weight` and `mask` are data. A boolean core is a guard: if it fails in one of
    those rows, the whole sum is -inf.
    """

    core: Node
    scale: Node
    weight: Node
    mask: Node
    when: Node

    @property
    def is_guard(self) -> bool:
        return self.core.kind == BOOL

    @property
    def roots(self) -> tuple[Node, Node]:
        """What must be computed for each distinct row."""
        return self.core, self.when

    @property
    def is_uniform(self) -> bool:
        """Whether its parameters are the same in each row."""
        return not self.when.shape and (not self.core.shape or is_data(self.core))

    def uniform_value(self, rows: int) -> Node:
        """The sum of a uniform term; for a guard, whether it holds."""
        if self.is_guard:
            return (constant(self.active(self.core).all()) if is_data(self.core) else self.core) | ~self.when
        weights = self.active(self.weight)
        count = np.count_nonzero(array_of(self.mask)) if self.mask.shape else rows
        weight = accurate_sum(weights) if weights.ndim else weights.item() * count
        return select(self.when, self.scale * weight * self.core, 0.0)

    def active(self, data: Node) -> np.ndarray:
        """The values of a column in the rows that count."""
        values = array_of(data)
        return values[array_of(self.mask)] if data.shape and self.mask.shape else values

    def weighted(self, data: Node) -> WeightedTerm:
        return replace(self, weight=compact(self.weight * data))

    def where(self, condition: Node) -> WeightedTerm:
        if is_data(condition):
            return replace(self, mask=compact(self.mask & condition))
        return replace(self, when=compact(self.when & condition))

    def of(self, core: Node, sign: int = 1) -> WeightedTerm:
        return replace(self, core=compact(core), scale=self.scale if sign > 0 else -self.scale)


def split(summand: Node, distinct: DistinctRows, rules: Container[str]) -> list[WeightedTerm]:
    """Terms that add up to `summand`."""
    splitter = _Splitter(summand, distinct, "sufficient_statistics" in rules)
    one = constant(1.0)
    found: list[WeightedTerm] = []
    stack = [WeightedTerm(summand, one, one, constant(True), constant(True))]
    while stack:
        term = stack.pop()
        has_finite_scale = not term.is_guard and is_data(term.scale) and np.isfinite(array_of(term.scale))
        if number_of(term.mask) is False or (number_of(term.core) == 0 and has_finite_scale):
            continue
        parts = splitter.parts(term) if is_inner(term.core) and "split_sums" in rules else None
        if parts is None or len(found) + len(stack) + len(parts) > _MAX_TERMS:
            is_known_addend = is_data(term.core) and not term.is_guard
            found.append(term.weighted(term.core).of(one) if is_known_addend else term)
        else:
            stack.extend(reversed(parts))
    return found


def _is_column(node: Node) -> bool:
    return bool(node.shape) and is_data(node)


def _may_cancel(term: WeightedTerm, addend: Node) -> bool:
    """Whether data that is added within a term's core may be too large to be summed by itself."""
    scale, values = number_of(term.scale), term.active(compact(term.weight * addend))
    return scale is None or abs(scale) * np.abs(values[np.isfinite(values)]).max(initial=0) > _MAX_ADDEND


_SHIFTED_COUNT_TIMES = (capture("a") + capture("k", _is_column)) * capture("x")
_CHOICE_OF_COLUMNS = like.select(capture("c"), capture("a", _is_column), capture("b", _is_column))


class _Splitter:
    def __init__(self, summand: Node, distinct: DistinctRows, with_statistics: bool):
        self.distinct, self.with_statistics = distinct, with_statistics
        uses = Counter(arg for node in walk([summand]) if is_inner(node) for arg in node.args)
        self.shared = {node for node, count in uses.items() if count > 1}
        """Computed anyway, as a linear predictor is, so taking them apart would only lose digits."""

    def parts(self, term: WeightedTerm) -> list[WeightedTerm] | None:
        name = name_of(term.core)
        if term.is_guard:
            return self._conditions(term)
        if name == "select":
            return self._branches(term) or self._cases(term)
        if name in ("mul", "div", "neg", "exp"):
            return self._factored(term) or self._distributed(term) or self._cases(term)
        if is_sum(term.core):
            return self._addends(term)
        if name == "log":
            return self._logarithm(term)
        return self._softplus(term) if name == "softplus" else None

    def _pays(self, before: Node, *after: Node) -> bool:
        """Whether the `after` nodes have markedly fewer distinct rows."""
        count, keys = self.distinct.count, self.distinct.keys
        fewer = count(keys(*after))
        return fewer < _FEWER_ROWS * self.distinct.rows and fewer < _FEWER_ROWS * count(keys(before))

    def _conditions(self, term: WeightedTerm) -> list[WeightedTerm] | None:
        """A guard as simpler ones."""
        name, args = name_of(term.core), term.core.args
        if name == "and":
            return [term.of(arg) for arg in args]
        if name in ("lt", "le") and number_of(args[0]) == 0:  # Only the sign of a known factor matters.
            data, rest = self._sorted_factors(term, args[1])
            if data:
                simpler = compact(apply(name, args[0], f.sign(product(data)) * product(rest)))
                return [term.of(simpler)] if self._pays(term.core, simpler) else None
        return None

    def _branches(self, term: WeightedTerm) -> list[WeightedTerm] | None:
        """A choice by data as a term for each side; a rejection as a guard, where it counts as -inf."""
        condition, first, second = term.core.args
        if is_data(condition):
            return [term.where(condition).of(first), term.where(~condition).of(second)]
        scale = number_of(term.scale)
        if scale is not None and 0 < scale < np.inf and (term.active(term.weight) > 0).all():
            if number_of(second) == -np.inf:
                return [term.of(condition), term.of(first)]
            if number_of(first) == -np.inf:
                return [term.of(~condition), term.of(second)]
        return None

    def _cases(self, term: WeightedTerm) -> list[WeightedTerm] | None:
        """A core in which a condition picks between two columns of data, as one term for each."""
        if not self.with_statistics:
            return None
        for choice in (node for arg in filter(is_inner, term.core.args) for node in (arg, *arg.args)):
            for c, a, b in _CHOICE_OF_COLUMNS.tuples(choice, "c", "a", "b"):
                if self._pays(term.core, c):
                    first, second = (substitute([term.core], {choice: x})[0] for x in (a, b))
                    return [term.where(c).of(first), term.where(~c).of(second)]
        return None

    def _addends(self, term: WeightedTerm) -> list[WeightedTerm] | None:
        if term.core not in self.shared:
            parts = addends(term.core, self.shared)
        elif pair := self._without_offset(term, term.core):
            parts = [(node, 1) for node in pair]
        else:
            return None
        if any(_is_column(node) and _may_cancel(term, node) for node, _ in parts):
            return None
        if len(set(parts)) > len(dict(parts)):  # One addend with both signs cancels exactly only in place.
            return None
        return [term.of(node, sign) for node, sign in parts]

    def _without_offset(self, term: WeightedTerm, node: Node) -> tuple[Node, Node] | None:
        """A sum as the part with parameters and a moderate known offset, if fewer rows then differ."""
        if not self.with_statistics or not is_sum(node):
            return None
        parts = addends(node, self.shared)
        known = [part for part in parts if _is_column(part[0])]
        if not known or not (np.abs(term.active(offset := signed_sum(known))) <= _MAX_OFFSET).all():
            return None
        rest = signed_sum(part for part in parts if not _is_column(part[0]))
        self.shared.add(rest)
        return (rest, offset) if self._pays(node, rest) else None

    def _sorted_factors(self, term: WeightedTerm, root: Node) -> tuple[list[Signed], list[Signed]]:
        """The factors that are columns of finite data, and the others. `exp(x + offset)` may count as two."""
        data, others = [], []
        for factor, power in factors(root):
            is_exponential = is_inner(factor) and name_of(factor) == "exp"
            pair = self._without_offset(term, factor.args[0]) if is_exponential else None
            for node in [compact(f.exp(part)) for part in pair] if pair else [factor]:
                values = term.active(node) if self.with_statistics and _is_column(node) else None
                if values is not None and np.isfinite(values).all() and (power > 0 or values.all()):
                    data.append((node, power))
                else:
                    others.append((node, power))
        return data, others

    def _factored(self, term: WeightedTerm) -> list[WeightedTerm] | None:
        data, others = self._sorted_factors(term, term.core)
        scalars, rest = [x for x in others if not x[0].shape], [x for x in others if x[0].shape]
        if not data and (not scalars or term.core in self.shared):
            return None
        scaled = replace(term, scale=product([(term.scale, 1), *scalars]))
        return [scaled.weighted(product(data)).of(product(rest))]

    def _distributed(self, term: WeightedTerm) -> list[WeightedTerm] | None:
        """`(a + k) * x`, for counts k, as `a * x + k * x`."""
        for a, k, x in _SHIFTED_COUNT_TIMES.tuples(term.core, "a", "k", "x") if self.with_statistics else ():
            if term.active((k >= 0) & (k <= _MAX_ADDEND)).all() and self._pays(term.core, a, x):
                self.shared.add(x)
                return [term.of(a * x), term.where(k > 0).weighted(k).of(x)]
        return None

    def _logarithm(self, term: WeightedTerm) -> list[WeightedTerm] | None:
        """`log(d * x)`, for positive data d, as `log(d) + log(x)`."""
        data, rest = self._sorted_factors(term, term.core.args[0])
        if not data or not (term.active(known := compact(product(data))) > 0).all():
            return None
        if not self._pays(term.core, other := compact(product(rest))):
            return None
        return [term.of(f.log(known)), term.of(f.log(other))]

    def _softplus(self, term: WeightedTerm) -> list[WeightedTerm] | None:
        """`softplus(s * x)`, for signs s, with one softplus for each distinct x.

        That one has the commoner sign, and rows with the other use `softplus(-z) = softplus(z) - z`. They are
        fewer than half, so little cancels.
        """
        data, rest = self._sorted_factors(term, term.core.args[0])
        if not data or not (np.abs(term.active(signs := compact(product(data)))) == 1).all():
            return None
        x, weights = compact(product(rest)), term.active(term.weight)
        cells = self.distinct.partition(self.distinct.keys(x))
        if not cells or not self._pays(term.core, x) or weights.min() < 0 < weights.max():
            return None
        votes = array_of(broadcast_to(select(term.mask, abs(term.weight) * signs, 0.0), cells.labels.shape))
        usual = constant(np.where(np.bincount(cells.labels, votes) < 0, -1.0, 1.0)[cells.labels])
        z = compact(usual * x)
        # An infinite z makes the softplus infinite, and must not be subtracted from it.
        return [term.of(f.softplus(z)), term.where(f.ne(signs, usual)).of(select(z < np.inf, z, 0.0), -1)]
