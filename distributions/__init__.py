"""The distributions, under PyMC's names, and their transforms."""

from ppl_logp.distributions import transforms
from ppl_logp.distributions.base import Continuous, Discrete, Distribution
from ppl_logp.distributions.continuous.beta import Beta
from ppl_logp.distributions.continuous.cauchy import Cauchy, HalfCauchy
from ppl_logp.distributions.continuous.ex_gaussian import ExGaussian
from ppl_logp.distributions.continuous.exponential import Exponential
from ppl_logp.distributions.continuous.gamma import ChiSquared, Gamma, InverseGamma
from ppl_logp.distributions.continuous.gumbel import Gumbel, Moyal
from ppl_logp.distributions.continuous.interpolated import Interpolated
from ppl_logp.distributions.continuous.kumaraswamy import Kumaraswamy
from ppl_logp.distributions.continuous.laplace import AsymmetricLaplace, Laplace
from ppl_logp.distributions.continuous.logistic import Logistic
from ppl_logp.distributions.continuous.logit_normal import LogitNormal
from ppl_logp.distributions.continuous.lognormal import LogNormal, Lognormal
from ppl_logp.distributions.continuous.normal import HalfNormal, Normal
from ppl_logp.distributions.continuous.pareto import Pareto
from ppl_logp.distributions.continuous.polya_gamma import PolyaGamma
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
from ppl_logp.distributions.derived.censored import Censored
from ppl_logp.distributions.derived.custom import CustomDist, DensityDist
from ppl_logp.distributions.derived.mixture import Mixture, NormalMixture
from ppl_logp.distributions.derived.simulator import Simulator
from ppl_logp.distributions.derived.truncated import Truncated
from ppl_logp.distributions.derived.zeros import (
    HurdleGamma,
    HurdleLogNormal,
    HurdleNegativeBinomial,
    HurdlePoisson,
    ZeroInflatedBinomial,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)
from ppl_logp.distributions.discrete.beta_binomial import BetaBinomial
from ppl_logp.distributions.discrete.binomial import Bernoulli, Binomial
from ppl_logp.distributions.discrete.categorical import Categorical
from ppl_logp.distributions.discrete.dirac_delta import DiracDelta
from ppl_logp.distributions.discrete.hypergeometric import HyperGeometric
from ppl_logp.distributions.discrete.negative_binomial import Geometric, NegativeBinomial
from ppl_logp.distributions.discrete.ordinal import OrderedLogistic, OrderedProbit
from ppl_logp.distributions.discrete.poisson import Poisson
from ppl_logp.distributions.discrete.uniform import DiscreteUniform
from ppl_logp.distributions.discrete.weibull import DiscreteWeibull
from ppl_logp.distributions.multivariate.car import CAR
from ppl_logp.distributions.multivariate.dirichlet import Dirichlet
from ppl_logp.distributions.multivariate.icar import ICAR
from ppl_logp.distributions.multivariate.kronecker_normal import KroneckerNormal
from ppl_logp.distributions.multivariate.lkj import LKJCholeskyCov, LKJCorr
from ppl_logp.distributions.multivariate.matrix_normal import MatrixNormal
from ppl_logp.distributions.multivariate.multinomial import (
    DirichletMultinomial,
    Multinomial,
    OrderedMultinomial,
)
from ppl_logp.distributions.multivariate.normal import MvNormal, MvStudentT
from ppl_logp.distributions.multivariate.stick_breaking import StickBreakingWeights
from ppl_logp.distributions.multivariate.wishart import Wishart, WishartBartlett
from ppl_logp.distributions.multivariate.zero_sum import ZeroSumNormal
from ppl_logp.distributions.timeseries.autoregression import AR
from ppl_logp.distributions.timeseries.euler_maruyama import EulerMaruyama
from ppl_logp.distributions.timeseries.garch import GARCH11
from ppl_logp.distributions.timeseries.markov_chain import DiscreteMarkovChain
from ppl_logp.distributions.timeseries.random_walk import (
    GaussianRandomWalk,
    MvGaussianRandomWalk,
    MvStudentTRandomWalk,
    RandomWalk,
)

__all__ = [
    "AR",
    "CAR",
    "GARCH11",
    "ICAR",
    "AsymmetricLaplace",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "ChiSquared",
    "Continuous",
    "CustomDist",
    "DensityDist",
    "DiracDelta",
    "Dirichlet",
    "DirichletMultinomial",
    "Discrete",
    "DiscreteMarkovChain",
    "DiscreteUniform",
    "DiscreteWeibull",
    "Distribution",
    "EulerMaruyama",
    "ExGaussian",
    "Exponential",
    "Flat",
    "Gamma",
    "GaussianRandomWalk",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "HurdleGamma",
    "HurdleLogNormal",
    "HurdleNegativeBinomial",
    "HurdlePoisson",
    "HyperGeometric",
    "Interpolated",
    "InverseGamma",
    "KroneckerNormal",
    "Kumaraswamy",
    "LKJCholeskyCov",
    "LKJCorr",
    "Laplace",
    "LogNormal",
    "Logistic",
    "LogitNormal",
    "Lognormal",
    "MatrixNormal",
    "Mixture",
    "Moyal",
    "Multinomial",
    "MvGaussianRandomWalk",
    "MvNormal",
    "MvStudentT",
    "MvStudentTRandomWalk",
    "NegativeBinomial",
    "Normal",
    "NormalMixture",
    "OrderedLogistic",
    "OrderedMultinomial",
    "OrderedProbit",
    "Pareto",
    "Poisson",
    "PolyaGamma",
    "RandomWalk",
    "Rice",
    "Simulator",
    "SkewNormal",
    "SkewStudentT",
    "StickBreakingWeights",
    "StudentT",
    "Triangular",
    "Truncated",
    "TruncatedNormal",
    "Uniform",
    "VonMises",
    "Wald",
    "Weibull",
    "Wishart",
    "WishartBartlett",
    "ZeroInflatedBinomial",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
    "ZeroSumNormal",
    "transforms",
]
