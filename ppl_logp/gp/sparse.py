"""A Gaussian process under normal noise, approximated through a few inducing points."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.multivariate.covariance import half_log_det
from ppl_logp.distributions.shapes import shape_of
from ppl_logp.gp.base import Base, with_jitter
from ppl_logp.gp.conditioning import Moments, gram, solve_lower
from ppl_logp.gp.cov import BaseCovariance, WhiteNoise
from ppl_logp.gp.inputs import Points, as_response, present_value, required
from ppl_logp.gp.laws import cholesky, from_factor
from ppl_logp.gp.marginal import Marginal, as_noise
from ppl_logp.gp.rows import at_rows, observed_rows
from ppl_logp.gp.util import JITTER_DEFAULT
from ppl_logp.messages import suggest
from ppl_logp.model import Potential
from ppl_logp.model.observations import warn_of_integrated

_APPROXIMATIONS = ("VFE", "FITC", "DTC")


class _LowRank(NamedTuple):
    """The response has the covariance AᵀA + diag(noise), where A = outer⁻¹ K(Xu, X)."""

    outer: TensorVariable
    #: The factor of I + A diag(1 / noise) Aᵀ.
    inner: TensorVariable
    #: inner⁻¹ A (residual / noise).
    weights: TensorVariable
    logp: TensorVariable


class MarginalApprox(Marginal):
    """`Marginal` at a cost of n m², for m inducing points.

    "DTC" keeps only what those explain. "FITC" adds the rest of each variance to the noise, and "VFE"
    subtracts it from the log likelihood, which then bounds the exact one from below. `approx` picks one of
    the three. `mean_func` is the mean, and `cov_func` the kernel.
    """

    _kept = ("X", "Xu", "y", "sigma")

    def __init__(
        self, approx: str = "VFE", *, mean_func: Any = None, cov_func: BaseCovariance | None = None
    ) -> None:
        if approx not in _APPROXIMATIONS:
            raise ValueError(f"approx of MarginalApprox is {approx!r}{suggest(approx, _APPROXIMATIONS)}")
        super().__init__(mean_func=mean_func, cov_func=cov_func)
        self.approx = approx

    def _sum(self, other: Self, **parts: Any) -> Self:
        if other.approx != self.approx:
            raise TypeError(f"processes that are added need one approx, not {self.approx} and {other.approx}")
        return type(self)(self.approx, **parts)

    def marginal_likelihood(  # type: ignore[override]
        self, name: str, X: Any, Xu: Any, y: Any, sigma: Any, jitter: Any = JITTER_DEFAULT, **kwargs: Any
    ) -> TensorVariable:
        """Add the likelihood of `y` at the rows of `X`, as the Potential `marginalapprox_loglik_name`.

        The inducing points `Xu` may be variables. `sigma` is the noise's scale.
        """
        points, label = self._points(X, f"X of {name!r}"), f"y of {name!r}"
        response = required(as_response(y, points, label), lambda y: ~pt.isinf(y), f"{label} must be finite")
        known = {"X": points, "Xu": self._points(Xu, f"Xu of {name!r}"), "y": response}
        known["sigma"] = as_noise(sigma, f"sigma of {name!r}")
        logp = self._low_rank(self, known, jitter, name).logp
        potential = Potential(f"marginalapprox_loglik_{name}", logp, **kwargs)
        if (values := present_value(response)) is not None:
            warn_of_integrated(values, label)
        self._keep(name, X, **known)
        return potential

    def _low_rank(self, whole: Base, known: Mapping[str, Any], jitter: Any, name: str) -> _LowRank:
        X, Xu, y, kernel = known["X"], whole._points(known["Xu"], "given['Xu']"), known["y"], whole.cov_func
        if not isinstance(known["sigma"], WhiteNoise):
            raise TypeError(f"sigma of the MarginalApprox {name!r} must be the noise's scale, not a kernel")
        if y.ndim != 1:
            raise ValueError(f"y of the MarginalApprox {name!r} must be a vector")
        rows, outer = observed_rows(y), cholesky(with_jitter(kernel(Xu), jitter, Xu), name)
        vectors = y, whole._mean(X), known["sigma"](X, diag=True), kernel(X, diag=True)
        y, mu, noise, variance = (at_rows(x, rows, (0,)) for x in vectors)
        residual = y - mu
        basis = solve_lower(outer, at_rows(kernel(Xu, X), rows, (1,)))
        unexplained = variance - gram(basis, diag=True)
        if self.approx == "FITC":
            noise = noise + pt.maximum(unexplained, 0.0)
        inner = cholesky(with_jitter(pt.dot(basis / noise, basis.T), 1.0, Xu), name)
        weights = from_factor(solve_lower(inner, pt.dot(basis, residual / noise)), name)
        squares = (pt.square(residual) / noise + pt.log(noise)).sum() - pt.square(weights).sum()
        if self.approx == "VFE":
            squares += (unexplained / noise).sum()
        logp = -0.5 * squares - half_log_det(inner) - shape_of(residual)[0] * HALF_LOG_2PI
        return _LowRank(outer, inner, weights, logp)

    def _draw(self, *task: Any) -> None:
        """It is drawn from its moments."""

    def _update(
        self, whole: Base, known: Mapping[str, Any], Xnew: Points, jitter: Any, prior: Moments
    ) -> Moments:
        (mu, cov), fit = prior, self._low_rank(whole, known, jitter, whole._name)
        explained = solve_lower(fit.outer, self.cov_func(known["Xu"], Xnew))
        doubt, diag = solve_lower(fit.inner, explained), cov.ndim == 1
        return mu + pt.dot(doubt.T, fit.weights), cov - gram(explained, diag) + gram(doubt, diag)


MarginalSparse = MarginalApprox
