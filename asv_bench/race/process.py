"""The race's end of a worker: it asks, waits no longer than it may, and watches the memory."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, Self

import psutil

from .entrants import OURS

__all__ = ["EngineFailed", "OutOfTime", "Process", "TooSlow"]

_POLL_SECONDS = 0.5
# These pin OpenBLAS to slow kernels, or make each import compile its source again.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
# A peer's chains fill the cores, so BLAS's own threads would only get in their way.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class OutOfTime(Exception):
    """The whole race has reached its deadline."""


class TooSlow(Exception):
    """This answer did not come within its limit."""


class EngineFailed(Exception):
    pass


class Process:
    def __init__(self, engine: str, model: str, folder: Path, cache: Path, deadline: float) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in _UNSET} | {
            "PYTENSOR_FLAGS": f"base_compiledir={cache / 'pytensor'}",
            "PPL_LOGP_CACHE_DIR": str(cache / "ppl_logp"),
            "NUMBA_CACHE_DIR": str(cache / "numba"),
        }
        self.deadline, self.log = deadline, folder / "log"
        self.peak_bytes = 0
        """Of the worker and its children together, in the polls so far."""
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-W",
                    "ignore",
                    "-m",
                    "race.worker",
                    engine,
                    model,
                    folder,
                    str(time.time()),
                ],
                cwd=Path(__file__).parent.parent,
                env=environment | ({} if engine == OURS else _ONE_THREAD),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                bufsize=1,
            )
        self._lines: queue.Queue[str] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self._process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()

    def _read(self) -> None:
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line)

    def ask(self, limit: float, **request: Any) -> dict[str, Any]:
        with contextlib.suppress(BrokenPipeError):  # `answer` says why it has ended.
            print(json.dumps(request), file=self._process.stdin)
        return self.answer(limit)

    def answer(self, limit: float) -> dict[str, Any]:
        end = time.monotonic() + limit
        while (left := min(end, self.deadline) - time.monotonic()) > 0:
            with contextlib.suppress(queue.Empty):
                return json.loads(self._lines.get(timeout=min(left, _POLL_SECONDS)))
            if (status := self._process.poll()) is not None:
                said = self.log.read_text(errors="replace").strip().splitlines()
                errors = [line for line in said if "Error" in line.partition(":")[0]] or said
                raise EngineFailed(errors[-1][:200] if errors and status > 0 else f"it ended with {status}")
            self._watch_memory()
        raise TooSlow if end < self.deadline else OutOfTime

    def _watch_memory(self) -> None:
        """A child counts only the pages that are its own, since a fork shares most of its parent's."""
        with contextlib.suppress(psutil.Error):
            worker = psutil.Process(self._process.pid)
            children = sum(child.memory_full_info().uss for child in worker.children(recursive=True))
            self.peak_bytes = max(self.peak_bytes, worker.memory_info().rss + children)
