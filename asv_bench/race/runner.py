"""Runs the plan's jobs, one process at a time, and enters what they give in the ledger."""

import contextlib
import dataclasses
import functools
import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks import suite
from benchmarks.suite.measures import worst_z

from . import cmdstan, stan_data
from .diagnostics import diagnose
from .entrants import ENGINES, OURS, Key, title
from .ledger import Ledger
from .process import EngineFailed, OutOfTime, Process, TooSlow
from .records import Fit, Heat
from .report import figure
from .schedule import CHAINS, DRAWS, Job, Plan

__all__ = ["Runner"]

_OTHER_MODEL = "dugongs"
_START_LIMIT = 300
_SLACK = 0.3
"""Seconds beyond a fit's limit, for what is not counted in its time, such as starting CmdStan."""
_QUICK_FIT = 1.0
"""In a fit of fewer seconds the fixed costs matter, so a peer spreads them over four chains as we do."""


def _fail(heat: Heat, key: Key, error: Exception) -> None:
    heat[key].failure = str(error) or f"it was not ready after {_START_LIMIT} s"
    print(f"{heat.model}, {title(key)}: failed: {heat[key].failure}", flush=True)


@dataclasses.dataclass
class Runner:
    ledger: Ledger
    plan: Plan
    scratch: Path
    deadline: float
    cmdstan: Path | None
    programs: Path

    def __post_init__(self) -> None:
        self._inputs = functools.cache(stan_data.inputs)

    def run(self, job: Job, heat: Heat) -> None:
        """Do the job, and any others that are cheap while its engine has the model compiled."""
        engine, current, prepared = job.key[0], job, set()
        has_cache = ENGINES[engine].has_cache
        cache = "fresh" if job.seed is None or (has_cache and "warm" in heat[job.key].starts) else "warm"
        try:
            with self._start(engine, heat, cache) as (process, start):
                while current:
                    if (setting := current.key[1]) not in prepared:
                        seconds = start["seconds"] + process.ask(_START_LIMIT, setting=setting)["seconds"]
                        # What is cached on disk serves every setting, so one start stands for them all.
                        for each in ENGINES[engine].settings if has_cache else [setting]:
                            heat[engine, each].starts.setdefault(cache, seconds)
                            heat[engine, each].version = start["version"]
                            prepared.add(each)
                    if current.seed is None or not self._fit(process, heat, current):
                        break
                    current = self.plan.follower(heat, engine)
        except (EngineFailed, TooSlow) as error:
            _fail(heat, current.key, error)
        finally:
            self.ledger.save(heat)

    def time_gradient(self, heat: Heat, key: Key) -> None:
        if heat[key].gradient_seconds is None and not heat[key].failure:
            try:
                with self._start(key[0], heat, "warm") as (process, start):
                    heat[key].version = start["version"]
                    heat[key].gradient_seconds = process.ask(_START_LIMIT)["seconds"]
            except (EngineFailed, TooSlow) as error:
                _fail(heat, key, error)
            self.ledger.save(heat)

    def _fit(self, process: Process, heat: Heat, job: Job) -> bool:
        """Whether it finished, and so the process can go on."""
        request = {"setting": job.key[1], "seed": job.seed, "chains": job.chains}
        label = f"{heat.model}, {title(job.key)}, seed {job.seed}"
        try:
            figures = process.ask(job.limit + _SLACK, **request)
        except TooSlow:
            self.ledger.add(heat, job.key, job.seed, Fit(job.chains * DRAWS, job.limit, is_stopped=True))
            print(f"{label}: stopped after {figure(job.limit)} s", flush=True)
            return False
        figures |= process.answer(_START_LIMIT)
        if job.seed == 1 and job.chains < CHAINS and figures["seconds"] < _QUICK_FIT:
            return self._fit(process, heat, dataclasses.replace(job, chains=CHAINS, limit=3 * job.limit))
        with np.load(process.log.with_name("draws.npz")) as saved:
            draws = {str(name): saved[f"arr_{k}"] for k, name in enumerate(saved["names"])}
        worst, sketch = diagnose(draws)
        figures["peak_bytes"] = max(figures["peak_bytes"], process.peak_bytes)
        posterior = suite.POSTERIORS.get(heat.model, (None, ""))[1]
        fit = Fit(job.chains * DRAWS, **figures, **worst, z_reference=worst_z(posterior, draws))
        self.ledger.add(heat, job.key, job.seed, fit, sketch)
        verdict = ", unhealthy" * (not fit.is_healthy) + ", disagrees" * (not fit.agrees)
        print(
            f"{label}: {figure(fit.bulk / fit.seconds)} ESS/s in {figure(fit.seconds)} s{verdict}", flush=True
        )
        return True

    @contextlib.contextmanager
    def _start(self, engine: str, heat: Heat, cache: str) -> Iterator[tuple[Process, dict[str, Any]]]:
        """A process that has loaded the model, and what it says of that. CmdStan's build is added."""
        if time.monotonic() > self.deadline:
            raise OutOfTime
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            folder, build = Path(name), {"seconds": 0.0, "peak_bytes": 0}
            if ENGINES[engine].reads_stan:
                inputs = self._inputs(heat.model)
                if engine == "cmdstan":
                    try:
                        executable, build = cmdstan.build(heat.model, self.cmdstan, self.programs)
                    except RuntimeError as error:
                        raise EngineFailed(error) from error
                    inputs = inputs | {"executable": str(executable)}
                (folder / "inputs.json").write_text(json.dumps(inputs))
            is_warm = ENGINES[engine].has_cache and cache == "warm"
            with (
                self._warm_cache(engine) if is_warm else contextlib.nullcontext(folder / "cache") as kept,
                Process(engine, heat.model, folder, kept, self.deadline) as process,
            ):
                process.peak_bytes, start = build["peak_bytes"], process.answer(_START_LIMIT)
                heat.is_discrete = start["is_discrete"] if engine == OURS else heat.is_discrete
                yield process, start | {"seconds": start["seconds"] + build["seconds"]}

    @contextlib.contextmanager
    def _warm_cache(self, engine: str) -> Iterator[Path]:
        """As one other model left it. A Numba cache is valid only at the path where it was made."""
        cache, saved = self.scratch / engine, self.scratch / f"{engine}-saved"
        if not saved.exists():
            cache.mkdir(exist_ok=True)
            with Process(engine, _OTHER_MODEL, self.scratch, cache, self.deadline) as process:
                process.answer(_START_LIMIT)
                process.ask(_START_LIMIT, setting=ENGINES[engine].settings[0])
            shutil.copytree(cache, saved)
        try:
            yield cache
        finally:
            shutil.rmtree(cache)
            shutil.copytree(saved, cache)
