"""Gaussian processes, with PyMC's names. Their graphs are plain; the compiler finds the structure."""

from ppl_logp.gp import cov, mean, util
from ppl_logp.gp.latent import TP, Latent
from ppl_logp.gp.marginal import Marginal

__all__ = ["TP", "Latent", "Marginal", "cov", "mean", "util"]
