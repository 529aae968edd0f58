"""The logarithm of a weighted sum of exponentials, as in a mixture, a mean or a step of a Markov chain.

The sum is rebuilt as `weight * exp(exponent)`, with its largest exponent taken out of every term. The weights
are never put through a logarithm, so they may be zero or negative, and have a gradient there.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Apply, Variable

from ppl_logp.compiler.rewrites.build import call, constant, fold, shuffle, to_float, typed
from ppl_logp.compiler.rewrites.graph import Graph, UnknownError
from ppl_logp.compiler.rewrites.match import (
    PRODUCTS,
    SUMS,
    Match,
    argument_of,
    find,
    is_matrix_product,
    name_of,
    reduced_axes,
)
from ppl_logp.compiler.rewrites.rule import rule
from ppl_logp.ops.reductions import LogSumExp, Peak

_OPENED = ("Exp", "Neg", "Sub", "TrueDiv", "Sum", "Dot", "Blockwise", *SUMS, *PRODUCTS)
_MAX_DEPTH, _MAX_READERS = 12, 8  # These keep rewriting linear in the graph.
_MAX_EXPONENT = 709.0  # Its exponential is still finite.
_HEADROOM = 300.0
"""A shift that ignores the weights may follow a term that does not count. So it lowers the exponents only
to this, where lowering them to zero could lose terms that the plain formula keeps."""


@rule(
    "Log",
    valid="Always without weights. With them, where only logarithms read the sum; they may have any sign.",
)
def log_sum_exp(graph: Graph, node: Apply) -> Variable | None:
    """`log(sum(w * exp(x)))` takes out the largest `x`; likewise for `mean`, `dot` and written-out sums."""
    (total,) = node.inputs
    match = find(total, "Sum")
    if match is not None and (x := argument_of(match.node.inputs[0], "Exp")) is not None:
        return match.moved(LogSumExp(reduced_axes(match.node)).make_node(x).outputs[0])
    # Any other reader needs the plain sum too, and fails where that overflows.
    readers = graph.readers(total, _MAX_READERS)
    if readers is None or any(name_of(reader) != "Log" for reader in readers):
        return None
    found = _ExponentReader(graph).read(total, _MAX_DEPTH)
    if found is None or not found.is_shifted:
        return None
    return call(ps.add, call(ps.log, found.weight), found.exponent)


class _WeightedExp(NamedTuple):
    """`weight * exp(exponent)`. Both have the value's rank, and they broadcast to its shape."""

    weight: Variable
    exponent: Variable
    is_shifted: bool = False
    """Whether it holds a sum whose exponents were shifted."""

    def mapped(self, move: Callable[[Variable], Variable]) -> _WeightedExp:
        return self._replace(weight=move(self.weight), exponent=move(self.exponent))


class _ExponentReader:
    def __init__(self, graph: Graph):
        self.graph = graph
        self.known: dict[Variable, _WeightedExp | None] = {}

    def read(self, x: Variable, depth: int) -> _WeightedExp | None:
        """None if `x` holds no exponential that could be taken out."""
        if x not in self.known:
            match = find(x, *_OPENED) if depth else None
            found = None if match is None else self._opened(match.node, depth)
            self.known[x] = None if match is None or found is None else self._moved(found, match, x)
        return self.known[x]

    def _opened(self, node: Apply, depth: int) -> _WeightedExp | None:
        name = name_of(node)
        if name == "Exp":
            (x,) = node.inputs
            return None if _is_shifted_by_hand(x) else _WeightedExp(_filled(x, 1.0), to_float(x))
        if name == "Blockwise" and not is_matrix_product(node):
            return None
        found = [self.read(x, depth - 1) for x in node.inputs]
        if not any(found):
            return None
        operands = [
            own or _WeightedExp(to_float(x), _filled(x, 0.0))
            for x, own in zip(node.inputs, found, strict=True)
        ]
        if name in ("Neg", "Sub"):
            operands[-1] = operands[-1]._replace(weight=call(ps.neg, operands[-1].weight))
        if name in ("Neg", "TrueDiv", *PRODUCTS):
            return _product(operands, divides=name == "TrueDiv")
        if name == "Sum":
            return _sum_along(operands[0], reduced_axes(node))
        if is_matrix_product(node):
            return _matrix_product(node, *operands)
        values, shift = _shifted(operands, (), _have_own_exponents(operands))
        return _WeightedExp(fold(ps.add, values), shift, True)

    def _moved(self, found: _WeightedExp, match: Match, x: Variable) -> _WeightedExp | None:
        if not match.moves:
            return found
        # A table that is gathered into many rows stays a weight, or each row would take an exponential.
        if any(name_of(move) in ("AdvancedSubtensor", "AdvancedSubtensor1") for move in match.moves):
            with contextlib.suppress(UnknownError):
                if self.graph.measure.node(match.node.outputs[0]).size < self.graph.measure.node(x).size:
                    return None
        weight, exponent, is_shifted = found
        whole = _WeightedExp(call(ps.second, exponent, weight), call(ps.second, weight, exponent), is_shifted)
        return whole.mapped(match.moved)


