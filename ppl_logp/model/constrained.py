"""Prior draws of a variable whose transform reaches only part of its distribution's support.

The sampler's density is the distribution's, cut off outside the transform's range and not normalised again.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeGuard

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, equal_computations
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from ppl_logp import compiler
from ppl_logp.distributions import CustomDist, Distribution
from ppl_logp.distributions.derived.algebra.distribution import Derived
from ppl_logp.distributions.transforms import ChainedTransform, Interval, Ordered, Transform
from ppl_logp.distributions.transforms.scalar import Log, LogExpM1, LogOdds
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.messages import list_names, warn
from ppl_logp.model.entries import Entry, Free, Imputed, Random
from ppl_logp.model.prior_samplers import LEAST_YIELD, by_hmc, by_rejection, in_order

#: An array for each of an entry's `reads`, with a leading axis of draws or of length 1.
Inputs = Sequence[np.ndarray]
_RANGES: dict[type, Any] = {Log: Interval(0.0), LogExpM1: Interval(0.0), LogOdds: Interval(0.0, 1.0)}


def is_constrained(entry: Entry) -> TypeGuard[Free]:
    """Whether the entry has a transform that is not known to cover its support."""
    if not isinstance(entry, Free) or isinstance(entry, Imputed) or entry.transform is None:
        return False
    (step, *more), default = entry.transform.steps, entry.dist.default_transform()
    if more or step == default:
        return bool(more)
    own, whole = _RANGES.get(type(step), step), _RANGES.get(type(default), default)
    if isinstance(own, Interval) and isinstance(whole, Interval):  # Equal bounds may be different tensors.
        is_alike = (own.lower is None, own.upper is None) == (whole.lower is None, whole.upper is None)
        return not (is_alike and equal_computations(own.inputs, whole.inputs))
    return True


def _transform(entry: Free) -> Any:
    assert entry.transform is not None
    return entry.transform


def reaches(transform: Transform, x: TensorVariable) -> TensorVariable:
    """Which blocks of `x` lie in the transform's range or on its edge."""
    u, axes = transform.forward(x), tuple(range(-transform.ndim_supp, 0))
    back = transform.backward(u)
    # The slack admits numbers that were held in single precision, and the transform's own rounding.
    slack = 1e-6 * (abs(x) + abs(x).mean(axes, keepdims=True)) + abs(transform.backward(u + 1e-12) - back)
    return (abs(back - x) <= slack).all(axes)


def _each(entry: Free, function: Callable[..., Any], values: np.ndarray, inputs: Inputs) -> np.ndarray:
    """A function of the entry's transform, applied to each draw with that draw's bounds."""
    x, bounds = pt.tensor(dtype="float64", shape=values.shape[1:]), inputs[len(entry.inputs) :]
    arrays = {bound: b if len(b) > 1 else b[0] for bound, b in zip(entry.bounds, bounds, strict=True)}
    constants = {key: pt.constant(array, dtype="float64") for key, array in (arrays | {x: values}).items()}
    return evaluate(vectorize_graph([function(x)], constants))[0]


def _has_independent_elements(dist: Distribution) -> bool:
    """A user's own density may tie its elements together, or treat each in its own way."""
    is_plain = not dist.event_ndim and not isinstance(dist, CustomDist | Derived)
    return is_plain and all(_has_independent_elements(part) for _, part in dist._components())


def _is_ordered_elementwise(entry: Free) -> bool:
    *before, last = _transform(entry).steps
    is_ordered = isinstance(last, Ordered) and not any(step.ndim_supp for step in before)
    return is_ordered and _has_independent_elements(entry.dist)


def sorted_for(entry: Free, values: np.ndarray) -> np.ndarray:
    *before, last = _transform(entry).steps
    if not isinstance(last, Ordered):
        return values
    # log(upper - x) falls as x rises.
    reversals = sum(isinstance(step, Interval) and step.lower is None for step in before)
    return np.sort(values)[..., :: 1 if last.ascending != bool(reversals % 2) else -1]


def is_exchangeable(entry: Free, inputs: Inputs, ndim: int) -> bool:
    """Whether every order of the elements is as likely as any other."""
    if not _is_ordered_elementwise(entry):
        return False
    parameters = entry.dist.with_inputs(inputs)._align(ndim).inputs
    columns = [np.moveaxis(x, ndim - 1, -1) for x in parameters]
    return all((x == x[..., :1]).all() for x in [*columns, *inputs[len(parameters) :]] if x.ndim > 1)


