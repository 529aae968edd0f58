"""The search for basins before a fit: where the chains start, and what to warn of afterwards."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from ppl_logp.blas import single_threaded_blas
from ppl_logp.hierarchy.groups import groups_of
from ppl_logp.inference.branches import branches_of
from ppl_logp.inference.recorder import recorder_for
from ppl_logp.inference.space import Space
from ppl_logp.messages import list_names
from ppl_logp.problem import Output, Problem, Start
from ppl_logp.problem.scheme import ALL_MOVED, has_users_op, scheme_of
from ppl_logp.results.memory import allocate
from ppl_logp.samplers.basins import Basin, Effort, Survey, shares_of
from ppl_logp.samplers.metric import Metric
from ppl_logp.samplers.optimizer import Ascent
from ppl_logp.samplers.warmup import Refuge

Guesses = Callable[[], np.ndarray]

#: The quickest fit takes 12,000 gradients. A thorough search is for a method that costs far more.
BRIEF, MODEST, THOROUGH = Effort(6, 270, 2e5), Effort(12, 1000, 1e6), Effort(64, 10_000, 1e8)
# Of the heaviest basin's mass: a basin with the first share gets chains, and one with the second a warning.
HEAVY, _NOTABLE = 0.05, 0.005
# Half-widths around the start. A transformed coordinate is a log or the like, so it goes less far.
_REACHES, _FARTHEST_LOG = (3.0, 10.0, 30.0, 100.0), 8.0
# A chain that passes between two basins this often has begun to weigh them, and R-hat and ESS can judge it.
_CROSSINGS = 6
# A start is remote if its log density is so far below the peak's, for each dimension and for ten more.
_REMOTE = 300.0
# The distances at which a ray from the highest peak is probed.
_FEW_STOPS, _STOPS = np.geomspace(0.5, 100, 16), np.geomspace(0.2, 100, 40)
_SHOWN_DRAWS, _MOST_NUMBERS = 32, 2**18


@dataclass(frozen=True, eq=False)
class Search:
    """The `basins` of a space, one for each of the `peaks` that paths reached with `held` fixed."""

    space: Space
    held: np.ndarray
    peaks: Sequence[Ascent] = ()
    basins: Sequence[Basin] = ()

    def survey(self) -> Survey:
        angles = np.flatnonzero(self.space.columns("angle")).tolist() if self.space.map is None else ()
        return Survey(self.space.target, self.held, angles, self.peaks)


def search_for_basins(problem: Problem, space: Space, guesses: Guesses, effort: Effort = BRIEF) -> Search:
    """It depends on no seed, so that each chain's draws still follow from its own."""
    centre = space.moved_in(problem.starts[0].point[None])
    kind = "basins", space.scheme, space.map is None, space.lanes and (space.lanes.devices, space.lanes.width)
    latest = problem.density.cached((*kind, effort), dict[bytes, Search])
    if (found := latest.get(key := centre.tobytes())) is None:
        with single_threaded_blas(), np.errstate(all="ignore"):
            found = search_anew(space, centre[0], space.moved_in(guesses()), effort)
        latest.clear()
        latest[key] = found
    return found


def notable_basins(search: Search, least_share: float = _NOTABLE) -> list[Basin]:
    """The heaviest first."""
    shares = shares_of(search.basins)
    return [search.basins[k] for k in np.argsort(-shares, kind="stable") if shares[k] >= least_share]


