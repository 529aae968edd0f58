"""A fit's checked arguments, and the chains that they define in any process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ppl_logp.hierarchy import find_groups
from ppl_logp.model import Model
from ppl_logp.samplers import Chain, Settings, Target
from ppl_logp.sampling.recorder import Recorder, recorder_for
from ppl_logp.sampling.starts import find_start

__all__ = ["Job"]


@dataclass(frozen=True)
class Job:
    """`seeds` and `initvals` have an item for each chain. A chain's long loops are shared by `threads`."""

    model: Model
    settings: Settings
    reparameterize: bool
    var_names: list[str] | None
    seeds: Sequence[np.random.SeedSequence]
    initvals: Sequence[Any]
    threads: int = 1

    @property
    def recorder(self) -> Recorder:
        return recorder_for(self.model.registry, self.var_names)

    def start(self, index: int) -> np.ndarray:
        """Where a chain starts, with a finite density and gradient."""
        rng = np.random.default_rng(self.seeds[index])
        return find_start(self.model.registry, self.model.value_and_grad(), self.initvals[index], rng)

    def chain(self, index: int, state: Mapping[str, np.ndarray] | None = None) -> Chain:
        """A chain at its start, or where it was when it gave `state`. The first one compiles the model."""
        density = self.model.value_and_grad()
        if density.ndim == 0:
            raise ValueError("the model's free variables are all empty, so there is nothing to sample")
        new_workspace = partial(density.new_workspace, self.threads)
        target = Target(density.ndim, density.address, new_workspace, density.cost)
        settings = self.settings
        if self.reparameterize:
            settings = replace(settings, hierarchy=find_groups(self.model))
        if state is not None:
            return Chain.restore(target, settings, state)
        # Spawning changes a sequence, and a chain that is run again needs the same seed.
        return Chain(target, settings, self.start(index), copy(self.seeds[index]).spawn(1)[0])
