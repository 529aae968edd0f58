"""The distribution of an expression of draws."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import constraints
from ppl_logp.distributions.base import Distribution, Parameter, Tails
from ppl_logp.distributions.constraints import Constraint, Range
from ppl_logp.distributions.derived.algebra import laws
from ppl_logp.distributions.derived.algebra.arrays import spread
from ppl_logp.distributions.derived.algebra.derivation import derive
from ppl_logp.distributions.derived.algebra.graphs import RandomGraph, Underivable, holds_draws
from ppl_logp.distributions.derived.algebra.numbers import finite_ends
from ppl_logp.distributions.derived.algebra.pieces import Law, Leaf, Piece
from ppl_logp.distributions.derived.algebra.simulation import Simulation, inputs_of
from ppl_logp.distributions.draws import is_draw
from ppl_logp.distributions.inputs import as_float, as_tensor
from ppl_logp.distributions.shapes import Shape, fits_into
from ppl_logp.distributions.transforms.base import Transform
from ppl_logp.graph.walk import substitute


def distribution_of(value: Any, label: str = "the expression") -> Any:
    """The distribution of what is computed from `.dist()`. Anything else is returned as it is."""
    if not isinstance(value, Variable | Distribution) or not holds_draws(value):
        return value
    tensor = as_tensor(value, label)
    if is_draw(tensor) and not holds_draws(dist := tensor.owner.op.distribution_in(tensor.owner)):
        return dist
    return Derived.of(tensor, label)


class Derived(Distribution):
    """Its draws come from running the expression, and its density, if it has one, from `derive`.

    Its fields are the parts of the expression that are not random. They need not line up with its axes.
    """

    #: The operation that ties elements together which count as separate events.
    tied_by: str | None = None
    is_built_in = has_rows = False

    def __init__(self, expression: TensorVariable) -> None:
        self._describe(expression)

    @classmethod
    def of(cls, expression: TensorVariable, label: str) -> Self:
        """In further arithmetic it is that very expression, and no new draw."""
        derived = cls._build(label, (expression,), {}, in_model=False)
        derived.memo["tensor"] = expression
        return derived

    def shares_draws(self, other: "Derived") -> bool:
        graph = RandomGraph()
        return bool(graph.sources(self.template) & graph.sources(other.template))

    def _describe(
        self, expression: TensorVariable, also: Sequence[Variable] = (), least_ndim: int = 0
    ) -> None:
        """Take the expression. The fields include `also`, and an event has `least_ndim` axes or more."""
        graph = RandomGraph()
        (self.template,) = graph.without_shape_reads([expression])
        self.template_inputs = list(dict.fromkeys([*also, *inputs_of([self.template], graph)]))
        self.fields = {f"input{place}": x for place, x in enumerate(self.template_inputs)}
        self.memo.clear()
        law = self._law_or_none() or []
        is_whole = all(x.is_whole for x in law) if law else np.dtype(expression.dtype).kind in "biu"
        self.dtype = "int64" if is_whole else "float64"
        self.has_mass_at_lower = not is_whole and any(x.is_atomic for x in law)
        self.event_ndim = max([least_ndim, *(x.event_ndim for x in law)])
        self.tied_by = next((x.tied_by for x in law if x.is_serial and not least_ndim), None)
        families = [draw.family for draw in graph.sources(self.template)]
        self.is_built_in = bool(law) and not self.tied_by and all(x.is_built_in for x in families)

    def _in_present_terms(self, tensors: Sequence[Variable]) -> list[Variable]:
        pairs = zip(self.template_inputs, self.fields.values(), strict=True)
        changed = {old: old.type.filter_variable(new) for old, new in pairs if new is not old}
        return substitute(tensors, changed)

    @property
    def expression(self) -> TensorVariable:
        if "expression" not in self.memo:
            (self.memo["expression"],) = self._in_present_terms([self.template])
        return self.memo["expression"]

    def _law_or_none(self) -> Law | None:
        if "law" not in self.memo:
            try:
                self.memo["law"] = derive(self.expression)
            except Underivable as error:
                self.memo["law"], self.memo["failure"] = None, error
        return self.memo["law"]

    @property
    def law(self) -> Law:
        if (law := self._law_or_none()) is None:
            raise Underivable(f"cannot derive the density of {self.label}: {self.memo['failure']}")
        return law

    @property
    def pieces(self) -> Law | None:
        """Its law, for an expression that it is part of, if that law is all there is to it."""
        return self.law if self.event_ndim == max(piece.event_ndim for piece in self.law) else None

    # ---- the fields and the shape

    def _parameters(self) -> list[tuple[Parameter, Any]]:
        parameters = [Parameter(constraints.extended_real) for _ in self.fields]
        for parameter, name in zip(parameters, self.fields, strict=True):
            parameter.name = name
        return list(zip(parameters, self.fields.values(), strict=True))

    def _components(self) -> list[tuple[str, Distribution]]:
        return []

    def _refuse_invalid_constants(self) -> None:
        """The distributions in the expression have checked their own."""

    @property
    def arguments(self) -> dict[str, Any]:
        return {"of": self.expression}

    @property
    def _own_shape(self) -> Shape:
        if "shape" not in self.memo:
            self.memo["shape"] = RandomGraph().shape(self.expression)
        return self.memo["shape"]

    def _batch_shapes(self) -> dict[str, Shape]:
        return {"its expression": self._own_shape[: len(self._own_shape) - self.event_ndim]}

    @property
    def event_shape(self) -> Shape:
        return self._own_shape[len(self._own_shape) - self.event_ndim :]

    # ---- the support

    def _only_piece(self) -> Piece | None:
        law = self._law_or_none()
        return law[0] if law is not None and len(law) == 1 else None

    @property
    def support(self) -> Constraint:
        if isinstance(piece := self._only_piece(), Leaf):
            return piece.dist.support
        if "support" not in self.memo:
            law = self._law_or_none()
            lower, upper = finite_ends(laws.bounds_of(law)) if law else (None, None)
            self.memo["support"] = _between(lower, upper, self.is_discrete)
        return self.memo["support"]

    def default_transform(self) -> Transform | None:
        if isinstance(piece := self._only_piece(), Leaf):
            return piece.dist.default_transform()
        if self.is_discrete or self.has_mass_at_lower:
            return None
        if piece is not None and piece.has_moving_bounds:
            return Sequential(self)
        return super().default_transform()

    @property
    def singular_points(self) -> tuple[float, ...]:
        ends = [x for piece in self._law_or_none() or () for x in piece.bounds if isinstance(x, float)]
        return tuple(sorted({*super().singular_points, *filter(math.isfinite, ends)}))

    # ---- densities

    def logp(self, value: Any, *, check_support: bool = True) -> TensorVariable:
        return self._logp(as_float(value, f"the value for {self.label}"))

    def _logp(self, value: TensorVariable) -> TensorVariable:
        terms = laws.log_density(self.law, value)
        if not (extra := self.event_ndim - max(piece.event_ndim for piece in self.law)):
            return terms
        return spread(terms, self.event_shape[:extra]).sum(axis=tuple(range(-extra, 0)))

    def transformed_logp(
        self, unconstrained: TensorVariable, transform: Transform | None, *, jacobian: bool = True
    ) -> TensorVariable:
        if self.has_mass_at_lower:
            raise NotImplementedError(
                f"{self.label} has point masses that are not all on whole numbers, which no sampler would "
                "find. Observe it, or declare the variable behind it and make this a Deterministic"
            )
        return super().transformed_logp(unconstrained, transform, jacobian=jacobian)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        return laws.log_tails(self.law, value)

    def log_at_least(self, value: TensorVariable) -> TensorVariable:
        return laws.log_tails(self.law, value, closed=False)[1]

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        closed_form = self.law[0].quantile(q) if len(self.law) == 1 else None
        return super()._icdf(q) if closed_form is None else closed_form

    def _support_point(self) -> Any:
        return laws.point_of(self.law)

    # ---- draws

    def _align(self, leading: int) -> Self:
        return self

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Where `shape` has more or longer axes than the expression, those hold independent copies."""
        simulate, arrays = Simulation(self.template_inputs, [self.template]), list(self.fields.values())
        own = self.template.type.shape
        if None in own:
            own = simulate(np.random.default_rng(0), [x[:1] for x in arrays], 1)[0].shape[1:]
        if not fits_into(own, shape[1:]):
            raise ValueError(f"{self.label} has shape {shape[1:]}, but its expression has shape {own}")
        own = (1,) * (len(shape) - 1 - len(own)) + own
        copied = [axis for axis in range(1, len(shape)) if own[axis - 1] != shape[axis]]
        copies = math.prod(shape[axis] for axis in copied)
        if not math.prod(shape):
            return np.zeros(shape, self.dtype)
        arrays = [x if len(x) == 1 else np.repeat(x, copies, axis=0) for x in arrays]
        (drawn,) = simulate(rng, arrays, shape[0] * copies)
        if self.is_discrete and not (abs(drawn) < 9e18).all():
            raise ValueError(f"cannot draw from {self.label}: some draws are NaN, or beyond a 64-bit count")
        order = [0, *copied, *(axis for axis in range(1, len(shape)) if axis not in copied)]
        return drawn.reshape([shape[axis] for axis in order]).transpose(np.argsort(order)).astype(self.dtype)


