"""A Markov chain that advances in pieces."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl_logp.samplers.bends import Bends
from ppl_logp.samplers.engine import Engine, State, saved_array
from ppl_logp.samplers.layout import BEND, STATS, Array
from ppl_logp.samplers.metric import LARGEST_DENSE, NAMES, Metric
from ppl_logp.samplers.others import Others
from ppl_logp.samplers.schedule import expected_length
from ppl_logp.samplers.settings import Settings, checked_count
from ppl_logp.samplers.target import Target
from ppl_logp.samplers.warmup import Refuge, Warmup

_UNLIMITED = 2**62
_VERSION = 3


@dataclass(frozen=True)
class Progress:
    """`draws` and `divergences` count kept transitions; `gradients` includes `warmup_gradients`."""

    tuning: bool
    warmup_draws: int
    expected_warmup_draws: int
    draws: int
    divergences: int
    step_size: float
    gradients: int
    warmup_gradients: int
    #: Points at which a differential equation could not be solved: after warm-up, and during it.
    failed_solves: int = 0
    warmup_failed_solves: int = 0


@dataclass(frozen=True, eq=False)
class Adaptation:
    """What warm-up chose. `centring` is the data's share of the precision of each mapped group's elements."""

    metric: str
    rank: int
    step_size: float
    centring: dict[str, Array]
    transitions_per_draw: int = 1
    #: A tempered chain's figures, by name.
    tempering: Mapping[str, float] = field(default_factory=dict)


class Chain:
    """Warm-up, then draws. They depend on the arguments alone, not on how the run is cut into pieces.

    `progress` and `interrupt` may be used from any thread. With `others`, the start ends with their held
    variables, and they make each draw. A chain that settles far below its `refuge` starts again there.
    One that starts amid the mass with a fitted `metric` needs no opening window.
    """

    def __init__(
        self,
        target: Target,
        settings: Settings,
        start: ArrayLike,
        seed: int | np.random.SeedSequence,
        others: Others | None = None,
        refuge: Refuge | None = None,
        metric: Metric | None = None,
    ) -> None:
        position = np.asarray(start, dtype=np.float64)
        if position.shape != (target.ndim + (others.n_held if others else 0),):
            raise ValueError(
                f"the start has shape {position.shape}, but the target has {target.ndim} dimensions"
            )
        self._build(target, settings, others)
        position, self._engine.held[:] = position[: target.ndim], position[target.ndim :]
        if metric:
            self._engine.set_metric(metric)
        self._engine.seed(seed)
        if not (np.isfinite(position).all() and self._engine.move_to(position)):
            raise ValueError("the start, its log density or its gradient is not finite")
        if (
            refuge
            and refuge.position.shape == position.shape
            and not (self._warmup.maps or len(self._engine.held))
        ):
            self._warmup.refuge = refuge
        (self._warmup.start_fitted if metric else self._warmup.start)()
        self._note_end_of_warmup()

    def _build(self, target: Target, settings: Settings, others: Others | None) -> None:
        checked_count("the target's number of dimensions", target.ndim, 1)
        if settings.metric == "dense" and target.ndim > LARGEST_DENSE:
            raise ValueError(
                f'metric="dense" handles at most {LARGEST_DENSE:,} dimensions, and this model has '
                f'{target.ndim:,}; use "low_rank" or "auto"'
            )
        self._tune, self._engine = settings.tune, Engine(target, settings, others)
        self._engine.native.refines = True
        self._warmup = Warmup(self._engine, settings)
        #: Transitions, gradients and divergences when warm-up ended.
        self._warmup_counts: tuple[int, ...] = ()
        #: The draws and divergences that were kept before warm-up had to begin again.
        self._earlier = (0, 0)
        self._warmup_failed_solves = 0
        self._lock = threading.Lock()

    def _note_end_of_warmup(self) -> None:
        if self._warmup.window is None:
            counts = self._engine.native.counts
            self._warmup_counts = (counts.transitions, counts.gradients, counts.divergences)
            self._warmup_failed_solves = self._engine.failed_solves

    def advance(self, positions: Array, stats: NDArray[Any], max_gradients: int | None = None) -> int:
        """Finish warm-up, write the next draws to the buffers from their first row on, and return how many.

        They are left short only after `interrupt`, or after the transition that spends `max_gradients`.
        """
        written = 0
        with self._working(positions, stats, max_gradients) as may_go_on:
            while may_go_on():
                if self._warmup.window is not None:
                    self._warmup.advance()
                    self._note_end_of_warmup()
                elif written < len(stats):
                    written = self._engine.transitions(positions, stats, written)
                else:
                    break
        if written and self._warmup_counts:
            stats["divergences"][:written] += self._earlier[1] - self._warmup_counts[2]
        return written

    def warm_up(self, positions: Array, stats: NDArray[Any], max_gradients: int | None = None) -> int:
        """As `advance`, for the draws of warm-up. It stops where that ends, and changes no draw."""
        written = 0
        with self._working(positions, stats, max_gradients) as may_go_on:
            while may_go_on() and self._warmup.window is not None and written < len(stats):
                written += self._warmup.advance(positions[written], stats[written : written + 1])
                self._note_end_of_warmup()
        return written

    @contextmanager
    def _working(
        self, positions: Array, stats: NDArray[Any], max_gradients: int | None
    ) -> Iterator[Callable[[], bool]]:
        native = self._engine.native
        check_buffers(positions, stats, self._engine.width)
        allowed = _UNLIMITED if max_gradients is None else checked_count("max_gradients", max_gradients, 1)
        with self._exclusive():
            native.gradient_limit = native.counts.gradients + allowed
            yield lambda: not native.stop and native.counts.gradients < native.gradient_limit

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self._lock.acquire(blocking=False):
            raise RuntimeError("this chain is advancing on another thread")
        try:
            yield
        finally:
            self._lock.release()

    def interrupt(self) -> None:
        """Make `advance` return after the gradient in flight, now and until `resume`."""
        self._engine.native.stop = True

    def resume(self) -> None:
        """Let it advance again after `interrupt`."""
        self._engine.native.stop = False

    @property
    def interrupted(self) -> bool:
        """Whether `interrupt` has stopped it."""
        return self._engine.native.stop

    @property
    def progress(self) -> Progress:
        """Its phase and its counts so far."""
        ended, window, native = self._warmup_counts, self._warmup.window, self._engine.native
        counts, step = native.counts, native.tuner.step
        transitions, gradients, (draws, divergences) = counts.transitions, counts.gradients, self._earlier
        failed, early = self._engine.failed_solves, self._warmup_failed_solves
        if ended:
            draws, divergences = draws + transitions - ended[0], divergences + counts.divergences - ended[2]
            totals = gradients, ended[1], failed - early, early
            return Progress(False, ended[0], ended[0], draws, divergences, step, *totals)
        expected = self._tune or (expected_length(window, self._warmup.opened_at) if window else transitions)
        totals = gradients, gradients, 0, failed
        return Progress(True, transitions, max(expected, transitions), draws, divergences, step, *totals)

    @property
    def position(self) -> Array:
        """Where the chain is, in the target's own coordinates. While a map is tuned, it is only near."""
        engine = self._engine
        if engine.coordinates is engine.plain:
            return engine.vectors[0].copy()
        return (engine.drawn if self.progress.draws > self._earlier[0] else self._warmup.typical).copy()

    @property
    def has_others(self) -> bool:
        """Whether some variables are updated between the Hamiltonian steps."""
        return self._engine.others is not None

    @property
    def adaptation(self) -> Adaptation:
        """The metric, step size and coordinates that warm-up has chosen so far."""
        engine = self._engine
        metric, source, numbers = engine.metric, engine.coordinates.source, engine.coordinates.numbers
        shares = source.data_shares(numbers, np.append(self._warmup.typical, engine.held)) if source else {}
        return Adaptation(
            NAMES[metric.kind],
            len(metric.basis),
            engine.native.tuner.step,
            shares,
            max(engine.native.counts.repeats, 1),
        )

    def state(self) -> State:
        """Everything that `restore` needs, as numeric arrays of at least one dimension; some may be empty."""
        with self._exclusive():
            coordinates = self._engine.coordinates
            own = {
                "version": np.array([_VERSION]),
                "warmup_counts": np.array(self._warmup_counts, dtype=np.int64),
                "earlier": np.array(self._earlier),
                "position": self.position,
                "map": np.array([self._warmup.maps.index(coordinates.source) if coordinates.source else -1]),
                "map_numbers": coordinates.numbers,
            }
            if self._warmup_failed_solves:
                own["warmup_failed_solves"] = np.array([self._warmup_failed_solves])
            return self._engine.state() | self._warmup.state() | own

    @classmethod
    def restore(
        cls, target: Target, settings: Settings, state: Mapping[str, ArrayLike], others: Others | None = None
    ) -> Self:
        """The chain that gave this state, which must have had the same target and settings.

        If it moved in coordinates that this release does not have, it warms up again from where it was.
        """
        chain = cls.__new__(cls)
        chain._build(target, settings, others)
        try:
            chain._restore(_upgraded({name: np.asarray(value) for name, value in state.items()}))
        except (KeyError, IndexError, TypeError, ValueError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot restore a chain from this state: {reason}") from error
        return chain

    def _restore(self, state: State) -> None:
        engine, position = self._engine, saved_array(state, "position", self._engine.drawn.shape)
        engine.restore_counters(state)
        self._warmup_counts = tuple(map(int, state["warmup_counts"]))
        if len(self._warmup_counts) != (0 if "window" in state else 3):
            raise ValueError("its counts disagree with its window")
        draws, divergences = map(int, state["earlier"])
        [self._warmup_failed_solves] = map(int, state.get("warmup_failed_solves", [0]))
        self._earlier, engine.drawn[:] = (draws, divergences), position
        if self._restore_coordinates(state):
            engine.restore_geometry(state)
            return self._warmup.restore(state)
        counts = engine.native.counts
        if ended := self._warmup_counts:
            self._earlier = (
                draws + counts.transitions - ended[0],
                divergences + counts.divergences - ended[2],
            )
        self._warmup_counts, counts.transitions, counts.divergences, counts.repeats = (), 0, 0, 0
        engine.set_coordinates(engine.plain)
        if not engine.move_to(position):
            raise ValueError("the log density is not finite at its position")
        self._warmup.start()
        self._note_end_of_warmup()

    def _restore_coordinates(self, state: State) -> bool:
        """Whether the map is the one that the state was saved with, as the density at its point shows."""
        engine, maps, [index], numbers = self._engine, self._warmup.maps, state["map"], state["map_numbers"]
        if index < 0:
            return True
        if index >= len(maps) or numbers.shape != (maps[index].n_numbers,):
            return False
        engine.set_coordinates(maps[index].coordinates(numbers.astype(np.float64)))
        engine.set_bends(Bends(np.array(list(map(tuple, state["bends"])), BEND)))
        gradients = engine.native.counts.gradients
        is_finite = state["point"].shape == engine.vectors.shape and engine.move_to(state["point"][0])
        engine.native.counts.gradients = gradients
        return is_finite and bool(np.allclose(engine.point.potential, state["density"], 1e-9, 1e-6))


def _upgraded(state: State) -> State:
    """Version 2 kept the model's point beside the chain's, and had a map of another kind."""
    if state["version"].tolist() == [_VERSION]:
        return state
    if state["version"].tolist() != [2]:
        raise ValueError(
            f"it has version {state['version']}, and this release reads versions 2 and {_VERSION}"
        )
    was_mapped = any(name.startswith("centring_") for name in state)
    return state | {
        "point": state["point"][:3],
        "density": state["density"][1:],
        "counts": np.append(state["counts"], np.zeros(4, np.int64)),
        "earlier": np.zeros(2, np.int64),
        "position": state["point"][3 * was_mapped],
        "map": np.array([_UNLIMITED if was_mapped else -1]),
        "map_numbers": np.zeros(0),
    }


def check_buffers(positions: Array, stats: NDArray[Any], width: int) -> None:
    _check_buffer("stats", stats, STATS, (len(stats),))
    _check_buffer("positions", positions, np.dtype(np.float64), (len(stats), width))


def _check_buffer(name: str, buffer: NDArray[Any], dtype: np.dtype, shape: tuple[int, ...]) -> None:
    is_usable = isinstance(buffer, np.ndarray) and buffer.flags.carray
    if not is_usable or buffer.dtype != dtype or buffer.shape != shape:
        kind = "STATS" if dtype == STATS else dtype
        raise ValueError(f"{name} must be a writable, C-contiguous array of dtype {kind} and shape {shape}")
