"""How particles move on a Problem: by gradients, under a transport map if it has one, or without them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
import pytensor.tensor as pt

from ppl_logp import compiler
from ppl_logp.compiler.functions import call_padded
from ppl_logp.graph.walk import among
from ppl_logp.hierarchy.maps import warped
from ppl_logp.inference.modes import MODEST, Guesses, notable_basins, search_for_basins
from ppl_logp.inference.outset import learned_space
from ppl_logp.inference.space import Space, fixed_space
from ppl_logp.ops.simulation import simulating_with
from ppl_logp.ops.variadic import sum_factors
from ppl_logp.problem import Factor, FreeVariable, JointDensity, Problem, Start
from ppl_logp.problem.scheme import ALL_MOVED, scheme_of, simulated_in
from ppl_logp.samplers import Target
from ppl_logp.samplers.basins import Basin
from ppl_logp.samplers.population import GlidingPopulation, Population
from ppl_logp.samplers.walkers import WalkingPopulation

# Rows of one call. A block of a slow simulator delays Ctrl-C, and its spare rows are wasted.
_BLOCK, _SIMULATED_BLOCK = 500, 25


class Route(Protocol):
    @property
    def log_excess(self) -> float:
        """What a population's log evidence has beyond the model's."""

    def population(self, seed: np.random.SeedSequence, threshold: float) -> Population: ...

    def enter(self, wholes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Particles, from flat draws of the prior."""

    def leave(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        """The particles as flat points, or None if rounding has spoilt their density."""


def _is_prior(factor: Factor) -> bool:
    return factor.role in ("prior", "jacobian")


def prior_in(density: JointDensity) -> JointDensity:
    factors = tuple(filter(_is_prior, density.factors))
    return density.cached("prior", lambda: JointDensity(density.free, factors, density.summation))


def route_for(problem: Problem, guesses: Guesses, reparameterize: bool) -> Route:
    """The prior, and no initial value, says where to look for basins."""
    density = problem.density
    if (
        simulated_in(density)
        or scheme_of(density).n_sliced
        or (scheme := scheme_of(density, ALL_MOVED)).n_held
    ):
        return density.cached("walking", lambda: _Walking(density))
    known = guesses()
    middle = np.nan_to_num(np.sort(known, axis=0)[len(known) // 2], posinf=0, neginf=0)
    neutral = replace(problem, starts=(Start(middle, np.ones(len(middle), bool)),))
    search = search_for_basins(neutral, space := fixed_space(scheme, reparameterize), guesses, MODEST)
    # A stand-in that is fitted to one mode would hide the others.
    if reparameterize and len(notable_basins(search)) < 2 and np.isfinite(np.append(*scheme(middle))).all():
        space = density.cached("learned for SMC", lambda: learned_space(search, middle) or (space,))[0]
    if space.map is not None and (prior := density.cached("mapped prior", partial(_mapped_prior, space))):
        return _Gliding(space, prior, notable_basins(search))
    search = search_for_basins(neutral, Space(scheme), guesses, MODEST)
    return _Gliding(
        search.space, Space(scheme_of(prior_in(density), ALL_MOVED)).plain, notable_basins(search)
    )


def _mapped_prior(space: Space) -> Target | None:
    """The prior of the variables that the map keeps, and standard normals, if that prior stands alone."""
    assert space.map is not None
    density, transport = space.scheme.density, space.map.transported.map
    moving = dict(zip(transport.parts, space.scheme.moving.free, strict=False))
    kept = [x for part, x in moving.items() if part in transport.kept and part not in transport.conjugates]
    others = {x.value: x.name for x in density.free if x not in kept}
    factors = []
    for factor in filter(_is_prior, density.factors):
        if factor.normalises in others.values():
            continue
        if among([factor.logp], others):
            return None
        factors.append(factor)

    def normals(size: int) -> FreeVariable:
        value = pt.tensor(f"standardised {len(factors)}", shape=(size,), dtype="float64")
        factors.append(Factor("standard normals", -0.5 * (value**2 + math.log(math.tau)), "prior"))
        return FreeVariable.real(value)

    places = zip(transport.kept, transport.position, strict=False)
    free = [moving[x] if moving[x] in kept else normals(at.size) for x, at in places if x in moving]
    free.append(normals(space.target.ndim - space.n_kept))
    return warped(JointDensity(tuple(free), tuple(factors)))


@dataclass(frozen=True)
class _Gliding:
    space: Space
    prior: Target
    basins: Sequence[Basin]

    @property
    def log_excess(self) -> float:
        return 0.0 if self.space.map is None else self.space.log_excess

    def population(self, seed: np.random.SeedSequence, threshold: float) -> Population:
        assert self.prior.ndim == self.space.target.ndim
        return GlidingPopulation(
            self.space.target, self.prior, self.basins if len(self.basins) > 1 else (), seed, threshold
        )

    def enter(self, wholes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        positions = self.space.positions(self.space.moved_in(wholes), rng).copy()
        is_standard = self.space.is_standard
        positions[:, is_standard] = rng.standard_normal((len(positions), is_standard.sum()))
        return positions

    def leave(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        if self.space.is_sound(positions[:: 1 + len(positions) // 100]).mean() < 0.98:
            return None
        return self.space.wholes(self.space.points(positions, rng), rng)


class _Walking:
    """Every variable is in the particle, labels too."""

    log_excess = 0.0

    def __init__(self, density: JointDensity) -> None:
        self._density, prior = density, prior_in(density)
        self._prior = self._summed(prior.factors, _BLOCK)
        rest = [x for x in density.factors if not _is_prior(x)]
        self._likelihood = self._summed(rest, _SIMULATED_BLOCK if simulated_in(density) else _BLOCK)
        self._bounds = np.outer([-1, 1], np.full(density.ndim, np.inf))
        self._is_label = np.zeros(density.ndim, bool)
        for k, (x, at) in enumerate(density.columns.items()):
            if x.is_discrete and at.stop > at.start and (marginal := scheme_of(prior, ALL_MOVED).marginal):
                span, self._is_label[at] = marginal.range_of(k), True
                self._bounds[:, at] = span.lower, span.upper

    def _summed(
        self, factors: Sequence[Factor], block: int
    ) -> Callable[[np.ndarray, Population], np.ndarray]:
        density, inputs = self._density, [x.value for x in self._density.free]
        total = sum_factors([x.logp for x in factors], density.summation) if factors else pt.zeros(())
        function = compiler.batched_function(inputs, [total])

        def at_rows(rows: np.ndarray, population: Population) -> np.ndarray:
            logps = np.full(len(rows), -np.inf)
            with simulating_with(population.rng):
                for first in range(0, len(rows), block):
                    if not population.interrupted:
                        values = list(density.unflatten(rows[first : first + block]).values())
                        [logps[first : first + block]] = call_padded(function, values, block)
            return np.where(np.isfinite(logps), logps, -np.inf)

        return at_rows

    def population(self, seed: np.random.SeedSequence, threshold: float) -> Population:
        return WalkingPopulation(self._prior, self._likelihood, self._is_label, self._bounds, seed, threshold)

    def enter(self, wholes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return wholes

    def leave(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return positions
