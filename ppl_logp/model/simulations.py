"""Handing a count's own generator to the Problem, for draws that a sum over its values would make dear."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.derived.compound import has_rows, rows_of
from ppl_logp.graph.walk import among
from ppl_logp.model.entries import Entry, Free, Imputed
from ppl_logp.model.registry import Registry
from ppl_logp.problem.parts import Simulation


def simulations_of(registry: Registry, factors: Mapping[Entry, Variable]) -> dict[Entry, Simulation | None]:
    """For the discrete variables that no other factor reads."""
    unread = {x.value: x for x in registry.of_kind(Free) if x.dist.is_discrete}
    for entry, factor in factors.items():
        for value in among([factor], unread) if unread else ():
            if unread[value] is not entry:
                del unread[value]
    return {x: _simulation(registry, x) for x in unread.values()}


def _simulation(registry: Registry, entry: Free) -> Simulation | None:
    """Its inputs are the parameters of the variable's own rows, so that few gaps in many rows cost little."""
    dist, whole = entry.dist, entry.whole if isinstance(entry, Imputed) else entry
    if not (dist.is_built_in and has_rows(dist)) or dist.event_ndim:
        return None
    shape = (1, *registry.shape(whole))
    rows = entry.rows if isinstance(entry, Imputed) else np.arange(math.prod(shape))
    places = [
        np.arange(math.prod(x)).reshape(1, *x) for x in registry.analysis.shapes(dist.inputs, entry.label)
    ]
    picked = rows_of(dist.with_inputs(places)._align(len(shape)), shape, np.unravel_index(rows, shape))
    inputs = registry.in_values([x.ravel()[at] for x, at in zip(dist.inputs, picked.inputs, strict=True)])
    return Simulation(tuple(inputs), partial(_draw, picked, len(rows)))


def _draw(
    dist: Distribution, size: int, rng: np.random.Generator, values: Sequence[np.ndarray]
) -> np.ndarray:
    return dist.random(rng, values, (size,))
