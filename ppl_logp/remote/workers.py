"""Tasks that share one object, on an executor that may lose workers."""

import queue
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

from ppl_logp.messages import warn
from ppl_logp.remote.shared import Handle, OutOfReach, in_a_file, on_the_scheduler, run_task


class Outcome(NamedTuple):
    """What the task submitted under `key` returned, or else raised."""

    key: int
    value: Any
    error: BaseException | None


#: A task's key, function and arguments.
_Task = tuple[int, Callable[..., Any], tuple[Any, ...]]


def _is_dask(executor: Any) -> bool:
    return (dask := sys.modules.get("distributed")) is not None and isinstance(executor, dask.Client)


def check_executor(executor: Any) -> None:
    """Refuse what is not an open Dask client or an executor."""
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        hint = "; wrap the cluster, as in Client(cluster)" if hasattr(executor, "get_client") else ""
        raise TypeError(
            f"executor must be a distributed.Client or a concurrent.futures executor, not {executor!r}{hint}"
        )
    if _is_dask(executor) and executor.asynchronous:
        raise TypeError("executor must be an ordinary distributed.Client, not an asynchronous one")
    _refuse_if_closed(executor)


def _is_closed(executor: Any) -> bool:
    return _is_dask(executor) and executor.status != "running"


def _refuse_if_closed(executor: Any) -> None:
    """Dask itself would fail on its event loop, or leave its futures waiting for ever."""
    if _is_closed(executor):
        raise RuntimeError("the Dask client given as executor is closed or has lost its scheduler")


class Workers:
    """Calls functions on workers, each with that worker's copy of `shared` as its first argument.

    Dask runs a lost worker's task again by itself. A pool that loses one refuses all further work, so
    `local_threads` threads of this process take over. Leaving the `with` block cancels what is left.
    """

    def __init__(self, executor: Any, shared: object, local_threads: int) -> None:
        import cloudpickle

        self._executor, self._local_threads, self._has_taken_over = executor, local_threads, False
        self._dumps, self._contents = cloudpickle.dumps, cloudpickle.dumps(shared)
        self._running: dict[Any, _Task] = {}
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        _refuse_if_closed(self._executor)
        is_dask, contents = _is_dask(self._executor), self._contents
        place = on_the_scheduler(self._executor, contents) if is_dask else in_a_file(contents)
        self._handle = self._cleanup.enter_context(place)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._cleanup:
            for future in () if _is_closed(self._executor) else self._running:
                future.cancel()

    @property
    def pending(self) -> int:
        """The number of tasks whose outcome `wait` has yet to give."""
        return len(self._running)

    @property
    def keys(self) -> list[int]:
        """Those of the tasks that are pending."""
        return [key for key, _, _ in self._running.values()]

    def submit(self, key: int, function: Callable[..., Any], *arguments: Any) -> None:
        """Call `function(shared, *arguments)` on a worker. Its outcome will carry `key`."""
        self._send((key, function, arguments), self._handle)

    def _send(self, task: _Task, handle: Handle) -> None:
        _refuse_if_closed(self._executor)
        # As bytes, so that Dask does not search the arguments, and so that lambdas reach a process pool.
        message = self._dumps((handle, *task[1:]))
        options = {"pure": False} if _is_dask(self._executor) else {}
        try:
            future = self._executor.submit(run_task, message, **options)
        except BrokenExecutor:
            self._take_over()
            future = self._executor.submit(run_task, message)
        self._running[future] = task
        future.add_done_callback(self._finished.put)

    def _take_over(self) -> None:
        if not self._has_taken_over:
            warn("The executor lost a worker and takes no more tasks, so the rest run in this process.")
            self._executor, self._has_taken_over = ThreadPoolExecutor(self._local_threads), True
            self._cleanup.callback(self._executor.shutdown, wait=False)

    def wait(self, seconds: float = 0.1) -> Outcome | None:
        """The outcome of a task that has ended, or None if there is none within `seconds`, which is short
        by default so that the caller sees Ctrl-C and can show progress."""
        try:
            future = self._finished.get(timeout=seconds)
        except queue.Empty:
            return None
        finally:
            _refuse_if_closed(self._executor)
        key, _, _ = task = self._running.pop(future)
        try:
            return Outcome(key, future.result(), None)
        except OutOfReach:
            self._send(task, Handle.carrying(self._contents))
        except BrokenExecutor:
            self._take_over()
            self._send(task, self._handle)
        except CancelledError as error:
            return Outcome(key, None, RuntimeError(f"the executor cancelled a task: {error!r}"))
        except Exception as error:
            return Outcome(key, None, error)
        return None
