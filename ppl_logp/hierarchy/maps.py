"""The transport maps that are worth offering for a density: the full one, cheaper ones, or warps alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ppl_logp.compiler.native.executable import NativeFunction
from ppl_logp.compiler.transport.roles import Roles
from ppl_logp.compiler.transport.warps import RING_WIDTH, PartialCorrelations, Ring, Sticks, Warp
from ppl_logp.compiler.value_grad import latents_of
from ppl_logp.hierarchy.bounded import conjugate_warps
from ppl_logp.problem import FreeVariable, JointDensity
from ppl_logp.samplers import Target
from ppl_logp.samplers.coordinates import Coordinates
from ppl_logp.samplers.kernels.fitting import step_cost
from ppl_logp.samplers.layout import Array
from ppl_logp.samplers.refit import DEAR

if TYPE_CHECKING:
    from ppl_logp.compiler.transport.layer import Kind
    from ppl_logp.compiler.transported import TransportedDensity
    from ppl_logp.compiler.xla.lanes import Lanes

# NUTS takes at most a thousand steps a draw, and a good map about seven. So no dearer map could repay itself.
_MOST_TIMES, _LEAST_BUDGET = 150, 3e5
_FILLED = 300  # A factor that takes more cycles for each column has filled in beyond a narrow border.
#: Each kind of layer, its map's title and handicap, and how many times dearer than a plain step the map
#: before it must be. Sparse arithmetic waits for memory, so the full map's excess is twice what is counted.
_CHOICES: list[tuple["Kind | None", str, float, float]] = [
    ("full", "full map", 1.0, 0.0),
    ("crossed", "map of crossed factors", 1.15, 1.15),
    ("staged", "map in stages", 1.15, 1.15),
    ("cheap", "cheaper map", 2.0, DEAR),
    (None, "no map", 3.0, DEAR),
]


@dataclass(frozen=True, eq=False)
class Map:
    """A `Reparameterization` for the sampler."""

    title: str
    handicap: float
    cost: float
    transported: "TransportedDensity"
    density: JointDensity
    threads: int = 1
    lanes: "Lanes | None" = None

    @property
    def n_numbers(self) -> int:
        return self.transported.n_numbers

    @property
    def is_rowwise(self) -> bool:
        return any(x.is_rowwise for x in self.transported.map.layers)

    @property
    def ndim(self) -> int:
        return sum(x.size for x in self.transported.map.position)

    @property
    def log_volume(self) -> float:
        """By how much the integral of its density exceeds the model's, in logs.

        The standard normals that it adds or leaves out lack their constants, and so do the rings.
        """
        warps = self.transported.map.warps
        rings = sum(part.size for part, warp in warps.items() if isinstance(warp, Ring))
        return (self.ndim - self.density.ndim) * math.log(2 * math.pi) / 2 + rings * math.log(RING_WIDTH)

    @property
    def owners(self) -> list[tuple[list[FreeVariable], int]]:
        """For each stretch of a position, the variables that it stands for, and its length."""
        transport = self.transported.map
        named = dict(zip(transport.parts, self.density.free, strict=True))
        parts = [
            *([x] for x in transport.kept),
            *(x.latents for x in transport.layers[transport.n_exact :]),
            [],
        ]
        return [([named[x] for x in own], at.size) for own, at in zip(parts, transport.position, strict=True)]

    def learn(self, draws: Array, for_a_normal: bool = False) -> Array | None:
        return self.transported.learn(draws, for_a_normal)

    def _target(self, function: NativeFunction) -> Target:
        code, new_workspace = function.executable, partial(function.new_workspace, self.threads)
        return Target(function.size, code.code.address, new_workspace, code.cost)

    def coordinates(self, numbers: Array) -> Coordinates:
        transported, transport = self.transported, self.transported.map
        target, forward = map(self._target, (transported.density(numbers), transported.forward(numbers)))
        if self.lanes:
            batched = self.lanes.function(transported.density(numbers))
            target = replace(target, address=batched.address, new_workspace=batched.new_workspace)
        if transport.position != [*transport.kept, transport.spare]:
            inverse = self._target(transported.inverse(numbers))
            return Coordinates(target, forward, inverse, self, numbers, transport.standardised)
        is_kept = np.repeat([x in transport.kept for x in transport.parts], [x.size for x in transport.parts])
        return Coordinates(target, forward, np.flatnonzero(is_kept), self, numbers)

    def data_shares(self, numbers: Array, point: Array) -> dict[str, Array]:
        shares, (lowered, roles) = (
            self.transported.data_shares(numbers, point),
            latents_of(self.density.value_and_grad()),
        )
        groups = {self.density.free[k].name: lowered.parts[k] for layer in roles for k in layer.groups}
        return {name: shares[part].ravel() for name, part in groups.items() if part in shares}

    def describe(self) -> list[str]:
        transport = self.transported.map
        names = {part: repr(x.name) for part, x in zip(transport.parts, self.density.free, strict=True)}
        lines = [f"  {self.title}, about {self.cost:,.0f} cycles a gradient:"]
        for k, layer in enumerate(transport.layers):
            how = (
                "are integrated out and drawn back"
                if k < transport.n_exact
                else "move with a learned stand-in"
            )
            lines.append(f"    {', '.join(names[x] for x in layer.latents)} {how}: {layer.description}")
        return lines + [
            f"    {names[part]} moves {warp.description}" for part, warp in transport.warps.items()
        ]


def warps_of(density: JointDensity) -> dict[int, Warp]:
    """By the variable's position."""
    warps: dict[int, Warp] = {}
    for k, x in enumerate(density.free):
        if x.support.kind == "angle" and all(x.value_shape):
            warps[k] = Ring()
        elif x.support.kind == "cholesky" and len(x.support.layout) > 1 and all(x.value_shape):
            warps[k] = PartialCorrelations(x.support.layout)
        elif x.support.kind == "sticks" and all(x.value_shape):
            warps[k] = Sticks(x.value_shape[-1])
    return warps


