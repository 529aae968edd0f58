"""The variables that the sampler may move in other coordinates."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp.compiler.value_grad import latents_of
from ppl_logp.hierarchy.bounded import bounded_groups, centred_normals, parents_of
from ppl_logp.hierarchy.maps import maps_of, warps_of
from ppl_logp.problem import JointDensity, Problem
from ppl_logp.problem.core import as_problem
from ppl_logp.problem.scheme import ALL_MOVED, scheme_of
from ppl_logp.samplers import Group, Linear
from ppl_logp.samplers.coordinates import Alternatives

if TYPE_CHECKING:
    from ppl_logp.compiler.xla.lanes import Lanes


def find_groups(model: Problem) -> tuple[Group, ...]:
    """The variables whose scale depends on other variables, as in `Normal(mu, tau)` or `mu + tau * z`.

    Angles and covariance factors are listed after them, since they get other coordinates too.
    """
    return groups_of(scheme_of(as_problem(model).density, ALL_MOVED).moving, threads=1)


def groups_of(density: JointDensity, threads: int) -> tuple[Group, ...]:
    """Their maps share long loops among so many threads."""

    def find() -> tuple[Group, ...]:
        roles, maps = latents_of(density.value_and_grad()).roles, partial(maps_of, density, threads)
        scaled = [
            # Nothing divides a correlated group, whose prior solves with its scales.
            (k, scales, is_divided or bool(scales & parents_of(density, k)))
            for layer in roles
            for k, scales, is_divided in zip(layer.groups, layer.scales, layer.centred, strict=True)
        ]
        centred = centred_normals(roles)
        bounded = {k: parents for k, parents in bounded_groups(density).items() if k not in centred}
        scaled = [x for x in scaled if x[0] not in bounded] + [(*x, True) for x in bounded.items()]
        warped = [(k, frozenset[int](), False) for k in warps_of(density)]
        return tuple(_group(density, *each, maps) for each in (*sorted(scaled), *warped))

    return density.cached(("groups", threads), find)


def on_lanes(groups: tuple[Group, ...], lanes: "Lanes") -> tuple[Group, ...]:
    """The same groups, whose maps have their densities on JAX's devices."""

    def moved(maps: Any) -> list[Any]:
        return [replace(x, lanes=lanes) for x in maps()]

    return tuple(replace(x, alternatives=partial(moved, x.alternatives)) for x in groups)


def _group(density: JointDensity, k: int, scales: Iterable[int], centred: bool, maps: Alternatives) -> Group:
    """Its location and its scale have no weights: only the maps know how they depend on other variables."""
    own, none = density.columns[density.free[k]], np.zeros(0, np.int64)
    zeros, columns = (
        np.zeros(own.stop - own.start),
        np.r_[none, *(density.columns[density.free[x]] for x in sorted(scales) if x < len(density.free))],
    )
    location, scale = Linear(zeros, none, none, zeros[:0]), Linear(zeros, 0 * columns, columns, 0.0 * columns)
    name, start, weights = density.free[k].name, own.start, scale.weights
    return Group(name, start, centred, location, none, scale, weights, weights, alternatives=maps)
