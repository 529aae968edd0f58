"""The base classes of distributions that have other distributions as parts."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Component, Distribution, Parameter
from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.constraints import Condition, all_of, extended_real
from ppl_logp.distributions.derived.algebra.distribution import Derived, distribution_of
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.shapes import Shape, fits_into, format_shape
from ppl_logp.distributions.transforms.base import Transform

Family = TypeVar("Family", bound=Distribution)


class Compound(Distribution):
    """A distribution with `Component`s. An invalid parameter in any of them makes the whole invalid."""

    @classmethod
    def _build(cls, label: str, args: Sequence[Any], kwargs: dict[str, Any], in_model: bool) -> Self:
        """An expression of `.dist()` serves as a component."""

        def read(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(read, value))
            return distribution_of(value, f"an expression in {label}")

        dist = super()._build(label, list(map(read, args)), {k: read(x) for k, x in kwargs.items()}, in_model)
        for _, part in dist._components():
            if isinstance(part, Derived) and part.tied_by:
                raise ValueError(
                    f"{label} takes the elements of a component one by one, but {part.tied_by} ties them "
                    "together. A CustomDist with a signature, such as '()->(n)', makes them one event"
                )
        return dist

    def _part(self, family: type[Family], **parameters: Any) -> Family:
        """A component whose errors name this variable."""
        return family._build(self.label, (), parameters, in_model=False)

    def _check_vector_part(self, name: str, length: int, elements: str) -> None:
        """Refuse a component that does not give `length` continuous values, one by one or jointly."""
        part = self.fields[name]
        if not isinstance(part, Distribution) or part.is_discrete or part.event_ndim > 1:
            raise TypeError(
                f"{name} of {self.label} must be one continuous distribution of numbers or vectors"
            )
        if not fits_into(part.shape[-1:], (length,)):
            raise ValueError(
                f"{name} of {self.label} has shape {format_shape(part.shape)}, "
                f"but must give one or {length} {elements} along its last axis"
            )

    def default_transform(self) -> Transform | None:
        # No transform reaches a bound, so none serves where a bound holds mass.
        return None if self.has_mass_at_lower else super().default_transform()

    def _parts_valid(self) -> Condition:
        conditions = []
        for _, part in self._components():
            nested = part._parts_valid() if isinstance(part, Compound) else True
            ok = all_of([*part.conditions().values(), nested])
            spare = 0 if ok is True else min(self._spare_axes(part), ok.ndim)
            conditions.append(ok.all(axis=tuple(range(-spare, 0))) if spare else ok)
        return all_of(conditions)

    def _guard(self, formula: TensorVariable, *more: Condition) -> TensorVariable:
        return super()._guard(formula, self._parts_valid(), *more)

    def _align(self, leading: int) -> Self:
        parts = self._map_components(lambda part: part._align(leading + self._spare_axes(part)))
        return super()._align(leading).replace(**parts)


class Bounded(Compound):
    """A univariate `base` with bounds. A bound that is one infinity, on its own side, reads as None."""

    base = Component()
    lower = Parameter(extended_real)
    upper = Parameter(extended_real)

    def __init__(self, dist: Any, lower: Any = None, upper: Any = None) -> None:
        if not isinstance(dist, Distribution):
            raise TypeError(
                f"dist of {self.label} must be made with .dist(), as in Normal.dist(0, 1), but is {dist!r}"
            )
        if dist.event_ndim:
            raise ValueError(f"{self.label} takes a univariate distribution, and {dist.name} is not one")
        self.base, self.dtype = dist, dist.dtype
        for name, bound, absent in (("lower", lower, -np.inf), ("upper", upper, np.inf)):
            if bound is not None:
                known = constant_value(as_float(bound, f"{name} of {self.label}"))
                if known is None or known.ndim or known != absent:
                    setattr(self, name, bound)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"dist" if name == "base" else name: value for name, value in super().arguments.items()}

    def _clip(self, value: Any) -> TensorVariable:
        value = value if self.lower is None else pt.maximum(value, self.lower)
        return value if self.upper is None else pt.minimum(value, self.upper)


def part_logp(part: Distribution, value: TensorVariable) -> TensorVariable:
    """`part.logp`, less the test for infinite values, which the whole makes once if it is needed."""
    return part.logp(value, check_support=part.in_support(value) is not True)


def rows_of(dist: Family, batch: tuple[int, ...], index: Any) -> Family:
    """The members at `index`, as one axis of draws, of a distribution of arrays aligned to `batch`."""
    return dist.with_inputs([np.broadcast_to(x, batch + x.shape[len(batch) :])[index] for x in dist.inputs])


def has_rows(dist: Distribution) -> bool:
    """Whether `rows_of` applies."""
    return all(part.has_rows for part in dist._nested())


def draw_rows(dist: Distribution, rng: np.random.Generator, batch: Shape, event: Shape, index: Any) -> Any:
    """One draw of each member at `index`, which has an array for every axis of `batch`."""
    if has_rows(dist):
        return rows_of(dist, batch, index).draw(rng, (len(index[0]), *event))
    return dist.draw(rng, (*batch, *event))[index]
