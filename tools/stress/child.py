"""A job in a process of its own, which the trials watch and disturb from outside."""

import gc
import multiprocessing
import os
import resource
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from ppl_logp.inference.mcmc import segments
from tools.stress.jobs import JOBS, Arrays, arrays_of

PATIENCE = 600
"""Seconds after which a process counts as hung."""
DROPPED = "Python dropped a"
"""It does that to an exception in a finaliser."""


class Outcome(NamedTuple):
    """What one call came to. Time is the processor's, and memory is what the call added at its peak."""

    arrays: Arrays
    error: type[BaseException] | None
    text: str
    seconds: float
    megabytes: float
    attributes: dict[str, Any]


def _call(method: Callable[..., Any], model: Any, pipe: Any, options: dict[str, Any]) -> Outcome:
    fit, error, text = None, None, ""
    start, held = time.process_time(), psutil.Process().memory_info().rss
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            try:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                pipe.send(start)
                fit = method(model, **options)
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
        except BaseException as raised:
            error, text = type(raised), traceback.format_exc()
    seconds, peak = time.process_time() - start, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    text += "\n".join(str(each.message) for each in caught)
    attributes = dict(fit["sample_stats"].attrs) if fit is not None and "sample_stats" in fit else {}
    return Outcome(
        {} if fit is None else arrays_of(fit), error, text, seconds, (peak - held) / 2**20, attributes
    )


def serve(pipe: Any, name: str, scale: int, cache: Path, segment_seconds: float) -> None:
    """Builds the model once, and calls the job's method for each set of options that arrives."""
    os.environ["PPL_LOGP_CACHE_DIR"] = str(cache)
    # A limit on the size of files would hit a redirected output too.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    sys.unraisablehook = lambda x: warnings.warn(
        f"{DROPPED} {x.exc_type.__name__} in {x.object}", stacklevel=1
    )
    gc.freeze()
    segments.SEGMENT_SECONDS = segment_seconds
    model = JOBS[name].build(scale)
    while True:
        pipe.send(_call(JOBS[name].method, model, pipe, pipe.recv()))


class Child:
    """It is a fork of a process that has only imported the libraries, so it remembers no earlier fit.

    The `other` ones descend from another interpreter, and so have other hashes and addresses.
    """

    def __init__(
        self, name: str, cache: Path, scale: int = 1, segment_seconds: float = 2.0, other: bool = False
    ):
        context = multiprocessing.get_context("fork" if other else "forkserver")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, name, scale, cache, segment_seconds))
        self._process.start()
        theirs.close()
        self.system = psutil.Process(self._process.pid)

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()

    def begin(self, **options: Any) -> None:
        self._pipe.send(options)
        self._start = self.outcome()

    def seconds(self) -> float:
        """Of the processor, in this call. A busy machine does not move that clock."""
        return sum(self.system.cpu_times()[:2]) - self._start

    def wait_until(self, moment: Callable[["Child"], bool]) -> bool:
        """Whether the moment came before the call ended."""
        deadline = time.monotonic() + PATIENCE
        while not self._pipe.poll(0.01):
            if moment(self):
                return True
            assert time.monotonic() < deadline, "the call hangs"
        return False

    def outcome(self) -> Any:
        assert self._pipe.poll(PATIENCE), "the call hangs"
        try:
            return self._pipe.recv()
        except EOFError:
            self._process.join()
            raise AssertionError(f"the process died with the status {self._process.exitcode}") from None

    def call(self, **options: Any) -> Outcome:
        self.begin(**options)
        outcome = self.outcome()
        assert outcome.error is None, outcome.text
        return outcome
