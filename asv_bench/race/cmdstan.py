"""Builds Stan programs once, and runs them. It imports only NumPy, so that a Stan peer starts quickly."""

import functools
import hashlib
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .entrants import program

__all__ = ["Stan", "build", "install"]

_OPTIONS = "STAN_NO_RANGE_CHECKS=true", "STANCFLAGS=--O1", "PRECOMPILED_HEADERS=true"


def _make(cmdstan: Path, target: Path | str, log: Path) -> dict[str, float]:
    """Its processor time, which a busy machine stretches less than the clock's, and its peak memory."""
    with log.open("w") as output:
        process = subprocess.Popen(["make", "-C", cmdstan, *_OPTIONS, target], stdout=output, stderr=output)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"CmdStan could not make {target}: see {log}.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": usage.ru_utime + usage.ru_stime, "peak_bytes": peak}


@functools.cache
def install(cmdstan: Path, store: Path) -> None:
    """Make the header and the objects that all programs share, which are no part of any one's build."""
    store.mkdir(parents=True, exist_ok=True)
    _make(cmdstan, "build", store / "install.log")


def build(model: str, cmdstan: Path, store: Path) -> tuple[Path, dict[str, float]]:
    """The executable, which is kept in `store` for as long as its source is the same, and what it cost."""
    digest = hashlib.sha256(repr((program(model).read_text(), str(cmdstan), _OPTIONS)).encode()).hexdigest()
    executable = store / f"{model}-{digest[:12]}" / model
    if not (cost := executable.with_name("cost.json")).exists():
        install(cmdstan, store)
        executable.parent.mkdir(exist_ok=True)
        shutil.copy(program(model), executable.parent)
        cost.write_text(json.dumps(_make(cmdstan, executable, executable.with_name("build.log"))))
    return executable, json.loads(cost.read_text())


class Stan:
    """An executable with its data, and a folder for its files."""

    def __init__(self, executable: Path, inputs: dict[str, Any], folder: Path) -> None:
        self.executable, self.folder = executable, folder
        self.init = "init=start.json" if inputs["start"] else ""
        for label in ("data", "start"):
            (folder / f"{label}.json").write_text(json.dumps(inputs[label]))

    def run(self, method: str, label: str = "run", figures: int = 8) -> None:
        files = f"data file=data.json output file={label}.csv profile_file={label}-profile.csv refresh=0"
        command = [self.executable, *f"{method} {files} sig_figs={figures}".split()]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"CmdStan failed: {done.stderr.strip()[-300:]}")

    def version(self) -> str:
        words = subprocess.check_output([self.executable, "info"], text=True).split()
        return ".".join(words[words.index(f"stan_version_{part}") + 2] for part in ("major", "minor"))

    def own_seconds(self, label: str) -> float:
        """Warm-up and sampling by Stan's own clock, which leaves out the start of its process."""
        with (self.folder / f"{label}.csv").open("rb") as file:
            file.seek(-200, os.SEEK_END)
            [line] = (line for line in file if b"(Total)" in line)
        return max(float(line.split()[1]), 0.001)

    def columns(self, label: str = "run") -> dict[str, np.ndarray]:
        head, *rows = (x for x in (self.folder / f"{label}.csv").read_text().splitlines() if x[:1] != "#")
        return dict(zip(head.split(","), np.loadtxt(rows, delimiter=",", ndmin=2).T, strict=True))

    def variables(self, label: str = "run") -> dict[str, np.ndarray]:
        """Each has a row for each draw, and then its declared shape."""
        variables = {}
        for name, own in itertools.groupby(self.columns(label).items(), lambda each: each[0].split(".")[0]):
            labels, values = zip(*own, strict=True)
            # The first index moves fastest, and the last column's indices are the shape.
            variables[name] = np.transpose(values).reshape(
                -1, *map(int, labels[-1].split(".")[1:]), order="F"
            )
        return variables
