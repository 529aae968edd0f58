"""From a model's graph to the sampler's `Group`s."""

import math
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp import distributions
from ppl_logp.compiler.lowering import new_lowering
from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.node import Node, placeholder, postorder
from ppl_logp.compiler.tensor.views import data_of
from ppl_logp.distributions import transforms
from ppl_logp.hierarchy.coordinates import Coordinates
from ppl_logp.hierarchy.forms import Form, Sum, form_of
from ppl_logp.model.core import Model
from ppl_logp.model.entries import Free, Imputed, PotentialEntry, Random
from ppl_logp.model.graphs import substitute
from ppl_logp.samplers import Group, Linear

__all__ = ["find_groups"]


@dataclass(frozen=True)
class _Prior:
    """The location and the scale of a variable's unconstrained elements, or of a walk's steps."""

    entry: Free
    location: TensorVariable
    scale: TensorVariable
    is_walk: bool = False


def find_groups(model: Model) -> tuple[Group, ...]:
    """The variables whose scale depends on other variables, as in `Normal(mu, tau)` or `mu + tau * z`."""
    return model.registry.cached("hierarchy", lambda: _search(model))


def _search(model: Model) -> tuple[Group, ...]:
    priors = [prior for entry in model.free if (prior := _prior_of(entry)) is not None]
    if not priors or len(model.free) == 1:
        return ()
    coordinates = Coordinates(model)
    with np.errstate(all="ignore"):
        forms, parameters = _read_graph(model, priors, coordinates)
        scalings = _Scalings(coordinates.ndim, list(forms.values()))
        groups = (
            _group(prior, forms[location].linear, forms[scale].log, coordinates, scalings)
            for prior, location, scale in zip(priors, parameters[::2], parameters[1::2], strict=True)
        )
        return tuple(group for group in groups if group is not None)


def _prior_of(entry: Free) -> _Prior | None:
    dist, transform = entry.dist, entry.transform
    if isinstance(entry, Imputed):
        return None
    if isinstance(dist, distributions.LogNormal) and transform == transforms.log:
        return _Prior(entry, dist.mu, dist.sigma)
    if isinstance(dist, distributions.ZeroSumNormal) and isinstance(transform, transforms.ZeroSumTransform):
        return _Prior(entry, pt.constant(0.0), dist.sigma[..., *[None] * dist.event_ndim])
    is_walk = isinstance(dist, distributions.RandomWalk) and entry.variable.ndim == 1
    family = dist.fields["innovation_dist"] if is_walk else dist
    if transform is not None or family.location_scale is None:
        return None
    location, scale = (family.fields[name] for name in family.location_scale)
    return _Prior(entry, location, scale, is_walk)


def _read_graph(
    model: Model, priors: list[_Prior], coordinates: Coordinates
) -> tuple[dict[Node, Form], list[Node]]:
    """The forms of the priors' parameters and of all products, and those parameters' nodes."""
    registry = model.registry
    parameters = [tensor for prior in priors for tensor in (prior.location, prior.scale)]
    # Parameters only: a density divides by its scale too, but that is no part of the model's structure.
    others = [x for entry in registry.of_kind(Random) for x in entry.inputs]
    others += [entry.variable for entry in registry.of_kind(PotentialEntry)]
    inputs = {entry: placeholder(registry.shape(entry)) for entry in model.free}
    nodes = new_lowering().run(
        substitute(parameters + others, registry.bindings(constrained=True)),
        {entry.variable: node for entry, node in inputs.items()},
    )
    nodes = [node for node in nodes if isinstance(node, Node)]
    products = [
        node
        for node in postorder(nodes)
        if name_of(node) in ("mul", "div") and all(data_of(arg) is None for arg in node.args)
    ]
    forms = {node: coordinates.forms[entry] for entry, node in inputs.items()}
    for node in postorder(nodes[: len(parameters)] + products, forms):
        forms[node] = form_of(node, [forms[arg] for arg in node.args], coordinates.bounds > 0)
    return forms, nodes[: len(parameters)]


class _Scalings:
    """For each coordinate, the fullest scale by which the model multiplies it."""

    def __init__(self, ndim: int, forms: list[Form]) -> None:
        scaled = [(form.standard, form.log_scale) for form in forms if form.standard and form.log_scale]
        width = max((log_scale.n_terms for _, log_scale in scaled), default=0)
        self._n_terms = np.zeros(ndim, dtype=np.int64)
        self._columns, self._weights = np.zeros((ndim, width), np.int64), np.zeros((ndim, width))
        for standard, log_scale in scaled:
            self._note(standard, log_scale)

    def _note(self, standard: Sum, log_scale: Sum) -> None:
        count = log_scale.n_terms
        elements, terms = np.nonzero(standard.weights.reshape(-1, standard.n_terms))
        read = standard.columns.reshape(-1, standard.n_terms)[elements, terms]
        columns, weights = (x.reshape(-1, count)[elements] for x in (log_scale.columns, log_scale.weights))
        scaled, firsts, which = np.unique(read, return_index=True, return_inverse=True)
        # A coordinate that meets different factors in different rows is not standardised by any of them.
        if np.array_equal(columns, columns[firsts][which]) and np.array_equal(
            weights, weights[firsts][which]
        ):
            fuller = self._n_terms[scaled] < count
            scaled, firsts = scaled[fuller], firsts[fuller]
            self._n_terms[scaled] = count
            self._columns[scaled, :count], self._weights[scaled, :count] = columns[firsts], weights[firsts]

    def log_scale(self, coordinates: np.ndarray, offset: np.ndarray) -> Sum | None:
        is_scaled = self._n_terms[coordinates] > 0
        if not is_scaled.any():
            return None
        # A level without data may take any scale, and a neighbour's keeps the sampler's loops whole.
        like = np.where(is_scaled, coordinates, coordinates[is_scaled][0])
        return Sum(offset, self._columns[like], self._weights[like])


def _group(
    prior: _Prior, location: Sum | None, log_scale: Sum | None, coordinates: Coordinates, scalings: _Scalings
) -> Group | None:
    own = coordinates.of[prior.entry][1:] if prior.is_walk else coordinates.of[prior.entry]
    if location is None or log_scale is None or not own.size:
        return None
    location, log_scale = location.broadcast(own.shape), log_scale.broadcast(own.shape)
    if prior.is_walk:
        location = location.plus(Sum.of(own - 1))
    centred = bool(log_scale.n_terms)
    if not centred:
        log_scale = None if location.n_terms else scalings.log_scale(own, log_scale.offset)
    if log_scale is None:
        return None
    mean, scale = _merged(location, coordinates.ndim), _merged(log_scale, coordinates.ndim)
    if not (
        len(scale.rows) and all(np.isfinite(x).all() for f in (mean, scale) for x in (f.offset, f.weights))
    ):
        return None
    bends = coordinates.floor[scale.columns], coordinates.saturation[scale.columns]
    return Group(
        prior.entry.name, int(own.flat[0]), centred, mean, coordinates.bounds[mean.columns], scale, *bends
    )


def _merged(total: Sum, ndim: int) -> Linear:
    """The same function, flattened, with one term for each coordinate that an element reads."""
    size = math.prod(total.offset.shape)
    keys = np.arange(size)[:, None] * ndim + total.columns.reshape(size, total.n_terms)
    keys, which = np.unique(keys.ravel(), return_inverse=True)
    weights = np.bincount(which, total.weights.ravel(), len(keys)).astype(np.float64)
    rows, columns = np.divmod(keys[weights != 0], ndim)
    return Linear(total.offset.astype(np.float64).ravel(), rows, columns, weights[weights != 0])
