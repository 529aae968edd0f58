"""Gaussian processes, with PyMC's names. Their graphs are plain; the compiler finds the structure."""

from ppl_logp.gp import cov, hsgp_approx, mean, util
from ppl_logp.gp.hsgp_approx import HSGP, HSGPPeriodic, approx_hsgp_hyperparams, approx_hsgp_periodic_m
from ppl_logp.gp.kronecker import LatentKron, MarginalKron
from ppl_logp.gp.latent import TP, Latent
from ppl_logp.gp.marginal import Marginal
from ppl_logp.gp.sparse import MarginalApprox, MarginalSparse

__all__ = [
    "HSGP", "TP", "HSGPPeriodic", "Latent", "LatentKron", "Marginal", "MarginalApprox", "MarginalKron",
    "MarginalSparse", "approx_hsgp_hyperparams", "approx_hsgp_periodic_m", "cov", "hsgp_approx", "mean",
    "util",
]  # fmt: skip
