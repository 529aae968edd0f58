"""One fit, from a job to its result and its warnings."""

from collections.abc import Callable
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


def fit(job: Job, folder: Folder | None, executor: Any, show: bool) -> Any:
    if folder is None:
        import_container()
        run = Run(job)
        if executor is None:
            run.on_threads(show)
        else:
            run_on_executor(job, run.chains, run, executor, show)
        result = container(run.groups())
        shape, found = run.draws.stats.shape, doubts(job, run.last, lambda: run.draws)
    else:
        result, last = sample_to_store(job, folder, executor, show)
        shape = result["sample_stats"]["lp"].shape
        found = doubts(job, last, lambda: excerpt(result, job.problem.outputs))
    if shape != (job.options.chains, job.options.draws):
        warn(f"Sampling was interrupted: the result holds {shape[1]:,} draws of {shape[0]} chain(s).")
    for message in found:
        warn(message, ConvergenceWarning)
    return result


def doubts(job: Job, positions: np.ndarray, read_draws: Callable[[], Draws]) -> list[str]:
    """What to warn of. Rounding is always checked, as no later summary would show it."""
    found = [message for q in positions if (message := rounding_warning(job.problem.density, q))]
    if job.options.checks_convergence:
        variables, stats, caveat = read_draws()
        found += [
            message + caveat for message in convergence_warnings(variables, stats, job.options.settings)
        ]
    return found
