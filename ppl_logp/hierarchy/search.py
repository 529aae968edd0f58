"""From a Problem's hints to the sampler's `Group`s."""

import math
from dataclasses import replace

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorVariable

from ppl_logp.compiler.tensor.elementwise import cast
from ppl_logp.compiler.tensor.node import FLOAT, Node
from ppl_logp.compiler.tensor.shaping import reshape, stack
from ppl_logp.compiler.tensor.views import broadcast_to, constant, is_data, number_of, subscript
from ppl_logp.hierarchy.forms import Sum
from ppl_logp.hierarchy.reading import Reading
from ppl_logp.problem import JointDensity, Problem
from ppl_logp.problem.core import as_problem
from ppl_logp.problem.parts import Hints, LocationScale
from ppl_logp.samplers import Correlation, Group, Linear, Noise, Series
from ppl_logp.samplers.groups import MOST_STRANDS

# A shorter walk gets a dense map, which also suits data that read several levels at once, as a spline's do.
_LONG_CENTRED_WALK, _LONG_RUNNING_SUM = 128, 32
_VAGUE = 1e6  # A scale so wide that the first level is learned from the data alone.


def find_groups(model: Problem) -> tuple[Group, ...]:
    """The variables whose scale depends on other variables, as in `Normal(mu, tau)` or `mu + tau * z`."""
    problem = as_problem(model)
    hints = problem.hints
    return () if hints is None else problem.cached("hierarchy", lambda: _search(problem.density, hints))


def _search(density: JointDensity, hints: Hints) -> tuple[Group, ...]:
    priors, data_scale = hints.priors, hints.data_scale
    with np.errstate(all="ignore"):
        reading = Reading(density, hints)
        groups = [group for prior in priors for group in _groups(prior, reading) if group is not None]
    if not groups or (noise := _noise(data_scale, reading)) is None:
        return tuple(groups)
    # A group that is the location of others learns from them, not from the data.
    is_location = np.zeros(reading.coordinates.ndim, dtype=bool)
    for group in groups:
        is_location[group.location.columns[group.location.columns < group.start]] = True
    return tuple(
        group if is_location[group.start : group.start + group.size].any() else replace(group, noise=noise)
        for group in groups
    )


def _noise(scale: TensorVariable, reading: Reading) -> Noise | None:
    log = reading.forms[reading.nodes[scale]].log if scale in reading.nodes else None
    if log is None or log.n_terms != 1 or np.ptp(log.columns) or np.ptp(log.weights):
        return None
    return Noise(int(log.columns.flat[0]), float(log.weights.flat[0]))


def _groups(prior: LocationScale, reading: Reading) -> list[Group | None]:
    own = reading.coordinates.of[prior.name]
    if not own.size or not all(x in reading.nodes for x in prior.parameters):
        return []
    location = reading.forms[reading.nodes[prior.location]].linear
    log_scale = reading.forms[reading.nodes[prior.scale]].log
    if log_scale is None:
        return []
    if prior.persistence is not None:
        return _centred_series(prior, location, log_scale, reading)
    if location is None:
        return []
    location, log_scale = location.broadcast(own.shape), log_scale.broadcast(own.shape)
    if prior.factor is not None:
        correlation = _correlation(reading.nodes[prior.factor], own, True, reading)
        return [_group(prior, own, True, location, log_scale, reading, correlation)] if correlation else []
    if log_scale.n_terms:
        return [_group(prior, own, True, location, log_scale, reading)]
    return [] if location.n_terms else _non_centred(prior, location, log_scale, reading)


