"""The base class of distributions that have other distributions as parts."""

from typing import Any, Self, TypeVar

import numpy as np
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Distribution
from ppl_logp.distributions.constraints import Condition, all_of
from ppl_logp.distributions.shapes import fits_into, format_shape

__all__ = ["Compound", "is_valid", "part_logp", "rows_of"]

Family = TypeVar("Family", bound=Distribution)


class Compound(Distribution):
    """A distribution with `Component`s. An invalid parameter in any of them makes the whole invalid."""

    def _spare_axes(self, part: Distribution) -> int:
        """How many trailing batch axes of `part` are not batch axes of the whole, as a mixture's last is."""
        return 0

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
