"""What the model tests share."""

import numpy as np
from scipy import stats

import ppl_logp as ppl

norm = stats.norm.logpdf
QUIET = {"progressbar": False, "compute_convergence_checks": False}


def fit(model, draws=200, chains=2, random_seed=1, **options):
    return ppl.sample(draws, chains=chains, random_seed=random_seed, model=model, **QUIET | options)


def logp_at(model, **point):
    """The joint log density by the reference backend, which takes no time to compile."""
    q = np.concatenate([np.ravel(point[x.name]) for x in model.value_vars]).astype(float)
    return model.value_and_grad(backend="pytensor")(q)[0]


def assert_mean(draws, expected, sd, axis=0):
    """The mean of independent draws is within five standard errors of `expected`."""
    error = np.abs(np.mean(draws, axis=axis) - expected)
    np.testing.assert_array_less(error, 5 * np.asarray(sd) / np.sqrt(np.shape(draws)[axis]) + 0 * error)


def pooled(array):
    """A result's variable with its chains laid end to end."""
    return array.values.reshape(-1, *array.shape[2:])


def grouped_model(rows=30):
    """A regression with labelled groups, whose every input is a Data."""
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=rows), np.arange(rows) % 3
    y = np.array([-2.0, 0.0, 3.0])[group] + 1.5 * x + rng.normal(0, 0.3, rows)
    with ppl.Model(coords={"farm": ["north", "east", "south"], "row": range(100, 100 + rows)}) as model:
        a = ppl.Normal("a", 0, 5, dims="farm")
        slope = ppl.Normal("slope", 0, 5)
        mean = a[ppl.Data("group", group, dims="row")] + slope * ppl.Data("x", x, dims="row")
        mu = ppl.Deterministic("mu", mean, dims="row")
        sigma = ppl.HalfNormal("sigma", 1)
        ppl.Normal("y", mu, sigma, observed=ppl.Data("response", y, dims="row"), dims="row")
    return model
