"""Holding BLAS to one thread, while chains run or data is prepared."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_holders = 0
_limits = ExitStack()
_limited: Any = None
_thread = threading.local()

_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_SINGLE_THREADED = 1


@cache
def _libraries(has_scipy: bool) -> Any:
    """The search takes milliseconds, so it is repeated only once SciPy has loaded a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _accelerate() -> Any:
    """Apple's BLAS, which threadpoolctl does not know. It has a switch from macOS 15 on."""
    library = ctypes.CDLL(_ACCELERATE) if sys.platform == "darwin" else None
    return library if hasattr(library, "BLASSetThreading") else None


def _limit(libraries: Any, undo: ExitStack) -> None:
    """threadpoolctl's own `limit` describes each library first, which a small fit would feel."""
    for library in libraries:
        if (threads := library.num_threads) not in (1, None):
            undo.callback(library.set_num_threads, threads)
            library.set_num_threads(1)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """More threads would round differently, which changes the draws, and would compete with the chains.

    OpenBLAS's limit is the whole process's, so the last thread to leave lifts it. MKL and Accelerate have
    one for each thread, so each thread that calls BLAS has to enter.
    """
    global _holders, _limited
    libraries, before = _libraries("scipy.linalg" in sys.modules), getattr(_thread, "limited", None)
    if libraries is before:
        yield
        return
    with _lock:
        if libraries is not _limited:
            _limit(libraries, _limits)
            _limited = libraries
        _holders += 1
    try:
        with ExitStack() as own:
            _limit(libraries, own)
            if accelerate := _accelerate():
                own.callback(accelerate.BLASSetThreading, accelerate.BLASGetThreading())
                accelerate.BLASSetThreading(_SINGLE_THREADED)
            _thread.limited = libraries
            yield
    finally:
        _thread.limited = before
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limits.close()
                _limited = None
