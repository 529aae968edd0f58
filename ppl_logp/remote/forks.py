"""A pool of forks of this process. They start at once, with its imports and its machine code."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing.connection import Connection, wait
from typing import Any

# The state of a fork.
_is_busy = _is_stopped = False


def can_fork() -> bool:
    """Only Linux's libraries survive a fork, and it would copy the locks of a fit on another thread."""
    is_fitting = any(thread.name == "ppl_logp chain" for thread in threading.enumerate())
    return (
        sys.platform == "linux"
        and multiprocessing.parent_process() is None
        and threading.current_thread() is threading.main_thread()
        and not is_fitting
    )


class Forks(ProcessPoolExecutor):
    """Shutting it down interrupts the tasks in progress. No fork outlives this process."""

    def __init__(self, count: int) -> None:
        context = multiprocessing.get_context("fork")
        self._stop, self._stopper = context.Pipe(duplex=False)
        super().__init__(count, context, _begin, (self._stop,))

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        # Python warns of a fork beside any thread, such as a notebook's or Zarr's. A fork uses none of
        # those, our own locks allow for it, and `can_fork` has ruled out another fit.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
            return super().submit(_interruptibly, function, *arguments, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        with self._stop, self._stopper:
            self._stopper.send_bytes(b"stop")
            super().shutdown(wait, cancel_futures=cancel_futures)


def _begin(stop: Connection) -> None:
    gc.freeze()  # Collections would walk, and so copy, all that the parent had loaded.
    gc.set_threshold(20_000)  # Most of what a small fit allocates is gone by its end.
    signal.signal(signal.SIGINT, _interrupt)
    threading.Thread(target=_watch, args=(stop,), daemon=True).start()


def _interrupt(*_: object) -> None:
    """Outside a task the fork may be sending a result, and half of one would hang the pool."""
    global _is_busy
    if _is_busy:
        _is_busy = False
        raise KeyboardInterrupt


def _watch(stop: Connection) -> None:
    global _is_stopped
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([stop, parent.sentinel])
    _is_stopped = True
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    parent.join()
    os._exit(1)


def _interruptibly(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    global _is_busy
    try:
        _is_busy = True
        if _is_stopped:
            raise KeyboardInterrupt
        return function(*arguments, **options)
    finally:
        _is_busy = False
