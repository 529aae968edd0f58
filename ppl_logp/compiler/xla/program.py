"""A log density and its gradient, compiled for this host's devices and for a batch of points."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ppl_logp.compiler.errors import DeviceMemoryError
from ppl_logp.compiler.native.executable import Executable
from ppl_logp.compiler.pipeline import LoweredDensity, differentiate, status_of
from ppl_logp.compiler.tensor.node import Shape, rebuild
from ppl_logp.compiler.xla.data import Data, sharding
from ppl_logp.compiler.xla.emitters import IDLE, Scope
from ppl_logp.compiler.xla.stages import Stages, packed
from ppl_logp.compiler.xla.steps import Step, steps_of
from ppl_logp.compiler.xla.sweeps import long_sweeps
from ppl_logp.cores import default_cores
from ppl_logp.memory import available_bytes, format_bytes

_ROUND_TRIP = 400_000
"""Processor cycles, roughly, to leave a device's program for the host and come back."""


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """They hold for this thread alone, and only within the block."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("default"),  # Float64 loses nothing, and "highest" is slower.
        jax.transfer_guard("allow"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
    ):
        yield


def describe_devices(devices: Sequence[Any]) -> str:
    return f"{len(devices)} × {devices[0].device_kind}"


def free_bytes(devices: Sequence[Any]) -> int:
    """On the fullest of them. Those that keep no count share the host's memory."""
    counts = [device.memory_stats() or {} for device in devices]
    if all("bytes_limit" in x for x in counts):
        return min(x["bytes_limit"] - x["bytes_in_use"] for x in counts)
    return available_bytes() // len(devices)


