"""Noticing a log density so coarsely rounded that a sampler accepts and rejects by the rounding."""

from contextlib import suppress

import numpy as np

from ppl_logp.problem.scheme import Scheme

# Rounding in steps of this size misweights states by up to 2%, below the Monte Carlo error of a usual fit.
_HARMLESS = 0.04
# Over a change this small the density is all but linear, so that a thousandth of it going astray is rounding.
_FINE = 1e-4


def rounding_warning(evaluate: Scheme, q: np.ndarray) -> str | None:
    """Takes steps along the gradient at a draw, and sees whether the density changes as it should.

    That finds huge terms which cancel, too, where the size of the sum would show nothing.
    """
    density, (logp, gradient) = evaluate.density, evaluate(q)

    def share_lost(change: float) -> float:
        # A user's Op that refuses this point must not cost them the finished fit.
        with suppress(Exception), np.errstate(all="ignore"):
            moved = q + change * gradient / (gradient @ gradient)
            if np.abs(moved - q).max() < 1 + np.abs(q).max():
                there, slope = evaluate(moved)
                return 1 - (there - logp) / ((gradient + slope) @ (moved - q) / 2)
        return 0.0

    if np.spacing(abs(logp)) <= _HARMLESS and not abs(share_lost(_FINE)) > 1e-3:
        return None
    sizes = {factor.label: np.abs(x).sum() for factor, x in density.factor_values(q).items()}
    largest = max(sizes, key=sizes.__getitem__)
    size = max(sizes[largest], abs(logp))
    if np.spacing(size) <= _HARMLESS and 1 not in map(share_lost, (_HARMLESS / 2, -_HARMLESS / 2)):
        return None
    return (
        "Rounding in the log density is large enough to bend the posterior, so the draws may be wrong. "
        f"Its largest term is {largest}, of size {sizes[largest]:.2g}. Remove huge constants, and look for "
        "data that lie far from what the model allows."
    )
