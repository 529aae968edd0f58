"""What a Problem is told of the distributions behind it: supports, locations and scales."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp import distributions
from ppl_logp.distributions import transforms
from ppl_logp.graph.walk import substitute
from ppl_logp.model.entries import Free, Imputed, Observed, PotentialEntry, Random
from ppl_logp.model.registry import Registry
from ppl_logp.problem import Support
from ppl_logp.problem.parts import Hints, LocationScale
from ppl_logp.problem.snapshot import with_graphs

_ZERO, _ONE = pt.constant(np.zeros(())), pt.constant(np.ones(()))


def support_of(registry: Registry, entry: Free) -> Support:
    transform = entry.transform
    if isinstance(entry, Imputed):
        return Support("other")
    if transform is None:
        return Support("real")
    if isinstance(transform, transforms.ZeroSumTransform):
        axes = len(transform.zerosum_axes)
        return Support("zero_sum", axes=axes) if axes == transform.ndim_supp else Support("other")
    if transform in (transforms.log, transforms.logodds):
        return Support("interval", 0.0, np.inf if transform == transforms.log else 1.0)
    if isinstance(transform, transforms.Interval) and transform.lower is not None:
        bounds = [transform.lower] if transform.upper is None else [transform.lower, transform.upper]
        if (values := registry.analysis.fixed_values(bounds, entry.label)) is not None:
            return Support("interval", values[0], np.inf if transform.upper is None else values[1])
    return Support("other")


def hints_of(registry: Registry) -> Hints | None:
    free = registry.of_kind(Free)
    if not (priors := tuple(filter(None, map(_prior_of, free)))):
        return None
    parameters = [x for entry in registry.of_kind(Random) for x in entry.inputs]
    parameters += registry.variables(PotentialEntry)
    hints = Hints(tuple(x.variable for x in free), priors, _scale_of_data(registry), tuple(parameters))
    return with_graphs(hints, lambda graphs: substitute(graphs, registry.bindings(constrained=True)))


def _scale_of_data(registry: Registry) -> TensorVariable:
    observed = registry.of_kind(Observed)
    if len(observed) != 1 or registry.of_kind(PotentialEntry):
        return _ONE
    dist = observed[0].dist
    if isinstance(dist, distributions.LogNormal):
        return dist.sigma
    return both[1] if (both := _location_and_scale(dist)) else _ONE


def _prior_of(entry: Free) -> LocationScale | None:
    dist, transform = entry.dist, entry.transform
    if isinstance(entry, Imputed):
        return None
    if isinstance(dist, distributions.LogNormal) and transform == transforms.log:
        return LocationScale(entry.name, dist.mu, dist.sigma)
    if isinstance(dist, distributions.ZeroSumNormal) and isinstance(transform, transforms.ZeroSumTransform):
        return LocationScale(entry.name, _ZERO, dist.sigma[..., *[None] * dist.event_ndim])
    if transform is not None:
        return None
    if isinstance(dist, distributions.MvNormal | distributions.MvStudentT):
        return None if dist.chol is None else LocationScale(entry.name, dist.mu, _ONE, factor=dist.chol)
    if isinstance(dist, distributions.AR) and dist.initial == 1:
        drift = dist.rho[..., 0] if dist.constant else _ZERO
        first = _location_and_scale(dist.init_dist)
        return LocationScale(entry.name, drift, dist.sigma, dist.rho[..., -1], first=first)
    if isinstance(dist, distributions.RandomWalk) and (step := _location_and_scale(dist.innovation_dist)):
        return LocationScale(entry.name, step[0], step[1], _ONE, first=_location_and_scale(dist.init_dist))
    return LocationScale(entry.name, own[0], own[1]) if (own := _location_and_scale(dist)) else None


def _location_and_scale(dist: distributions.Distribution) -> tuple[TensorVariable, ...]:
    return tuple(dist.fields[name] for name in dist.location_scale or ())