class Program:
    """Each of `width` lanes reads a point and then any held variables, and has learned arrays of its own.

    A lane's result does not depend on what the others hold. Threads may share a program, and take turns.
    """

    def __init__(
        self, density: LoweredDensity, devices: tuple[Any, ...], width: int, in_blocks: bool = True
    ) -> None:
        self.devices, self.width, self._lock = devices, width, threading.Lock()
        self._errors, self._scope = [check.error for check in density.checks], Scope(Data(devices), width)
        parts, self._everywhere = [*density.parts, *density.held], sharding(devices)
        self.ndim, self.n_read = (sum(x.size for x in nodes) for nodes in (density.parts, parts))
        value, gradient, _ = differentiate(density, speculative=False)
        _, point, given = packed(parts)
        [output] = rebuild([packed([status_of(density.checks), value, gradient])[0]], given)
        stages = Stages(point, density.learned, output, self._scope.is_for_host)
        self._stages, learned = stages, [density.learned[k] for k in stages.needs]
        # Blocks this small would starve a GPU, and several devices share the rows by themselves.
        is_blocked = in_blocks and len(devices) == 1 and devices[0].platform == "cpu"
        self._sweeps = long_sweeps(stages.output, width) if is_blocked else []
        self._inputs, threads = [stages.sent, *learned], default_cores()
        self.steps = steps_of(self._scope, self._inputs, stages.output, self._sweeps, threads)
        self._residents, self._threads = self._scope.data.complete(), ThreadPoolExecutor(threads)
        self._learned: list[Sequence[np.ndarray]] = [[np.zeros(x.shape) for x in density.learned]] * width
        #: For one device: its data, and the most that a call adds.
        self.data_bytes, self.work_bytes = sum(x.bytes_each for x in self._residents), 0
        with own_settings(), self._naming_the_size():
            self.compiled = self._compile()
            if self.work_bytes + sum(x.bytes_each for x in self._residents if not x.is_placed) > free_bytes(
                devices
            ):
                raise self._too_large()
            self.data = [x.placed for x in self._residents]
        self._stacks: list[Any] | None = None

    def _compile(self) -> list[Any]:
        def form(shape: Shape, dtype: Any = np.float64) -> Any:
            return jax.ShapeDtypeStruct(shape, dtype, sharding=self._everywhere)

        forms = {x: form((self.width, *x.shape)) for x in self._inputs}
        common = [x.form for x in self._residents], form((self.width,), np.int64), form((), np.int64)
        self.work_bytes, compiled = sum(8 * x.size for x in forms.values()), []
        for step in self.steps:
            function = jax.jit(functools.partial(self.traced, step), out_shardings=self._everywhere)
            compiled.append(made := function.lower(*common, *(forms[x] for x in step.reads)).compile())
            forms.update(zip(step.gives, made.out_info, strict=True))
            if (sizes := made.memory_analysis()) is not None:
                self.work_bytes += step.shares * (sizes.temp_size_in_bytes + sizes.output_size_in_bytes)
        return compiled

    def traced(self, step: Step, data: Sequence[Any], lanes: Any, share: Any, *arrays: Any) -> Any:
        """The step for every lane. `lanes` holds their numbers, and each array has a row for each."""

        def one(lane: Any, *given: Any) -> Any:
            self._scope.lane = lane
            return step.function(share, *given)

        self._scope.data.arguments = data
        try:
            if self.width > 1:
                return jax.vmap(one)(lanes, *arrays)
            return jax.tree.map(lambda x: x[None], one(*jax.tree.map(lambda x: x[0], (lanes, *arrays))))
        finally:
            self._scope.data.arguments, self._scope.lane = (), None

    def _run(self, lanes: np.ndarray, inputs: Sequence[Any]) -> np.ndarray:
        values = dict(zip(self._inputs, inputs, strict=True))
        for step, compiled in zip(self.steps, self.compiled, strict=True):
            arrays = [values[x] for x in step.reads]
            if step.shares == 1:
                results = compiled(self.data, lanes, np.int64(0), *arrays)
            else:
                results = self._on_threads(compiled, step.shares, lanes, arrays)
            values.update(zip(step.gives, results, strict=True))
        return np.asarray(values[self._stages.output], order="C")

    def _on_threads(self, compiled: Any, shares: int, lanes: np.ndarray, arrays: Sequence[Any]) -> list[Any]:
        """JAX runs one thread's calls in turn, and those of different threads at once."""

        def one(share: int) -> list[np.ndarray]:
            with own_settings():
                return list(map(np.asarray, compiled(self.data, lanes, np.int64(share), *arrays)))

        others = self._threads.map(one, range(1, shares))
        with np.errstate(all="ignore"):
            return [sum(each) for each in zip(one(0), *others, strict=True)]

    def __call__(
        self, points: Mapping[int, np.ndarray], learned: Mapping[int, Sequence[np.ndarray]]
    ) -> tuple[np.ndarray, dict[int, BaseException]]:
        """Given those by lane, a row for each with the value and the gradient; and what any raised."""
        staged = {k: self._stages.before(point, learned.get(k, ())) for k, point in points.items()}
        lanes, results = np.full(self.width, IDLE, np.int64), np.zeros((self.width, 2 + self.ndim))
        # An idle lane repeats another's point, at which no loop runs longer than it does anyway.
        rows = np.tile(next(iter(staged.values()))[0], (self.width, 1))
        for lane, (sent, _) in staged.items():
            lanes[lane], rows[lane] = lane, sent
        with self._lock, own_settings(), self._naming_the_size():
            self._scope.failures.clear()
            received = self._run(lanes, [rows, *self._on_devices(learned)])
            raised = dict(self._scope.failures)
        for lane, (_, kept) in staged.items():
            results[lane] = self._stages.after(received[lane], kept)
        failures = {k: self._errors[int(results[k, 0]) - 1]() for k in points if results[k, 0]}
        return results[:, 1:], failures | raised

    def _on_devices(self, learned: Mapping[int, Sequence[np.ndarray]]) -> list[Any]:
        """They are sent again only when a lane has other arrays, as at the end of a window of warm-up."""
        for lane, arrays in learned.items():
            if arrays and arrays is not self._learned[lane]:
                self._learned[lane], self._stacks = arrays, None
        if self._stacks is None:
            stacks = [np.stack([arrays[k] for arrays in self._learned]) for k in self._stages.needs]
            self._stacks = jax.device_put(stacks, self._everywhere)
        return self._stacks

    @contextlib.contextmanager
    def _naming_the_size(self) -> Iterator[None]:
        try:
            yield
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
                raise self._too_large() from error
            raise

    def _too_large(self) -> DeviceMemoryError:
        data, work, whole = map(
            format_bytes, (self.data_bytes, self.work_bytes, self.data_bytes + self.work_bytes)
        )
        free = format_bytes(free_bytes(self.devices))
        return DeviceMemoryError(
            f"The model needs {whole} on each device ({describe_devices(self.devices)}), and {free} is free. "
            f"That is {data} for its data and {work} for the work of {self.width} chain(s). "
            "Use fewer chains, more devices, or more hosts with split_rows=."
        )

    def describe(self) -> list[str]:
        shared = [x.shape[x.axis] for x in self._residents if x.axis is not None]
        data, work = map(format_bytes, (self.data_bytes, self.work_bytes))
        reason = ", as JAX finds no GPU" * lacks_gpu(self.devices)
        lines = [
            f"JAX program for {describe_devices(self.devices)}{reason}:",
            f"  on each device: {data} of data, and {work} for the work of {self.width} chain(s)",
        ]
        lines += [f"  {rows:,} rows are shared among the devices" for rows in sorted(set(shared))]
        lines += [
            f"  one pass over {x.length:,} rows, in blocks of {x.block_rows(self.width):,}"
            for x in self._sweeps
        ]
        lines += [f"  native code outside the device's call: {x.describe()}" for x in self._stages.routines]
        return lines + [
            f"  waits for the host, about {cycles + _ROUND_TRIP:,.0f} cycles for each chain: {text}"
            for text, cycles in self._scope.on_host
        ]


def lacks_gpu(devices: Sequence[Any]) -> bool:
    return devices[0].platform == "cpu" and jax.default_backend() == "cpu"


_PROGRAMS: weakref.WeakKeyDictionary[Executable, dict[Any, Program]] = weakref.WeakKeyDictionary()
_COMPILING = threading.RLock()


def program_for(executable: Executable, devices: tuple[Any, ...], width: int) -> Program:
    """For the density that this native code was made from. It lasts as long as that does."""
    with _COMPILING:
        made = _PROGRAMS.setdefault(executable, {})
        if (devices, width) not in made:
            made[devices, width] = Program(executable.source, devices, width)
        return made[devices, width]
