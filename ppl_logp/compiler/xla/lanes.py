"""A device's program as a C function for the sampler, whose chains share each call.

Each chain has a thread and a lane. Its call waits until every running chain has made one, and the last to
arrive runs the batch. So no chain waits for the end of another's trajectory, only for one gradient.
"""

import contextlib
import ctypes
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ppl_logp.compiler.native.code import SIGNATURE
from ppl_logp.compiler.native.executable import NativeFunction
from ppl_logp.compiler.xla.data import local_devices
from ppl_logp.compiler.xla.emitters import Unsolved
from ppl_logp.compiler.xla.program import describe_devices, program_for


class Batched(Protocol):
    """A `Program`, or what stands for one."""

    def __call__(
        self, points: Mapping[int, np.ndarray], learned: Mapping[int, Sequence[np.ndarray]]
    ) -> tuple[np.ndarray, dict[int, BaseException]]: ...

    def describe(self) -> list[str]: ...


class _Request:
    def __init__(self, program: Batched, point: np.ndarray, learned: Sequence[np.ndarray]) -> None:
        self.program, self.point, self.learned = program, point, learned
        self.outcome: np.ndarray | BaseException | None = None
        self.answered = threading.Lock()
        self.answered.acquire()


class Lanes:
    """`wrap` may put something else in the place of each program."""

    def __init__(self, width: int, wrap: Callable[[Any], Batched] = lambda program: program) -> None:
        self.width, self.devices, self._wrap = width, local_devices(), wrap
        self._lock, self._own = threading.Lock(), threading.local()
        self._seats = [threading.Lock() for _ in range(width)]
        self._seated, self._waiting = 0, dict[int, _Request]()

    def function(self, native: NativeFunction) -> "LaneFunction":
        """The density that `native` computes, on the devices."""
        return LaneFunction(
            self, self._wrap(program_for(native.executable, self.devices, self.width)), native
        )

    @property
    def are_on_processor(self) -> bool:
        return self.devices[0].platform == "cpu"

    def describe(self) -> str:
        return describe_devices(self.devices)

    def seated(self, work: Callable[[int], object], chain: int) -> None:
        """Call `work(chain)`, whose gradients then join the batches."""
        with self._seat(chain):
            work(chain)

    @contextlib.contextmanager
    def _seat(self, chain: int) -> Iterator[None]:
        """A chain always has the same lane, since rounding could differ from lane to lane."""
        with self._seats[chain % self.width]:
            with self._lock:
                self._own.lane, self._seated = chain % self.width, self._seated + 1
            try:
                yield
            finally:
                with self._lock:
                    self._own.lane, self._seated = None, self._seated - 1
                    self._answer_if_all_wait()

    def evaluate(self, program: Batched, point: np.ndarray, learned: Sequence[np.ndarray]) -> np.ndarray:
        """The value and then the gradient. A thread that has no seat is answered at once."""
        request = _Request(program, point, learned)
        with self._lock:
            if (lane := getattr(self._own, "lane", None)) is None:
                _answer({0: request})
            else:
                self._waiting[lane] = request
                self._answer_if_all_wait()
        request.answered.acquire()
        if not isinstance(request.outcome, np.ndarray):
            raise request.outcome  # type: ignore[misc]
        return request.outcome

    def _answer_if_all_wait(self) -> None:
        if len(self._waiting) == self._seated:
            waiting, self._waiting = self._waiting, {}
            # Chains may have chosen different coordinates. None goes on until all have their answer.
            for program in dict.fromkeys(x.program for x in waiting.values()):
                _answer({lane: x for lane, x in waiting.items() if x.program is program})


def _answer(requests: Mapping[int, _Request]) -> None:
    program = next(iter(requests.values())).program
    try:
        results, failures = program(
            {k: x.point for k, x in requests.items()}, {k: x.learned for k, x in requests.items()}
        )
    except BaseException as error:
        failures = dict.fromkeys(requests, error)
    for lane, request in requests.items():
        request.outcome = failures[lane] if lane in failures else results[lane]
        request.answered.release()


class LaneFunction:
    """`double f(const double *q, double *gradient, void *workspace)`. Its cost is that of the native code."""

    def __init__(self, lanes: Lanes, program: Batched, native: NativeFunction) -> None:
        self.lanes, self.program, self.size, self.cost = lanes, program, native.size, native.executable.cost
        count = len(native.executable.source.learned)
        self.learned, self.held = native.learned[:count], native.learned[count:]
        self.address = ctypes.cast(_ENTRY, ctypes.c_void_p).value or 0

    def new_workspace(self) -> "LaneWorkspace":
        return LaneWorkspace(self)

    def evaluate(self, point: np.ndarray, held: Sequence[np.ndarray]) -> np.ndarray:
        return self.lanes.evaluate(self.program, np.concatenate([point, *held]), self.learned)

    def __call__(self, point: np.ndarray, held: Sequence[np.ndarray] = ()) -> tuple[float, np.ndarray]:
        try:
            result = self.evaluate(point, held or self.held)
        except Unsolved:
            return -math.inf, np.full(self.size, math.nan)
        return float(result[0]), result[1:].copy()


class LaneWorkspace:
    """An exception cannot cross native code, so it waits here while the calls give NaN."""

    def __init__(self, function: LaneFunction) -> None:
        self._function, self._held = function, function.held
        self._raised: BaseException | None = None
        self.address, self.failed_solves = id(self), 0

    def hold(self, array: np.ndarray) -> None:
        self._held = [array]

    def raise_if_failed(self) -> None:
        raised, self._raised = self._raised, None
        if raised is not None:
            raise raised

    def call(self, q: int, gradient: int) -> float:
        vector = ctypes.c_double * self._function.size
        point, slopes = (np.frombuffer(vector.from_address(x)) for x in (q, gradient))
        slopes[:] = math.nan
        if self._raised is None:
            try:
                result = self._function.evaluate(point, self._held)
            except Unsolved:
                self.failed_solves += 1
                return -math.inf
            except BaseException as error:
                self._raised = error
            else:
                slopes[:] = result[1:]
                return result[0]
        return math.nan


_ENTRY = SIGNATURE(
    lambda q, gradient, workspace: ctypes.cast(workspace, ctypes.py_object).value.call(q, gradient)
)
