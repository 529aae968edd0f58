"""The distributions, under PyMC's names, and their transforms."""

from ppl_logp.distributions import transforms
from ppl_logp.distributions.base import Continuous, Discrete, Distribution
from ppl_logp.distributions.continuous.beta import Beta
from ppl_logp.distributions.continuous.cauchy import Cauchy, HalfCauchy
from ppl_logp.distributions.continuous.ex_gaussian import ExGaussian
from ppl_logp.distributions.continuous.exponential import Exponential
from ppl_logp.distributions.continuous.gamma import ChiSquared, Gamma, InverseGamma
from ppl_logp.distributions.continuous.gumbel import Gumbel, Moyal
from ppl_logp.distributions.continuous.kumaraswamy import Kumaraswamy
from ppl_logp.distributions.continuous.laplace import AsymmetricLaplace, Laplace
from ppl_logp.distributions.continuous.logistic import Logistic
from ppl_logp.distributions.continuous.logit_normal import LogitNormal
from ppl_logp.distributions.continuous.lognormal import LogNormal
from ppl_logp.distributions.continuous.normal import HalfNormal, Normal
from ppl_logp.distributions.continuous.pareto import Pareto
from ppl_logp.distributions.continuous.rice import Rice
from ppl_logp.distributions.continuous.skew_normal import SkewNormal
from ppl_logp.distributions.continuous.skew_student_t import SkewStudentT
from ppl_logp.distributions.continuous.student_t import HalfStudentT, StudentT
from ppl_logp.distributions.continuous.triangular import Triangular
from ppl_logp.distributions.continuous.truncated_normal import TruncatedNormal
from ppl_logp.distributions.continuous.uniform import Flat, HalfFlat, Uniform
from ppl_logp.distributions.continuous.von_mises import VonMises
from ppl_logp.distributions.continuous.wald import Wald
from ppl_logp.distributions.continuous.weibull import Weibull
from ppl_logp.distributions.derived.mixture import Mixture, NormalMixture
from ppl_logp.distributions.discrete.beta_binomial import BetaBinomial
from ppl_logp.distributions.discrete.binomial import Bernoulli, Binomial
from ppl_logp.distributions.discrete.categorical import Categorical
from ppl_logp.distributions.discrete.hypergeometric import HyperGeometric
from ppl_logp.distributions.discrete.negative_binomial import Geometric, NegativeBinomial
from ppl_logp.distributions.discrete.ordinal import OrderedLogistic, OrderedProbit
from ppl_logp.distributions.discrete.poisson import Poisson
from ppl_logp.distributions.discrete.uniform import DiscreteUniform
from ppl_logp.distributions.discrete.weibull import DiscreteWeibull
from ppl_logp.distributions.multivariate.normal import MvNormal, MvStudentT

__all__ = [
    "AsymmetricLaplace",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "ChiSquared",
    "Continuous",
    "Discrete",
    "DiscreteUniform",
    "DiscreteWeibull",
    "Distribution",
    "ExGaussian",
    "Exponential",
    "Flat",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "HyperGeometric",
    "InverseGamma",
    "Kumaraswamy",
    "Laplace",
    "LogNormal",
    "Logistic",
    "LogitNormal",
    "Mixture",
    "Moyal",
    "MvNormal",
    "MvStudentT",
    "NegativeBinomial",
    "Normal",
    "NormalMixture",
    "OrderedLogistic",
    "OrderedProbit",
    "Pareto",
    "Poisson",
    "Rice",
    "SkewNormal",
    "SkewStudentT",
    "StudentT",
    "Triangular",
    "TruncatedNormal",
    "Uniform",
    "VonMises",
    "Wald",
    "Weibull",
    "transforms",
]
