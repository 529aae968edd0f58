"""The posterior mode, by SciPy's optimizers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ppl_logp import results
from ppl_logp.inference.generated import unflattened
from ppl_logp.inference.modes import Guesses, notable_basins, search_for_basins
from ppl_logp.inference.recorder import recorder_for
from ppl_logp.inference.space import Space
from ppl_logp.inference.starts import Evaluate, find_starts
from ppl_logp.messages import ConvergenceWarning, list_names, warn
from ppl_logp.problem import FreeVariable, Problem
from ppl_logp.problem.scheme import Scheme, all_summed
from ppl_logp.progress.ticker import Ticker
from ppl_logp.results.memory import allocate

_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
_WITH_HESSIAN = ("dogleg", "trust-ncg", "trust-krylov", "trust-exact")
# SciPy's defaults stop early where the log density is large and the curvature uneven.
_DEFAULT_OPTIONS = {"l-bfgs-b": {"ftol": 1e-14, "gtol": 1e-7, "maxcor": 20, "maxls": 50}}
# Steps of this size in the log density hide a tenth of a standard deviation around the mode.
_COARSEST_ROUNDING = 0.005
# Mirror images of a mode differ by less.
_LEAST_GAIN = 0.01
# A log or the like of this size may be on its way to a bound.
_FAR = 8.0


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

    def rises_outwards(self, places: np.ndarray) -> bool:
        """Whether the density still grows as the farthest of these coordinates goes further from zero."""
        if not len(places) or abs(self.best[at := places[np.abs(self.best[places]).argmax()]]) < _FAR:
            return False
        further = self.best.copy()
        further[at] *= 1.05
        return bool(self.density(further)[0] > _LEAST_GAIN - self.lowest)


def _minimize(
    objective: _Objective, method: str, tol: float | None, options: dict[str, Any], seed: Any, callback: Any
) -> Any:
    from scipy import optimize

    if not objective.best.size:
        return optimize.OptimizeResult(success=True, fun=objective.lowest)

    hops = None
    local: dict[str, Any] = {"method": method, "tol": tol, "options": options}
    if method.lower() == "basinhopping":
        hops = dict(options)
        local = {"method": "L-BFGS-B", "tol": tol, "options": {}} | hops.pop("minimizer_kwargs", {})
    kind = local["method"].lower()
    local["options"] = (_DEFAULT_OPTIONS.get(kind, {}) if local["tol"] is None else {}) | local["options"]
    fun = (lambda q: objective(q)[0]) if kind in _WITHOUT_GRADIENT else objective
    local["jac"] = None if kind in _WITHOUT_GRADIENT else True
    if kind in _WITH_HESSIAN:
        local["hess"] = lambda q: np.atleast_2d(optimize.approx_fprime(q, lambda x: objective(x)[1]))
    if hops is None:
        return optimize.minimize(fun, objective.best, callback=callback, **local)
    rng = np.random.default_rng(seed)
    return optimize.basinhopping(
        fun, objective.best, minimizer_kwargs=local, callback=callback, rng=rng, **hops
    )


def _stopped_early(objective: _Objective, raw: Any) -> bool:
    """A line search also gives up when rounding hides any further gain, which is success."""
    return not raw.success and np.abs(objective.slope).max() > 1e-4 * np.sqrt(1 + abs(objective.lowest))


def _doubt_of(objective: _Objective, raw: Any, bounded: Mapping[str, np.ndarray]) -> str | None:
    is_coarse = np.spacing(abs(objective.lowest)) > _COARSEST_ROUNDING
    if not is_coarse and _stopped_early(objective, raw):
        return f"find_MAP stopped before it converged: {raw.message}"
    if names := [name for name, places in bounded.items() if objective.rises_outwards(places)]:
        return (
            f"The density keeps rising towards the edge of the support of {list_names(names)}, so it has no "
            "mode there. The scale of a centred group is the usual case. Use sample() or fit()."
        )
    if is_coarse:
        return (
            f"The log density is about {-objective.lowest:.2g}, so large that rounding hides its mode. "
            "Remove huge constants from it, and look for data that lie far from what the model allows."
        )
    return None


def _bounded(problem: Problem, free: Sequence[FreeVariable]) -> dict[str, np.ndarray]:
    """Where each variable with a bounded support lies among the moved elements."""
    moved, columns = _columns(problem, free), problem.density.columns
    return {
        x.name: np.flatnonzero((columns[x].start <= moved) & (moved < columns[x].stop))
        for x in free
        if x.support.kind not in ("real", "discrete", "angle", "zero_sum")
    }


def _peak_above(logp: float, problem: Problem, scheme: Scheme, guesses: Guesses) -> np.ndarray | None:
    """From `sample`'s search. A spike with next to no mass, as a mixture has at each row, does not count."""
    if not scheme.moving.free or not scheme.moving.ndim:
        return None
    found = search_for_basins(problem, Space(scheme), guesses)
    peaks = [x.peak for x in notable_basins(found)] if found.basins else found.peaks
    best = max(peaks, key=lambda x: x.logp, default=None)
    return best.position if best is not None and best.logp > logp + _LEAST_GAIN else None


