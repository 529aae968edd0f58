"""A fit's checked arguments, and the chains that they define in any process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ppl_logp.hierarchy import find_groups
from ppl_logp.inference.recorder import Recorder, recorder_for
from ppl_logp.inference.starts import find_start, initvals_by_chain
from ppl_logp.model import Model
from ppl_logp.samplers import Chain, Settings, Target
from ppl_logp.seeds import chain_seeds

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

    @classmethod
    def checked(
        cls,
        model: Model,
        settings: Settings,
        chains: int,
        *,
        reparameterize: Any,
        var_names: Any,
        random_seed: Any,
        initvals: Any,
        cores: int,
    ) -> Job:
        """From a user's arguments. Cores beyond one for each chain go to the long loops."""
        if not isinstance(reparameterize, bool | np.bool_):
            raise TypeError(f"reparameterize must be True or False, not {reparameterize!r}")
        recorder = recorder_for(model.registry, var_names)
        names = None if var_names is None else [entry.name for entry in recorder.shapes]
        seeds, starts = chain_seeds(random_seed, chains), initvals_by_chain(initvals, chains)
        return cls(model, settings, bool(reparameterize), names, seeds, starts, max(1, cores // chains))

    @property
    def recorder(self) -> Recorder:
        return recorder_for(self.model.registry, self.var_names)

    @property
    def options(self) -> dict[str, Any]:
        """The fields that mean the same for any copy of the model and any chain."""
        return {name: getattr(self, name) for name in ("settings", "reparameterize", "var_names", "threads")}

    def start(self, index: int) -> np.ndarray:
        """Where a chain starts, with a finite density and gradient."""
        rng = np.random.default_rng(self.seeds[index])
        return find_start(self.model.registry, self.model.value_and_grad(), self.initvals[index], rng)

    def chain(self, index: int) -> Chain:
        """A chain at its start. The first one compiles the model."""
        # Spawning changes a sequence, and the same job must give the same chain again.
        seed = copy(self.seeds[index]).spawn(1)[0]
        return Chain(self._target(), self._chain_settings(), self.start(index), seed)

    def restore(self, state: Mapping[str, np.ndarray]) -> Chain:
        return Chain.restore(self._target(), self._chain_settings(), state)

    def _target(self) -> Target:
        density = self.model.value_and_grad()
        if density.ndim == 0:
            raise ValueError("the model's free variables are all empty, so there is nothing to sample")
        new_workspace = partial(density.new_workspace, self.threads)
        return Target(density.ndim, density.address, new_workspace, density.cost)

    def _chain_settings(self) -> Settings:
        return replace(self.settings, hierarchy=find_groups(self.model) if self.reparameterize else ())
