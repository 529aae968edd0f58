"""Covariance functions, or kernels."""

from ppl_logp.gp.cov.base import Add, BaseCovariance, Combination, Covariance, Exponentiated, Kron, Prod
from ppl_logp.gp.cov.nonstationary import Coregion, Gibbs, Linear, Polynomial, ScaledCov, WarpedInput
from ppl_logp.gp.cov.periodic import Circular, Periodic, WrappedPeriodic
from ppl_logp.gp.cov.stationary import (
    Constant,
    Cosine,
    Exponential,
    ExpQuad,
    Matern12,
    Matern32,
    Matern52,
    RatQuad,
    Stationary,
    WhiteNoise,
)

__all__ = [
    "Add", "BaseCovariance", "Circular", "Combination", "Constant", "Coregion", "Cosine", "Covariance",
    "ExpQuad", "Exponential", "Exponentiated", "Gibbs", "Kron", "Linear", "Matern12", "Matern32", "Matern52",
    "Periodic", "Polynomial", "Prod", "RatQuad", "ScaledCov", "Stationary", "WarpedInput", "WhiteNoise",
    "WrappedPeriodic",
]  # fmt: skip
