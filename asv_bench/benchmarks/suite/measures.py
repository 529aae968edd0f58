"""How fits and gradients are measured, for asv and for the race alike."""

import ctypes
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .data import reference_moments

__all__ = [
    "FIT",
    "QUIET",
    "gradient_seconds",
    "least_seconds",
    "point",
    "quality",
    "timed",
    "timed_afresh",
    "worst_z",
]

FIT = {"draws": 1000, "chains": 4, "cores": 2}
QUIET = {"progressbar": False, "compute_convergence_checks": False}

Draws = dict[str, np.ndarray]


def point(ndim: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-0.3, 0.3, ndim)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def timed_afresh(call: Callable[[], Any]) -> tuple[float, Any]:
    """As `timed`, for a call that prepares a model: it may replay nothing from earlier ones of its kind."""
    from ppl_logp.compiler.reuse import history_of

    history_of.cache_clear()
    return timed(call)


def least_seconds(run: Callable[[int], Any], repeats: int = 15) -> float:
    """The time for one of the calls that `run(count)` makes: the best of batches of about 10 ms."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        run(count)
        return (time.perf_counter() - start) / count

    run(1)
    count = 1
    while batch(count) * count < 0.005:
        count *= 2
    return min(batch(count) for _ in range(repeats))


@functools.cache
def _call_loop() -> Any:
    import numba

    @numba.njit
    def loop(function: Any, q: int, gradient: int, workspace: int, count: int) -> None:
        for _ in range(count):
            function(q, gradient, workspace)

    return loop


def gradient_seconds(f: Any, *threads: int, at: np.ndarray | None = None) -> float:
    """The time for one value and gradient of ppl_logp's, called from a compiled loop as the sampler does."""
    q, gradient, workspace = point(f.ndim) if at is None else at, np.empty(f.ndim), f.new_workspace(*threads)
    function = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 3)(f.address)
    addresses = (q.ctypes.data, gradient.ctypes.data, workspace.address)
    if not np.isfinite(function(*addresses)):
        raise ValueError("The density is not finite where it is to be timed.")
    return least_seconds(functools.partial(_call_loop(), function, *addresses))


def quality(result: Any) -> dict[str, float]:
    """A fit's worst diagnostics over its continuous variables, and its gradients, warm-up included."""
    import arviz

    def worst(pick: Callable[..., Any], statistics: Any) -> float:
        return float(pick([pick(x.values) for x in statistics.data_vars.values()]))

    stats, reals = result.sample_stats, [k for k, x in result.posterior.items() if x.dtype.kind == "f"]
    warmup = stats.attrs.get("warmup_gradients", 0)
    warmup = result.warmup_sample_stats["n_steps"].sum() if hasattr(result, "warmup_sample_stats") else warmup
    return {
        "bulk_ess": worst(np.nanmin, arviz.ess(result, var_names=reals, method="bulk")),
        "tail_ess": worst(np.nanmin, arviz.ess(result, var_names=reals, method="tail", prob=(0.05, 0.95))),
        "r_hat": worst(np.nanmax, arviz.rhat(result, var_names=reals)),
        "gradients": int(stats["n_steps"].sum() + warmup),
        "divergences": int(stats["diverging"].sum()),
    }


def _mean_ess(values: np.ndarray) -> np.ndarray:
    """For each column of an array shaped (chain, draw, column)."""
    import arviz
    import xarray

    ess = arviz.ess(xarray.Dataset({"x": (("chain", "draw", "column"), values)}), method="mean")
    return ess["x"].values


def worst_z(posterior: str, draws: Draws) -> float | None:
    """The largest |z| of a first or second moment against posteriordb's reference, if it has one."""
    scores = []
    for name, element, power, expected, error in reference_moments(posterior):
        values = draws[name][(slice(None), slice(None), *element)] ** power
        own_error = values.std() / np.sqrt(_mean_ess(values[..., None])[0])
        scores.append(abs(values.mean() - expected) / np.hypot(error, own_error))
    return float(max(scores)) if scores else None
