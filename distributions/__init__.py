"""The distributions, under PyMC's names, and their transforms."""

from ppl_logp.distributions import transforms
from ppl_logp.distributions.base import Continuous, Discrete, Distribution
from ppl_logp.distributions.continuous.beta import Beta
from ppl_logp.distributions.continuous.cauchy import Cauchy, HalfCauchy
from ppl_logp.distributions.continuous.exponential import Exponential
from ppl_logp.distributions.continuous.gamma import ChiSquared, Gamma, InverseGamma
from ppl_logp.distributions.continuous.lognormal import LogNormal
from ppl_logp.distributions.continuous.normal import HalfNormal, Normal
from ppl_logp.distributions.continuous.student_t import HalfStudentT, StudentT
from ppl_logp.distributions.continuous.uniform import Flat, HalfFlat, Uniform
from ppl_logp.distributions.derived.mixture import Mixture, NormalMixture
from ppl_logp.distributions.discrete.binomial import Bernoulli, Binomial
from ppl_logp.distributions.discrete.poisson import Poisson
from ppl_logp.distributions.multivariate.normal import MvNormal, MvStudentT

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Cauchy",
    "ChiSquared",
    "Continuous",
    "Discrete",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "LogNormal",
    "Mixture",
    "MvNormal",
    "MvStudentT",
    "Normal",
    "NormalMixture",
    "Poisson",
    "StudentT",
    "Uniform",
    "transforms",
]