def _non_centred(
    prior: LocationScale, location: Sum, fixed_scale: Sum, reading: Reading
) -> list[Group | None]:
    own = reading.coordinates.of[prior.name]
    for factor, mixed in reading.mixings:
        if not np.isin(mixed, own).all() or own.size % len(mixed):
            continue
        for interleaved, distance in ((True, 1), (False, own.size // len(mixed))):
            is_laid_out = np.all(np.diff(mixed, axis=0) == distance)
            if is_laid_out and (correlation := _correlation(factor, own, interleaved, reading)):
                return [_group(prior, own, False, location, fixed_scale, reading, correlation)]
    log_scale = reading.scalings.log_scale(own, fixed_scale.offset)
    if own.ndim and own.shape[-1] > _LONG_RUNNING_SUM and reading.follows[own[..., 2:]].all():
        scale = log_scale or fixed_scale
        if all(np.all(x == x[..., :1, :]) for x in (scale.columns, scale.weights)):
            return [
                _group(prior, own[k], False, location[k], scale[k], reading, Series())
                for k in np.ndindex(own.shape[:-1])
            ]
    return [_group(prior, own, False, location, log_scale, reading)] if log_scale else []


def _correlation(factor: Node, own: np.ndarray, interleaved: bool, reading: Reading) -> Correlation | None:
    length = factor.shape[-1]
    if factor.ndim != 2 or is_data(factor) or not 1 < length <= MOST_STRANDS or own.size == length:
        return None
    if (formula := reading.formulas.of(factor)) is None:
        return None
    # At a point where no entry vanishes by chance.
    entries = formula(0.1 * np.cos(np.arange(reading.coordinates.ndim))).reshape(factor.shape)
    is_lower = not np.triu(np.nan_to_num(entries), 1).any()
    return Correlation(formula, length, interleaved) if is_lower else None


def _centred_series(
    prior: LocationScale, drift: Sum | None, log_scale: Sum, reading: Reading
) -> list[Group | None]:
    own = reading.coordinates.of[prior.name]
    batch, length = own.shape[:-1], own.shape[-1]
    if length == 1:
        return []
    if isinstance(prior.persistence, Constant) and not batch and length <= _LONG_CENTRED_WALK and drift:
        location = drift.broadcast((length - 1,)).plus(Sum.of(own[:-1]))
        return [_group(prior, own[1:], True, location, log_scale.broadcast((length - 1,)), reading)]
    assert prior.persistence is not None
    nodes = [broadcast_to(cast(reading.nodes[x], FLOAT), batch) for x in (prior.location, prior.persistence)]
    first_mean, first_scale = _first_level(prior, reading)
    zero, groups = Sum.constant(np.zeros(length)), []
    for k in np.ndindex(batch):
        pair = [reshape(subscript(node, *k), ()) for node in nodes]
        is_plain = pair == [constant(0.0), constant(1.0)]
        coefficients = None if is_plain else reading.formulas.of(stack(pair))
        if is_plain or coefficients:
            scale = log_scale.broadcast(batch)[k].broadcast((length,))
            scale = replace(scale, offset=np.append(np.log(first_scale), scale.offset[1:]))
            groups.append(_group(prior, own[k], True, zero, scale, reading, Series(coefficients, first_mean)))
    return groups


def _first_level(prior: LocationScale, reading: Reading) -> tuple[float, float]:
    """Its location and scale if each is one number. Any other prior is learned as if it were data."""
    numbers = [number_of(reading.nodes[x]) for x in prior.first if x in reading.nodes]
    return (numbers[0], numbers[1]) if len(numbers) == 2 and None not in numbers else (0.0, _VAGUE)


def _group(
    prior: LocationScale,
    own: np.ndarray,
    centred: bool,
    location: Sum,
    log_scale: Sum,
    reading: Reading,
    dependence: Correlation | Series | None = None,
) -> Group | None:
    coordinates = reading.coordinates
    mean, scale = _merged(location, coordinates.ndim), _merged(log_scale, coordinates.ndim)
    is_finite = all(np.isfinite(x).all() for f in (mean, scale) for x in (f.offset, f.weights))
    if not (is_finite and (dependence or len(scale.rows))):
        return None
    bends = coordinates.floor[scale.columns], coordinates.saturation[scale.columns]
    bounds = coordinates.bounds[mean.columns]
    return Group(prior.name, int(own.flat[0]), centred, mean, bounds, scale, *bends, dependence)


def _merged(total: Sum, ndim: int) -> Linear:
    """The same function, flattened, with one term for each coordinate that an element reads."""
    size = math.prod(total.offset.shape)
    keys = np.arange(size)[:, None] * ndim + total.columns.reshape(size, total.n_terms)
    keys, which = np.unique(keys.ravel(), return_inverse=True)
    weights = np.bincount(which, total.weights.ravel(), len(keys)).astype(np.float64)
    rows, columns = np.divmod(keys[weights != 0], ndim)
    return Linear(total.offset.astype(np.float64).ravel(), rows, columns, weights[weights != 0])
