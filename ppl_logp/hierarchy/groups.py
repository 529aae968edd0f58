"""The variables that the sampler may move in other coordinates."""

import math
from functools import partial

import numpy as np

from ppl_logp.compiler.value_grad import latents_of
from ppl_logp.hierarchy.maps import maps_of, warps_of
from ppl_logp.problem import JointDensity, Problem
from ppl_logp.problem.core import as_problem
from ppl_logp.samplers import Group, Linear


def find_groups(model: Problem) -> tuple[Group, ...]:
    """The variables whose scale depends on other variables, as in `Normal(mu, tau)` or `mu + tau * z`.

    Angles and covariance factors are listed after them, since they get other coordinates too.
    """
    return groups_of(as_problem(model).density, threads=1)


def groups_of(density: JointDensity, threads: int) -> tuple[Group, ...]:
    def find() -> tuple[Group, ...]:
        roles, places = latents_of(density.value_and_grad()).roles, list(density.columns.values())
        found = {
            k: x for layer in roles for k, *x in zip(layer.groups, layer.scales, layer.centred, strict=True)
        }
        none, maps = np.zeros(0, np.int64), partial(maps_of, density, threads)
        groups = []
        for k, (scales, centred) in (
            dict(sorted(found.items())) | dict.fromkeys(warps_of(density), ((), False))
        ).items():
            zeros = np.broadcast_to(0.0, math.prod(density.free[k].value_shape))
            columns = np.concatenate(
                [none, *(np.arange(places[x].start, places[x].stop) for x in sorted(scales))]
            )
            location, scale = (
                Linear(zeros, none, none, zeros[:0]),
                Linear(zeros, 0 * columns, columns, 0.0 * columns),
            )
            name, start = density.free[k].name, places[k].start
            groups.append(
                Group(
                    name,
                    start,
                    centred,
                    location,
                    none,
                    scale,
                    scale.weights,
                    scale.weights,
                    alternatives=maps,
                )
            )
        return tuple(groups)

    return density.cached(("groups", threads), find)
