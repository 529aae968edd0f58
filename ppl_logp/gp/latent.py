"""Processes whose values are variables of the model, so that any likelihood can read them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import Normal, StudentT
from ppl_logp.gp.base import Base, Unsummed, with_jitter
from ppl_logp.gp.conditioning import Evidence, Moments
from ppl_logp.gp.cov import BaseCovariance
from ppl_logp.gp.inputs import Points, as_parameter, as_response, count_of
from ppl_logp.gp.laws import by_factor, checked_options, correlated, declare_conditional, declare_process
from ppl_logp.gp.rows import rising_order
from ppl_logp.gp.util import JITTER_DEFAULT
from ppl_logp.graph.marks import mark_rotated
from ppl_logp.model import Deterministic, modelcontext
from ppl_logp.model.dimensions import read_dims
from ppl_logp.samplers.settings import checked_count


def shaped(options: dict[str, Any], shape: tuple[Any, ...], label: str) -> dict[str, Any]:
    """The options of a declaration, with `shape` unless they say more."""
    says_more = {"shape", "size"} & options.keys() or len(read_dims(options.get("dims"), label)) > len(shape)
    return options if says_more else {**options, "shape": shape}


def rotated(
    name: str,
    points: Sequence[Points],
    family: Callable[..., Any],
    values: Callable[[TensorVariable], TensorVariable],
    options: dict[str, Any],
) -> TensorVariable:
    """Declare independent variables of `family`, and record `values` of them under `name`."""
    if "observed" in options:
        raise TypeError(f"the prior {name!r} cannot be observed; use gp.Marginal, or reparameterize=False")
    modelcontext(None, f"the prior {name!r}").check_new_name(name)
    free = mark_rotated(family(f"{name}_rotated_", **checked_options(name, options)), points)
    return Deterministic(name, values(free), dims=options.get("dims"))


class _Exact(Base):
    _kept = ("X", "f")

    def _prior(
        self,
        name: str,
        X: Any,
        outputs: tuple[int, ...],
        nu: tuple[TensorVariable, ...],
        reparameterize: bool,
        jitter: Any,
        options: dict[str, Any],
    ) -> TensorVariable:
        """`nu` is empty for a Gaussian process."""
        points = self._points(X, f"X of {name!r}")
        mu, cov = self._mean(points), with_jitter(self.cov_func(points), jitter, points)
        options = shaped(options, (*outputs, count_of(points)), f"the prior {name!r}")
        order = rising_order(self.cov_func, points)
        if reparameterize:
            family = partial(StudentT, nu=nu[0]) if nu else Normal
            f = rotated(name, [points], family, lambda v: mu + correlated(cov, v, name, order), options)
        else:
            f = declare_process(name, [*nu, mu, cov], by_factor(cov, name, order), **options)
        self._keep(name, X, X=points, f=f)
        return f

    def _condition(
        self, name: str, Xnew: Any, given: Mapping[str, Any] | None, jitter: Any
    ) -> tuple[Base, tuple[Points, Points], Evidence, Moments]:
        """The whole, the old and the new points, the old values, and the Gaussian moments given them."""
        whole, known = self._given(given)
        X, Xnew = whole._points(known["X"], "given['X']"), self._new_points(Xnew, f"Xnew of {name!r}", whole)
        old = (whole._mean(X), with_jitter(whole.cov_func(X), jitter, X))
        f = as_response(known["f"], X, "given['f']")
        evidence = Evidence(old, self.cov_func(X, Xnew), f, whole._name)
        return whole, (X, Xnew), evidence, evidence.update((self._mean(Xnew), self.cov_func(Xnew)))


class Latent(_Exact):
    """A Gaussian process with the mean `mean_func` and the kernel `cov_func`."""

    def prior(
        self,
        name: str,
        X: Any,
        n_outputs: int = 1,
        reparameterize: bool = True,
        jitter: Any = JITTER_DEFAULT,
        **kwargs: Any,
    ) -> TensorVariable:
        """Declare its values at the rows of `X`, or a row of values for each of `n_outputs`.

        With `reparameterize` they are a Deterministic of standard normals, which are called `name_rotated_`.
        `kwargs`, such as `dims`, go to the free variable.
        """
        outputs = () if checked_count("n_outputs", n_outputs, 1) == 1 else (n_outputs,)
        return self._prior(name, X, outputs, (), reparameterize, jitter, kwargs)

    def conditional(
        self,
        name: str,
        Xnew: Any,
        given: Mapping[str, Any] | None = None,
        jitter: Any = JITTER_DEFAULT,
        **kwargs: Any,
    ) -> TensorVariable:
        """Declare its values at `Xnew`, given those of `prior`. `given` may hold "gp", "X" and "f"."""
        whole, points, evidence, (mu, cov) = self._condition(name, Xnew, given, jitter)
        draw = evidence.by_paths(name, self.cov_func, whole.cov_func, points, (jitter, jitter))
        return declare_conditional(name, [mu, with_jitter(cov, jitter, points[1])], draw, **kwargs)


class TP(Unsummed, _Exact):
    """A Student's t process with `nu` degrees of freedom. `cov_func` is another name for `scale_func`.

    `mean_func` is the mean.
    """

    def __init__(
        self,
        *,
        mean_func: Any = None,
        scale_func: BaseCovariance | None = None,
        cov_func: BaseCovariance | None = None,
        nu: Any = None,
    ) -> None:
        if nu is None:
            raise ValueError("TP needs nu, its degrees of freedom")
        if scale_func is not None and cov_func is not None:
            raise ValueError("TP takes only one of scale_func and cov_func, which mean the same")
        super().__init__(mean_func=mean_func, cov_func=cov_func if scale_func is None else scale_func)
        self.nu = as_parameter(nu, "nu of TP", positive=True, most_ndim=0)

    def prior(
        self, name: str, X: Any, reparameterize: bool = True, jitter: Any = JITTER_DEFAULT, **kwargs: Any
    ) -> TensorVariable:
        """Declare its values at the rows of `X`, as `Latent.prior` does.

        With `reparameterize` the rotated variables are independent t's, and without it is one MvStudentT.
        """
        return self._prior(name, X, (), (self.nu,), reparameterize, jitter, kwargs)

    def conditional(
        self, name: str, Xnew: Any, jitter: Any = JITTER_DEFAULT, **kwargs: Any
    ) -> TensorVariable:
        """Declare its values at `Xnew`, given those of `prior`, by Shah, Wilson and Ghahramani's formula."""
        _, (_, Xnew), evidence, (mu, cov) = self._condition(name, Xnew, None, jitter)
        nu = self.nu + count_of(self.X)
        scale = with_jitter((self.nu + pt.square(evidence.residual).sum() - 2) / (nu - 2) * cov, jitter, Xnew)
        return declare_conditional(name, [nu, mu, scale], **kwargs)
