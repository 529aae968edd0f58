"""What is done to a job, and what must hold afterwards. Each trial returns a line for the report."""

import resource
import shutil
import signal
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import ppl_logp as ppl
from ppl_logp.store import Checkpoint, Folder
from tools.stress.child import DROPPED, Child, Outcome
from tools.stress.jobs import CHAINS, JOBS, Arrays, arrays_of

MOST_SECONDS_TO_STOP = 3
SCALE = 10
# Larger data leave the processor's caches, and small figures are mostly noise.
SLACK, SPARE_MEGABYTES = 2, 50

Moment = Callable[[Child], bool]


def _assert_part(found: Arrays, expected: Arrays, chains: object = slice(None)) -> None:
    assert found.keys() == expected.keys(), f"the result has {sorted(found)}"
    for name, x in found.items():
        np.testing.assert_array_equal(x, expected[name][chains][:, : x.shape[1]], name, strict=True)


def _progress(store: Path) -> list:
    return [saved.progress for k in range(CHAINS) if (saved := Checkpoint.read(Folder(store), k))]


def _stage(store: Path) -> str:
    progress = _progress(store)
    return (
        "among the draws" if any(x.draws for x in progress) else "in warm-up" if progress else "at the start"
    )


def _counted(events: Counter) -> str:
    return ", ".join(f"{count} {event}" for event, count in events.items())


