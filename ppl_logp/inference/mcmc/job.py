"""A Problem with the sampler's settings, and the chains that they define in any process."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppl_logp.hierarchy import find_groups
from ppl_logp.inference.recorder import Recorder, recorder_for
from ppl_logp.problem import Problem
from ppl_logp.samplers import Chain, Settings, Target

__all__ = ["Job", "default_cores"]


def default_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Job:
    """Restoring a chain needs no `seeds` or `positions`. Its long loops are shared by `threads`."""

    problem: Problem
    settings: Settings
    reparameterize: bool = True
    threads: int = 1
    seeds: Sequence[np.random.SeedSequence] = ()
    positions: Sequence[np.ndarray] = ()

    @property
    def recorder(self) -> Recorder:
        return recorder_for(self.problem)

    def chain(self, index: int) -> Chain:
        # Spawning changes a sequence, and the same job must give the same chain again.
        seed = copy(self.seeds[index]).spawn(1)[0]
        return Chain(self._target(), self._chain_settings(), self.positions[index], seed)

    def restore(self, state: Mapping[str, np.ndarray]) -> Chain:
        return Chain.restore(self._target(), self._chain_settings(), state)

    def _target(self) -> Target:
        density = self.problem.density.value_and_grad()
        if density.ndim == 0:
            raise ValueError("the model's free variables are all empty, so there is nothing to sample")
        return Target(
            density.ndim, density.address, partial(density.new_workspace, self.threads), density.cost
        )

    def _chain_settings(self) -> Settings:
        return replace(self.settings, hierarchy=find_groups(self.problem) if self.reparameterize else ())
