"""A model for each route through the product, for any library with PyMC's names. `n` is its rows."""

from typing import Any

import numpy as np


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def labels(pm: Any, n: int) -> None:
    y = _rng().normal(np.resize([-3.0, 0.0, 3.0], n))
    label = pm.Categorical("label", pm.Dirichlet("weight", np.ones(3)), shape=n)
    pm.Normal("y", pm.Normal("centre", [-3, 0, 3], 0.5)[label], pm.HalfNormal("sigma"), observed=y)


def markov_chain(pm: Any, n: int) -> None:
    y = _rng().normal(3 * (np.arange(n) // 20 % 2))
    moves, first = pm.Dirichlet("moves", np.ones(2), shape=(2, 2)), pm.Categorical.dist([0.5, 0.5])
    state = pm.DiscreteMarkovChain("state", P=moves, init_dist=first, shape=n)
    pm.Normal("y", pm.Normal("level", [0, 3], 0.5)[state], observed=y)


def selection(pm: Any, n: int) -> None:
    """Its indicators get Gibbs steps."""
    rng = _rng()
    x = rng.normal(size=(n, 30))
    effects = pm.Bernoulli("included", pm.Beta("share", 1, 4), shape=30) * pm.Normal("beta", shape=30)
    pm.Normal("y", x @ effects, pm.HalfNormal("sigma"), observed=rng.normal(x[:, :3].sum(1)))


def latent_counts(pm: Any, n: int) -> None:
    rng = _rng()
    seen = rng.binomial(rng.poisson(6, (n // 4, 1)), 0.5, (n // 4, 4))
    animals = pm.Poisson("animals", pm.Gamma("rate", 6, 1), shape=n // 4, initval=seen.max(1) + 1)
    pm.Binomial("seen", animals[:, None], pm.Beta("detection", 5, 5), observed=seen)


def groups(pm: Any, n: int) -> None:
    rng, group = _rng(), np.arange(n) // 10
    y = rng.poisson(np.exp(rng.normal(1, 0.5, n // 10)[group]))
    effect = pm.Normal("effect", pm.Normal("mean"), pm.HalfNormal("spread"), shape=n // 10)
    pm.Poisson("y", pm.Deterministic("rate", pm.math.exp(effect))[group], observed=y)


def walk(pm: Any, n: int) -> None:
    """The map integrates it out and draws it back."""
    rng = _rng()
    level = pm.HalfNormal("step", 0.3) * pm.Normal("shock", shape=n).cumsum()
    pm.Normal("y", level, pm.HalfNormal("sigma"), observed=rng.normal(rng.normal(0, 0.2, n).cumsum()))


def _kernel(pm: Any, dimensions: int) -> Any:
    return pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern32(dimensions, pm.InverseGamma("ell", 4, 4))


def _marginal(pm: Any, x: np.ndarray) -> None:
    process, y = pm.gp.Marginal(cov_func=_kernel(pm, x.shape[1])), _rng().normal(np.sin(x).sum(1), 0.3)
    process.marginal_likelihood("y", X=x, y=y, sigma=pm.HalfNormal("sigma"))


def series_process(pm: Any, n: int) -> None:
    _marginal(pm, _rng().uniform(0, n / 10, (n, 1)))


def dense_process(pm: Any, n: int) -> None:
    _marginal(pm, _rng().uniform(0, 5, (n, 2)))


def latent_process(pm: Any, n: int) -> None:
    x = np.arange(n)[:, None] / 5
    f = pm.gp.Latent(cov_func=_kernel(pm, 1)).prior("f", X=x)
    pm.Poisson("y", pm.math.exp(1 + f), observed=_rng().poisson(np.exp(1 + np.sin(x[:, 0]))))


def growth(pm: Any, n: int) -> None:
    """A differential equation for each subject."""
    rng, times = _rng(), np.arange(1.0, 11)
    y = rng.lognormal(-np.log1p(9 * np.exp(-rng.lognormal(-0.5, 0.2, (n // 10, 1)) * times)), 0.1)
    rate = pm.LogNormal("rate", pm.Normal("mean"), pm.HalfNormal("spread"), shape=(n // 10, 1))
    size = pm.ode.solve(lambda y, t, p: [p[0] * y[0] * (1 - y[0])], [0.1], times, rate)
    pm.LogNormal("y", pm.math.log(size[..., 0]), pm.HalfNormal("sigma"), observed=y)


def two_modes(pm: Any, n: int) -> None:
    rng = _rng()
    mean = pm.Normal("root", 0.5, 2) ** 2 + rng.normal(size=n) * pm.Normal("slope")
    pm.StudentT("y", nu=5, mu=mean, observed=4 + rng.standard_t(5, n))


def logistic(pm: Any, n: int, batch_size: int | None = None) -> None:
    rng = _rng()
    x = rng.normal(size=(n, 5))
    y = rng.logistic(size=n) < x @ np.linspace(-1, 1, 5)
    x, y = pm.Minibatch(x, y, batch_size=batch_size) if batch_size else (x, y)
    pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", shape=5), observed=y, total_size=n)