def propose(
    entry: Free, rng: np.random.Generator, inputs: Inputs, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Draws of the distribution, and which events the transform reaches: those follow the prior."""
    values = entry.dist.random(rng, inputs[: len(entry.inputs)], shape)
    if is_exchangeable(entry, inputs, len(shape)):
        values = sorted_for(entry, values)
    reached = _each(entry, partial(reaches, transform := _transform(entry)), values, inputs)
    if reached.any() and transform.unconstrained_shape(shape) != shape:
        # A draw can fall within the slack of an equality by chance.
        exact = _each(entry, lambda x: transform.backward(transform.forward(x)), values, inputs)
        values = np.where(np.isfinite(exact), exact, values)
    joint = len(shape) - entry.dist.event_ndim if not isinstance(entry.dist, CustomDist | Derived) else 1
    return values, reached.all(tuple(range(joint, reached.ndim)))


def warn_of_parents(entries: Sequence[Entry]) -> None:
    warn(
        f"The parents of {list_names(x.name for x in entries)} are drawn with no regard to its transform. "
        "A fit favours those under which the constraint is likelier: "
        "ppl.sample, without the observations, shows that prior."
    )


def draw_variable(
    entry: Random, rng: np.random.Generator, inputs: Inputs, shape: tuple[int, ...]
) -> np.ndarray:
    """Draws of shape `shape`, given the parents. Exact methods come first, and HMC takes what they leave."""
    if not is_constrained(entry) or not math.prod(shape):
        return entry.dist.random(rng, inputs[: len(entry.inputs)], shape)

    def at(rows: np.ndarray) -> list[np.ndarray]:
        return [x[rows] if len(x) > 1 else x for x in inputs]

    def proposal(rows: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        values, reached = propose(entry, rng, at(rows), (len(rows), *shape[1:]))
        return [values], reached

    has_grid = _is_ordered_elementwise(entry) and _is_one_vector(entry, inputs)
    (values,), pending = by_rejection(proposal, shape[0], 0.05 if has_grid else LEAST_YIELD)
    if has_grid and pending.any() and (drawn := _on_grid(entry, rng, inputs, shape)) is not None:
        return drawn
    if len(rows := np.flatnonzero(pending.reshape(shape[0], -1).any(axis=1))):
        rows = np.resize(rows, max(len(rows), 32))  # Fewer chains could not show whether they mix.
        values[rows] = _by_hmc(entry, rng, at(rows), sorted_for(entry, values[rows]))
    return values


def _is_one_vector(entry: Free, inputs: Inputs) -> bool:
    """Whether all the draws, and all the vectors within each, have the same parameters."""
    is_shared = all(len(x) == 1 for x in inputs) and all(x.ndim <= 1 for x in entry.bounds)
    return is_shared and len(entry.dist._implied_batch_shape()) <= 1


def _on_grid(entry: Free, rng: np.random.Generator, inputs: Inputs, shape: tuple[int, ...]) -> Any:
    """Ordered draws of independent elements. The order holds on the scale that the other steps give."""
    (*before, last), length, count = _transform(entry).steps, shape[-1], math.prod(shape[:-1])
    givens = {x: value[0] for x, value in zip(entry.reads, inputs, strict=True)}
    scale, y = ChainedTransform(before) if before else None, pt.tensor(dtype="float64", shape=(None, length))
    rising = slice(None, None, 1 if last.ascending else -1)

    def run(output: Any, values: np.ndarray) -> np.ndarray:
        return evaluate([output], givens | {y: np.broadcast_to(values, (len(values), length))})[0]

    density = entry.dist.transformed_logp(y, scale)
    seeds = entry.dist.random(rng, inputs[: len(entry.inputs)], (1 + 2000 // length, length))
    seeds = run(scale.forward(y) if scale else y, seeds)
    lowest = 0.0 if last.positive else -np.inf
    drawn = in_order(lambda grid: run(density, grid[:, None])[:, rising].T, seeds, lowest, count, rng)
    return None if drawn is None else run(scale.backward(y) if scale else y, drawn[:, rising]).reshape(shape)


def _by_hmc(entry: Free, rng: np.random.Generator, inputs: Inputs, starts: np.ndarray) -> np.ndarray:
    start = _each(entry, _transform(entry).forward, starts, inputs)
    varying = {x: value for x, value in zip(entry.reads, inputs, strict=True) if not isinstance(x, Constant)}
    arrays = [np.repeat(x, len(starts) // len(x), axis=0) for x in varying.values()]
    factor = entry.factor(jacobian=True)
    outputs = [factor, pytensor.grad(factor.sum(), entry.value, disconnected_inputs="ignore")]
    density = compiler.batched_function([entry.value, *varying], outputs)
    u, has_mixed = by_hmc(lambda u: density(u, *arrays), np.where(np.isfinite(start), start, 0.0), rng)
    if not np.isfinite(density(u, *arrays)[0]).all():
        raise ValueError(f"cannot draw from {entry.label}: no value that its transform allows was found")
    if not has_mixed:
        warn(f"The prior draws of {entry.label} come from Markov chains that mix poorly, and may be off.")
    return _each(entry, _transform(entry).backward, u, inputs)
