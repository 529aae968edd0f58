"""The LKJ distribution of correlation matrices, alone or with standard deviations, as Cholesky factors."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Component, Distribution, Parameter
from ppl_logp.distributions.constraints import Condition, Constraint, JointConstraint, positive
from ppl_logp.distributions.context import ModelContext
from ppl_logp.distributions.derived.compound import Compound
from ppl_logp.distributions.formulas import LOG_PI
from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.transforms.base import Transform
from ppl_logp.distributions.transforms.cholesky import (
    CholeskyCorrTransform,
    CholeskyCovPacked,
    packed_diagonal,
    row_squares,
    unpack,
)
from ppl_logp.ops.special import log_rising


class _LKJ(Multivariate):
    """The rows of an LKJ factor are independent. Row i is a direction in i + 1 dimensions."""

    eta = Parameter(positive)
    n: int

    def _correlation_density(self, log_diagonal: TensorVariable) -> TensorVariable:
        """The density of the factor's entries below the diagonal."""
        row = np.arange(1.0, self.n)
        shape = self.eta[..., None] + (self.n - 1 - row) / 2
        terms = (2 * shape - 2) * log_diagonal[..., 1:] + (log_rising(shape, row / 2) - row / 2 * LOG_PI)
        return terms.sum(axis=-1)

    def _correlation_factors(self, rng: np.random.Generator, batch: tuple[int, ...]) -> np.ndarray:
        index = np.arange(self.n)
        rows = np.tril(rng.standard_normal((*batch, self.n, self.n)), -1)
        squares = rng.chisquare(2 * self.eta[..., None] + (self.n - 1 - index), (*batch, self.n))
        rows[..., index, index] = np.sqrt(np.maximum(squares, np.finfo(float).tiny))
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


class LKJCorr(_LKJ):
    """The lower Cholesky factor of an n by n correlation matrix whose density goes as det^(eta - 1)."""

    event_ndim = 2

    def __init__(self, n: Any, eta: Any) -> None:
        self.n, self.eta = self._whole_number("n", n, least=1), eta

    @property
    def arguments(self) -> dict[str, Any]:
        return {"n": pt.constant(self.n), **super().arguments}

    @property
    def support(self) -> Constraint:
        def test(value: Any) -> Condition:
            triangular = ((abs(value) <= 0) | np.tri(self.n, dtype=bool)).all(axis=-1)
            unit = abs((value * value).sum(axis=-1) - 1) <= 1e-6
            return (triangular & unit & (value.diagonal(axis1=-2, axis2=-1) > 0)).all(axis=-1)

        description = "lower triangular, with a positive diagonal and rows of length 1"
        return JointConstraint(description, test, 2, CholeskyCorrTransform(self.n))

    @property
    def event_shape(self) -> tuple[Any, ...]:
        return (self.n, self.n)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        rest = pt.square(value * np.tri(self.n, k=-1)).sum(axis=-1)
        return self._correlation_density(_log_cosines(value.diagonal(axis1=-2, axis2=-1), rest))

    def transformed_logp(
        self, unconstrained: TensorVariable, transform: Transform | None, *, jacobian: bool = True
    ) -> TensorVariable:
        if not isinstance(transform, CholeskyCorrTransform):
            return super().transformed_logp(unconstrained, transform, jacobian=jacobian)
        density = self._correlation_density(transform.log_diagonal(unconstrained))
        return self._guard(density + transform.log_jac_det(unconstrained) if jacobian else density)

    def _support_point(self) -> Any:
        return np.eye(self.n)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self._correlation_factors(rng, shape[:-2])


class LKJCholeskyCov(_LKJ, Compound):
    """The Cholesky factor of a covariance with LKJ correlations and standard deviations from sd_dist.

    The variable is the factor's lower triangle, row by row. A declaration returns (chol, corr, stds), and
    records the last two as NAME_corr and NAME_stds; with compute_corr=False it returns the packed variable.
    `store_in_trace=False` records neither. The matrix is `n` by `n`, and `eta` is as in LKJCorr.
    """

    sd_dist = Component()

    def __init__(
        self, eta: Any, n: Any, sd_dist: Any, *, compute_corr: bool = True, store_in_trace: bool = True
    ) -> None:
        self.eta, self.n, self.sd_dist = eta, self._whole_number("n", n, least=1), sd_dist
        self.compute_corr, self.store_in_trace = compute_corr, store_in_trace
        self._check_vector_part("sd_dist", self.n, "standard deviations")

    def _declare(self, model: ModelContext, name: str, **options: Any) -> Any:
        if self.compute_corr and self.store_in_trace:
            self._check_records(model, f"{name}_corr", f"{name}_stds")
        packed = super()._declare(model, name, **options)
        if not self.compute_corr:
            return packed
        chol = unpack(packed, self.n)
        stds = pt.sqrt(pt.square(chol).sum(axis=-1))
        unit = chol / stds[..., None]
        corr = pt.switch(np.eye(self.n, dtype=bool), 1.0, unit @ unit.mT)
        if self.store_in_trace:
            corr = model.add_deterministic(f"{name}_corr", corr)
            stds = model.add_deterministic(f"{name}_stds", stds)
        return tuple(map(packed.adopt, (chol, corr, stds)))

    def _spare_axes(self, part: Distribution) -> int:
        return 1 - part.event_ndim

    @property
    def arguments(self) -> dict[str, Any]:
        return {"eta": self.eta, "n": pt.constant(self.n), "sd_dist": self.sd_dist}

    @property
    def support(self) -> Constraint:
        return JointConstraint(
            "the lower triangle, row by row, of a matrix with a positive diagonal",
            lambda value: (value[..., packed_diagonal(self.n)] > 0).all(axis=-1),
            transform=CholeskyCovPacked(self.n),
        )

    @property
    def event_shape(self) -> tuple[Any, ...]:
        return (self.n * (self.n + 1) // 2,)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        rows, columns = np.tril_indices(self.n)
        diagonal = value[..., packed_diagonal(self.n)]
        rest = row_squares(value * (rows != columns), rows, self.n)
        stds, log_cosines = pt.sqrt(rest + pt.square(diagonal)), _log_cosines(diagonal, rest)
        scales = self.sd_dist.logp(stds)
        # Each row's length and direction are polar coordinates for it.
        jacobian = (log_cosines - np.arange(float(self.n)) * pt.log(stds)).sum(axis=-1)
        density = self._correlation_density(log_cosines) + jacobian
        return density + (scales if self.sd_dist.event_ndim else scales.sum(axis=-1))

    def _support_point(self) -> Any:
        stds = self.sd_dist.support_point() * np.ones(self.n)
        rows, columns = np.tril_indices(self.n)
        return pt.switch(stds > 0, stds, 1.0)[..., rows] * (rows == columns)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        stds = self.sd_dist.draw(rng, (*shape[:-1], self.n))
        if np.any(stds < 0):
            raise ValueError(f"cannot draw from {self.label}: its sd_dist gives negative values")
        return (stds[..., None] * self._correlation_factors(rng, shape[:-1]))[..., *np.tril_indices(self.n)]


def _log_cosines(diagonal: TensorVariable, rest: TensorVariable) -> TensorVariable:
    """log(diagonal entry / row length), which keeps its digits when the other squares, `rest`, are tiny."""
    return -0.5 * pt.log1p(rest / pt.square(diagonal))
