"""What a user waits for, each in a fresh process."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from . import suite
from .trial import cases

_COMPILE = """
import time, ppl_logp as ppl, ppl_logp.compiler
from suite import build
model = build(ppl, {name!r})
start = time.perf_counter()
model.value_and_grad()
print(time.perf_counter() - start)
"""

_FIT = """
import time
start = time.perf_counter()
import ppl_logp as ppl
from suite import build, measures
ppl.sample(model=build(ppl, {name!r}), random_seed=1, progressbar=False, **measures.FIT)
print(time.perf_counter() - start)
"""


def _seconds(program: str, name: str, cache: str) -> float:
    command = [sys.executable, "-c", program.format(name=name)]
    environment = os.environ | {"PPL_LOGP_CACHE_DIR": cache}
    return float(subprocess.check_output(command, cwd=Path(__file__).parent, env=environment, text=True))


class Startup:
    params = (cases(suite.TEN),)
    param_names = ("model",)
    unit = "seconds"

    def setup_cache(self) -> dict[str, dict[str, float]]:
        figures = {}
        with tempfile.TemporaryDirectory() as shared:
            _seconds(_FIT, "dugongs", shared)
            for name in self.params[0]:
                with tempfile.TemporaryDirectory() as empty:
                    cold, cached = (_seconds(_COMPILE, name, empty) for _ in range(2))
                figures[name] = {"cold": cold, "cached": cached, "fit": _seconds(_FIT, name, shared)}
        return figures

    def track_compile_cold(self, figures: dict[str, dict[str, float]], name: str) -> float:
        return figures[name]["cold"]

    def track_compile_cached(self, figures: dict[str, dict[str, float]], name: str) -> float:
        return figures[name]["cached"]

    def track_first_fit(self, figures: dict[str, dict[str, float]], name: str) -> float:
        """From the import to the result, after some other model has been fitted once."""
        return figures[name]["fit"]
