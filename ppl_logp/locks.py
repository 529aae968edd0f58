"""Locks that a forked process does not inherit from a thread that it lacks."""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


def fork_safe_lock() -> threading.RLock:
    """A lock for the life of the process. A fork waits for it, so what it guards is whole in the child."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


_MAKING = fork_safe_lock()


class Once:
    """Makes each thing once, however many threads ask for it."""

    def __init__(self) -> None:
        self._made: dict[str, Any] = {}

    def __call__(self, name: str, make: Callable[[], _T]) -> _T:
        with _MAKING:
            if name not in self._made:
                self._made[name] = make()
        return self._made[name]


class Turns:
    """A lock around the user's code, for the life of the process. A forked child gets a new one.

    A fork must not wait for such code, which may itself be waiting for that fork, or for another lock.
    """

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self.lock = threading.RLock()