def search_anew(space: Space, centre: np.ndarray, guesses: np.ndarray, effort: Effort) -> Search:
    """Around the point `centre`. The `guesses` are points too."""
    held = np.full(space.target.ndim, np.nan)
    for group in groups_of(space.scheme.moving, space.threads) if space.map is None else ():
        if group.centred:  # Paths would climb into its funnel's neck.
            held[group.controls] = centre[group.controls]
    search = Search(space, held)
    survey = search.survey()
    count = 2 * min(4 * effort.paths, 2 + _MOST_NUMBERS // len(centre))
    for start in _tops_of_branches(search, centre):
        survey.explore(start)
    survey.search(_dispersed(space, survey, centre, guesses, count), effort)
    if survey.peaks:
        for start in survey.rises(_rays(space, effort), _FEW_STOPS if effort is BRIEF else _STOPS):
            survey.explore(start)
    if len(survey.peaks) > 1:
        with suppress(Exception):
            is_sound = space.is_sound(np.array([peak.position for peak in survey.peaks]))
            survey.peaks = list(itertools.compress(survey.peaks, is_sound))
    is_thorough = effort is THOROUGH
    basins = survey.basins(is_thorough) if len(survey.peaks) > 1 or is_thorough else []
    return replace(search, peaks=survey.peaks, basins=basins)


def _tops_of_branches(search: Search, centre: np.ndarray) -> list[np.ndarray]:
    space, tops = search.space, []
    with suppress(Exception):
        for branch in () if space.lanes else branches_of(space.scheme.density):
            own = Space(scheme_of(branch, ALL_MOVED))
            if found := Survey(own.plain, search.held if space.map is None else None).explore(centre):
                tops.append(space.positions(found[0].position[None])[0])
    return tops


def _rays(space: Space, effort: Effort) -> np.ndarray:
    """Modes often differ in all coordinates alike, or in one, and points at random seldom lie that way."""
    if has_users_op(space.scheme.density):
        return np.zeros((0, space.target.ndim))
    count = 0 if effort is BRIEF or space.n_kept < 2 else min(space.n_kept, effort.paths)
    rays = np.vstack([np.arange(space.target.ndim) < space.n_kept, np.eye(count, space.target.ndim)])
    if effort is not BRIEF and space.map is None:
        vectors = [at for at in space.scheme.moving.columns.values() if at.stop - at.start > 1][:8]
        rays = np.vstack([rays, *(np.isin(np.arange(rays.shape[1]), np.r_[at]) for at in vectors)])
    return np.vstack([rays, -rays])


def _dispersed(
    space: Space, survey: Survey, centre: np.ndarray, guesses: np.ndarray, count: int
) -> Iterator[np.ndarray]:
    """Starts for paths: near the chains', prior draws, far points in pairs, and mirror images of peaks."""
    rng, is_real = np.random.default_rng(0), space.columns("real")
    shape = (count, len(centre))
    near = centre + rng.uniform(-1, 1, shape)
    reach = np.resize(_REACHES, count // 2)[:, None]
    offsets = rng.uniform(-1, 1, (count // 2, len(centre))) * np.where(is_real, reach, reach**0.45)
    far = centre + np.stack([offsets, -offsets], axis=1).reshape(shape)
    prior = np.resize(guesses, shape) - centre
    prior[len(guesses) :] *= rng.uniform(0.5, 2.0, shape)[len(guesses) :]
    prior = centre + np.where(is_real, prior, prior.clip(-_FARTHEST_LOG, _FARTHEST_LOG))
    prior = np.where(np.isfinite(prior), prior, centre + (far - centre) / 3)
    if has_users_op(space.scheme.density):  # Far outside the prior, it could take any time.
        far = near
    with suppress(Exception):
        origin, near, prior, far = (space.positions(x) for x in (centre[None], near[:8], prior, far))
        heights = survey.heights(prior)
        usable = np.flatnonzero(heights > -np.inf)
        # The highest draws lead to the best modes, and the others to those that are wide.
        highest = usable[np.argsort(-heights[usable], kind="stable")]
        order = list(dict.fromkeys(np.stack([highest, usable], axis=1).ravel().tolist()))
        rounds = itertools.zip_longest(prior[order[::2]], far[::2], far[1::2], prior[order[1::2]], near[1:])
        mirrored = 0
        for start in itertools.chain(near[:1], *rounds):
            if start is not None:
                yield start
            if mirrored < min(len(survey.peaks), 1 + count // 12):
                yield 2 * origin[0] - survey.peaks[mirrored].position
                mirrored += 1


@dataclass(frozen=True, eq=False)
class Placement:
    """Each chain's start, and the basins that could hold real mass if there are several, the heaviest first.

    A basin has its share of the mass, some whole points from it, and whether a chain was put there.
    """

    starts: Sequence[np.ndarray]
    shares: Sequence[float] = ()
    samples: Sequence[np.ndarray] = ()
    is_tried: Sequence[bool] = ()
    are_permuted: bool = False
    #: Of the chains that start at a nearly normal peak, the metric there.
    metrics: Mapping[int, Metric] = field(default_factory=dict)


def refuge_in(search: Search) -> Refuge | None:
    """The peak of the heaviest basin, if the search moved all of the model's own coordinates."""
    if not search.peaks or search.space.map is not None or not np.isnan(search.held).all():
        return None
    peak = max(search.basins, key=lambda x: x.log_mass).peak if search.basins else search.peaks[0]
    if peak.outcome != "converged":
        return None
    return Refuge(peak.position, peak.logp, float(np.log(peak.variances).sum()) / 2)


def place_chains(
    problem: Problem,
    search: Search,
    starts: Sequence[np.ndarray],
    seeds: Sequence[np.random.SeedSequence],
    takes_metric: bool = False,
) -> Placement:
    """Of several basins, the heavy ones share the chains. `takes_metric` says that warm-up could use one."""
    if len(search.basins) < 2 or not (rivals := notable_basins(search)):
        return _drawn_in(problem, search, starts, seeds, takes_metric)
    space, heavy = search.space, list[Basin]()
    for basin in notable_basins(search, HEAVY):
        if not any(_are_permuted(space, basin.peak, other.peak) for other in heavy):
            heavy.append(basin)
    placed, tried, turns = list(starts), set[Basin](), _turns(heavy, len(seeds))
    with np.errstate(all="ignore"):
        for chain, (given, seed) in enumerate(zip(itertools.cycle(problem.starts), seeds, strict=False)):
            with suppress(Exception):
                if goal := _destination(search, given, starts[chain], turns[chain]):
                    rng = np.random.default_rng(seed.generate_state(4))
                    placed[chain] = start_in(space, goal, starts[chain], rng)
                    tried.add(goal)
        # A rough weight is too little ground for a warning, unless it is heavy.
        rivals = [x for x in rivals if not x.is_rough or x in heavy or x is rivals[0]]
        if len(rivals) < 2:
            return Placement(placed)
        rng, shares = np.random.default_rng(0), shares_of(rivals)
        noise = rng.standard_normal((_SHOWN_DRAWS, space.target.ndim))
        samples = [
            space.scheme.filled_from(starts[0], space.points(x.normal.coloured(noise), rng)) for x in rivals
        ]
    are_permuted = all(_are_permuted(space, rivals[0].peak, x.peak) for x in rivals[1:])
    return Placement(placed, list(shares / shares.sum()), samples, [x in tried for x in rivals], are_permuted)


def _turns(basins: Sequence[Basin], chains: int) -> list[Basin]:
    """A basin for each chain, by Sainte-Laguë's rule, so that the pooled draws weigh each about rightly."""
    shares, seats, turns = shares_of(basins), np.zeros(len(basins)), []
    for _ in range(chains):
        seats[winner := int(np.argmax(shares / (2 * seats + 1)))] += 1
        turns.append(basins[winner])
    return turns


def _drawn_in(
    problem: Problem,
    search: Search,
    starts: Sequence[np.ndarray],
    seeds: Sequence[np.random.SeedSequence],
    takes_metric: bool,
) -> Placement:
    """A start moves to a lone peak that is nearly normal, and a remote one near any lone peak.

    A path from that very start must lead there. So a start in a basin that the search has missed stays there
    for R-hat to see. Where there are latent groups, the peak may be far from the mass.
    """
    space, placed, metrics = search.space, list(starts), dict[int, Metric]()
    if not (refuge := refuge_in(search)) or groups_of(space.scheme.moving, space.threads):
        return Placement(placed)
    survey, peak, floor = search.survey(), search.peaks[0], refuge.logp - _REMOTE * (space.target.ndim + 10)
    # The checks of a normal reach far outside the prior, where a user's Op could take any time.
    takes_metric = takes_metric and len(search.peaks) == 1 and not has_users_op(space.scheme.density)
    metric = survey.metric_at(peak) if takes_metric else None
    for chain, (given, seed) in enumerate(zip(itertools.cycle(problem.starts), seeds, strict=False)):
        start = starts[chain]
        with suppress(Exception), np.errstate(all="ignore"):
            if not (space.moved_in(given.is_loose).all() and (metric or space.scheme(start)[0] < floor)):
                continue
            if not (found := survey.follow(space.moved_in(start))) or found[1] != 0:
                continue
            if metric:
                [placed[chain]], metrics[chain] = space.scheme.filled_from(start, peak.position[None]), metric
            else:
                rng = np.random.default_rng(seed.generate_state(4))
                placed[chain] = start_in(space, Basin(peak, survey.rough_normal(peak), 0.0), start, rng)
    return Placement(placed, metrics=metrics)


def _destination(search: Search, given: Start, start: np.ndarray, turn: Basin) -> Basin | None:
    """None leaves a chain where it is."""
    space = search.space
    if not space.moved_in(given.is_loose[None]).all():
        return None
    if (found := search.survey().explore(space.positions(space.moved_in(start[None]))[0])) is None:
        return turn
    end, index = found
    if index is not None and index < len(search.basins):
        own, end = search.basins[index], search.basins[index].peak
        is_heavy = shares_of(search.basins)[index] >= HEAVY
        if own is turn or (given.is_declared and is_heavy):
            return own
        if (
            own.is_rough and not is_heavy and end.logp > turn.peak.logp
        ):  # Only a doubtful weight is against it.
            return None
    elif end.logp > max(peak.logp for peak in search.peaks) + 1:  # It is on its way to something better.
        return None
    if not _are_permuted(space, end, turn.peak):
        return turn
    return Basin(end, replace(turn.normal, mean=end.position), turn.log_mass)


def start_in(space: Space, basin: Basin, start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A draw of the basin's normal, or a point nearer the peak if that is far too low."""
    noise = rng.standard_normal(space.target.ndim)
    rows = basin.normal.coloured(np.outer(0.25 ** np.arange(8), noise))
    for row in rows[Survey(space.target).heights(rows) > basin.peak.logp - 5 - noise @ noise]:
        [point] = space.scheme.filled_from(start, space.points(row[None], rng))
        logp, gradient = space.scheme(point)
        if np.isfinite(logp) and np.isfinite(gradient).all():
            return point
    return start


def _are_permuted(space: Space, one: Ascent, other: Ascent) -> bool:
    """Whether two peaks are equally high, and many of the values in which they differ only trade places."""
    if abs(one.logp - other.logp) > 0.01:
        return False
    a, b = space.points(np.array([one.position, other.position]))
    gaps = np.abs(a - b)
    differ = np.argsort(-gaps)[: min(np.count_nonzero(gaps > 0.1 * gaps.max()), 50)]
    is_traded = (np.abs(a[differ, None] - b[differ]) < 0.02 * gaps[differ, None]).any(axis=1)
    return bool(is_traded.sum() >= max(2, len(differ) / 3))


def basin_warning(
    problem: Problem, placement: Placement, read_draws: Callable[[], Mapping[Output, np.ndarray]]
) -> str | None:
    """Of the basins that the chains did not cross between, and did not start in and then agree."""
    if len(placement.shares) < 2:
        return None
    (first, *others), draws = placement.samples, read_draws()
    apart = [
        k
        for k, other in enumerate(others, 1)
        if not _is_settled(problem, draws, first, other, placement.is_tried[0] and placement.is_tried[k])
    ]
    if not apart:
        return None
    gaps = np.max([_separation(first, placement.samples[k]) for k in apart], axis=0)
    by_name = {x.name: gaps[at].max(initial=0) for x, at in problem.density.columns.items()}
    names = [x for x in sorted(by_name, key=lambda x: -by_name[x]) if by_name[x] >= min(2, gaps.max() / 2)]
    shares = ", ".join(f"{placement.shares[k]:.0%}" for k in [0, *apart][:6]) + ", ..." * (len(apart) > 5)
    text = (
        f"The posterior has at least {len(apart) + 1} separate modes that could hold real mass (roughly "
        f"{shares}). They differ in {list_names(names)}. The chains do not cross between them, so the draws "
        "miss some or weigh them wrongly. Try sample(tempering=True), or sample_smc."
    )
    if placement.are_permuted:
        text += " If they are only a mixture's components in another order, any one will do: order those."
    return text


def _separation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of each column of two sets of rows, in their standard deviations."""
    with np.errstate(all="ignore"):
        gaps = np.abs(one.mean(axis=0) - other.mean(axis=0)) / (one.std(axis=0) + other.std(axis=0))
    return np.nan_to_num(gaps, posinf=0)


def _is_settled(
    problem: Problem,
    draws: Mapping[Output, np.ndarray],
    first: np.ndarray,
    other: np.ndarray,
    are_tried: bool,
) -> bool:
    """Judged by the recorded element that tells the two basins apart best."""
    recorder, best, beyond = recorder_for(problem), 0.0, None
    values = allocate(recorder.shapes, (2, len(first)), "")
    with suppress(Exception):
        for k, rows in enumerate((first, other)):
            recorder.record_all(rows, values, k)
        for output, array in draws.items():
            a, b = values[output].reshape(2, len(first), -1)
            if output.is_free and array[0, 0].size == a.shape[1] > 0 and _separation(a, b).max() > best:
                at, best = np.argmax(gaps := _separation(a, b)), gaps.max()
                a, b, own = a[:, at], b[:, at], array.reshape(*array.shape[:2], -1)[..., at]
                border = a.mean() + (b.mean() - a.mean()) * np.clip(a.std() / (a.std() + b.std()), 0.2, 0.8)
                beyond = (own > border) == (b.mean() > border)
    if beyond is None:
        return False
    crossings = np.count_nonzero(np.diff(beyond, axis=1), axis=1)
    return bool(np.ptp(beyond.mean(axis=1)) < 0.5 and (are_tried or np.median(crossings) >= _CROSSINGS))
