"""The arguments that `sample` and `sample_many` share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl_logp.inference.mcmc.job import Job
from ppl_logp.inference.mcmc.runs import check_size
from ppl_logp.inference.starts import find_starts
from ppl_logp.problem import Output
from ppl_logp.problem.front_end import FrontEnd
from ppl_logp.remote import check_executor
from ppl_logp.samplers.settings import HMC, MOST_TRANSITIONS, NUTS, Settings, checked_count
from ppl_logp.sampling.front_ends import explaining

__all__ = ["Arguments"]

# Far above real use. Each chain costs memory and time before its first draw, and each core may be a thread.
_MOST_CHAINS, _MOST_THREADS = 100_000, 1024


class Arguments:
    """Checked, and with `initvals` as a list that has an item for each chain."""

    def __init__(
        self,
        draws: int,
        chains: int,
        cores: int,
        step: NUTS | HMC | None,
        tune: int | None,
        target_accept: float | None,
        metric: str,
        reparameterize: Any,
        initvals: Any,
        var_names: Any,
        executor: Any,
    ) -> None:
        self.draws = checked_count("draws", draws, 1)
        self.chains = checked_count("chains", chains, 1, _MOST_CHAINS)
        self.cores = min(checked_count("cores", cores, 1), _MOST_THREADS)
        step = NUTS() if step is None else step
        self.settings = Settings(step=step, tune=tune, target_accept=target_accept, metric=metric)
        if executor is not None:
            check_executor(executor)
        if not isinstance(reparameterize, bool | np.bool_):
            raise TypeError(f"reparameterize must be True or False, not {reparameterize!r}")
        self.reparameterize, self.var_names = bool(reparameterize), var_names
        self.initvals = list(initvals) if isinstance(initvals, list | tuple) else [initvals] * self.chains
        if len(self.initvals) != self.chains:
            raise ValueError(f"initvals lists {len(initvals)} starts, but there are {chains} chains")

    def check_size(self, outputs: Sequence[Output], fits: int = 1, on_disk: bool = False) -> None:
        """The size comes before the limit on draws, as its message says more."""
        check_size(outputs, fits * self.chains, self.draws, on_disk)
        checked_count("draws", self.draws, 1, MOST_TRANSITIONS)

    def job(self, front_end: FrontEnd, seeds: Sequence[np.random.SeedSequence]) -> Job:
        """Take the Problem, compile it and find the starts. Cores beyond one a chain go to the long loops."""
        problem = front_end.problem(self.var_names, self.initvals, seeds)
        with explaining(front_end):
            positions = find_starts(problem, seeds)
        threads = max(1, self.cores // self.chains)
        return Job(problem, self.settings, self.reparameterize, threads, seeds, positions)
