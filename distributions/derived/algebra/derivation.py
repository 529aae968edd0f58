"""From an expression of draws to its law, one operation at a time."""

import re
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.scan.op import Scan
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise

from ppl_logp.distributions.derived.algebra import arrays, cases, elementwise, laws
from ppl_logp.distributions.derived.algebra.elementwise import BINARY, UNARY, normal, normal_in
from ppl_logp.distributions.derived.algebra.extremes import Greatest
from ppl_logp.distributions.derived.algebra.graphs import RandomGraph, Underivable
from ppl_logp.distributions.derived.algebra.joint import Chained, Cumulated, Linear
from ppl_logp.distributions.derived.algebra.numbers import is_known, known
from ppl_logp.distributions.derived.algebra.pieces import Law, Leaf, Masked, Point
from ppl_logp.distributions.derived.algebra.series import Scanned
from ppl_logp.distributions.derived.algebra.spellings import (
    PASSING,
    canonical,
    inverse_of,
    join_parts,
    logit_argument,
    rows_and_matrix,
)
from ppl_logp.distributions.draws import Draw
from ppl_logp.distributions.shapes import format_shape
from ppl_logp.graph.walk import op_name, ordered_nodes, substitute

MOST_PIECES = 64
_JOINS = ("Join", "MakeVector")
_PICKING = ("Reshape", "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1")
_NAMES = {"TrueDiv": "division", "IntDiv": "floor division", "CumOp": "cumprod", "Subtensor": "indexing"}
_NAMES |= {
    "AdvancedSubtensor": "indexing",
    "Join": "stack or concatenate",
    "MakeVector": "stack",
    "Dot": "matmul",
}


class Stretched(Underivable):
    """One draw is broadcast to several elements."""


def _name(node: Apply) -> str:
    if isinstance(node.op, Draw):
        return f"{node.op} with a random parameter"
    return _NAMES.get(name := op_name(node)) or re.sub("Op$", "", name).lower()


def derive(expression: Variable) -> Law:
    """The law of an expression of draws. Raises `Underivable`, naming the operation, if none follows."""
    return _Derivation().of_whole(expression)


