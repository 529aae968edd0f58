"""One fit, from a job to its result and its warnings."""

from typing import Any

import numpy as np

from ppl_logp.inference.mcmc.job import Job
from ppl_logp.inference.mcmc.posterior import Draws
from ppl_logp.inference.mcmc.runs import Run
from ppl_logp.inference.mcmc.segments import run_on_executor
from ppl_logp.inference.mcmc.stored import excerpt, sample_to_store
from ppl_logp.inference.rounding import rounding_warning
from ppl_logp.messages import ConvergenceWarning, warn
from ppl_logp.results import container, import_container
from ppl_logp.results.advice import convergence_warnings
from ppl_logp.store import Folder

__all__ = ["doubts", "fit"]


def fit(
    job: Job, draws: int, folder: Folder | None, executor: Any, cores: int, show: bool, checks: bool
) -> Any:
    if folder is None:
        import_container()
        run = Run(job, draws)
        if executor is None:
            run.on_threads(cores, show)
        else:
            run_on_executor(job, run.chains, draws, run, executor, show)
        result = container(run.groups())
        last, shape, checked = run.last, run.draws.stats.shape, run.draws if checks else None
    else:
        result, last = sample_to_store(job, folder, draws, executor, cores, show)
        shape = result["sample_stats"]["lp"].shape
        checked = excerpt(result, job.problem.outputs) if checks else None
    if shape != (len(job.seeds), draws):
        warn(f"Sampling was interrupted: the result holds {shape[1]:,} draws of {shape[0]} chain(s).")
    for message in doubts(job, last, checked):
        warn(message, ConvergenceWarning)
    return result


def doubts(job: Job, positions: np.ndarray, draws: Draws | None) -> list[str]:
    """What to warn of. Rounding is checked even without `draws`, as no later summary would show it."""
    found = [message for q in positions if (message := rounding_warning(job.problem.density, q))]
    if draws is not None:
        found += [
            message + draws.caveat
            for message in convergence_warnings(draws.variables, draws.stats, job.settings)
        ]
    return found
