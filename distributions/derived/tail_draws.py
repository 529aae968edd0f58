"""Random draws from any univariate distribution, restricted to an interval."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from ppl_logp.distributions.base import Distribution
from ppl_logp.distributions.derived.compound import rows_of

__all__ = ["draw_between"]

# Rejection goes on while a round accepts at least this share. Inversion costs about a hundred rounds.
_LEAST_YIELD = 0.01


def draw_between(
    rng: np.random.Generator,
    base: Distribution,
    lower: Any,
    upper: Any,
    shape: tuple[int, ...],
    rounds: int = 10_000,
) -> np.ndarray:
    """Draws of `base`, whose inputs are arrays aligned to `shape`, given that they lie within the bounds.

    Rejection serves most. The rest, far in a tail, come from inverting the cdf; without one, rejection goes
    on for up to `rounds` rounds.
    """
    size = int(np.prod(shape))
    lower, upper = (np.broadcast_to(bound, shape).ravel() for bound in (lower, upper))
    draws = base.draw(rng, shape).ravel()
    pending = np.flatnonzero((draws < lower) | (draws > upper))
    before, invertible = size, True
    for _ in range(rounds):
        if not pending.size:
            break
        members = rows_of(base, shape, np.unravel_index(pending, shape))
        if invertible and before - pending.size < _LEAST_YIELD * before:
            try:
                draws[pending] = _invert(rng, members, lower[pending], upper[pending])
                return draws.reshape(shape)
            except NotImplementedError:
                invertible = False
        before = pending.size
        draws[pending] = fresh = members.draw(rng, (pending.size,))
        pending = pending[(fresh < lower[pending]) | (fresh > upper[pending])]
    if pending.size:
        raise ValueError(
            f"{pending.size} draws of {base.label} fell outside the bounds {rounds} times running: "
            "raise max_n_steps, or give the distribution a logcdf"
        )
    return draws.reshape(shape)


def _invert(
    rng: np.random.Generator, members: Distribution, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Bisect on the log of the nearer tail, over the floats in their order: 64 steps always suffice."""
    from ppl_logp.compiler.reference import Reference

    symbolic, x = members.with_inputs([pt.constant(v) for v in members.inputs]), pt.dvector("x")
    tails = Reference([x], [symbolic.logcdf(x), symbolic.logccdf(x)])
    if members.is_discrete:
        low, high = np.clip([np.ceil(lower) - 1, np.floor(upper)], -(2.0**53), 2.0**53).astype(np.int64)
    else:
        low, high = _ranks(lower) - 1, _ranks(upper)

    def value_at(rank: np.ndarray) -> np.ndarray:
        return rank.astype(np.float64) if members.is_discrete else _ranks(rank).view(np.float64)

    low = np.maximum(low, _ranks(np.array(-np.inf)))
    (cdf_low, ccdf_low), (cdf_high, ccdf_high) = tails(value_at(low)), tails(value_at(high))
    from_above = ccdf_low < cdf_high
    if not np.all(np.where(from_above, ccdf_low > ccdf_high, cdf_low < cdf_high)):
        raise ValueError(f"cannot draw from {members.label} within the bounds: it has no mass between them")
    u = rng.random(lower.shape)
    target = np.logaddexp(
        np.log(u) + np.where(from_above, ccdf_high, cdf_low),
        np.log1p(-u) + np.where(from_above, ccdf_low, cdf_high),
    )
    while np.any(unsettled := low + 1 < high):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        cdf, ccdf = tails(value_at(middle))
        reached = np.where(from_above, ccdf <= target, cdf >= target)
        low, high = np.where(unsettled & ~reached, middle, low), np.where(unsettled & reached, middle, high)
    return value_at(high)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Integers in the order of the floats with these bits. The map is its own inverse."""
    bits = np.asarray(values).view(np.int64)
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)