def find_mode(
    problem: Problem,
    method: str,
    tol: float | None,
    options: dict[str, Any],
    jitter: bool,
    seed: Any,
    show: bool,
    free: Sequence[FreeVariable],
    guesses: Guesses,
) -> tuple[dict[str, np.ndarray], Any]:
    """The unconstrained variables and the outputs at the highest density, and SciPy's own result.

    Only the `free` variables move. If every discrete one is among them, those are summed out. Unless the
    caller chose the start or held a variable, a higher peak elsewhere takes the place of the nearest.
    """
    moved, density = _columns(problem, free), _scheme(problem, free)
    is_moved = np.isin(np.arange(problem.density.ndim), moved)
    starts = tuple(replace(x, is_loose=x.is_loose & is_moved) for x in problem.starts)
    [position] = find_starts(replace(problem, starts=starts), [seed], jitter, density)
    position = position.copy()

    def within(q: np.ndarray) -> tuple[float, np.ndarray]:
        position[moved] = q
        logp, gradient = density(position)
        return logp, gradient[moved]

    with Ticker("Optimizing", show) as ticker:

        def climb(start: np.ndarray) -> tuple[_Objective, Any]:
            own = _Objective(density if is_moved.all() else within, start[moved])
            return own, _minimize(
                own, method, tol, options, seed, lambda *_: ticker.update(f"logp {-own.lowest:.6g}")
            )

        objective, raw = climb(position)
        is_open = len(free) == len(problem.density.free) and density.moved_in(starts[0].is_loose).all()
        may_search = is_open and not _stopped_early(objective, raw)
        if may_search and (peak := _peak_above(-objective.lowest, problem, density, guesses)) is not None:
            objective, raw = climb(density.filled_from(position, peak[None])[0])
    if doubt := _doubt_of(objective, raw, _bounded(problem, free)):
        warn(doubt, ConvergenceWarning)

    recorder, position[moved] = recorder_for(problem), objective.best
    position = density.likeliest(position)
    arrays = allocate(recorder.shapes, (1,), "Use fewer Deterministics.")
    recorder.record(position[None], arrays, slice(None))
    point = {x.name: np.array(value[0]) for x, value in unflattened(problem.density, position[None]).items()}
    point |= {output.name: array[0, ...] for output, array in arrays.items()}
    return point, raw


def _columns(problem: Problem, free: Sequence[FreeVariable]) -> np.ndarray:
    return np.r_[(slice(0, 0), *(problem.density.columns[x] for x in free if not x.is_discrete))]


def _scheme(problem: Problem, free: Sequence[FreeVariable]) -> Scheme:
    is_summed = all(x in free for x in problem.density.free if x.is_discrete)
    return all_summed(problem.density, "find_MAP") if is_summed else Scheme(problem.density)


def mode_groups(
    problem: Problem,
    point: Mapping[str, np.ndarray],
    raw: Any,
    free: Sequence[FreeVariable],
    with_covariance: bool,
) -> dict[str, Any]:
    """What `find_mode` gave, as the groups of a result."""

    def labels_of(x: FreeVariable) -> list[str]:
        dims = x.dims if x.dims and x.value_shape == x.shape else (None,) * len(x.value_shape)
        own = [problem.labels.get(dim or "") for dim in dims]
        axes = [range(n) if each is None else each for each, n in zip(own, x.value_shape, strict=True)]
        return [f"{x.value.name}[{','.join(map(str, at))}]" if at else x.value.name for at in product(*axes)]

    position = np.concatenate([point[x.value.name].ravel() for x in problem.density.free])
    moved = _columns(problem, free)
    names = np.array([name for x in free if not x.is_discrete for name in labels_of(x)])
    fit: dict[str, Any] = {"mean_vector": (("rows",), position[moved])}
    if with_covariance:
        precision = -_scheme(problem, free).hessian(position, moved)
        if not (np.isfinite(precision).all() and (np.linalg.eigvalsh(precision) > 0).all()):
            raise ValueError(
                "the density does not curve down in every direction at this point, so it has no covariance"
            )
        fit["covariance_matrix"] = (("rows", "columns"), np.linalg.inv(precision))
    report = {
        k: (("variables",) * np.ndim(x), np.asarray(x))
        for k, x in raw.items()
        if np.isscalar(x) or k in ("x", "jac")
    }
    draws = {x.name: (x.dims, point[x.name][None, None]) for x in problem.outputs}
    axes = dict.fromkeys(("rows", "columns", "variables"), names)
    return {
        "posterior": results.labelled(draws, problem.labels, results.sample_coords(1, 1)),
        "fit": results.labelled(fit, axes, {}),
        "optimizer_result": results.labelled(report, axes, {}),
        **results.data_groups(problem.data, problem.labels),
    }
