"""Warm-up: runs each window on the engine, and refits the coordinates and the metric at its end."""

import contextlib
import math
from dataclasses import astuple
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl_logp.blas import single_threaded_blas
from ppl_logp.samplers.engine import Engine, Interrupted, State, saved_array
from ppl_logp.samplers.groups import alternatives_in
from ppl_logp.samplers.kernels.tuning import LARGEST_TURN
from ppl_logp.samplers.layout import DIAGONAL, STATS, Array
from ppl_logp.samplers.metric import Moments, effective_draws_by_lags
from ppl_logp.samplers.others import fitted_directions
from ppl_logp.samplers.refit import Evidence, is_sound, refit
from ppl_logp.samplers.schedule import (
    AFTER_OPENING,
    CLOSING,
    MANY_STEPS,
    OPENING,
    SHORTEST_FIT,
    DirectPaths,
    Trees,
    Window,
    WindowOutcome,
    direct_paths,
    first_window,
    may_be_slow,
    next_window,
    ran_at_best,
    repeats_after,
)
from ppl_logp.samplers.settings import DEEPEST_TREE, NUTS, Settings

# A window keeps this many numbers of its draws, or the next many draws if that is more.
_STORED_NUMBERS, _LEAST_STORED_DRAWS = 2_000_000, 48
_USED_STATS = ("lp", "n_steps", "diverging", "acceptance_rate")
_LONGEST_DESCENT = 90  # An improper posterior has no bottom to reach.
_FITTED_STEP = 0.8  # The first under a metric that is given.
# No basin matters that is this far below another in the log, even if it is so much wider in every dimension.
_HOPELESS, _WIDER = 30.0, 7.0
_LEAST_LEFT = 100  # Transitions for a new start.


class Refuge(NamedTuple):
    """The best peak that is known of a target, with the summed logs of its rough sds."""

    position: Array
    logp: float
    log_width: float


