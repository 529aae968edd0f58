"""Finding the parameters of a prior from an interval that should hold most of it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from ppl_logp.compiler import function
from ppl_logp.messages import refuse_options, warn

_HOW = ("method", "options", "tol")  # They steer PyMC's optimizer.
_TOLERANCE = 0.01  # In probability. A prior is not known better than this.


def find_constrained_prior(
    distribution: Any,
    lower: float,
    upper: float,
    init_guess: Mapping[str, float],
    mass: float = 0.95,
    fixed_params: Mapping[str, Any] | None = None,
    mass_below_lower: float | None = None,
    **how: Any,
) -> dict[str, Any]:
    """Parameters that put `mass` between `lower` and `upper`, and if they can `mass_below_lower` below.

    That is by default half of the rest. The search varies the parameters in `init_guess`, and the result has
    `fixed_params` too. `distribution` is a family, such as `Gamma`.
    """
    from scipy import optimize, special

    refuse_options(find_constrained_prior, {k: x for k, x in how.items() if k not in _HOW}, {})
    if not init_guess:
        raise ValueError("init_guess is empty, so there is no parameter to find")
    search = partial(optimize.least_squares, xtol=1e-12, ftol=1e-12, gtol=1e-12, x_scale="jac")
    below = (1 - mass) / 2 if mass_below_lower is None else mass_below_lower
    if not (lower < upper and 0 < mass < 1 and 0 <= below <= 1 - mass + 1e-12):
        raise ValueError(
            f"find_constrained_prior needs lower < upper, and masses that add up to at most 1, but has "
            f"lower={lower}, upper={upper}, mass={mass} and mass_below_lower={below:g}"
        )
    fixed, guess = dict(fixed_params or {}), np.array(list(init_guess.values()), float)
    label = distribution.dist(**init_guess, **fixed).name
    x = pt.tensor("parameters", shape=guess.shape, dtype="float64")
    prior = distribution.dist(**{name: x[k] for k, name in enumerate(init_guess)}, **fixed)
    ends = pt.constant(np.array([lower, upper], float))
    log_odds = function([x], prior.logcdf(ends) - prior.logccdf(ends))
    wanted = special.logit([below, min(below + mass, 1.0)])

    def misses(point: np.ndarray, weight: float) -> list[float]:
        low, high = special.expit(log_odds(point))
        return [high - low - mass, weight * (low - below)]

    # Far from the answer the probabilities are flat, but their log odds still point the way.
    if (usable := np.isfinite(wanted) & np.isfinite(log_odds(guess))).any():
        guess = search(lambda point: np.arcsinh(log_odds(point)[usable] - wanted[usable]), guess).x
    # Where both cannot be met, as with one parameter, the mass comes first.
    for weight in (1.0, 1e-3):
        guess = search(misses, guess, args=(weight,)).x
    if not abs(miss := misses(guess, 1.0)[0]) <= _TOLERANCE:
        warn(
            f"The best {label} found has {mass + miss:.1%} of its mass between {lower} and {upper}, not "
            f"{mass:.1%}. Try another init_guess, or a family with more free parameters."
        )
    return dict(zip(init_guess, guess.tolist(), strict=True)) | fixed
