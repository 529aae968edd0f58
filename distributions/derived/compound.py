"""The base class of distributions that have other distributions as parts, and arithmetic that they share."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Self, TypeVar

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Distribution
from ppl_logp.distributions.constraints import Condition, Range, all_of
from ppl_logp.ops.special import logaddexp

__all__ = ["Compound", "is_valid", "log_sum_along", "log_sum_of", "part_logp", "rows_of"]

Family = TypeVar("Family", bound=Distribution)


class Compound(Distribution):
    """A distribution with `Component`s. An invalid parameter in any of them makes the whole invalid."""

    def _spare_axes(self, part: Distribution) -> int:
        """How many trailing batch axes of `part` are not batch axes of the whole, as a mixture's last is."""
        return 0

    def _part(self, family: type[Family], **parameters: Any) -> Family:
        """A component whose errors name this variable."""
        return family._build(self.label, (), parameters, in_model=False)

    def _univariate_support(self, part: Any) -> Range:
        if not isinstance(part, Distribution) or part.event_ndim or not isinstance(part.support, Range):
            raise ValueError(f"{self.label} takes one univariate distribution, but was given {part!r}")
        return part.support

    def _batch_shapes(self) -> dict[str, tuple[Any, ...]]:
        shapes = super()._batch_shapes()
        for position, (name, part) in enumerate(self._components()):
            batch = part.batch_shape
            shapes[f"{name}[{position}]"] = batch[: max(len(batch) - self._spare_axes(part), 0)]
        return shapes

    def _parts_valid(self) -> Condition:
        conditions = []
        for _, part in self._components():
            ok = is_valid(part)
            spare = 0 if ok is True else min(self._spare_axes(part), ok.ndim)
            conditions.append(ok.all(axis=tuple(range(-spare, 0))) if spare else ok)
        return all_of(conditions)

    def _guard(self, formula: TensorVariable, *more: Condition) -> TensorVariable:
        return super()._guard(formula, self._parts_valid(), *more)

    def _align(self, leading: int) -> Self:
        def align(part: Distribution) -> Distribution:
            return part._align(leading + self._spare_axes(part))

        fields = {name: self.fields[name] for name, _ in self._components()}
        parts = {k: tuple(map(align, v)) if isinstance(v, tuple) else align(v) for k, v in fields.items()}
        return super()._align(leading).replace(**parts)


def is_valid(dist: Distribution) -> Condition:
    """Where the parameters of `dist` are valid, those of its parts included."""
    parts = dist._parts_valid() if isinstance(dist, Compound) else True
    return all_of([*dist.conditions().values(), parts])


def part_logp(part: Distribution, value: TensorVariable) -> TensorVariable:
    """`part.logp`, less the test for infinite values, which the whole makes once if it is needed."""
    return part.transformed_logp(value, None)


def rows_of(dist: Family, batch: tuple[int, ...], index: Any) -> Family:
    """The members at `index`, as one axis of draws, of a distribution of arrays aligned to `batch`."""
    return dist.with_inputs([np.broadcast_to(x, batch + x.shape[len(batch) :])[index] for x in dist.inputs])


def log_sum_of(terms: Sequence[TensorVariable]) -> TensorVariable:
    """log(exp(a) + exp(b) + ...), elementwise."""
    if len(terms) <= 2:
        return reduce(logaddexp, terms)
    shift = _shift(reduce(pt.maximum, terms))
    return pt.log(reduce(pt.add, [pt.exp(term - shift) for term in terms])) + shift


def log_sum_along(terms: TensorVariable) -> TensorVariable:
    """log(sum(exp(terms))) along the last axis."""
    shift = _shift(terms.max(axis=-1))
    return pt.log(pt.exp(terms - shift[..., None]).sum(axis=-1)) + shift


def _shift(largest: TensorVariable) -> TensorVariable:
    return disconnected_grad(pt.switch(pt.abs(largest) < np.inf, largest, 0.0))
