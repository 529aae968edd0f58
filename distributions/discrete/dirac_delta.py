"""A point mass."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Distribution, Parameter, Tails
from ppl_logp.distributions.constraints import Constraint, Range, real
from ppl_logp.distributions.context import ModelContext
from ppl_logp.distributions.inputs import as_tensor
from ppl_logp.distributions.transforms.base import Transform


class DiracDelta(Distribution):
    """Always c. It is discrete if c holds integers. Declared without observations, it is a Deterministic."""

    c = Parameter(real, role="location")

    def __init__(self, c: Any) -> None:
        self.c = c
        self.has_mass_at_lower = as_tensor(c, f"c of {self.label}").dtype == "float64"
        self.dtype = "float64" if self.has_mass_at_lower else "int64"

    def _declare(self, model: ModelContext, name: str, **options: Any) -> Any:
        if options["observed"] is not None:
            return super()._declare(model, name, **options)
        # No sampler could move a parent of c while this variable held still.
        if options["initval"] is not None or options["transform"] is not None:
            raise ValueError(f"{self.label} always equals c, so it takes no initval or transform")
        dims, whole = options["dims"], self
        names = [dims] if isinstance(dims, str) else dims or ()
        if names and self.requested_shape is None and len(names) >= self.ndim:
            own = (1,) * (len(names) - self.ndim) + self.shape
            whole = self.expand([model.dim_lengths.get(x, n) for x, n in zip(names, own, strict=True)])
        return model.add_deterministic(name, whole.support_point(), dims)

    @property
    def support(self) -> Constraint:
        return Range("equal to c", self.c, self.c, whole=self.is_discrete)

    def default_transform(self) -> Transform | None:
        return None

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return pt.switch(pt.eq(value, self.c), np.array(0.0), -np.inf)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        return pt.zeros_like(value), pt.full_like(value, -np.inf)

    def written_out(self) -> TensorVariable:
        """The same distribution as an expression."""
        return self.c

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return self.c

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.broadcast_to(self.c, shape).copy()


def among_reals(part: Any) -> Any:
    """A part of a continuous distribution. A point mass serves as one, even at a whole number."""
    if isinstance(part, DiracDelta):
        part = part.replace()
        part.dtype, part.has_mass_at_lower = "float64", True
    return part
