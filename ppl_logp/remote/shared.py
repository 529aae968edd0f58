"""Getting one large object to each worker once.

A task carries a `Handle`, not the object. A worker that lacks the object fetches it, and then keeps it.
"""

import hashlib
import os
import pickle
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

_MOST_KEPT = 2  # Two models may alternate on a worker; more would only hold their data.
_kept: dict[str, Any] = {}
_lock = threading.Lock()


class OutOfReach(Exception):
    """The worker cannot fetch the object, so the task has to bring it."""


@dataclass(frozen=True)
class Handle:
    digest: str
    fetch: Callable[[], bytes]

    @classmethod
    def carrying(cls, contents: bytes) -> Self:
        return cls(_digest(contents), partial(bytes, contents))

    def resolve(self) -> Any:
        with _lock:
            if self.digest not in _kept:
                if _digest(contents := self.fetch()) != self.digest:
                    raise OutOfReach
                _kept[self.digest] = pickle.loads(contents)
            _kept[self.digest] = found = _kept.pop(self.digest)
            for digest in list(_kept)[:-_MOST_KEPT]:
                del _kept[digest]
            return found


def run_task(task: bytes) -> Any:
    """What a worker is asked to call."""
    handle, function, arguments = pickle.loads(task)
    return function(handle.resolve(), *arguments)


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


@contextmanager
def on_the_scheduler(client: Any, contents: bytes) -> Iterator[Handle]:
    """Scattered data would be lost with the worker that held it. A published data set is not."""
    name = f"ppl_logp-{uuid.uuid4().hex}"
    client.publish_dataset(contents, name=name)
    try:
        yield Handle(_digest(contents), partial(_from_the_scheduler, name))
    finally:
        if client.status == "running":
            with suppress(OSError):
                client.unpublish_dataset(name)


def _from_the_scheduler(name: str) -> bytes:
    from distributed import get_client

    return get_client().get_dataset(name)


@contextmanager
def in_a_file(contents: bytes) -> Iterator[Handle]:
    """An executor cannot address one worker, but workers on this machine can read a private file."""
    path = None
    try:
        try:
            descriptor, path = tempfile.mkstemp(prefix="ppl_logp-")
            with open(descriptor, "wb") as file:
                file.write(contents)
            handle = Handle(_digest(contents), partial(_from_a_file, path))
        except OSError:
            handle = Handle.carrying(contents)
        yield handle
    finally:
        if path is not None:
            with suppress(OSError):
                os.unlink(path)


def _from_a_file(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        raise OutOfReach from None