def _between(lower: Any, upper: Any, is_whole: bool) -> Range:
    for common in (constraints.nonnegative, constraints.unit_interval):
        if not is_whole and (lower, upper) == (common.lower, common.upper):
            return common
    limits = [
        f"at {side} {end:g}" if isinstance(end, float) else f"at {side} what its expression allows"
        for side, end in (("least", lower), ("most", upper))
        if end is not None
    ]
    description = " and ".join(["a whole number"] * is_whole + limits) or "finite"
    return Range(description, lower, upper, whole=is_whole)


class Sequential(Transform):
    """For a series in which the bounds of each value follow from the values before it."""

    name = "sequential"

    def __init__(self, dist: Derived) -> None:
        self.dist, self.ndim_supp = dist, len(dist._own_shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequential) and other.dist.template is self.dist.template

    def __hash__(self) -> int:
        return hash(self.dist.template)

    @property
    def inputs(self) -> list[TensorVariable]:
        return self.dist.inputs

    def _constrain(self, u: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """The last result is kept, so that a value and its Jacobian share their scan."""
        if self.dist.memo.get("constrained", (None,))[0] is not u:
            self.dist.memo["constrained"] = u, self.dist.law[0].constrain(as_float(u))
        return self.dist.memo["constrained"][1]

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return self.dist.law[0].release(as_float(value))

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return self._constrain(value)[0]

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.second(value, self._constrain(value)[1]).sum(axis=tuple(range(-self.ndim_supp, 0)))
