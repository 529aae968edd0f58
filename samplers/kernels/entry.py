"""The kernels' one entry point, compiled once for all models and cached on disk by Numba."""

import contextlib
import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

from ppl_logp.samplers import layout
from ppl_logp.samplers.kernels.commands import compute_slopes, run_transitions
from ppl_logp.samplers.kernels.integrator import evaluate
from ppl_logp.samplers.kernels.memory import at, chain_at
from ppl_logp.samplers.layout import PULL_BACK, REFRESH, TRANSITIONS

Entry = Callable[[int, int], int]

_SIGNATURE = "int64(int64, int64)"
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_lock = threading.Lock()


def entry_point() -> Entry:
    """A function of a `NativeChain`'s address and a command. It releases the GIL."""
    with _lock:
        return _load()


def _source_digest() -> int:
    digest = hashlib.sha256()
    for path in [Path(layout.__file__), *sorted(Path(__file__).parent.glob("*.py"))]:
        digest.update(path.read_bytes())
    return int.from_bytes(digest.digest()[:7])


@cache
def _load() -> Entry:
    # Numba notices changes only to this file and to closed-over values, so the digest is closed over.
    digest = _source_digest()

    def run(address: int, command: int) -> int:
        if address:
            chain = chain_at(address)
            chain.knows_gradients = command == PULL_BACK
            if command == TRANSITIONS:
                run_transitions(chain)
            elif command == REFRESH:
                evaluate(chain, at(chain.points, chain.current))
            else:
                compute_slopes(chain)
        return digest

    # With no writable folder, a full disk or a damaged entry, the cache costs only a compilation.
    for repairs in (False, True):
        dispatcher = numba.njit(**_OPTIONS)(run)
        with contextlib.suppress(Exception):
            dispatcher.enable_caching()
            if repairs:
                dispatcher.recompile()  # With nothing compiled yet, this only empties the cache's index.
            dispatcher.compile(_SIGNATURE)
        if dispatcher.signatures and dispatcher(0, 0) == digest:
            return dispatcher
    return numba.njit(_SIGNATURE, **_OPTIONS)(run)
