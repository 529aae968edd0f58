"""The posterior mode, by SciPy's optimizers."""

from typing import Any

import numpy as np

from ppl_logp.inference.recorder import recorder_for
from ppl_logp.inference.starts import Evaluate, find_starts
from ppl_logp.messages import ConvergenceWarning, warn
from ppl_logp.problem import Problem
from ppl_logp.progress.ticker import Ticker
from ppl_logp.results.memory import allocate

_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
_WITH_HESSIAN = ("dogleg", "trust-ncg", "trust-krylov", "trust-exact")
# SciPy's defaults stop early where the log density is large and the curvature uneven.
_DEFAULT_OPTIONS = {"l-bfgs-b": {"ftol": 1e-14, "gtol": 1e-7, "maxcor": 20, "maxls": 50}}
# Steps of this size in the log density hide a tenth of a standard deviation around the mode.
_COARSEST_ROUNDING = 0.005


class _Objective:
    """Minus the log density. It keeps the best point, and stays finite outside the support."""

    def __init__(self, density: Evaluate, start: np.ndarray) -> None:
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


def find_mode(
    problem: Problem,
    method: str,
    tol: float | None,
    options: dict[str, Any],
    jitter: bool,
    seed: Any,
    show: bool,
) -> tuple[dict[str, np.ndarray], Any]:
    """The unconstrained variables and the outputs at the highest density, and SciPy's own result."""
    from scipy import optimize

    kind, [start] = method.lower(), find_starts(problem, [seed], jitter)
    objective = _Objective(problem.density.value_and_grad(), start)
    settings = {**(_DEFAULT_OPTIONS.get(kind, {}) if tol is None else {}), **options}
    arguments: dict[str, Any] = {"fun": objective, "jac": True}
    if kind in _WITHOUT_GRADIENT:
        arguments = {"fun": lambda q: objective(q)[0]}
    elif kind in _WITH_HESSIAN:
        arguments["hess"] = lambda q: np.atleast_2d(optimize.approx_fprime(q, lambda x: objective(x)[1]))
    with Ticker("Optimizing", show) as ticker:
        raw = optimize.minimize(
            x0=objective.best,
            method=method,
            tol=tol,
            options=settings,
            callback=lambda *_: ticker.update(f"logp {-objective.lowest:.6g}"),
            **arguments,
        )
    if np.spacing(abs(objective.lowest)) > _COARSEST_ROUNDING:
        warn(
            f"The log density is about {-objective.lowest:.2g}, so large that rounding hides its mode. "
            "Remove huge constants from it, and look for data that lie far from what the model allows.",
            ConvergenceWarning,
        )
    # A line search also gives up when rounding hides any further gain, which is success.
    elif not raw.success and np.abs(objective.slope).max() > 1e-4 * np.sqrt(1 + abs(objective.lowest)):
        warn(f"find_MAP stopped before it converged: {raw.message}", ConvergenceWarning)

    recorder = recorder_for(problem)
    arrays = allocate(recorder.shapes, (1,), "Use fewer Deterministics.")
    recorder.record(objective.best[None], arrays, slice(None))
    point = {x.name: np.array(value) for x, value in problem.density.unflatten(objective.best).items()}
    point |= {output.name: array[0, ...] for output, array in arrays.items()}
    return point, raw
