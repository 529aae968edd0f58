"""The calls that run a model. They check the user's arguments, and hand a Problem down to inference."""

from ppl_logp.inference.mcmc.many import FitError
from ppl_logp.inference.mcmc.stored import load
from ppl_logp.predictive.forward import draw
from ppl_logp.predictive.layout import to_inference_data
from ppl_logp.predictive.likelihood import compute_deterministics, compute_log_likelihood
from ppl_logp.predictive.prior import compute_log_prior
from ppl_logp.predictive.simulation import sample_posterior_predictive, sample_prior_predictive
from ppl_logp.results.multitrace import MultiTrace
from ppl_logp.sampling import callbacks as callbacks
from ppl_logp.sampling.approximation import Approximation, sample_approx
from ppl_logp.sampling.evidence import log_marginal_likelihood
from ppl_logp.sampling.explanation import explain
from ppl_logp.sampling.mcmc import sample, sample_many
from ppl_logp.sampling.mode import find_hessian, find_MAP
from ppl_logp.sampling.optimizers import (
    adadelta,
    adagrad,
    adagrad_window,
    adam,
    adamax,
    momentum,
    nesterov_momentum,
    rmsprop,
    sgd,
)
from ppl_logp.sampling.patch import patch_pymc, unpatch_pymc
from ppl_logp.sampling.probabilities import conditional_probabilities
from ppl_logp.sampling.smc import sample_smc
from ppl_logp.sampling.steps import (
    BinaryGibbsMetropolis,
    BinaryMetropolis,
    CategoricalGibbsMetropolis,
    CompoundStep,
    DEMetropolis,
    DEMetropolisZ,
    Metropolis,
    Slice,
)
from ppl_logp.sampling.variational import ADVI, FullRankADVI, fit

__all__ = [
    "ADVI",
    "Approximation",
    "BinaryGibbsMetropolis",
    "BinaryMetropolis",
    "CategoricalGibbsMetropolis",
    "CompoundStep",
    "DEMetropolis",
    "DEMetropolisZ",
    "FitError",
    "FullRankADVI",
    "Metropolis",
    "MultiTrace",
    "Slice",
    "adadelta",
    "adagrad",
    "adagrad_window",
    "adam",
    "adamax",
    "compute_deterministics",
    "compute_log_likelihood",
    "compute_log_prior",
    "conditional_probabilities",
    "draw",
    "explain",
    "find_MAP",
    "find_hessian",
    "fit",
    "load",
    "log_marginal_likelihood",
    "momentum",
    "nesterov_momentum",
    "patch_pymc",
    "rmsprop",
    "sample",
    "sample_approx",
    "sample_many",
    "sample_posterior_predictive",
    "sample_prior_predictive",
    "sample_smc",
    "sgd",
    "to_inference_data",
    "unpatch_pymc",
]
