"""One approximation, from a Problem to what there is when it converges, is told to stop or is interrupted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppl_logp.blas import single_threaded_blas
from ppl_logp.inference.approximation.advi import FullRank, MeanField, advi
from ppl_logp.inference.approximation.curvature import DENSE
from ppl_logp.inference.approximation.fitted import Fitted
from ppl_logp.inference.approximation.importance import TRUSTED_K
from ppl_logp.inference.approximation.laplace import laplace
from ppl_logp.inference.approximation.normal import Normal
from ppl_logp.inference.approximation.paths import Judge, Scored
from ppl_logp.inference.approximation.run import Halt, Run
from ppl_logp.inference.approximation.search import Found, Search
from ppl_logp.inference.approximation.space import FitSpace
from ppl_logp.inference.approximation.subsample import subsampled
from ppl_logp.inference.modes import Guesses, search_for_basins
from ppl_logp.inference.rounding import rounding_warning
from ppl_logp.inference.space import fixed_space
from ppl_logp.inference.starts import find_starts
from ppl_logp.problem import Problem
from ppl_logp.progress.ticker import Ticker

METHODS = ("advi", "fullrank_advi", "pathfinder", "laplace")
#: The most coordinates of the methods that hold a dense covariance.
_LARGEST = {"fullrank_advi": 2000, "laplace": 4000}
# In sds: a proper density has fallen this far from the mean.
_FAR = 30.0
_TOO_NARROW = 1.5
_MANY_COORDINATES, _MOST_PEAKS = 50, 8
_NEXT = {"advi": "method='fullrank_advi' or sample()"}


@dataclass(frozen=True)
class Options:
    """`least_draws` is for ADVI's objective, and `elbo_draws` for comparing the normals of paths."""

    method: str
    most_iterations: int
    cores: int
    reparameterize: bool
    paths: int
    least_draws: int
    elbo_draws: int
    resamples: bool

    @property
    def pairs(self) -> int:
        return (self.elbo_draws + 1) // 2


def approximate(
    problem: Problem,
    guesses: Guesses,
    options: Options,
    seed: np.random.SeedSequence,
    watch: Callable[[Run], None],
    show: bool,
) -> tuple[Run, bool]:
    """The run, which holds an approximation, and whether Ctrl-C ended it."""
    if not problem.density.ndim:
        raise ValueError("the model's free variables are all empty, so there is nothing to fit")
    with Ticker("Fitting", show) as ticker, single_threaded_blas(), np.errstate(all="ignore"):
        run = Run(options.most_iterations, np.random.default_rng(seed), ticker, watch)
        try:
            _steps(run, problem, guesses, options, seed)
        except Halt:
            pass
        except KeyboardInterrupt:
            if run.best is None:
                raise
            return run, True
    return run, False


def _steps(
    run: Run, problem: Problem, guesses: Guesses, options: Options, seed: np.random.SeedSequence
) -> None:
    plain = FitSpace.of(problem, options.cores)
    _check_size(plain, options)
    starts = _starts(plain, seed.spawn(options.paths))
    # Where the fit began, so that the history shows what it has gained.
    first = Normal.diagonal(starts[0], np.full(plain.ndim, 0.1))
    run.keep(plain, first)
    run.report(plain, first, Judge(plain, 1, run.rng).scored(first).elbo)

    def notify(space: FitSpace, scored: Scored) -> None:
        run.keep(space, scored.normal.mean_field() if options.method == "advi" else scored.normal)
        run.ticker.update(f"searching, loss {-scored.elbo:,.2f}")

    search = Search(options.pairs, run.rng, notify)
    starts_in = partial(_with_peaks, starts, guesses, options)
    found = subsampled(plain, starts_in, search, options.reparameterize) if problem.batches else None
    found = found or search(plain, starts_in(plain), options.reparameterize)
    space, guess = found.space, found.mixture.parts[0]
    if options.method != "laplace" and (flat := _flat_direction(space, guess)) is not None:
        run.doubts.append(
            f"The posterior seems improper: its density does not fall along {space.blamed(flat)}. "
            "Give a proper prior. The approximation means nothing there."
        )
        return notify(space, Scored(guess, found.elbo))
    if options.method == "pathfinder":
        return run.report(space, found.mixture, found.elbo)
    _check_size(space, replace(options, reparameterize=False))
    run.doubts += _doubts_of_rival(found)
    if options.method == "laplace":
        laplace(run, space, guess, options.pairs)
    elif options.method == "advi":
        advi(run, space, MeanField(guess), options.least_draws)
        run.doubts += _doubts_of_independence(space, guess) if found.elbo > -run.losses[-1] else []
    else:
        if space.ndim > DENSE:
            judge = Judge(space, options.pairs, run.rng)
            guess = judge.polished(judge.scored(guess), is_dense=True).normal
        advi(run, space, FullRank(guess), options.least_draws)