class _Derivation:
    def __init__(self) -> None:
        self.graph, self.laws = RandomGraph(), dict[Variable, Law]()

    def of_whole(self, expression: Variable) -> Law:
        expression = canonical(expression, self.graph)
        # A join's parts are checked one by one, since each is given those before it.
        joins = {node.outputs[0] for node in ordered_nodes([expression]) if op_name(node) in _JOINS}
        for node in ordered_nodes([expression], joins):
            self._refuse_stretching(node)
        return self.law(expression)

    def _refuse_stretching(self, node: Apply) -> None:
        output = node.outputs[0]
        for x in node.inputs if isinstance(node.op, Elemwise | Draw) or op_name(node) == "Alloc" else ():
            if not self.graph.sources(x):
                continue
            own = (1,) * (output.ndim - x.ndim) + x.type.shape
            if any(n == 1 and m != 1 for n, m in zip(own, output.type.shape, strict=False)):
                raise Stretched(
                    f"{_name(node)} broadcasts one draw from shape {format_shape(own)} to "
                    f"{format_shape(output.type.shape)}, so that several elements share it. For "
                    "independent ones, give its .dist() the whole shape, as with size=size"
                )

    def law(self, x: Variable) -> Law:
        if x not in self.laws:
            law = self._of_node(x.owner, x) if self.graph.sources(x) else Law([Point(x)])
            if len(law) > MOST_PIECES:
                raise Underivable(f"{_name(x.owner)} gives more than {MOST_PIECES} cases")
            self.laws[x] = law
        return self.laws[x]

    def _random(self, node: Apply) -> list[int]:
        return [place for place, x in enumerate(node.inputs) if self.graph.sources(x)]

    def _shared(self, variables: list[Variable]) -> Any:
        """A draw that two of the variables depend on, or None."""
        pairs = combinations(map(self.graph.sources, variables), 2)
        return next((draw for a, b in pairs for draw in a & b), None)

    def _of_node(self, node: Apply, output: Variable) -> Law:
        name, places = op_name(node), self._random(node)
        if isinstance(node.op, Scan):
            return self._scan(node, output, output)
        if isinstance(node.op, Draw) and not places:
            return self._leaf(node.op.distribution_in(node))
        if name in _JOINS:
            return self._joined(output)
        if (product := rows_and_matrix(output, self.graph)) is not None:
            return [Linear(self.law(product[0]), product[1])]
        if isinstance(node.op, Elemwise):
            law = self._elementwise(node, name, places)
        else:
            law = self._of_array(node, name) if places == [0] else None
        if law is None and (law := self._by_cases(output)) is None:
            if (draw := self._shared(node.inputs)) is not None:
                raise Underivable(f"{_name(node)} uses one draw{_of(draw)} more than once")
            several = " of several random variables" if len(places) > 1 else ""
            raise Underivable(f"there is no rule for {_name(node)}{several}")
        return law

    def _leaf(self, dist: Any) -> Law:
        if (law := getattr(dist, "pieces", None)) is not None:
            return law
        if not dist.has_mass_at_lower or dist.is_discrete:
            return [Leaf(dist)]
        if not hasattr(dist, "written_out"):
            raise Underivable(f"the point masses of {dist.label} cannot be told from its density")
        return self.of_whole(dist.written_out())

    def _elementwise(self, node: Apply, name: str, places: list[int]) -> Law | None:
        inputs, output = node.inputs, node.outputs[0]
        if name == "Switch" and 0 not in places:
            return self._chosen(node)
        if (p := logit_argument(node)) is not None:
            return UNARY["Logit"](self.law(p))
        if len(places) > 1:
            return self._of_pair(node, name) if self._shared(inputs) is None else None
        x, others = inputs[places[0]], inputs[: places[0]] + inputs[places[0] + 1 :]
        if name == "Cast":
            return self.law(x) if np.dtype(output.dtype).kind == "f" else elementwise.truncated(self.law(x))
        if name == "Second":
            return self.law(x)
        if name == "Clip" and places == [0]:
            return elementwise.clipped(self.law(x), *others)
        if name in UNARY:
            return UNARY[name](self.law(x))
        rule = BINARY.get((name, places[0]))
        return None if rule is None else rule(self.law(x), others[0])

    def _chosen(self, node: Apply) -> Law:
        """A switch on what is not random. Each element takes one branch, so the two may share draws."""
        mask, *branches = node.inputs
        is_plain = all(isinstance(x.op, Elemwise | Draw) for x in self.graph.random_nodes(branches))
        if mask.ndim and not is_plain and (draw := self._shared(branches)) is not None:
            raise Underivable(f"switch uses one draw{_of(draw)} in more than one element")
        mask, law = pt.neq(mask, 0), Law()
        for branch, holds in zip(branches, (mask, ~mask), strict=True):
            if not is_known(holds, np.equal, False):
                laws.require_independent(self.law(branch), "switch")
                law += [
                    Masked(x, holds) for x in self._in_place_of(self.graph.sources(node.outputs[0]), branch)
                ]
        return law

    def _of_pair(self, node: Apply, name: str) -> Law | None:
        """Of two independent variables."""
        if name in ("Maximum", "Minimum"):
            pair = pt.stack([x if name == "Maximum" else -x for x in pt.broadcast_arrays(*node.inputs)], -1)
            top = pair.max(axis=-1)
            return self.law(*self.graph.without_shape_reads([top if name == "Maximum" else -top]))
        if name not in ("Add", "Sub"):
            return None
        try:
            x, y = (normal_in(self.law(each)) for each in node.inputs)
        except Underivable:
            return None
        if x is None or y is None:
            return None
        sigma = pt.sqrt(pt.square(x.sigma) + pt.square(y.sigma))
        sigma = pt.switch((x.sigma > 0) & (y.sigma > 0), sigma, 0.0)
        return normal(x.mu + y.mu if name == "Add" else x.mu - y.mu, sigma)

    def _of_array(self, node: Apply, name: str) -> Law | None:
        """Of an operation on the whole of its first argument."""
        op, x, output = node.op, node.inputs[0], node.outputs[0]
        if name == "Subtensor" and x.owner and isinstance(x.owner.op, Scan):
            return self._scan(x.owner, x, output)
        if name in PASSING or getattr(op, "is_left_expand_dims", False):
            return self.law(x)
        shape = self.graph.shape(x)
        if name == "DimShuffle" or name in _PICKING:
            return self._moved(node, name)
        if name == "CumOp" and op.mode == "add":
            return [Cumulated(self.law(x), shape, (op.axis or 0) % x.ndim - x.ndim)]
        if name == "CumOp" and is_known(laws.bounds_of(self.law(x))[0], np.greater_equal, 0):
            return self.law(pt.exp(pt.log(x).cumsum(op.axis)))
        if name not in ("Max", "Min", "Sum"):
            return None
        axes = tuple(axis % x.ndim - x.ndim for axis in (range(x.ndim) if op.axis is None else op.axis))
        if name == "Min":
            return self.law(-(-x).max(axis=axes))
        if name == "Max":
            return [Greatest(self.law(x), shape, axes)] if axes else self.law(x)
        if (term := normal_in(self.law(x))) is None:
            return None
        mu, sigma = (arrays.spread(each, shape) for each in (term.mu, term.sigma))
        spread = pt.switch((sigma > 0).all(axis=axes), pt.sqrt(pt.square(sigma).sum(axis=axes)), 0.0)
        return normal(mu.sum(axis=axes), spread)

    def _moved(self, node: Apply, name: str) -> Law:
        x, law = node.inputs[0], self.law(node.inputs[0])
        if name not in ("DimShuffle", "Reshape") or any(piece.event_ndim for piece in law):
            laws.require_independent(law, _name(node))
        if name == "DimShuffle":
            moves = arrays.transposed(node.op.new_order, x.ndim)
        else:
            shape = self.graph.shape(x)
            places = pt.arange(pt.prod(pt.as_tensor(shape, dtype="int64", ndim=1))).reshape(shape)
            places = node.op(places, *node.inputs[1:])
            for index in node.inputs[1:] if name.startswith("Advanced") else ():
                _refuse_repeats(index)
            moves = arrays.picked(places, shape)
        moved = [arrays.Moved(piece, *moves) for piece in law]
        return [x for x in moved if not is_known(x.bounds[0], np.greater, x.bounds[1])] or [*moved]

    def _joined(self, output: Variable) -> Law:
        parts, axis = join_parts(output.owner)
        shapes = list(map(self.graph.shape, parts))
        if self._shared(parts) is None:
            return arrays.joined(list(map(self.of_whole, parts)), shapes, axis)
        # The chain rule: each part is derived given the values of those before it.
        stand_in = pt.tensor(dtype="float64", shape=output.type.shape)
        told, found = dict[Variable, Variable](), list[tuple[Variable, Law]]()
        for part, value in zip(parts, arrays.slices(stand_in, shapes, axis), strict=True):
            (given,) = substitute([part], dict(told))
            used = frozenset().union(*(self.graph.sources(x) for x, _ in found))
            for draw in self.graph.sources(part if not self.graph.sources(given) else given) & used:
                raise Underivable(f"{_name(output.owner)} uses one draw{_of(draw)} more than once")
            found.append((part, self.of_whole(given)))
            told |= {x: substitute([y], dict(told))[0] for x, y in self._recover(part, value, told).items()}
        law = arrays.joined([law for _, law in found], shapes, axis)
        return [Chained(law, stand_in, self.graph.shape(output), len(parts))]

    def _recover(self, x: Variable, value: TensorVariable, told: Any = ()) -> dict[Variable, Variable]:
        """What a value of `x` tells of it, and of the variables that it is a bijection of."""
        found: dict[Variable, Variable] = {}
        while self.graph.sources(x):
            found[x] = x.type.filter_variable(
                (pt.round(value) if x.dtype == "int64" else value).astype(x.dtype)
            )
            node = x.owner
            random = [y for y in node.inputs if self.graph.sources(substitute([y], dict(told))[0])]
            if len(random) != 1 or (inverse := inverse_of(node, node.inputs.index(random[0]))) is None:
                break
            x, value = random[0], inverse(value)
        return found

    def _scan(self, node: Apply, series: Variable, output: Variable) -> Law:
        taps = node.op.info.tap_array
        lags = -min(taps[series.index]) if series.index < len(taps) else 0
        if output is not series and not lags:
            return self._moved(output.owner, "Subtensor")
        start = output.owner.inputs[1:] if output is not series else []
        is_plain = len(start) == 1 and output.owner.op.idx_list == (slice(0, None, None),)
        if lags and not (is_plain and getattr(start[0], "data", None) == lags):
            raise Underivable("a scan's result must be used as scan returns it")
        shape = self.graph.shape(output)
        return [Scanned(node, series.index, shape, self.graph, self.of_whole, self._recover)]

    def _by_cases(self, output: Variable) -> Law | None:
        for test, place in cases.tests_behind(output, self.graph):
            if cases.is_pivot(pivot := test.inputs[place], output, self.graph):
                law = Law()
                for holds, part in cases.outcomes(test, place, self.law(pivot)):
                    outcome = {test.outputs[0]: cases.constant_like(holds, test.outputs[0])}
                    law += self._given(output, pivot, part, outcome)
                return law
        for node in self.graph.random_nodes([output])[:-1]:
            pivot = node.outputs[0]
            if isinstance(node.op, Draw) and node.op.family.is_discrete and not self._random(node):
                lower, upper = laws.bounds_of(law := self.law(pivot))
                is_small = (
                    isinstance(lower, float) and isinstance(upper, float) and upper - lower < MOST_PIECES
                )
                if is_small and cases.is_pivot(pivot, output, self.graph):
                    laws.require_independent(law, _name(output.owner))
                    points = [laws.mass_at(law[0], float(k)) for k in range(int(lower), int(upper) + 1)]
                    return self._given(output, pivot, list(points), {})
        return None

    def _given(self, output: Variable, pivot: Variable, part: Law, outcome: dict[Variable, Variable]) -> Law:
        """The part of the law of `output` in which the pivot lies in `part`."""
        points = [piece for piece in part if isinstance(piece, Point) and isinstance(piece.bounds[0], float)]
        groups = [(Law([piece]), cases.constant_like(piece.at, pivot)) for piece in points]
        if rest := [piece for piece in part if piece not in points]:
            groups.append((rest, root := self.graph.new_source(pivot)))
            self.laws[root] = rest
        found = Law()
        for law, stand_in in groups:
            expression = cases.rebuilt(output, {pivot: stand_in} | outcome)
            pieces = self._in_place_of(self.graph.sources(output) - self.graph.sources(pivot), expression)
            laws.require_independent(pieces + law, _name(output.owner))
            found += pieces if stand_in in self.graph.sources(expression) else laws.weighted(pieces, law)
        return found

    def _in_place_of(self, sources: frozenset[Any], branch: Variable) -> Law:
        """The law of one branch of an expression of `sources`, in the cases that are being assumed.

        A root among those holds the mass of such a case, which counts though the branch may not read it.
        """
        roots = [x for x in self.laws if x in sources and x not in self.graph.sources(branch)]
        return reduce(laws.weighted, [self.laws[root] for root in roots], self.law(branch))


def _of(draw: Any) -> str:
    return f" of {draw}" if isinstance(draw, Draw) else ""


def _refuse_repeats(index: Variable) -> None:
    if getattr(index, "dtype", "bool") == "bool" or not getattr(index, "ndim", 0):
        return
    values = known(index)
    if values is None or values.min(initial=0) < 0 or len(np.unique(values)) < values.size:
        raise Underivable("indexing could use one draw more than once: it needs fixed, distinct positions")
