"""Holding BLAS to one thread, while chains run or data is prepared."""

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


@cache
def _libraries(has_scipy: bool) -> Any:
    """The search takes milliseconds, so it is repeated only once SciPy has loaded a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """More threads would round differently, which changes the draws, and would compete with the chains.

    The limit is the whole process's, so the last thread to leave lifts it.
    """
    global _holders, _limited
    with _lock:
        if (libraries := _libraries("scipy.linalg" in sys.modules)) is not _limited:
            _limits.enter_context(libraries.limit(limits=1))
            _limited = libraries
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limits.close()
                _limited = None