class Warmup:
    """`window` is the one in progress, and None once warm-up is over."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine, self._settings = engine, settings
        assert settings.target_accept is not None
        self._target_accept = settings.target_accept
        self._earlier_steps, self._most_steps = math.inf, 0.0
        self.window: Window | None = None
        #: The coordinates to choose from, and a point of the model amid the last fitted window's draws.
        self.maps, self.typical = alternatives_in(settings.hierarchy), np.zeros(engine.ndim)
        #: The transitions before the window, and in it so far.
        self.opened_at = self.written = 0
        #: Where the chain starts again, once, if it is stranded. Only one that has no maps may have it.
        self.refuge: Refuge | None = None

    def start(self) -> None:
        """Begin at the engine's current point."""
        engine, tuner = self._engine, self._engine.native.tuner
        if self._settings.tune != 0:
            with np.errstate(all="ignore"):
                self._enter_fixed_map()
        tuner.step = 0.25 / engine.ndim**0.25 if self._settings.tune == 0 else 0.7
        tuner.descending = True
        self._open(None if self._settings.tune == 0 else first_window(self._settings.tune))
        if self.window is not None:
            slope, force = engine.vectors[1:3]
            engine.metric.scale[:] = np.maximum(np.abs(slope), 1.0) ** -0.5
            force[:] = slope * engine.metric.scale

    def start_fitted(self) -> None:
        """Begin as if an opening had led to the engine's point and metric."""
        engine = self._engine
        engine.native.tuner.step, self.typical = _FITTED_STEP, engine.vectors[0].copy()
        if engine.metric.kind != DIAGONAL:  # Few steps under it do not show that a diagonal would serve.
            self._most_steps = 2.0 ** first_window(None).depth_limit
        self._open(AFTER_OPENING)

    def _enter_fixed_map(self) -> None:
        """One that has nothing to learn serves from the start."""
        engine = self._engine
        self.typical = engine.vectors[0].copy()
        for source in self.maps:
            if not source.n_numbers:
                coordinates = source.coordinates(np.zeros(0))
                [position] = engine.from_model(coordinates, self.typical[None])
                if is_sound(engine, coordinates, position):
                    engine.set_coordinates(coordinates)
                    engine.move_to(position)
                    return

    def advance(self, position: Array | None = None, stats: NDArray[Any] | None = None) -> bool:
        """Work on the window until the engine returns, and close it if it is full.

        Given a row of each buffer, it takes one transition, and says whether it wrote that to them.
        """
        assert self.window is not None
        engine, before, has_written = self._engine, self.written, False
        if before < self.window.length:
            wanted = self._stats if stats is None else self._stats[: before + 1]
            self.written = engine.transitions(
                self._x, wanted, before, self._gradients, self._thinning, self._held
            )
        with contextlib.suppress(Interrupted), np.errstate(all="ignore"):
            if position is not None and stats is not None and self.written > before:
                stats[:] = self._stats[before]
                position[:], stats["lp"] = engine.model_point()
                has_written = True
            if self.written == self.window.length:
                self._close(self.window)
        return has_written

    def _open(self, window: Window | None) -> None:
        self._allocate(window)
        tuner = self._engine.native.tuner
        kind = None if window is None else window.kind
        tuner.tunes_step, tuner.tunes_scale = window is not None, kind == OPENING
        tuner.descending &= kind == OPENING and self.opened_at < _LONGEST_DESCENT
        if window is None:
            return
        self._engine.moments[:] = tuner.older_count = tuner.younger_count = 0
        tuner.searching, tuner.last_error, tuner.updates = True, 0.0, 0
        frequency = self._engine.metric.frequency
        tuner.least_gain = 0.0 if frequency or window.kind == CLOSING else 0.25
        tuner.target = 1 - (1 - self._target_accept) / 2**window.halvings
        turn = LARGEST_TURN * min(5 * (1 - tuner.target), 1.5) ** 0.25
        tuner.largest_step = turn / frequency if frequency else 2.0
        tuner.step = min(tuner.step, tuner.largest_step)

    def _allocate(self, window: Window | None) -> None:
        engine, step = self._engine, self._settings.step
        self.window, self.opened_at, self.written = window, engine.native.counts.transitions, 0
        length, depth = (window.length, window.depth_limit) if window else (0, DEEPEST_TREE)
        if isinstance(step, NUTS):
            engine.native.max_depth = min(step.max_treedepth, depth)
        else:
            engine.native.max_steps = min(step.max_steps, 2 ** min(depth, DEEPEST_TREE))
        rows = max(_STORED_NUMBERS // (engine.ndim + len(engine.held)), _LEAST_STORED_DRAWS)
        self._thinning = max(-(-length // rows), 1)
        self._pairs = np.zeros((2, -(-length // self._thinning), engine.ndim))
        self._x, self._gradients = self._pairs[0], self._pairs[1]
        self._held = np.zeros((len(self._x), len(engine.held)))
        self._stats = np.zeros(length, dtype=STATS)

    def _close(self, window: Window) -> None:
        engine, stats, tune = self._engine, self._stats, self._settings.tune
        steps, has_held = sum(stats["n_steps"].tolist()) / window.length, len(engine.held) > 0
        self._most_steps = max(self._most_steps, steps)
        settled = _has_settled(stats["lp"].tolist(), engine.ndim) and not engine.native.tuner.descending
        tuned = stats[window.length // 4 :]
        diverged = any(tuned["diverging"].tolist())
        rejected = 1 - sum(tuned["acceptance_rate"].tolist()) / len(tuned)
        moments = Moments(self._pairs)
        if window.kind != CLOSING and self.maps:
            mean = engine.bends.straighten(*[moments.mean[None]] * 2)[0]
            [self.typical] = engine.to_model(engine.coordinates, mean)[0]
        if settled and self._is_stranded(moments):
            return self._start_again()
        step, share, direct = engine.native.tuner.step, moments.effective_draws / moments.count, None
        if settled and not diverged and not has_held:
            direct = self._direct_paths(
                window, ran := Trees(step, engine.metric.frequency, steps, rejected, share)
            )
            if tune is None and ran_at_best(window, ran, direct.step_size if direct else step):
                return self._finish(direct)
        effective = 0.0
        if window.kind != CLOSING and window.length >= SHORTEST_FIT and not engine.native.tuner.descending:
            # The first draws were taken while the step size, or the chain itself, was still on its way.
            skip = len(self._x) // (2 if not settled else 3 if window.kind == OPENING else 10)
            held = self._held[skip:]
            evidence = Evidence(
                self._x[skip:], self._gradients[skip:], settled, steps, self._most_steps, held
            )
            with single_threaded_blas():
                effective = refit(engine, evidence, self._settings.metric, self.maps)
            if steps > MANY_STEPS:
                effective = min(effective, effective_draws_by_lags(moments.pairs[0]))
            if has_held:
                effective = min(effective, self._effective_held())
                engine.directions[:] = fitted_directions(held[:, : len(engine.directions)], engine.directions)
        is_diagonal = engine.metric.kind == DIAGONAL and not len(engine.coordinates.numbers)
        outcome = WindowOutcome(settled, diverged, steps, self._earlier_steps, effective, is_diagonal)
        self._earlier_steps, done = steps, engine.native.counts.transitions
        following = next_window(window, outcome, done, tune, self._target_accept, has_held)
        if following is not None or window.kind != CLOSING:
            return self._open(following)
        if may_be_slow(window, steps):
            share = min(effective_draws_by_lags(moments.pairs[0]), self._effective_held()) / window.length
            asked = self._settings.step  # A limit on a path is one on the work of a draw too.
            most = 2**asked.max_treedepth if isinstance(asked, NUTS) else asked.max_steps
            engine.native.counts.repeats = repeats_after(share, steps, most, has_held)
        self._finish(direct if engine.native.counts.repeats <= 1 else None)

    def _direct_paths(self, window: Window, ran: Trees) -> DirectPaths | None:
        """Thinned draws would seem to mix better than they do. A second chance must fit into a tree too."""
        step = self._settings.step
        if not isinstance(step, NUTS) or self._thinning > 1:
            return None
        paths = direct_paths(window, ran, bool(self.maps), self._engine.coordinates.target.cost)
        return paths if paths and 2 * paths.steps < 2**step.max_treedepth else None

    def _finish(self, paths: DirectPaths | None) -> None:
        if paths:
            native = self._engine.native
            native.direct_steps, native.tuner.step, native.tree_every = paths
        self._open(None)

    def _is_stranded(self, moments: Moments) -> bool:
        """Whether the chain has settled where there is no mass beside that of the refuge."""
        engine, refuge, tune = self._engine, self.refuge, self._settings.tune
        if refuge is None or (tune is not None and tune - engine.native.counts.transitions < _LEAST_LEFT):
            return False
        height = -engine.point.potential
        if not refuge.logp - height > _HOPELESS + _WIDER * engine.ndim:
            return False
        log_width = np.log(moments.pairs[0].std(axis=0)).sum()
        return bool(refuge.logp + refuge.log_width - height - log_width > _HOPELESS + engine.ndim)

    def _start_again(self) -> None:
        engine, refuge, self.refuge = self._engine, self.refuge, None
        assert refuge is not None
        engine.set_coordinates(engine.plain)
        engine.move_to(refuge.position)
        self._earlier_steps, self._most_steps = math.inf, 0.0
        self.start()

    def _effective_held(self) -> float:
        """The window's effective draws of the slowest held element that moved at all."""
        moving = self._held[:, np.ptp(self._held, axis=0) > 0]
        return effective_draws_by_lags(moving - moving.mean(axis=0)) if moving.size else math.inf

    # ---- saving

    def state(self) -> State:
        if self.window is None:
            return {"typical": self.typical.copy()}
        rows = -(-self.written // self._thinning)
        return {
            "typical": self.typical.copy(),
            "window": np.array(astuple(self.window), dtype=np.int64),
            "window_steps": np.array([self._earlier_steps, self._most_steps]),
            "window_x": self._x[:rows].copy(),
            "window_gradients": self._gradients[:rows].copy(),
            **{f"window_{name}": self._stats[name][: self.written].copy() for name in _USED_STATS},
            **({"window_held": self._held[:rows].copy()} if len(self._engine.held) else {}),
            **({"refuge": np.append(self.refuge.position, self.refuge[1:])} if self.refuge else {}),
            "moments": self._engine.moments[:, : self._engine.ndim].copy(),
        }

    def restore(self, state: State) -> None:
        self.typical[:] = state["typical"]
        self._allocate(Window(*map(int, state["window"])) if "window" in state else None)
        if self.window is None:
            return
        if self.window.depth_limit < 1:
            raise ValueError("its window allows no steps")
        self._earlier_steps, self._most_steps = state["window_steps"].tolist()
        if "refuge" in state:
            *position, logp, log_width = saved_array(state, "refuge", (len(self.typical) + 2,)).tolist()
            self.refuge = Refuge(np.array(position), logp, log_width)
        self.written = len(state["window_lp"])
        self.opened_at -= self.written
        rows = -(-self.written // self._thinning)
        self._x[:rows], self._gradients[:rows] = state["window_x"], state["window_gradients"]
        self._held[:rows] = state["window_held"] if len(self._engine.held) else 0
        for name in _USED_STATS:
            self._stats[name][: self.written] = state[f"window_{name}"]
        self._engine.moments[:, : self._engine.ndim] = state["moments"]


def _has_settled(logp: list[float], ndim: int) -> bool:
    """Whether the log density's climb in the latter part of a window is within its wander at equilibrium."""
    third = max(len(logp) // 3, 1)
    middle, last = logp[-2 * third : len(logp) - third + 1], logp[-third:]
    climb = sum(last) / len(last) - sum(middle) / len(middle)
    return climb < 3.0 + 0.6 * math.sqrt(ndim * third)