class Trials:
    """`disk` is a small file system that may be filled. Without one, a limit on files' sizes stands in."""

    def __init__(self, name: str, folder: Path, scale: int, cuts: int, seed: int, disk: Path | None) -> None:
        self._name, self._job, self._cuts, self._disk = name, JOBS[name], cuts, disk
        self._folder, self._cache = folder, folder / "cache"
        self._scale, self._slowest_stop = scale, 0.0
        self._rng = np.random.default_rng([seed, *name.encode()])

    def _child(self, cache: Path | None = None, larger: int = 1, **options: Any) -> Child:
        return Child(self._name, cache or self._cache, larger * self._scale, **options)

    @cached_property
    def _uncut(self) -> Outcome:
        """In memory. It also fills the cache of code."""
        with self._child(other=True) as child:
            return child.call()

    @cached_property
    def _warm_seconds(self) -> float:
        cold = self._uncut.seconds
        with self._child() as child:
            return min(cold, self._assert_same(child.call()).seconds)

    def _assert_same(self, outcome: Outcome) -> Outcome:
        assert outcome.arrays.keys() == self._uncut.arrays.keys(), f"the result has {sorted(outcome.arrays)}"
        for name, x in outcome.arrays.items():
            np.testing.assert_array_equal(x, self._uncut.arrays[name], name, strict=True)
        return outcome

    def _within(self, seconds: float) -> Moment:
        at = self._rng.uniform(0, seconds)
        return lambda child: child.seconds() >= at

    def _storing(self) -> Child:
        """Its chains save themselves several times in this short run."""
        return self._child(segment_seconds=self._warm_seconds / 60)

    def _moments(self, store: Path, count: int) -> Iterator[Moment]:
        """One before or while the store is made, and the others spread over warm-up and the draws."""
        yield self._within(self._warm_seconds)
        total = CHAINS * 2 * self._uncut.arrays["sample_stats/lp"].shape[1]
        for goal in np.sort(self._rng.uniform(0, 0.9, count - 1)) * total:
            yield lambda _, goal=goal: sum(x.warmup_draws + x.draws for x in _progress(store)) >= goal

    def _assert_loads(self, store: Path) -> None:
        if _progress(store):
            fit = ppl.load(store)
            _assert_part(arrays_of(fit), self._uncut.arrays, fit["posterior"]["chain"].values)

    def _interrupt(self, child: Child) -> str:
        """Ctrl-C must end the call soon: with KeyboardInterrupt, or with a result that owns up to it."""
        sent = child.seconds()
        child.system.send_signal(signal.SIGINT)
        outcome = child.outcome()
        assert outcome.error in (None, KeyboardInterrupt), outcome.text
        if outcome.error or "interrupted" in outcome.text or "stopped" in outcome.text:
            self._slowest_stop = max(self._slowest_stop, seconds := outcome.seconds - sent)
            assert seconds < MOST_SECONDS_TO_STOP, f"Ctrl-C took {seconds:.1f} s"
            return "raised" if outcome.error else "gave a part"
        self._assert_same(outcome)
        if f"{DROPPED} KeyboardInterrupt" in outcome.text:
            return "fell into a finaliser"
        assert outcome.seconds - sent < 0.2, "Ctrl-C went unheard"
        return "came too late"

    def store(self) -> str | None:
        """SIGKILL and Ctrl-C by turns. The store always loads, and ends with the uncut run's draws."""
        if not self._job.has_store:
            return None
        store, events = self._folder / self._name, Counter[str]()
        for k, moment in enumerate(self._moments(store, self._cuts), self._rng.integers(2)):
            with self._storing() as child:
                child.begin(store=store)
                if not child.wait_until(moment):
                    events["missed"] += 1
                elif k % 2:
                    self._interrupt(child)
                    events[f"Ctrl-C {_stage(store)}"] += 1
                else:
                    events[f"SIGKILL {_stage(store)}"] += 1
            self._assert_loads(store)
        with self._child() as child:
            self._assert_same(child.call(store=store))
        return _counted(events)

    def states(self) -> str | None:
        """A worker restores each chain from its saved state every few transitions, which changes nothing."""
        if not self._job.has_store or self._job.needs == "jax":  # A worker's batch rounds otherwise.
            return None
        with self._child(segment_seconds=self._warm_seconds / 1000) as child:
            self._assert_same(child.call(has_worker=True))
        return "the same draws"

    def memory(self) -> str:
        """Ctrl-C again and again in one process, from its first compilation on. A whole call is unharmed."""
        events, seconds = Counter[str](), self._uncut.seconds / self._cuts
        with tempfile.TemporaryDirectory(dir=self._folder) as empty, self._child(Path(empty)) as child:
            for _ in range(3 * self._cuts):
                child.begin()
                if child.wait_until(self._within(seconds)):
                    events[self._interrupt(child)] += 1
                    seconds *= 1.2
                else:
                    seconds = self._assert_same(child.outcome()).seconds
                    events["missed"] += 1
            self._assert_same(child.call())
        return f"Ctrl-C: {_counted(events)}; the slowest stop took {self._slowest_stop:.2f} s"

    @contextmanager
    def _full(self, child: Child) -> Iterator[None]:
        if self._disk is None:
            soft, hard = child.system.rlimit(resource.RLIMIT_FSIZE)
            child.system.rlimit(resource.RLIMIT_FSIZE, (int(self._rng.integers(1000)), hard))
            yield
            child.system.rlimit(resource.RLIMIT_FSIZE, (soft, hard))
            return
        with tempfile.TemporaryFile(dir=self._disk, buffering=0) as ballast:
            with suppress(OSError):
                for _ in range(shutil.disk_usage(self._disk).total // 2**16 + 1):
                    ballast.write(bytes(2**16))
            yield

    def disk(self) -> str | None:
        """The store's disk fills. The call says so, and goes on in the same process once there is room."""
        if not self._job.has_store:
            return None
        events = Counter[str]()
        with tempfile.TemporaryDirectory(dir=self._disk or self._folder) as place, self._storing() as child:
            store = Path(place, "run")
            for moment in self._moments(store, 3):
                child.begin(store=store)
                child.wait_until(moment)
                with self._full(child):
                    outcome = child.outcome()
                if outcome.error:
                    assert issubclass(outcome.error, OSError) and "resumes" in outcome.text, outcome.text
                events[f"full {_stage(store)}" if outcome.error else "missed"] += 1
                self._assert_loads(store)
            self._assert_same(child.call(store=store))
        return _counted(events)

    def cache(self) -> str:
        """A kill while the cache of code is being filled, and then a full disk under it, change nothing."""
        with tempfile.TemporaryDirectory(dir=self._disk or self._folder) as place:
            with self._child(Path(place)) as child:
                child.begin()
                was_killed = child.wait_until(self._within(self._uncut.seconds - self._warm_seconds / 2))
            with self._child(Path(place)) as child, self._full(child):
                self._assert_same(child.call())
        return f"{'SIGKILL' if was_killed else 'a missed kill'}, then a full disk"

    def size(self) -> str:
        """Short chains on ten times the rows. A posterior that needs more gradients is a larger job."""
        outcomes, rows = [], self._scale * self._job.rows
        for larger in (1, 1, SCALE):  # The first fills the cache of code.
            with self._child(larger=larger) as child:
                outcomes.append(child.call(length=50))
        _, usual, large = outcomes
        before, after = (
            np.sum(x.arrays.get("sample_stats/n_steps", 1)) + np.sum(x.attributes.get("warmup_gradients", 0))
            for x in (usual, large)
        )
        text = (
            f"{rows:,} and {SCALE * rows:,} rows: {usual.seconds:.2f} and "
            f"{large.seconds:.2f} s, {usual.megabytes:.0f} and {large.megabytes:.0f} MB"
        ) + f", {after / before:.1f} times the gradients" * self._job.has_store
        assert all(np.isfinite(x).all() for k, x in large.arrays.items() if "posterior/" in k), "NaN in draws"
        work = SCALE**self._job.time_power * max(1, after / before)
        assert large.seconds <= SLACK * work * usual.seconds, text
        assert large.megabytes <= SCALE**self._job.memory_power * usual.megabytes + SPARE_MEGABYTES, text
        return text
