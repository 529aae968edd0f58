"""One engine on one model, in a process of its own. Each request and each answer is a line of JSON."""

import json
import os
import re
import resource
import sys
import time
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from .engines import ADAPTERS, Adapter


def _peak_bytes() -> int:
    """On Linux, `ru_maxrss` starts from the peak of the process that started this one."""
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _say(channel: TextIO, **figures: Any) -> None:
    print(json.dumps(figures), file=channel, flush=True)


def _fit(adapter: Adapter, request: dict[str, Any], folder: Path, channel: TextIO) -> None:
    start = time.perf_counter()
    collect, own_seconds = adapter.sample(**request)
    _say(channel, seconds=own_seconds or time.perf_counter() - start)
    draws, divergences = collect()
    waited, peak = time.perf_counter() - start, _peak_bytes()
    np.savez(folder / "draws.npz", *draws.values(), names=list(draws))
    _say(channel, waited=waited, divergences=divergences, peak_bytes=peak)


def serve(engine: str, model: str, folder: Path, started: float) -> None:
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints goes to the log.
    adapter = ADAPTERS[engine](model, folder, started)
    seconds = time.time() - started - adapter.excused_seconds
    _say(channel, seconds=seconds, version=adapter.version, is_discrete=adapter.is_discrete)
    for line in sys.stdin:
        if "seed" in (request := json.loads(line)):
            _fit(adapter, request, folder, channel)
        elif "setting" in request:
            start = time.perf_counter()
            adapter.prepare(request["setting"])
            _say(channel, seconds=time.perf_counter() - start)
        else:
            _say(channel, seconds=adapter.gradient_seconds())


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], Path(sys.argv[3]), float(sys.argv[4]))
