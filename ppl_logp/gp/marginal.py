"""A Gaussian process under normal noise, with its values integrated out."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.gp.base import Base, Moments, conditioned, solve_lower, with_jitter
from ppl_logp.gp.cov import BaseCovariance, WhiteNoise
from ppl_logp.gp.inputs import Points, as_parameter, as_response, required
from ppl_logp.gp.laws import by_factor, cholesky, declare_conditional, declare_process
from ppl_logp.gp.rows import at_rows, observed_rows
from ppl_logp.gp.util import JITTER_DEFAULT, replace_with_values
from ppl_logp.model import Model


def as_noise(sigma: Any, label: str) -> BaseCovariance:
    return sigma if isinstance(sigma, BaseCovariance) else WhiteNoise(as_parameter(sigma, label))


def given_response(
    new: Moments, cross: TensorVariable, old: Moments, y: TensorVariable, name: str
) -> Moments:
    """The moments at new points, given `y`, whose own are `old`. `cross` has a row for each of `y`."""
    if y.ndim > 1:
        advice = "; only a vector may have gaps here, so pass one row of y in given="
        y = required(y, lambda y: ~pt.isnan(y), f"y of {name!r} must be present", advice)
    rows = observed_rows(y)
    factor = cholesky(at_rows(old[1], rows, (0, 1)), name)
    residual = solve_lower(factor, (at_rows(y, rows, (0,)) - at_rows(old[0], rows, (0,))).T)
    return conditioned(new, solve_lower(factor, at_rows(cross, rows, (0,))), residual, name)


class Marginal(Base):
    """A Gaussian process with the mean `mean_func` and the kernel `cov_func`, observed with normal noise."""

    _kept: ClassVar[tuple[str, ...]] = ("X", "y", "sigma")

    def marginal_likelihood(
        self,
        name: str,
        X: Any,
        y: Any,
        sigma: Any,
        jitter: Any = JITTER_DEFAULT,
        is_observed: bool = True,
        **kwargs: Any,
    ) -> TensorVariable:
        """Declare the observations `y` at the rows of `X`. Those that are NaN are integrated out.

        `sigma` is the noise's scale, one for all points or one for each, or else its kernel.
        """
        points, noise = self._points(X, f"X of {name!r}"), as_noise(sigma, f"sigma of {name!r}")
        y = as_response(y, points, f"y of {name!r}") if is_observed or y is not None else None
        cov = with_jitter(self.cov_func(points) + noise(points), jitter, points)
        moments, draw = (self._mean(points), cov), by_factor(cov, name, self._order(points))
        variable = declare_process(name, moments, draw, observed=y if is_observed else None, **kwargs)
        self._keep(name, X, X=points, y=variable if y is None else y, sigma=noise)
        return variable

    def _condition(
        self, whole: Base, known: Mapping[str, Any], Xnew: Points, prior: Moments, jitter: Any
    ) -> Moments:
        X = known["X"]
        old = whole._mean(X), with_jitter(whole.cov_func(X) + known["sigma"](X), jitter, X)
        return given_response(prior, self.cov_func(X, Xnew), old, known["y"], whole._name)

    def _moments(
        self,
        Xnew: Any,
        label: str,
        diag: bool,
        pred_noise: bool,
        given: Mapping[str, Any] | None,
        jitter: Any,
    ) -> Moments:
        whole, known = self._given(given)
        X, Xnew = whole._points(known["X"], "given['X']"), self._new_points(Xnew, label, whole)
        noise = as_noise(known["sigma"], "given['sigma']")
        known |= {"X": X, "y": as_response(known["y"], X, "given['y']"), "sigma": noise}
        prior = self._mean(Xnew), self.cov_func(Xnew, diag=diag)
        mu, cov = self._condition(whole, known, Xnew, prior, jitter)
        if pred_noise:
            return mu, cov + noise(Xnew, diag=diag)
        return mu, cov if diag else with_jitter(cov, jitter, Xnew)

    def conditional(
        self,
        name: str,
        Xnew: Any,
        pred_noise: bool = False,
        given: Mapping[str, Any] | None = None,
        jitter: Any = JITTER_DEFAULT,
        **kwargs: Any,
    ) -> TensorVariable:
        """Declare its values at `Xnew` given the observations or, with `pred_noise`, new observations there.

        For a part of a sum, `given` holds the sum as "gp". It may also hold "X", "y" and "sigma".
        """
        moments = self._moments(Xnew, f"Xnew of {name!r}", False, pred_noise, given, jitter)
        return declare_conditional(name, moments, **kwargs)

    def predict(
        self,
        Xnew: Any,
        point: Mapping[str, Any] | None = None,
        diag: bool = False,
        pred_noise: bool = False,
        given: Mapping[str, Any] | None = None,
        jitter: Any = JITTER_DEFAULT,
        model: Model | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean of `conditional` and its covariance, or with `diag` its variances, at one `point`."""
        moments = self._moments(Xnew, "Xnew", diag, pred_noise, given, jitter)
        mu, cov = replace_with_values(moments, point, model)
        return mu, cov
