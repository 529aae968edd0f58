"""The arguments that `sample` and `sample_many` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.inference.mcmc.job import Job, default_cores
from ppl_logp.inference.mcmc.runs import check_size
from ppl_logp.inference.starts import find_starts
from ppl_logp.problem import Output
from ppl_logp.problem.front_end import FrontEnd
from ppl_logp.remote import check_executor
from ppl_logp.samplers.settings import MOST_TRANSITIONS, Settings, checked_count
from ppl_logp.sampling.front_ends import explaining

__all__ = ["Arguments", "cores_for"]

# Far above real use. Each chain costs memory and time before its first draw, and each core may be a thread.
_MOST_CHAINS, _MOST_THREADS = 100_000, 1024


def cores_for(executor: Any, cores: int | None) -> int:
    """By default all of this machine's, or one for each task of an executor."""
    if executor is not None:
        check_executor(executor)
    return cores if cores is not None else default_cores() if executor is None else 1


@dataclass
class Arguments:
    """Making them checks them, and turns `initvals` into a list with an item for each chain."""

    draws: int
    chains: int
    cores: int
    settings: Settings
    reparameterize: bool
    initvals: Any
    var_names: Any

    def __post_init__(self) -> None:
        self.draws = checked_count("draws", self.draws, 1)
        self.chains = checked_count("chains", self.chains, 1, _MOST_CHAINS)
        self.cores = min(checked_count("cores", self.cores, 1), _MOST_THREADS)
        if not isinstance(self.reparameterize, bool | np.bool_):
            raise TypeError(f"reparameterize must be True or False, not {self.reparameterize!r}")
        if not isinstance(self.initvals, list | tuple):
            self.initvals = [self.initvals] * self.chains
        if len(self.initvals) != self.chains:
            raise ValueError(
                f"initvals lists {len(self.initvals)} starts, but there are {self.chains} chains"
            )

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
        return Job(problem, self.settings, bool(self.reparameterize), threads, seeds, positions)
