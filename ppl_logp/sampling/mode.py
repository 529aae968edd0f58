"""The posterior mode, by SciPy's optimizers."""

from typing import Any

import numpy as np

from ppl_logp.inference.recorder import recorder_for
from ppl_logp.inference.starts import Density, find_start
from ppl_logp.messages import ConvergenceWarning, refuse_options, warn
from ppl_logp.model import Model, modelcontext
from ppl_logp.model.start import unflatten
from ppl_logp.progress.ticker import Ticker
from ppl_logp.results.memory import allocate
from ppl_logp.seeds import generator

__all__ = ["find_MAP"]

_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
_WITH_HESSIAN = ("dogleg", "trust-ncg", "trust-krylov", "trust-exact")
_UNSUPPORTED = {
    "compute_hessian": "only the mode is returned",
    "maxeval": "pass the optimizer's own limit, such as maxiter=",
    "start": "it is called initvals",
    "use_grad": "the gradient is used by every method that takes one",
    "use_hess": "a method that needs a Hessian gets differences of the gradient",
    "use_hessp": "a method that needs a Hessian gets differences of the gradient",
    "vars": "all free variables are optimized",
}
# SciPy's defaults stop early where the log density is large and the curvature uneven.
_DEFAULT_OPTIONS = {"l-bfgs-b": {"ftol": 1e-14, "gtol": 1e-7, "maxcor": 20, "maxls": 50}}


class _Objective:
    """Minus the log density. It keeps the best point, and stays finite outside the support."""

    def __init__(self, density: Density, start: np.ndarray) -> None:
        self.density, self.best = density, start
        logp, gradient = density(start)
        self.lowest, self.slope = -logp, -gradient

    def __call__(self, q: np.ndarray) -> tuple[float, np.ndarray]:
        logp, gradient = self.density(np.ascontiguousarray(q))
        if not (np.isfinite(logp) and np.isfinite(gradient).all()):
            # Line searches take an infinity for convergence. This is the mirror image of the way down.
            return self.lowest + 1 + abs(self.slope @ (q - self.best)), -self.slope
        if -logp < self.lowest:
            self.best, self.lowest, self.slope = q.copy(), -logp, -gradient
        return -logp, -gradient


def find_MAP(
    method: str = "L-BFGS-B",
    *,
    initvals: Any = None,
    jitter: bool = False,
    random_seed: Any = None,
    progressbar: bool = True,
    model: Model | None = None,
    return_raw: bool = False,
    tol: float | None = None,
    options: dict[str, Any] | None = None,
    maxiter: int | None = None,
    return_inferencedata: bool = False,
    **unsupported: Any,
) -> Any:
    """The point of highest density in the model's own variables, so without the transforms' Jacobians.

    The result maps the names of the free variables, their unconstrained forms and the Deterministics to
    arrays. `method`, `tol`, `options` and `maxiter` go to `scipy.optimize.minimize`, whose own result
    comes second if `return_raw` is set. `jitter` moves the start off a saddle.
    """
    from scipy import optimize

    refuse_options(find_MAP, unsupported, _UNSUPPORTED)
    if return_inferencedata:
        raise TypeError("find_MAP does not support return_inferencedata=True: the result is a dict")
    if not isinstance(method, str):
        raise TypeError(f"method must name one of SciPy's optimizers, not {method!r}; pass initvals= by name")
    model = modelcontext(model, "find_MAP")
    registry, density, kind = model.registry, model.value_and_grad(jacobian=False), method.lower()
    rng = generator(0 if random_seed is None and not jitter else random_seed)
    objective = _Objective(density, find_start(registry, density, initvals, rng, jitter))

    settings = {**(_DEFAULT_OPTIONS.get(kind, {}) if tol is None else {}), **(options or {})}
    settings |= {} if maxiter is None else {"maxiter": maxiter}
    arguments: dict[str, Any] = {"fun": objective, "jac": True}
    if kind in _WITHOUT_GRADIENT:
        arguments = {"fun": lambda q: objective(q)[0]}
    elif kind in _WITH_HESSIAN:
        arguments["hess"] = lambda q: np.atleast_2d(optimize.approx_fprime(q, lambda x: objective(x)[1]))
    with Ticker("Optimizing", progressbar) as ticker:
        raw = optimize.minimize(
            x0=objective.best,
            method=method,
            tol=tol,
            options=settings,
            callback=lambda *_: ticker.update(f"logp {-objective.lowest:.6g}"),
            **arguments,
        )
    # A line search also gives up when rounding hides any further gain, which is success.
    if not raw.success and np.abs(objective.slope).max() > 1e-4 * np.sqrt(1 + abs(objective.lowest)):
        warn(f"find_MAP stopped before it converged: {raw.message}", ConvergenceWarning)

    recorder = recorder_for(registry, None)
    arrays = allocate(recorder.shapes, (1,), "Use fewer Deterministics.")
    recorder.record(objective.best[None], arrays, slice(None))
    point = {x.name: np.array(value) for x, value in unflatten(registry, objective.best).items()}
    point |= {entry.name: array[0, ...] for entry, array in arrays.items()}
    return (point, raw) if return_raw else point
