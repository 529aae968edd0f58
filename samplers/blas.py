"""Holding BLAS to one thread while chains fit their metrics."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_holders = 0
_limit: Any = None


@cache
def _libraries() -> Any:
    # SciPy brings a BLAS of its own, which the controller finds only if it is loaded by now.
    import scipy.linalg.cython_blas  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS rounds differently with more threads, which would change the draws, and they would compete with chains.

    The limit is the whole process's, so the last thread to leave lifts it.
    """
    global _holders, _limit
    with _lock:
        if _holders == 0:
            _limit = _libraries().limit(limits=1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.restore_original_limits()
