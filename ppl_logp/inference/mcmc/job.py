"""A Problem with a fit's options, and the chains that they define in any process."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp.blas import single_threaded_blas
from ppl_logp.compiler.on_devices import placed_on
from ppl_logp.hierarchy.groups import groups_of, on_lanes
from ppl_logp.inference.mcmc.others import others_in
from ppl_logp.inference.modes import Placement, place_chains, refuge_in, search_for_basins
from ppl_logp.inference.outset import outsets_for
from ppl_logp.inference.recorder import Recorder, recorder_for
from ppl_logp.inference.space import Space, best_map, fixed_space
from ppl_logp.problem import Output, Problem
from ppl_logp.problem.front_end import FrontEnd
from ppl_logp.problem.scheme import Assignment, Scheme, all_summed, scheme_of
from ppl_logp.results.memory import check_room
from ppl_logp.samplers import STATS, Chain, Settings, Target
from ppl_logp.samplers.others import Others
from ppl_logp.samplers.settings import MOST_TRANSITIONS, checked_count
from ppl_logp.samplers.tempering import Outset, TemperedChain
from ppl_logp.samplers.warmup import Refuge

if TYPE_CHECKING:
    from ppl_logp.compiler.xla.lanes import Lanes

AnyChain = Chain | TemperedChain
WAY_OUT = "Pass var_names=[...] to store fewer variables, or ask for fewer draws."
# Far above real use. Each chain costs memory and time before its first draw, and each core may be a thread.
_MOST_CHAINS, _MOST_THREADS = 100_000, 1024
# Each lane has a thread, and memory on the device. With more, arithmetic and not the data bounds a pass.
_MOST_LANES = 64


@dataclass
class Options:
    """What `sample` and `sample_many` share. Making them checks them."""

    draws: int
    chains: int
    cores: int
    settings: Settings
    reparameterize: bool
    checks_convergence: bool
    asked: Assignment = Assignment()
    #: Whether the result holds the draws of warm-up, and whether a callback reads every draw.
    keeps_warmup: bool = False
    is_watched: bool = False
    tempering: bool = False
    #: Whether JAX's devices compute the gradients.
    on_devices: bool = False

    def __post_init__(self) -> None:
        self.draws = checked_count("draws", self.draws, 1)
        self.chains = checked_count("chains", self.chains, 1, _MOST_CHAINS)
        self.cores = min(checked_count("cores", self.cores, 1), _MOST_THREADS)
        for name in ("reparameterize", "tempering"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False, not {value!r}")
        if self.tempering:
            if self.keeps_warmup:
                raise ValueError(
                    "tempering=True keeps no warm-up draws, so it needs discard_tuned_samples=True"
                )
            if self.settings.metric != "auto":
                raise ValueError(
                    "tempering=True gives each mode a metric of its own, so metric must be 'auto'"
                )
            if not self.asked.marginalize or self.asked.sliced or self.asked.slices_rest:
                raise ValueError("tempering=True needs marginalize=True, and NUTS or HMC as its step")

    def scheme_for(self, problem: Problem) -> Scheme:
        density = problem.density
        return all_summed(density, "tempering=True") if self.tempering else scheme_of(density, self.asked)

    @property
    def lanes(self) -> int:
        """The chains that share a call of a device."""
        return min(self.chains, _MOST_LANES)

    def check_size(self, outputs: Collection[Output], fits: int = 1, on_disk: bool = False) -> None:
        """The size comes before the limit on draws, as its message says more."""
        shapes, count = {output: output.shape for output in outputs}, fits * self.chains * self.draws
        count += fits * self.chains * (self.settings.tune or 0) * self.keeps_warmup
        way_out = WAY_OUT if on_disk else f"{WAY_OUT} With store=, they stream to disk."
        check_room(shapes, count, way_out, count * STATS.itemsize, on_disk)
        checked_count("draws", self.draws, 1, MOST_TRANSITIONS)


@dataclass(frozen=True)
class Job:
    """`seeds` and `positions` start each chain, unless the `placement` moves it. Restoring needs none."""

    problem: Problem
    options: Options
    seeds: Sequence[np.random.SeedSequence] = ()
    positions: Sequence[np.ndarray] = ()
    callback: Callable[..., Any] | None = None
    placement: Placement | None = None
    refuge: Refuge | None = None
    #: With them, the chains' gradients run on JAX's devices.
    lanes: "Lanes | None" = None
    #: With tempering: the coordinates, and each chain's outset in them.
    outsets: tuple[Space, Sequence[Outset]] | None = None

    def searched(self, front_end: FrontEnd) -> "Job":
        """With the chains kept out of poor basins. Paths cannot move variables that are stepped."""
        guesses, options = front_end.guesses, self.options
        if not self.problem.density.ndim:
            return self
        if options.tempering:
            scheme, is_proper = self.scheme, not front_end.prior_facts().improper
            found = outsets_for(
                self.problem, scheme, guesses, self.positions, options.reparameterize, is_proper
            )
            return replace(self, outsets=found)
        if self.scheme.n_held or self.scheme.has_spare:
            return self
        # A path takes one point at a time, and a processor would compute every lane for it.
        is_native = self.lanes is not None and self.lanes.are_on_processor and self.problem.density.is_whole
        space = fixed_space(
            self.scheme, options.reparameterize, options.cores, None if is_native else self.lanes
        )
        search = search_for_basins(self.problem, space, guesses)
        takes_metric = options.settings.tune is None and options.settings.metric == "auto" and not self.lanes
        with single_threaded_blas():
            placement = place_chains(self.problem, search, self.positions, self.seeds, takes_metric)
        return replace(self, placement=placement, refuge=refuge_in(search))

    @property
    def recorder(self) -> Recorder:
        return recorder_for(self.problem)

    @cached_property
    def scheme(self) -> Scheme:
        return self.options.scheme_for(self.problem)

    def chain(self, index: int) -> AnyChain:
        # Spawning changes a sequence, and the same job must give the same chain again.
        seed = copy(self.seeds[index]).spawn(1)[0]
        if self.outsets:
            space, outsets = self.outsets
            return self._tempered(space.map is not None, space.numbers).start(outsets[index], seed)
        target, settings, others = self._own_parts
        start = (self.placement.starts if self.placement else self.positions)[index]
        is_loose = self.problem.starts[index % len(self.problem.starts)].is_loose.all()
        position = np.concatenate(self.scheme.divided(start))
        metric = self.placement.metrics.get(index) if self.placement else None
        return Chain(target, settings, position, seed, others, self.refuge if is_loose else None, metric)

    def restore(self, state: Mapping[str, np.ndarray]) -> AnyChain:
        if self.options.tempering:
            return self._tempered(bool(state["is_mapped"].all()), state["map_numbers"]).restore(state)
        # An earlier release moved the inputs of a black box by finite differences, and such a run goes on so.
        asked = self.options.asked if "held" in state else replace(self.options.asked, steps_by_choice=False)
        target, settings, others = self._parts(scheme_of(self.problem.density, asked))
        return Chain.restore(target, settings, state, others)

    def _tempered(self, is_mapped: bool, numbers: np.ndarray | None) -> TemperedChain:
        scheme, threads = self.scheme, max(1, self.options.cores // self.options.chains)
        space = Space(scheme, best_map(scheme, threads) if is_mapped else None, numbers, threads, self.lanes)
        if is_mapped and (
            space.map is None or space.map.n_numbers != np.size(() if numbers is None else numbers)
        ):
            raise ValueError("it moved in coordinates that this release does not have")
        return TemperedChain(
            space.plain, space.coordinates, self.options.settings, others_in(scheme, threads)
        )

    @cached_property
    def _own_parts(self) -> tuple[Target, Settings, Others | None]:
        return self._parts(self.scheme)

    def _parts(self, scheme: Scheme) -> tuple[Target, Settings, Others | None]:
        """Cores beyond one for each chain go to the long loops."""
        if scheme.density.ndim == 0:
            raise ValueError("the model's free variables are all empty, so there is nothing to sample")
        threads = max(1, self.options.cores // self.options.chains)
        density = placed_on(self.lanes, scheme.function)
        target = Target(density.ndim, density.address, partial(density.new_workspace, threads), density.cost)
        hierarchy = groups_of(scheme.moving, threads) if self.options.reparameterize else ()
        hierarchy = on_lanes(hierarchy, self.lanes) if self.lanes else hierarchy
        return target, replace(self.options.settings, hierarchy=hierarchy), others_in(scheme, threads)
