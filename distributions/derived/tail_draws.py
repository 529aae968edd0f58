"""Random draws from any univariate distribution, restricted to an interval."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from ppl_logp.distributions.base import Distribution
from ppl_logp.distributions.derived.compound import rows_of
from ppl_logp.graph.evaluation import Evaluator

__all__ = ["draw_between"]

# Rejection goes on while a round accepts at least this share: the inverse of what inversion costs, in rounds.
_LEAST_YIELD = {"int64": 0.1, "float64": 0.005}
# Beyond this, float64 skips whole numbers.
_LARGEST_COUNT = 2.0**53


def draw_between(
    rng: np.random.Generator,
    base: Distribution,
    lower: Any,
    upper: Any,
    shape: tuple[int, ...],
    rounds: int,
) -> np.ndarray:
    """Draws of `base`, whose inputs are arrays aligned to `shape`, given that they lie within the bounds.

    Rejection serves most. The rest, far in a tail, come from inverting the cdf; without one, rejection goes
    on for up to `rounds` rounds.
    """
    lower, upper = (np.broadcast_to(bound, shape).ravel() for bound in (lower, upper))
    draws = base.draw(rng, shape).ravel()
    pending = np.flatnonzero((draws < lower) | (draws > upper))
    before, invertible = draws.size, True
    while pending.size:
        members = rows_of(base, shape, np.unravel_index(pending, shape))
        if invertible and (rounds <= 0 or before - pending.size < _LEAST_YIELD[base.dtype] * before):
            try:
                draws[pending] = _invert(rng, members, lower[pending], upper[pending])
                break
            except NotImplementedError:
                invertible = False
        if rounds <= 0:
            raise ValueError(
                f"{pending.size} draws of {base.label} keep falling outside the bounds: "
                "raise max_n_steps, or give the distribution a logcdf"
            )
        before, rounds = pending.size, rounds - 1
        draws[pending] = fresh = members.draw(rng, (pending.size,))
        pending = pending[(fresh < lower[pending]) | (fresh > upper[pending])]
    return draws.reshape(shape)


def _invert(
    rng: np.random.Generator, members: Distribution, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Search on the log of the nearer tail, among the counts or among the floats in their order."""
    arrays, x = members.inputs, pt.dvector("x")
    inputs = [pt.tensor(dtype=array.dtype.name, shape=(None, *array.shape[1:])) for array in arrays]
    symbolic = members.with_inputs(inputs)
    reference = Evaluator([x, *inputs], [symbolic.logcdf(x), symbolic.logccdf(x)])

    def value_at(rank: np.ndarray) -> np.ndarray:
        return rank.astype(np.float64) if members.is_discrete else _ranks(rank).view(np.float64)

    def tails(rank: np.ndarray, rows: Any = ...) -> list[np.ndarray]:
        return reference(value_at(rank), *(array[rows] for array in arrays))

    # Each draw lies above `low`, and at or below `high`.
    if members.is_discrete:
        ends = np.clip([np.ceil(lower) - 1, np.floor(upper)], -_LARGEST_COUNT, _LARGEST_COUNT)
        low, high = ends.astype(np.int64)
    else:
        low, high = _ranks(np.nextafter(lower, -np.inf)), _ranks(upper)
    (cdf_low, ccdf_low), (cdf_high, ccdf_high) = tails(low), tails(high)
    from_above = ccdf_low < cdf_high
    if not np.all(np.where(from_above, ccdf_low > ccdf_high, cdf_low < cdf_high)):
        raise ValueError(f"cannot draw from {members.label} within the bounds: it has no mass between them")
    u = rng.random(lower.shape)
    target = np.logaddexp(
        np.log(u) + np.where(from_above, ccdf_high, cdf_low),
        np.log1p(-u) + np.where(from_above, ccdf_low, cdf_high),
    )
    stride = 1
    while (rows := np.flatnonzero(low + 1 < high)).size:
        a, b, above = low[rows], high[rows], from_above[rows]
        probe = (a >> 1) + (b >> 1) + (a & b & 1)
        if members.is_discrete:  # Counts in a tail lie near its bound, so strides grow from there.
            probe = np.where(above, np.minimum(probe, a + stride), np.maximum(probe, b - stride))
            stride = min(2 * stride, int(_LARGEST_COUNT))
        cdf, ccdf = tails(probe, rows)
        reached = np.where(above, ccdf <= target[rows], cdf >= target[rows])
        low[rows], high[rows] = np.where(reached, a, probe), np.where(reached, probe, b)
    return value_at(high)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Integers in the order of the floats with these bits. The map is its own inverse."""
    bits = values.view(np.int64)
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)
