"""Hierarchies of positive variables and of probabilities."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ppl_logp.compiler.pipeline import Latents
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.transport.roles import Roles
from ppl_logp.compiler.transport.warps import Warp
from ppl_logp.graph.walk import among
from ppl_logp.problem import JointDensity, Support

if TYPE_CHECKING:
    from ppl_logp.compiler.transport.conjugates import Conjugate, Family

_FEW = 2  # So many elements make no funnel.


def parents_of(density: JointDensity, k: int) -> set[int]:
    """The variables that the prior of the one at position `k` reads."""
    places = density.cached("places", lambda: {x.value: j for j, x in enumerate(density.free)})
    priors = density.cached("priors", lambda: {x.normalises: x.logp for x in density.factors})
    name = density.free[k].name
    return {places[x] for x in among([priors[name]], places)} - {k} if name in priors else set()


def bounded_groups(density: JointDensity) -> dict[int, frozenset[int]]:
    """Those whose priors share unknown parameters, with these. All are given by their positions."""

    def find() -> dict[int, frozenset[int]]:
        parents = {
            k: parents_of(density, k)
            for k, x in enumerate(density.free)
            if x.support.kind in ("interval", "simplex")
        }
        children = Counter[int]()
        for k, own in parents.items():
            children.update(dict.fromkeys(own, math.prod(density.free[k].value_shape)))
        shared = {k: frozenset(x for x in own if children[x] > _FEW) for k, own in parents.items()}
        return {k: own for k, own in shared.items() if own}

    return density.cached("bounded groups", find)


def centred_normals(roles: Sequence[Roles]) -> set[int]:
    """Such as lognormals, which the layers take. A gamma's log is a group too, but no scale divides it."""
    return {
        k for layer in roles for k, is_centred in zip(layer.groups, layer.centred, strict=True) if is_centred
    }


def conjugate_warps(
    density: JointDensity, latents: Latents, warped: Collection[Node]
) -> tuple[dict[Node, Warp], Sequence[Roles]]:
    """The warps, and what they leave to the layers. A warp may read only variables that stay as they are.

    It takes the others at typical values, unless one is a parameter of its prior, which it has to follow.
    """
    from ppl_logp.compiler.transport.conjugates import find_conjugate, given_typical

    (lowered, roles), found = latents, dict[int, "Conjugate"]()
    parts, parents = lowered.parts, bounded_groups(density)

    def mapped(roles: Sequence[Roles]) -> set[int]:
        in_layers = (j for layer in roles for j in (*layer.groups, *layer.neighbours))
        return {*found, *in_layers, *(j for j, x in enumerate(parts) if x in warped)}

    groups = () if lowered.held else parents.keys() - centred_normals(roles)
    for k in sorted(groups, key=lambda k: (-parts[k].size, k)):
        left = [x for layer in roles if (x := _without(layer, k)).groups]
        if parts[k].size <= _FEW or parents[k] & mapped(left) or any(k in parents[j] for j in found):
            continue
        if warp := find_conjugate(lowered.logp, parts, parts[k], _family_of(density.free[k].support)):
            found[k], roles = warp, left
    others = [parts[j] for j in sorted(mapped(roles))]
    return {parts[k]: given_typical(warp, others) for k, warp in found.items()}, roles


def _family_of(support: Support) -> "Family":
    return "simplex" if support.kind == "simplex" else "gamma" if np.isinf(support.upper).all() else "beta"


def _without(layer: Roles, k: int) -> Roles:
    kept = [j for j, group in enumerate(layer.groups) if group != k]
    return Roles(
        tuple(layer.groups[j] for j in kept),
        tuple(x for x in layer.neighbours if x != k),
        tuple(layer.scales[j] for j in kept),
        tuple(layer.centred[j] for j in kept),
    )
