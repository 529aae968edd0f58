"""Starts the engines, one at a time, each in a fresh process with caches of its own."""

import json
import math
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

__all__ = ["UNSET", "Runner"]

_OTHER_MODEL = "dugongs"
_COMPILE_SECONDS = 120
# These pin OpenBLAS to slow kernels, or make each import compile its source again.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


class Runner:
    """An engine that says nothing for `limit` seconds, beyond the time to compile, is stopped."""

    def __init__(self, peer_python: str, scratch: Path, limit: float):
        self.peer_python, self.scratch, self.limit = peer_python, scratch, limit

    def warm(self, engine: str) -> None:
        """Fit some other model, and keep the caches for `run` to start from."""
        self._run(engine, [_OTHER_MODEL, "--seeds", "0"], self._warmed(engine))

    def fresh_fit_seconds(self, engine: str, name: str) -> float:
        """The first fit with every cache empty, as after an install."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as cache:
            return self._run(engine, [name, "--seeds", "0"], Path(cache)).get("first_fit_s", math.nan)

    def run(self, engine: str, arguments: list[str]) -> dict[str, Any]:
        # A Numba cache is valid only at the path where it was made.
        cache, saved = self._warmed(engine), self.scratch / "saved"
        shutil.copytree(cache, saved)
        try:
            return self._run(engine, [*arguments, "--save", str(self.scratch)], cache)
        finally:
            shutil.rmtree(cache)
            saved.rename(cache)

    def _warmed(self, engine: str) -> Path:
        folder = self.scratch / engine.removesuffix("_low_rank")
        folder.mkdir(exist_ok=True)
        return folder

    def _run(self, engine: str, arguments: list[str], cache: Path) -> dict[str, Any]:
        environment = {name: value for name, value in os.environ.items() if name not in UNSET} | {
            "PYTENSOR_FLAGS": f"base_compiledir={cache / 'pytensor'}",
            "PPL_LOGP_CACHE_DIR": str(cache / "ppl_logp"),
            "NUMBA_CACHE_DIR": str(cache / "numba"),
        }
        python = sys.executable if engine == "ppl_logp" else self.peer_python
        command = [python, "-W", "ignore", "-m", "race.engine", engine, *arguments]
        figures: dict[str, Any] = {"fits": []}
        lines: queue.Queue[str | None] = queue.Queue()
        folder, started = Path(__file__).parent.parent, time.time()
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
        ) as process:

            def read() -> None:
                for line in process.stdout or ():
                    lines.put(line)
                lines.put(None)

            threading.Thread(target=read, daemon=True).start()
            patience = self.limit + (_COMPILE_SECONDS if engine != "nutpie_low_rank" else 0)
            try:
                while (line := lines.get(timeout=patience)) is not None:
                    if line.startswith('{"seed"'):
                        figures["fits"].append(json.loads(line))
                    elif line.startswith('{"first_fit_at"'):
                        figures["first_fit_s"] = json.loads(line)["first_fit_at"] - started
                    elif line.startswith("{"):
                        figures |= json.loads(line)
            except queue.Empty:
                process.kill()
                return figures | {"stopped": "timed out"}
        return figures | {"stopped": "failed"} if process.returncode else figures