def warped(density: JointDensity) -> Target:
    """The density under its warps alone, which are those that every map applies."""
    from ppl_logp.compiler.transport.map import TransportMap
    from ppl_logp.compiler.transported import TransportedDensity

    plain = density.value_and_grad()
    if not (warps := warps_of(density)):
        return Target(plain.ndim, plain.address, plain.new_workspace, plain.cost)
    lowered, _ = latents_of(plain)
    transport = TransportMap(lowered.parts, [], {lowered.parts[k]: x for k, x in warps.items()})
    return (
        Map("", 1.0, plain.cost, TransportedDensity(lowered, transport), density)
        .coordinates(np.zeros(0))
        .target
    )


def maps_of(density: JointDensity, threads: int = 1) -> Sequence[Map]:
    return [replace(x, threads=threads) for x in density.cached("maps", partial(_build, density))]


def _may_cross(roles: Roles, dearer: Sequence[Map]) -> bool:
    """Reading a layer takes long, so this rules out what it can from the full map."""
    if not dearer or not (transport := dearer[0].transported.map).layers:
        return True
    first = transport.layers[0]
    return first.may_cross and (len(roles.groups) > 1 or transport.cost > _FILLED * first.size)


def _may_stage(dearer: Sequence[Map]) -> bool:
    """With none, the full map was too costly to read."""
    return not dearer or any(x.is_bilinear for x in dearer[-1].transported.map.layers[:1])


def _build(density: JointDensity) -> list[Map]:
    if not density.is_whole:
        return []
    # These import SciPy's sparse matrices, for which a model with no groups should not wait.
    from ppl_logp.compiler.transport.map import TransportMap, make_layers
    from ppl_logp.compiler.transported import TransportedDensity

    plain, maps = density.value_and_grad(), list[Map]()
    (lowered, roles), step = latents_of(plain), plain.cost + step_cost(plain.ndim)
    warps, budget = (
        {lowered.parts[k]: x for k, x in warps_of(density).items()},
        _MOST_TIMES * step + _LEAST_BUDGET,
    )
    conjugates, roles = conjugate_warps(density, latents_of(plain), warps)
    warps |= conjugates
    for kind, title, handicap, least in _CHOICES:
        if maps and maps[-1].cost < least * step:
            break
        if kind == "crossed" and not (roles and _may_cross(roles[0], maps)):
            continue
        if kind == "staged" and not _may_stage(maps):
            continue
        layers = make_layers(lowered.logp, lowered.parts, roles, budget, kind) if kind else []
        if not (layers if kind else warps) or (kind == "crossed" and not any(x.priors for x in layers)):
            continue
        transport = TransportMap(lowered.parts, layers, warps)
        cost = plain.cost + transport.cost
        if cost < (maps[-1].cost / min(2.0, handicap) if maps else 2 * budget):
            maps.append(Map(title, handicap, cost, TransportedDensity(lowered, transport), density))
    return maps
