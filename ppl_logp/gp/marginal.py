"""A Gaussian process under normal noise, with its values integrated out."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pytensor.tensor import TensorVariable

from ppl_logp.gp.base import Base, with_jitter
from ppl_logp.gp.conditioning import Evidence, Moments
from ppl_logp.gp.cov import BaseCovariance, WhiteNoise
from ppl_logp.gp.inputs import Points, as_parameter, as_response
from ppl_logp.gp.laws import Draw, by_factor, declare_conditional, declare_process
from ppl_logp.gp.rows import rising_order
from ppl_logp.gp.util import JITTER_DEFAULT, replace_with_values
from ppl_logp.model import Model


def as_noise(sigma: Any, label: str) -> BaseCovariance:
    return sigma if isinstance(sigma, BaseCovariance) else WhiteNoise(as_parameter(sigma, label))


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

        `sigma` is the noise's scale, one for all points or one for each, or else its kernel. With
        `is_observed=False` the variable is free.
        """
        points, noise = self._points(X, f"X of {name!r}"), as_noise(sigma, f"sigma of {name!r}")
        y = as_response(y, points, f"y of {name!r}") if is_observed or y is not None else None
        cov = with_jitter(self.cov_func(points) + noise(points), jitter, points)
        moments, draw = (self._mean(points), cov), by_factor(cov, name, rising_order(self.cov_func, points))
        variable = declare_process(name, moments, draw, observed=y if is_observed else None, **kwargs)
        self._keep(name, X, X=points, y=variable if y is None else y, sigma=noise)
        return variable

    def _read(
        self, Xnew: Any, label: str, given: Mapping[str, Any] | None
    ) -> tuple[Base, dict[str, Any], Points]:
        whole, known = self._given(given)
        X, noise = whole._points(known["X"], "given['X']"), as_noise(known["sigma"], "given['sigma']")
        known |= {"X": X, "y": as_response(known["y"], X, "given['y']"), "sigma": noise}
        return whole, known, self._new_points(Xnew, label, whole)

    def _evidence(self, whole: Base, known: Mapping[str, Any], Xnew: Points, jitter: Any) -> Evidence:
        X = known["X"]
        old = whole._mean(X), with_jitter(whole.cov_func(X) + known["sigma"](X), jitter, X)
        return Evidence(old, self.cov_func(X, Xnew), known["y"], whole._name)

    def _update(
        self, whole: Base, known: Mapping[str, Any], Xnew: Points, jitter: Any, prior: Moments
    ) -> Moments:
        return self._evidence(whole, known, Xnew, jitter).update(prior)

    def _moments(
        self, whole: Base, known: Mapping[str, Any], Xnew: Points, jitter: Any, pred_noise: bool, diag: bool
    ) -> Moments:
        mu, cov = self._update(whole, known, Xnew, jitter, (self._mean(Xnew), self.cov_func(Xnew, diag=diag)))
        if pred_noise:
            return mu, cov + known["sigma"](Xnew, diag=diag)
        return mu, cov if diag else with_jitter(cov, jitter, Xnew)

    def _draw(
        self, name: str, whole: Base, known: Mapping[str, Any], Xnew: Points, jitter: Any, pred_noise: bool
    ) -> Draw | None:
        if not isinstance(noise := known["sigma"], WhiteNoise):
            return None
        variances = noise(known["X"], diag=True) + jitter, noise(Xnew, diag=True) if pred_noise else jitter
        evidence = self._evidence(whole, known, Xnew, jitter)
        return evidence.by_paths(name, self.cov_func, whole.cov_func, (known["X"], Xnew), variances)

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
        task = *self._read(Xnew, f"Xnew of {name!r}", given), jitter, pred_noise
        return declare_conditional(name, self._moments(*task, diag=False), self._draw(name, *task), **kwargs)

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
        """The mean and covariance of `conditional` at `Xnew`, or with `diag` its variances, as arrays.

        `point` has one value of the parameters: what `find_MAP` or `initial_point` gives, or one draw of the
        posterior's Dataset. `pred_noise` and `given` are as in `conditional`.
        """
        moments = self._moments(*self._read(Xnew, "Xnew", given), jitter, pred_noise, diag)
        mu, cov = replace_with_values(moments, point, model)
        return mu, cov
