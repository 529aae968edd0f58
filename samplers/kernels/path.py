"""The densities `reference^(1 - beta) * target^beta`, and mixtures of normals.

A *particle* is a row of numbers: its position, the reference's and the target's gradients, each `stride`
long, and then the numbers that `LOG_REFERENCE` and its neighbours name.
"""

import ctypes
import math
from ctypes import c_double, c_int64

from ppl_logp.samplers.kernels.integrator import mix
from ppl_logp.samplers.kernels.lanes import full, load, store
from ppl_logp.samplers.kernels.linear import add_multiple, multiply, squared_norm
from ppl_logp.samplers.kernels.memory import Record, Vector, call_target, copy, distance, shift
from ppl_logp.samplers.kernels.random import fill_normal, uniform
from ppl_logp.samplers.layout import (
    DIAGONAL,
    LANES,
    Doubles,
    NativeChain,
    NativeFunction,
    NativeMetric,
    fields,
    pointer_to,
)

#: `LEG` says whose reference the particle was last scored by, and `ORIGIN` serves to count round trips.
LOG_REFERENCE, LOG_TARGET, LEG, ORIGIN = range(4)
#: The columns of a rung's tallies. `REJECTED` is of swaps with the next rung, as are the logs of two sums.
MOVES, JUMPS, LANDED, SWAPS, REJECTED, FROM_HOT, FROM_COLD, N_TALLIES = range(8)


class NativeNormal(ctypes.Structure):
    """`log_height` is the log density at the mean, times the weight."""

    _fields_ = fields((Doubles, "mean"), (c_double, "weight log_height"), (NativeMetric, "metric inverse"))


class NativeMixture(ctypes.Structure):
    _fields_ = fields((c_int64, "n_parts"), (pointer_to(NativeNormal), "parts"))


class Rung(ctypes.Structure):
    """One density of the path. Its `guide` proposes jumps, and gives each region a metric and a step size.

    A move glides by Hamiltonian steps, then jumps, each with its chance. A `leg` has one reference.
    """

    _fields_ = fields(
        (c_int64, "leg max_depth"),
        (c_double, "beta glide_chance jump_chance target_accept"),
        (Doubles, "steps tallies"),
        (NativeMixture, "guide"),
    )


class NativePath(ctypes.Structure):
    """The reference is the `prior` if that has an address. `trials` has a particle for each tree point."""

    _fields_ = fields(
        (c_int64, "width n_rungs centre rung scans done wanted run_length repeats"),
        (c_double, "gain"),
        (Doubles, "particles trials moving proposed offset white pull terms kept trips"),
        (pointer_to(NativeChain), "chain"),
        (pointer_to(Rung), "rungs"),
        (pointer_to(NativeMixture), "references"),
        (NativeFunction, "target prior"),
    )


def notes(path: Record, particle: Vector) -> Vector:
    return shift(particle, 3 * path.chain.stride)


def tempered(position: Vector, slope: Vector, path: Record) -> float:
    """The present rung's density, as a target. The position must be that of one of the chain's points."""
    stride, rung = path.chain.stride, path.rungs[path.rung]
    trial = shift(path.trials, distance(path.chain.points[0].position, position) // (3 * stride) * path.width)
    copy(position, trial, stride)
    score(path, rung.leg, trial)
    blend_slopes(path, rung.beta, trial, slope)
    return blend(path, rung.beta, trial)


def blend(path: Record, beta: float, particle: Vector) -> float:
    own = notes(path, particle)
    if own[LOG_TARGET] == -math.inf:
        return -math.inf
    return (1.0 - beta) * own[LOG_REFERENCE] + beta * own[LOG_TARGET]


def blend_slopes(path: Record, beta: float, particle: Vector, out: Vector) -> None:
    stride = path.chain.stride
    for i in range(0, stride, LANES):
        store(out, i, load(particle, stride + i) * (1.0 - beta) + load(particle, 2 * stride + i) * beta)


def score(path: Record, leg: int, particle: Vector) -> None:
    """Fill in all that follows from its position. What is not finite makes the target's density zero."""
    chain, own = path.chain, notes(path, particle)
    score_by_reference(path, leg, particle)
    logp = own[LOG_REFERENCE]
    if math.isfinite(logp):
        logp = call_target(
            path.target.address, particle, shift(particle, 2 * chain.stride), path.target.workspace
        )
    chain.met_nan |= math.isnan(logp)
    is_finite = math.isfinite(logp + squared_norm(shift(particle, chain.stride), 2 * chain.stride))
    own[LOG_TARGET] = logp if is_finite else -math.inf


def score_by_reference(path: Record, leg: int, particle: Vector) -> None:
    stride, own = path.chain.stride, notes(path, particle)
    slope, own[LEG] = shift(particle, stride), float(leg)
    if path.prior.address != 0:
        own[LOG_REFERENCE] = call_target(path.prior.address, particle, slope, path.prior.workspace)
        return
    mixture = path.references[leg]
    own[LOG_REFERENCE] = weigh_parts(path, mixture, particle)
    for i in range(0, stride, LANES):
        store(slope, i, full(0.0))
    for k in range(mixture.n_parts):
        if path.terms[k] > 1e-18:
            part = mixture.parts[k]
            _whiten(path, part, particle)
            _apply(path, part.inverse, path.white, path.pull)
            multiply(path.pull, part.inverse.scale, path.pull, stride)
            add_multiple(slope, -path.terms[k], path.pull, slope, stride)


def _apply(path: Record, metric: Record, vector: Vector, out: Vector) -> None:
    if metric.kind == DIAGONAL:
        copy(vector, out, path.chain.stride)
    else:
        mix(metric, vector, out, path.chain.stride)


def _whiten(path: Record, part: Record, position: Vector) -> None:
    add_multiple(position, -1.0, part.mean, path.offset, path.chain.stride)
    multiply(path.offset, part.inverse.scale, path.offset, path.chain.stride)
    _apply(path, part.inverse, path.offset, path.white)


def weigh_parts(path: Record, mixture: Record, position: Vector) -> float:
    """The mixture's log density. It leaves in `terms` each part's share of it."""
    terms, top, total = path.terms, -math.inf, 0.0
    for k in range(mixture.n_parts):
        _whiten(path, mixture.parts[k], position)
        terms[k] = mixture.parts[k].log_height - 0.5 * squared_norm(path.white, path.chain.stride)
        top = max(top, terms[k])
    for k in range(mixture.n_parts):
        terms[k] = math.exp(terms[k] - top)
        total += terms[k]
    for k in range(mixture.n_parts):
        terms[k] /= total
    return top + math.log(total)


def pick_part(path: Record, mixture: Record) -> int:
    """By the shares in `terms`."""
    left, k = uniform(path.chain.random), 0
    while k + 1 < mixture.n_parts and left >= path.terms[k]:
        left, k = left - path.terms[k], k + 1
    return k


def draw_from(path: Record, mixture: Record, position: Vector) -> None:
    chain = path.chain
    for k in range(mixture.n_parts):
        path.terms[k] = mixture.parts[k].weight
    part = mixture.parts[pick_part(path, mixture)]
    fill_normal(chain.random, chain.ziggurat, chain.momentum, chain.ndim)
    _apply(path, part.metric, chain.momentum, position)
    multiply(position, part.metric.scale, position, chain.stride)
    add_multiple(position, 1.0, part.mean, position, chain.stride)
