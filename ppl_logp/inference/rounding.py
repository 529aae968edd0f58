"""Noticing a log density so coarsely rounded that a sampler accepts and rejects by the rounding."""

from contextlib import suppress

import numpy as np

from ppl_logp.problem import JointDensity

__all__ = ["rounding_warning"]

# Rounding in steps of twice this misweights states by up to 2%, below the Monte Carlo error of a usual fit.
_PROBE = 0.02


def rounding_warning(density: JointDensity, q: np.ndarray) -> str | None:
    """Tries a step each way along the gradient at a draw: one that should change the density, and does not.

    That finds huge terms which cancel, too, where the size of the sum would show nothing.
    """
    evaluate = density.value_and_grad()
    logp, gradient = evaluate(q)

    def is_lost(step: np.ndarray) -> bool:
        with suppress(Exception):  # A user's Op that refuses this point must not cost them the finished fit.
            there, slope = evaluate(q + step)
            return bool(there == logp and abs(slope @ step) > _PROBE / 2 and (q + step != q).any())
        return False

    with np.errstate(all="ignore"):
        step = _PROBE * gradient / (gradient @ gradient)
        is_near = np.isfinite(step).all() and np.abs(step).max() < 1 + np.abs(q).max()
        if not (np.spacing(abs(logp)) > 2 * _PROBE or is_near and (is_lost(step) or is_lost(-step))):
            return None
    sizes = {factor.label: np.abs(x).sum() for factor, x in density.factor_values(q).items()}
    largest = max(sizes, key=sizes.__getitem__)
    return (
        "Rounding in the log density is large enough to bend the posterior, so the draws may be wrong. "
        f"Its largest term is {largest}, of size {sizes[largest]:.2g}. Remove huge constants, and look for "
        "data that lie far from what the model allows."
    )