def _starts(plain: FitSpace, seeds: list[np.random.SeedSequence]) -> np.ndarray:
    """A start that the user gave in full makes one path."""
    points = [plain.scheme.divided(x)[0] for x in find_starts(plain.problem, seeds, scheme=plain.scheme)]
    return np.array(list({x.tobytes(): x for x in points}.values()))


def _with_peaks(starts: np.ndarray, guesses: Guesses, options: Options, plain: FitSpace) -> np.ndarray:
    """The peaks from `sample`'s search for basins take the place of later starts, unless one was given."""
    problem = plain.problem
    if (
        options.paths == 1
        or not plain.scheme.moving.free
        or not plain.moved_in(problem.starts[0].is_loose[None]).all()
    ):
        return starts
    found = search_for_basins(
        problem, fixed_space(plain.scheme, options.reparameterize, options.cores), guesses
    )
    peaks = [x.peak for x in sorted(found.basins, key=lambda x: -x.log_mass)] or found.peaks
    if not (peaks := peaks[:_MOST_PEAKS]):
        return starts
    points = found.space.points(np.array([x.position for x in peaks]))
    return np.vstack([starts[: max(1, options.paths - len(points))], points])


def _check_size(space: FitSpace, options: Options) -> None:
    if (largest := _LARGEST.get(options.method)) is None or space.ndim <= largest:
        return
    if (ndim := space.maps[0].ndim if options.reparameterize and space.maps else space.ndim) > largest:
        raise ValueError(
            f"method={options.method!r} holds a dense covariance, of at most {largest:,} coordinates, and "
            f"this model has {ndim:,}. Use 'advi' or 'pathfinder'"
        )


def _flat_direction(space: FitSpace, normal: Normal) -> np.ndarray | None:
    """In units of the scales. It is looked for along the widest coordinate, and the most stretched axis."""
    directions = [1.0 * (np.arange(normal.ndim) == normal.scale.argmax())]
    directions += [normal.basis[normal.stretch.argmax()]] if len(normal.basis) else []
    for direction in directions:
        step = _FAR * direction * normal.scale / np.linalg.norm(normal.whiten(direction * normal.scale))
        here, *there = space.logps(normal.mean + np.outer([0, 1, -1], step))
        if max(there) > here - 0.5 > -np.inf:
            return direction
    return None


def _doubts_of_independence(space: FitSpace, correlated: Normal) -> list[str]:
    """Pareto k misses a strong correlation about half the time, and does not say where it is."""
    ratios = correlated.sd / correlated.mean_field().scale
    if not ratios.max() > _TOO_NARROW:
        return []
    names = space.blamed(np.where(ratios > _TOO_NARROW, 1.0, 0.0))
    return [
        f"ADVI leaves out strong correlations, so its sds for {names} are up to {ratios.max():.1f} times too "
        "small. Use method='fullrank_advi' or 'pathfinder'."
    ]


def _doubts_of_rival(found: Found) -> list[str]:
    if found.rival is None:
        return []
    best = found.mixture.parts[0]
    return [
        f"The posterior has another mode with real mass, which differs in "
        f"{found.space.blamed((found.rival.mean - best.mean) / best.sd)}. The approximation covers only one. "
        "Use method='pathfinder', which mixes them, or choose one with start=."
    ]


def doubts_of(fitted: Fitted, method: str, show: bool) -> list[str]:
    k, _, outside = fitted.judged(show)
    found = [None if outside else rounding_warning(*fitted.typical())]
    if not k <= TRUSTED_K:
        note = " With so many coordinates k is often high while each variable alone is near enough."
        found.append(
            f"The approximation cannot be trusted: its Pareto k is {k:.2f}, above {TRUSTED_K}. Its sds and "
            f"tails are the likeliest to be wrong.{note * (fitted.space.ndim > _MANY_COORDINATES)} "
            f"Check what matters with {_NEXT.get(method, 'sample()')}."
        )
    return list(filter(None, found))
