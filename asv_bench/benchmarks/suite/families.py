"""One model for each distribution, with 10,000 observations.

A parameter depends on a continuous predictor wherever the family has one for each row, so that rows cannot
be merged. Each entry gives the arguments and the observations; `v` holds the free variables.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy

__all__ = ["MODELS", "declare"]

ROWS = 10_000


class _Ingredients:
    """Free variables, declared when first used, and observations of each kind."""

    def __init__(self, pm: Any):
        self.pm, rng = pm, np.random.default_rng(0)
        self.x, self.real, self.unit = rng.normal(0, 0.5, ROWS), rng.normal(size=ROWS), rng.beta(2, 2, ROWS)
        self.size, self.count = rng.gamma(3, 0.5, ROWS), rng.binomial(10, 0.2, ROWS)
        self.triples, self.shares = rng.normal(size=(ROWS, 3)), rng.dirichlet(np.full(3, 4.0), ROWS)
        self.tallies = rng.multinomial(12, self.shares)

    @cached_property
    def mu(self) -> Any:
        return self.pm.Normal("intercept") + self.pm.Normal("slope") * self.x

    @cached_property
    def s(self) -> Any:
        return self.pm.HalfNormal("s")

    @cached_property
    def k(self) -> Any:
        return self.pm.HalfNormal("k", 3)

    @cached_property
    def w(self) -> Any:
        return self.pm.Beta("w", 2, 2)

    @cached_property
    def three(self) -> Any:
        return self.pm.Normal("three", shape=3) * self.x[:, None]

    @cached_property
    def chol(self) -> Any:
        return self.pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=self.pm.HalfNormal.dist(shape=3))[0]

    rate = property(lambda v: pt.exp(v.mu))
    p = property(lambda v: pt.sigmoid(v.mu))
    cuts = property(lambda v: pt.stack([-v.s, v.k]))
    weights = property(lambda v: pt.stack([v.w, 1 - v.w]))
    means = property(lambda v: pt.stack([v.mu, -v.mu], axis=1))
    with_zeros = property(lambda v: v.size * (v.count > 0))
    scatters = property(lambda v: v.triples[:, None] * v.triples[..., None] + np.eye(3))


def _decay(rate: Any, length: int = 100) -> Any:
    return pt.exp(-rate * abs(np.subtract.outer(np.arange(length), np.arange(length))))


def _grid_neighbours(side: int) -> np.ndarray:
    line = np.eye(side, k=1, dtype="int8") + np.eye(side, k=-1, dtype="int8")
    return np.kron(line, np.eye(side, dtype="int8")) + np.kron(np.eye(side, dtype="int8"), line)


MODELS: dict[str, Callable[[Any], tuple[dict[str, Any], np.ndarray | None]]] = {
    "Normal": lambda v: ({"mu": v.mu, "sigma": v.s}, v.real),
    "HalfNormal": lambda v: ({"sigma": v.rate}, v.size),
    "LogNormal": lambda v: ({"mu": v.mu, "sigma": v.s}, v.size),
    "StudentT": lambda v: ({"nu": v.k, "mu": v.mu, "sigma": v.s}, v.real),
    "HalfStudentT": lambda v: ({"nu": v.k, "sigma": v.rate}, v.size),
    "Cauchy": lambda v: ({"alpha": v.mu, "beta": v.s}, v.real),
    "HalfCauchy": lambda v: ({"beta": v.rate}, v.size),
    "Exponential": lambda v: ({"lam": v.rate}, v.size),
    "Gamma": lambda v: ({"alpha": v.k, "beta": v.rate}, v.size),
    "Beta": lambda v: ({"mu": v.p, "nu": v.k}, v.unit),
    "Uniform": lambda v: ({"lower": -v.s, "upper": 1 + v.rate}, v.unit),
    "TruncatedNormal": lambda v: ({"mu": v.mu, "sigma": v.s, "lower": 0, "upper": 1}, v.unit),
    "InverseGamma": lambda v: ({"alpha": v.k, "beta": v.rate}, v.size),
    "ChiSquared": lambda v: ({"nu": v.rate}, v.size),
    "Weibull": lambda v: ({"alpha": v.k, "beta": v.rate}, v.size),
    "Laplace": lambda v: ({"mu": v.mu, "b": v.s}, v.real),
    "AsymmetricLaplace": lambda v: ({"kappa": v.k, "mu": v.mu, "b": v.s}, v.real),
    "Logistic": lambda v: ({"mu": v.mu, "s": v.s}, v.real),
    "LogitNormal": lambda v: ({"mu": v.mu, "sigma": v.s}, v.unit),
    "Gumbel": lambda v: ({"mu": v.mu, "beta": v.s}, v.real),
    "Pareto": lambda v: ({"alpha": v.rate, "m": v.w}, 1 + v.size),
    "SkewNormal": lambda v: ({"alpha": v.k, "mu": v.mu, "sigma": v.s}, v.real),
    "SkewStudentT": lambda v: ({"a": v.k, "b": 1 + v.w, "mu": v.mu, "sigma": v.s}, v.real),
    "ExGaussian": lambda v: ({"mu": v.mu, "sigma": v.s, "nu": v.k}, v.real),
    "VonMises": lambda v: ({"mu": v.mu, "kappa": v.k}, v.unit),
    "Wald": lambda v: ({"mu": v.rate, "lam": v.k}, v.size),
    "Triangular": lambda v: ({"lower": 0, "c": v.p, "upper": 1}, v.unit),
    "Kumaraswamy": lambda v: ({"a": v.rate, "b": v.k}, v.unit),
    "Moyal": lambda v: ({"mu": v.mu, "sigma": v.s}, v.real),
    "Rice": lambda v: ({"nu": v.rate, "sigma": v.s}, v.size),
    "Bernoulli": lambda v: ({"logit_p": v.mu}, v.count % 2),
    "Binomial": lambda v: ({"n": 10, "p": v.p}, v.count),
    "Poisson": lambda v: ({"mu": v.rate}, v.count),
    "NegativeBinomial": lambda v: ({"mu": v.rate, "alpha": v.k}, v.count),
    "BetaBinomial": lambda v: ({"n": 10, "alpha": v.rate, "beta": v.k}, v.count),
    "Geometric": lambda v: ({"p": v.p}, 1 + v.count),
    "DiscreteWeibull": lambda v: ({"q": v.p, "beta": v.k}, v.count),
    "Categorical": lambda v: ({"logit_p": v.three}, v.count % 3),
    "OrderedLogistic": lambda v: ({"eta": v.mu, "cutpoints": v.cuts, "compute_p": False}, v.count % 3),
    "OrderedProbit": lambda v: ({"eta": v.mu, "cutpoints": v.cuts, "compute_p": False}, v.count % 3),
    "ZeroInflatedPoisson": lambda v: ({"psi": v.w, "mu": v.rate}, v.count),
    "ZeroInflatedBinomial": lambda v: ({"psi": v.w, "n": 10, "p": v.p}, v.count),
    "ZeroInflatedNegativeBinomial": lambda v: ({"psi": v.w, "mu": v.rate, "alpha": v.k}, v.count),
    "HurdlePoisson": lambda v: ({"psi": v.w, "mu": v.rate}, v.count),
    "HurdleNegativeBinomial": lambda v: ({"psi": v.w, "mu": v.rate, "alpha": v.k}, v.count),
    "HurdleGamma": lambda v: ({"psi": v.w, "alpha": v.k, "beta": v.rate}, v.with_zeros),
    "HurdleLogNormal": lambda v: ({"psi": v.w, "mu": v.mu, "sigma": v.s}, v.with_zeros),
    "MvNormal": lambda v: ({"mu": v.three, "chol": v.chol}, v.triples),
    "MvStudentT": lambda v: ({"nu": v.k, "mu": v.three, "chol": v.chol}, v.triples),
    "MatrixNormal": lambda v: (
        {"mu": v.three[:100], "rowcov": v.s * np.eye(100) + 0.1, "colchol": v.chol},
        v.triples.reshape(100, 100, 3),
    ),
    "Dirichlet": lambda v: ({"a": pt.exp(v.three)}, v.shares),
    "Multinomial": lambda v: ({"n": 12, "p": pt.special.softmax(v.three, axis=-1)}, v.tallies),
    "DirichletMultinomial": lambda v: ({"n": 12, "a": pt.exp(v.three)}, v.tallies),
    "ZeroSumNormal": lambda v: ({"sigma": v.s, "shape": ROWS}, v.real - v.real.mean()),
    "ICAR": lambda v: ({"W": _grid_neighbours(100), "sigma": v.s}, v.real),
    "GaussianRandomWalk": lambda v: (
        {"mu": v.w, "sigma": v.s, "init_dist": v.pm.Normal.dist()},
        v.real.cumsum(),
    ),
    "AR": lambda v: ({"rho": v.weights, "sigma": v.s, "init_dist": v.pm.Normal.dist(shape=2)}, v.real),
    "GARCH11": lambda v: ({"omega": v.s, "alpha_1": v.w / 2, "beta_1": 0.3, "initial_vol": 1.0}, v.real),
    "CAR": lambda v: (
        {
            "mu": v.mu[:2500],
            "W": scipy.sparse.csr_matrix(_grid_neighbours(50), dtype=float),
            "alpha": v.w,
            "tau": v.s,
        },
        v.real[:2500],
    ),
    "KroneckerNormal": lambda v: ({"mu": v.mu, "covs": [_decay(v.s), _decay(v.k)], "sigma": v.w}, v.real),
    "KroneckerNormal_rows": lambda v: (
        {"mu": v.mu.reshape((25, 400)), "covs": [_decay(v.s, 20), _decay(v.k, 20)], "sigma": v.w},
        v.real.reshape(25, 400),
    ),
    "OrderedMultinomial": lambda v: (
        {"eta": v.mu, "cutpoints": v.cuts, "n": 12, "compute_p": False},
        v.tallies,
    ),
    "StickBreakingWeights": lambda v: ({"alpha": v.rate, "K": 2}, v.shares),
    "Wishart": lambda v: ({"nu": 2 + v.k, "scale_chol": v.chol}, v.scatters),
    "WishartBartlett": lambda v: (
        {"mu": v.three, "chol": v.pm.WishartBartlett("factor", np.eye(3), 5, return_cholesky=True)},
        v.triples,
    ),
    "DiracDelta": lambda v: (
        {"w": v.weights, "comp_dists": [v.pm.DiracDelta.dist(2), v.pm.Poisson.dist(v.rate)]},
        v.count,
    ),
    "Interpolated": lambda v: (
        {"x_points": np.linspace(-4, 4, 100), "pdf_points": v.size[:100], "shape": ROWS},
        None,
    ),
    "PolyaGamma": lambda v: ({"h": 1 + v.count, "z": v.mu}, v.unit),
    "EulerMaruyama": lambda v: (
        {
            "dt": 0.1,
            "sde_fn": lambda x, a, b: (-a * x, b * pt.sqrt(1 + x * x)),
            "sde_pars": (v.k, v.s),
            "init_dist": v.pm.Normal.dist(),
        },
        v.real,
    ),
    "MvStudentTRandomWalk": lambda v: (
        {
            "nu": v.k,
            "mu": v.w * np.ones(3),
            "chol": v.chol,
            "init_dist": v.pm.MvNormal.dist(np.zeros(3), np.eye(3)),
        },
        v.triples.cumsum(axis=0),
    ),
    "NormalMixture": lambda v: ({"w": v.weights, "mu": v.means, "sigma": v.s}, v.real),
    "Mixture": lambda v: (
        {"w": v.weights, "comp_dists": [v.pm.Poisson.dist(v.rate), v.pm.Poisson.dist(v.k)]},
        v.count,
    ),
    "Truncated": lambda v: ({"dist": v.pm.Logistic.dist(v.mu, v.s), "lower": 0}, v.size),
    "Censored": lambda v: (
        {"dist": v.pm.Normal.dist(v.mu, v.s), "lower": -1, "upper": 1},
        v.real.clip(-1, 1),
    ),
}
#: The family of the likelihood, where that is not the model's name.
_LIKELIHOODS = {
    "KroneckerNormal_rows": "KroneckerNormal",
    "WishartBartlett": "MvNormal",
    "DiracDelta": "Mixture",
}


def declare(pm: Any, name: str) -> None:
    arguments, observed = MODELS[name](_Ingredients(pm))
    getattr(pm, _LIKELIHOODS.get(name, name))("y", **arguments, observed=observed)
