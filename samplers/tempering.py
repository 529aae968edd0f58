"""Non-reversible parallel tempering (Syed et al., 2022), with two legs (Surjanovic et al., 2022).

The target's rung lies in the middle of a ladder. One leg leads to a wide normal, which finds modes. The other
leads to a mixture that warm-up fits to the modes found, which moves between them in a few rungs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl_logp.blas import single_threaded_blas
from ppl_logp.samplers.basins import Basin, Survey, with_basins
from ppl_logp.samplers.chain import Adaptation, Progress, check_buffers
from ppl_logp.samplers.coordinates import Coordinates
from ppl_logp.samplers.engine import State, saved_array
from ppl_logp.samplers.kernels import particles
from ppl_logp.samplers.kernels.path import FROM_COLD, FROM_HOT, LEG, REJECTED, SWAPS
from ppl_logp.samplers.ladder import Ladder, rounds_of
from ppl_logp.samplers.layout import STATS, Array, address_of
from ppl_logp.samplers.metric import NAMES
from ppl_logp.samplers.normals import Mixture, Normal, clusters
from ppl_logp.samplers.others import Others
from ppl_logp.samplers.path import UNLIMITED, Level, Path
from ppl_logp.samplers.settings import Settings
from ppl_logp.samplers.target import Target

# A hot rung only has to forget where it was, so its trees are cut short and its steps are bold.
_HOT_DEPTH, _HOT_ACCEPT = 5, 0.75
_MOST_CLIMBS = 12


@dataclass(frozen=True, eq=False)
class Outset:
    """What is known before warm-up: a start, a normal as wide as the prior, and the basins of a `Survey`.

    The evidence is the target's integral less `log_excess`, which is NaN if there is none.
    """

    start: Array
    wide: Normal
    basins: Sequence[Basin]
    held: Array
    log_excess: float


class TemperedChain:
    """It advances as a `Chain` does. Each draw is the target's rung after one scan of the ladder."""

    def __init__(
        self, plain: Target, coordinates: Coordinates, settings: Settings, others: Others | None
    ) -> None:
        """Then call `start` or `restore`."""
        self._path, self._coordinates = Path(plain, coordinates, settings, others), coordinates
        self._rounds, self._round, self._spare_stats = rounds_of(settings.tune), 0, np.zeros(1, STATS)
        self._target_accept, self._warmup_gradients = settings.target_accept or 0.8, 0
        self._warmup_failed_solves = 0

    def start(self, outset: Outset, seed: np.random.SeedSequence) -> Self:
        path, self._held, self._log_excess = self._path, outset.held, outset.log_excess
        path.engine.seed(seed)
        alone = Normal.of_precision(outset.start, 100 * outset.wide.precision(False))
        fitted = with_basins([], [], outset.basins) or Mixture.of([alone], [0.0])
        self._set_ladder(Ladder.first(outset.wide, fitted), np.array(0.7))
        path.set_particles(np.tile(outset.start, (path.native.n_rungs, 1)))
        path.work(particles.SCORE, path.native.n_rungs, self._spare_stats)
        self._open_round()
        return self

    def _set_ladder(self, ladder: Ladder, steps: Array) -> None:
        self._ladder, levels = ladder, []
        for beta, leg, guide in ladder.rungs():
            depth, accept = (
                (self._path.max_depth, self._target_accept) if beta == 1 else (_HOT_DEPTH, _HOT_ACCEPT)
            )
            levels.append(Level(beta, guide, leg, depth, accept, jump_chance=1.0 if leg else 0.25))
        self._path.set_levels(levels, steps, ladder.references)
        self._path.native.centre, self._path.native.rung = ladder.centre, ladder.centre + 1

    def _open_round(self) -> None:
        path, is_tuning = self._path, self._round < len(self._rounds)
        self._kept = path.rows(self._rounds[self._round] if is_tuning else 0)
        path.native.kept, path.native.done, path.native.gain = address_of(self._kept), 0, float(is_tuning)

    def _close_round(self) -> None:
        """The last one has only tuned the step sizes."""
        path, old = self._path, self._ladder
        if self._round + 1 < len(self._rounds):
            tallies = path.tallies[:-1]
            with single_threaded_blas(), np.errstate(all="ignore"):
                ladder = old.retuned((tallies[:, REJECTED] + 0.5) / (tallies[:, SWAPS] + 1), self._refitted())
            nearest = ladder.nearest_in(old)
            steps = path.steps[nearest, : len(old.fitted.parts)].min(axis=1, keepdims=True)
            self._set_ladder(ladder, np.clip(steps, 0.1, 0.7))
            path.set_particles(path.particles[nearest])
        else:
            self._set_ladder(old, path.steps)
        path.notes(path.particles)[LEG:], path.trips[:] = [[-1.0], *[[0.0]] * 5], 0
        self._round, self._warmup_gradients = self._round + 1, path.chain.counts.gradients
        self._warmup_failed_solves = path.engine.failed_solves
        self._open_round()

    def _refitted(self) -> Mixture:
        """To the round's draws, and to the basins that those miss and that a climb from some rung reaches."""
        path, old, target = self._path, self._ladder.fitted, self._coordinates.target
        draws, slopes = path.positions(self._kept), path.slopes(self._kept, 1.0)
        groups = [rows for rows in clusters(draws, slopes) if len(rows) >= min(2 * path.ndim + 12, 100)]
        parts = [Normal.fitted(draws[rows], slopes[rows], target.cost) for rows in groups]
        survey, hot = Survey(target, self._held), path.positions(path.particles[: self._ladder.centre])
        for start in (*(x.mean for x in old.parts), *hot[:: -(-len(hot) // _MOST_CLIMBS)]):
            survey.explore(start)
        return with_basins(parts, list(map(len, groups)), survey.basins(is_lone_weighed=True)) or old

    # ---- as a Chain

    def advance(self, positions: Array, stats: NDArray[Any], max_gradients: int | None = None) -> int:
        path, output = self._path, self._path.chain.output
        check_buffers(positions, stats, path.engine.width)
        limit = path.chain.counts.gradients + (max_gradients or UNLIMITED)
        if not self._tune(limit):
            return 0
        output.positions, output.written, output.thinning, path.native.done = address_of(positions), 0, 1, 0
        path.work(particles.DRAW, len(stats), stats, limit)
        return int(output.written)

    def warm_up(self, positions: Array, stats: NDArray[Any], max_gradients: int | None = None) -> int:
        """The draws of warm-up are not given out."""
        self._tune(self._path.chain.counts.gradients + (max_gradients or UNLIMITED))
        return 0

    def _tune(self, limit: int) -> bool:
        while self._round < len(self._rounds):
            if not self._path.work(particles.TUNE, len(self._kept), self._spare_stats, limit):
                return False
            self._close_round()
        return True

    def interrupt(self) -> None:
        self._path.chain.stop = True

    @property
    def interrupted(self) -> bool:
        return bool(self._path.chain.stop)

    @property
    def progress(self) -> Progress:
        counts, length, steps = self._path.chain.counts, sum(self._rounds), self._path.steps
        is_tuning, done = self._round < len(self._rounds), counts.transitions
        failed = self._path.engine.failed_solves
        early = failed if is_tuning else self._warmup_failed_solves
        return Progress(
            is_tuning,
            min(done, length),
            length,
            max(done - length, 0),
            counts.divergences,
            float(steps[min(self._ladder.centre, len(steps) - 1), 0]),
            counts.gradients,
            counts.gradients if is_tuning else self._warmup_gradients,
            failed - early,
            early,
        )

    @property
    def adaptation(self) -> Adaptation:
        ladder, tallies, metric = self._ladder, self._path.tallies[:-1], self._ladder.fitted.parts[0].metric
        with np.errstate(all="ignore"):
            stones = (tallies[:, FROM_HOT] - tallies[:, FROM_COLD])[ladder.centre :].sum()
        figures = {
            "rungs": len(tallies) + 1,
            "round_trips": self._path.trips.sum(),
            "round_trips_from_prior": self._path.trips[0],
            "swap_rate": 1 - tallies[:, REJECTED].sum() / max(tallies[:, SWAPS].sum(), 1),
            "modes": len(ladder.fitted.parts),
            "log_marginal_likelihood": stones - self._log_excess,
        }
        figures = {name: float(x) for name, x in figures.items() if np.isfinite(x)}
        return Adaptation(NAMES[metric.kind], len(metric.basis), self.progress.step_size, {}, 1, figures)

    def state(self) -> State:
        path, native = self._path, self._path.native
        own = {
            "round": np.array([self._round, native.done, native.scans, native.rung, self._warmup_gradients]),
            "warmup_failed_solves": np.array([self._warmup_failed_solves]),
            "held_scales": self._held,
            "log_excess": np.array([self._log_excess]),
            "map_numbers": self._coordinates.numbers,
            "is_mapped": np.array([self._coordinates.source is not None]),
            **{name: getattr(path, name).copy() for name in _ARRAYS},
            "kept": self._kept.copy(),
        }
        return path.engine.state() | self._ladder.state() | own

    def restore(self, saved: Mapping[str, ArrayLike]) -> Self:
        path, native, state = self._path, self._path.native, {k: np.asarray(x) for k, x in saved.items()}
        try:
            path.engine.restore_counters(state)
            path.engine.restore_noise(state)
            [self._warmup_failed_solves] = map(int, state.get("warmup_failed_solves", [0]))
            self._held = saved_array(state, "held_scales", (path.ndim,))
            [self._log_excess] = state["log_excess"].tolist()
            self._set_ladder(Ladder.restore(state, path.ndim), np.array(0.7))
            path.set_particles(path.rows(native.n_rungs))
            self._round, done, native.scans, rung, self._warmup_gradients = map(int, state["round"])
            self._open_round()
            for name, array in ({x: getattr(path, x) for x in _ARRAYS} | {"kept": self._kept}).items():
                array[:] = saved_array(state, name, array.shape)
            native.done, native.rung = min(max(done, 0), len(self._kept)), rung % native.n_rungs
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise ValueError(f"cannot restore a tempered chain from this state: {error!r}") from error
        return self


_ARRAYS = ("particles", "steps", "tallies", "trips")
