"""Warm-up: runs each window on the engine, and refits the centring and the metric at its end."""

import math
from dataclasses import astuple, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl_logp.samplers.blas import single_threaded_blas
from ppl_logp.samplers.centring import Centring, fit_centring
from ppl_logp.samplers.engine import Engine, Interrupted
from ppl_logp.samplers.layout import STATS, Array
from ppl_logp.samplers.metric import Metric, fit_metric, leapfrog_cost, spreads, steps_per_draw
from ppl_logp.samplers.schedule import CLOSING, FITTING, OPENING, Outcome, Window, first_window, next_window
from ppl_logp.samplers.settings import NUTS, Settings

# A window keeps this many numbers of its draws, or the next many draws if that is more.
_STORED_NUMBERS, _LEAST_STORED_DRAWS = 2_000_000, 48
# A fit may cost as much as this many draws.
_FIT_BUDGET = 60
# In radians of the typical oscillation. Three such steps just pass the half turn at which NUTS stops.
_LARGEST_TURN = 1.25
# The draws so far may have missed the neck of a funnel, where the map earns its keep, so it gets the benefit of doubt.
_MAP_ALLOWANCE = 1.5


class Warmup:
    """`window` is the one in progress, and None once warm-up is over."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine, self._settings = engine, settings
        assert settings.target_accept is not None
        self._target_accept = settings.target_accept
        self._earlier_steps = math.inf
        self.window: Window | None = None
        #: The transitions before the window, and in it so far.
        self.opened_at = self.written = 0

    def start(self) -> None:
        """Begin at the engine's current point."""
        engine, tuner = self._engine, self._engine.native.tuner
        tuner.step, tuner.target = 0.25 / engine.ndim**0.25, self._target_accept
        self._open(None if self._settings.tune == 0 else first_window(self._settings.tune))
        if self.window is not None:
            slope, force = engine.vectors[1:3]
            engine.metric.scale[:] = np.maximum(np.abs(slope), 1.0) ** -0.5
            force[:] = slope * engine.metric.scale

    def advance(self) -> None:
        """Work on the window until the engine returns, and close it if it is full."""
        assert self.window is not None
        if self.written < self.window.length:
            self.written = self._engine.transitions(
                self._x, self._stats, self.written, self._gradients, self._thinning
            )
        if self.written == self.window.length:
            with np.errstate(all="ignore"), single_threaded_blas():
                self._close(self.window)

    def _open(self, window: Window | None) -> None:
        self._allocate(window)
        tuner = self._engine.native.tuner
        tuner.tunes_step, tuner.tunes_scale = (
            window is not None,
            window is not None and window.kind == OPENING,
        )
        if window is None:
            return
        tuner.searching, tuner.last_error, tuner.updates = True, 0.0, 0
        tuner.least_gain = 0.25 if window.kind == OPENING else 0.0
        frequency = self._engine.metric.frequency
        tuner.largest_step = _LARGEST_TURN / frequency if frequency else 2.0
        tuner.step = min(tuner.step, tuner.largest_step)

    def _allocate(self, window: Window | None) -> None:
        engine, step = self._engine, self._settings.step
        self.window, self.opened_at, self.written = window, engine.native.counts.transitions, 0
        length, depth = (window.length, window.depth_limit) if window else (0, 64)
        if isinstance(step, NUTS):
            engine.native.max_depth = min(step.max_treedepth, depth)
        else:
            engine.native.max_steps = min(step.max_steps, 2**depth)
        most = (
            max(_STORED_NUMBERS // engine.ndim, _LEAST_STORED_DRAWS)
            if window and window.kind == FITTING
            else 1
        )
        self._thinning = max(-(-length // most), 1)
        self._x, self._gradients = np.zeros((2, -(-length // self._thinning), engine.ndim))
        self._stats = np.zeros(length, dtype=STATS)

    def _close(self, window: Window) -> None:
        engine = self._engine
        if window.kind == CLOSING:
            return self._open(None)
        steps = float(self._stats["n_steps"].sum()) / window.length
        settled, effective = _has_settled(self._stats["lp"], engine.ndim), 0.0
        if window.kind == FITTING:
            try:
                effective = self._refit(settled, steps)
            except Interrupted:
                return
        done = engine.native.counts.transitions
        outcome = Outcome(settled, steps, effective)
        following = next_window(
            window, outcome, self._earlier_steps, done, self._settings.tune, self._target_accept
        )
        if following is not None and following.kind == OPENING and window.kind != OPENING:
            engine.set_metric(Metric.diagonal(engine.metric.scale))
            engine.move_to(engine.vectors[0])
            engine.moments[:] = engine.native.tuner.older_count = engine.native.tuner.younger_count = 0
        self._earlier_steps = steps
        self._open(following)

    def _refit(self, settled: bool, steps: float) -> float:
        """Fit to the window's draws, and return about how many independent ones the slowest coordinate had."""
        engine = self._engine
        # The first draws were taken while the step size, or the chain itself, was still on its way.
        skip = len(self._x) // (10 if settled else 2)
        x, gradients = self._x[skip:], self._gradients[skip:]
        old_centring, old_metric, old_position = engine.centring, engine.metric, engine.vectors[0].copy()
        spent = engine.native.counts.gradients
        try:
            centring, positions, slopes = self._choose_centring(x, gradients, refit=settled)
        except Interrupted:
            engine.set_centring(old_centring)
            engine.native.counts.gradients = spent
            raise
        engine.set_centring(centring)
        cost = self._gradient_cost(centring)
        budget = _FIT_BUDGET * steps * (cost + leapfrog_cost(engine.ndim)) + 1e6
        fallback = old_metric.scale if centring is old_centring else np.ones(engine.ndim)
        metric = fit_metric(positions, slopes, fallback, self._settings.metric, cost, float(budget))
        engine.set_metric(metric if settled else replace(metric, frequency=0.0))
        # The last row is the current point. A new map may round it out of the support.
        if not engine.move_to(old_position if centring is old_centring else positions[-1]):
            engine.set_centring(old_centring)
            engine.set_metric(old_metric)
            engine.move_to(old_position)
        elif not old_metric.frequency:
            engine.native.tuner.step = 0.6 / max(metric.frequency, 1.0)
        return _effective_draws(positions)

    def _choose_centring(
        self, x: Array, gradients: Array, refit: bool
    ) -> tuple[Centring | None, Array, Array]:
        """Of no map, the present one and a new one, the one that promises the cheapest draws, and the draws under it."""
        engine, arrangement = self._engine, self._engine.arrangement
        if arrangement is None or not refit:
            return engine.centring, *engine.pull_back(engine.centring, x, gradients)
        present = engine.centring
        fitted = fit_centring(
            arrangement,
            x,
            *engine.pull_back(Centring.non_centred(arrangement), x, gradients),
            engine.slopes_at,
        )
        best, least = (None, x, gradients), self._promised_cost(None, x, gradients) * _MAP_ALLOWANCE
        for centring, handicap in ((present, 1.05), (fitted, 1.0)):
            if centring is not None:
                pulled = engine.pull_back(centring, x, gradients)
                if (cost := handicap * self._promised_cost(centring, *pulled)) < least:
                    best, least = (centring, *pulled), cost
        return best

    def _gradient_cost(self, centring: Centring | None) -> float:
        engine = self._engine
        return engine.target.cost + (engine.arrangement.cost if engine.arrangement and centring else 0.0)

    def _promised_cost(self, centring: Centring | None, positions: Array, slopes: Array) -> float:
        spread, ndim = spreads(positions, slopes), self._engine.ndim
        steps = steps_per_draw(spread.max(), np.square(np.maximum(spread - 1, 0.0)).sum(), ndim)
        return float(steps * (self._gradient_cost(centring) + leapfrog_cost(ndim)))

    # ---- saving

    def state(self) -> dict[str, NDArray[Any]]:
        if self.window is None:
            return {}
        rows = -(-self.written // self._thinning)
        return {
            "window": np.array(astuple(self.window), dtype=np.int64),
            "window_earlier_steps": np.array([self._earlier_steps]),
            "window_x": self._x[:rows].copy(),
            "window_gradients": self._gradients[:rows].copy(),
            "window_lp": self._stats["lp"][: self.written].copy(),
            "window_n_steps": self._stats["n_steps"][: self.written].copy(),
            "moments": self._engine.moments[:, : self._engine.ndim].copy(),
        }

    def restore(self, state: dict[str, NDArray[Any]]) -> None:
        self._allocate(Window(*map(int, state["window"])) if "window" in state else None)
        if self.window is None:
            return
        if self.window.depth_limit < 1:
            raise ValueError("its window allows no steps")
        self._earlier_steps, self.written = float(state["window_earlier_steps"][0]), len(state["window_lp"])
        self.opened_at -= self.written
        rows = -(-self.written // self._thinning)
        self._x[:rows], self._gradients[:rows] = state["window_x"], state["window_gradients"]
        self._stats["lp"][: self.written] = state["window_lp"]
        self._stats["n_steps"][: self.written] = state["window_n_steps"]
        self._engine.moments[:, : self._engine.ndim] = state["moments"]


def _has_settled(logp: Array, ndim: int) -> bool:
    """Whether the log density's climb in the latter part of a window is within its noise at equilibrium."""
    third = max(len(logp) // 3, 1)
    middle, last = logp[-2 * third : len(logp) - third + 1], logp[-third:]
    return bool(last.sum() / len(last) - middle.sum() / len(middle) < 3.0 + 2.0 * math.sqrt(ndim))


def _effective_draws(positions: Array) -> float:
    """The least over coordinates, taking each as a first-order autoregression."""
    centred = positions - positions.mean(axis=0)
    lagged = np.einsum("ij,ij->j", centred[1:], centred[:-1]) / np.einsum("ij,ij->j", centred, centred)
    correlation = float(lagged.max())
    return len(positions) * (1 - correlation) / (1 + correlation) if correlation > -1 else 0.0