def _is_shifted_by_hand(exponent: Variable) -> bool:
    """Whether it is `x - max(x)`, or `x` less something without a gradient, as in `Mixture`."""
    difference = find(exponent, "Sub")
    if difference is None:
        return False
    x, shift = difference.node.inputs
    largest = find(shift, "Max", "Maximum")
    return bool(find(shift, "DisconnectedGrad") or (largest and x in largest.node.inputs))


def _filled(like: Variable, number: float) -> Variable:
    return constant(np.full((1,) * like.type.ndim, number))


def _product(factors: Sequence[_WeightedExp], divides: bool = False) -> _WeightedExp:
    weights, exponents, are_shifted = zip(*factors, strict=True)
    on_weights, on_exponents = (ps.true_div, ps.sub) if divides else (ps.mul, ps.add)
    return _WeightedExp(fold(on_weights, weights), fold(on_exponents, exponents), any(are_shifted))


def _sum_along(terms: _WeightedExp, axes: Sequence[int]) -> _WeightedExp:
    [values], shift = _shifted([terms], axes, _have_own_exponents([terms]))
    kept = [axis for axis in range(values.type.ndim) if axis not in axes]
    return _WeightedExp(values.sum(axes), shuffle(shift, kept), True)


def _matrix_product(node: Apply, a: _WeightedExp, b: _WeightedExp) -> _WeightedExp | None:
    (left, right), ndim = (x.type.broadcastable for x in node.inputs), node.outputs[0].type.ndim
    if not len(left) == len(right) == ndim >= 2:
        return None
    *batch, rows, columns = range(ndim)
    # Broadcasting must not hide inner lengths that differ.
    if (left[rows] or right[columns]) and left[columns] == right[rows]:
        a = a.mapped(lambda x: shuffle(x, [*batch, rows, columns, None]))
        b = b.mapped(lambda x: shuffle(x, [*batch, None, rows, columns]))
        return _sum_along(_product([a, b]), [columns])
    ([first], by_row), ([second], by_column) = _shifted([a], [columns], False), _shifted([b], [rows], False)
    product = typed(node.op, [first, second], "float64", node.outputs[0].type.shape)
    return _WeightedExp(product, call(ps.add, by_row, by_column), True)


def _have_own_exponents(terms: Sequence[_WeightedExp]) -> bool:
    """Whether a shift can follow the weights, without making an exponential for each of many weights."""
    weights, exponents, _ = zip(*terms, strict=True)
    are_single = (np.all([x.type.broadcastable for x in each], axis=0) for each in (weights, exponents))
    return bool(np.greater_equal(*are_single).all())


def _peak(x: Variable, axes: Sequence[int]) -> Variable:
    """The maximum along `axes`, which stay with length 1."""
    kept = [axis for axis in range(x.type.ndim) if axis not in axes]
    order = [kept.index(axis) if axis in kept else None for axis in range(x.type.ndim)]
    return shuffle(Peak(axes).make_node(x).outputs[0], order) if axes else x


def _shifted(
    terms: Sequence[_WeightedExp], axes: Sequence[int], weighs: bool
) -> tuple[list[Variable], Variable]:
    """Each term over `exp(shift)`, and that shift, which is common to them and constant along `axes`.

    With `weighs`, terms of weight zero have no say in it.
    """
    zeros = [call(ps.eq, term.weight, 0) for term in terms]
    candidates = [
        call(ps.switch, is_zero, -np.inf, term.exponent) if weighs else term.exponent
        for term, is_zero in zip(terms, zeros, strict=True)
    ]
    largest = _peak(fold(ps.maximum, candidates), axes)
    shift = largest if weighs else call(ps.sub, largest, call(ps.clip, largest, 0, _HEADROOM))
    shift = disconnected_grad(call(ps.switch, call(ps.isinf, largest), 0, shift))
    values = []
    for term, is_zero in zip(terms, zeros, strict=True):
        exponent = call(ps.sub, term.exponent, shift)
        if weighs:  # Zero times an overflow would be NaN.
            is_capped = call(ps.and_, is_zero, call(ps.gt, exponent, _MAX_EXPONENT))
            exponent = call(ps.switch, is_capped, _MAX_EXPONENT, exponent)
        values.append(call(ps.mul, term.weight, call(ps.exp, exponent)))
    return values, shift
