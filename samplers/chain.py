"""A Markov chain that advances in pieces."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl_logp.samplers.engine import Engine, State
from ppl_logp.samplers.layout import STATS, Array
from ppl_logp.samplers.metric import LARGEST_DENSE, NAMES
from ppl_logp.samplers.schedule import expected_length
from ppl_logp.samplers.settings import Settings, checked_count
from ppl_logp.samplers.target import Target
from ppl_logp.samplers.warmup import Warmup

_UNLIMITED = 2**62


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


@dataclass(frozen=True, eq=False)
class Adaptation:
    """What warm-up chose. `centring` rates each mapped group's elements from 0 (non-centred) to 1."""

    metric: str
    rank: int
    step_size: float
    centring: dict[str, Array]


class Chain:
    """Warm-up, then draws. They depend on the arguments alone, not on how the run is cut into pieces.

    `progress` and `interrupt` may be used from any thread.
    """

    def __init__(
        self, target: Target, settings: Settings, start: ArrayLike, seed: int | np.random.SeedSequence
    ) -> None:
        position = np.asarray(start, dtype=np.float64)
        if position.shape != (target.ndim,):
            raise ValueError(
                f"the start has shape {position.shape}, but the target has {target.ndim} dimensions"
            )
        self._build(target, settings)
        random = self._engine.native.random
        random.a, random.b, random.c, random.counter = np.random.SFC64(seed).state["state"]["state"].tolist()
        if not (np.isfinite(position).all() and self._engine.move_to(position)):
            raise ValueError("the start, its log density or its gradient is not finite")
        self._warmup.start()
        self._note_end_of_warmup()

    def _build(self, target: Target, settings: Settings) -> None:
        checked_count("the target's number of dimensions", target.ndim, 1)
        if settings.metric == "dense" and target.ndim > LARGEST_DENSE:
            raise ValueError(
                f'metric="dense" handles at most {LARGEST_DENSE:,} dimensions, and this model has '
                f'{target.ndim:,}; use "low_rank" or "auto"'
            )
        self._tune, self._engine = settings.tune, Engine(target, settings)
        self._warmup = Warmup(self._engine, settings)
        #: Transitions, gradients and divergences when warm-up ended.
        self._warmup_counts: tuple[int, ...] = ()
        self._lock = threading.Lock()

    def _note_end_of_warmup(self) -> None:
        if self._warmup.window is None:
            counts = self._engine.native.counts
            self._warmup_counts = (counts.transitions, counts.gradients, counts.divergences)

    def advance(self, positions: Array, stats: NDArray[Any], max_gradients: int | None = None) -> int:
        """Finish warm-up, write the next draws to the buffers from their first row on, and return how many.

        They are left short only after `interrupt`, or after the transition that spends `max_gradients`.
        """
        native = self._engine.native
        _check_buffer("stats", stats, STATS, (len(stats),))
        _check_buffer("positions", positions, np.dtype(np.float64), (len(stats), native.ndim))
        allowed = _UNLIMITED if max_gradients is None else checked_count("max_gradients", max_gradients, 1)
        written = 0
        with self._exclusive():
            native.gradient_limit = native.counts.gradients + allowed
            while not native.stop and native.counts.gradients < native.gradient_limit:
                if self._warmup.window is not None:
                    self._warmup.advance()
                    self._note_end_of_warmup()
                elif written < len(stats):
                    written = self._engine.transitions(positions, stats, written)
                else:
                    break
        if written and self._warmup_counts:
            stats["divergences"][:written] -= self._warmup_counts[2]
        return written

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
        self._engine.native.stop = False

    @property
    def interrupted(self) -> bool:
        return self._engine.native.stop

    @property
    def progress(self) -> Progress:
        ended, window, native = self._warmup_counts, self._warmup.window, self._engine.native
        counts, step = native.counts, native.tuner.step
        transitions, gradients = counts.transitions, counts.gradients
        if ended:
            draws, divergences = transitions - ended[0], counts.divergences - ended[2]
            return Progress(False, ended[0], ended[0], draws, divergences, step, gradients, ended[1])
        expected = self._tune or (expected_length(window, self._warmup.opened_at) if window else transitions)
        return Progress(True, transitions, max(expected, transitions), 0, 0, step, gradients, gradients)

    @property
    def position(self) -> Array:
        """Where the chain is, in the target's own coordinates."""
        return self._engine.vectors[0 if self._engine.centring is None else 3].copy()

    @property
    def adaptation(self) -> Adaptation:
        engine = self._engine
        metric, centring, arrangement = engine.metric, engine.centring, engine.arrangement
        degrees = centring.degrees(arrangement, self._warmup.typical) if centring and arrangement else {}
        return Adaptation(NAMES[metric.kind], len(metric.basis), engine.native.tuner.step, degrees)

    def state(self) -> State:
        """Everything that `restore` needs, as numeric arrays of at least one dimension; some may be empty."""
        with self._exclusive():
            counts = np.array(self._warmup_counts, dtype=np.int64)
            return self._engine.state() | self._warmup.state() | {"warmup_counts": counts}

    @classmethod
    def restore(cls, target: Target, settings: Settings, state: Mapping[str, ArrayLike]) -> Self:
        """The chain that gave this state, which must have had the same target and settings."""
        chain = cls.__new__(cls)
        chain._build(target, settings)
        arrays = {name: np.asarray(value) for name, value in state.items()}
        try:
            chain._engine.restore(arrays)
            chain._warmup.restore(arrays)
            chain._warmup_counts = tuple(map(int, arrays["warmup_counts"]))
            if len(chain._warmup_counts) != (3 if chain._warmup.window is None else 0):
                raise ValueError("its counts disagree with its window")
        except (KeyError, IndexError, TypeError, ValueError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot restore a chain from this state: {reason}") from error
        return chain


def _check_buffer(name: str, buffer: NDArray[Any], dtype: np.dtype, shape: tuple[int, ...]) -> None:
    is_usable = isinstance(buffer, np.ndarray) and buffer.flags.carray
    if not is_usable or buffer.dtype != dtype or buffer.shape != shape:
        kind = "STATS" if dtype == STATS else dtype
        raise ValueError(f"{name} must be a writable, C-contiguous array of dtype {kind} and shape {shape}")
