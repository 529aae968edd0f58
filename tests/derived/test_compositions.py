"""Random compositions of functions: the density integrates to one, and to the cdf of the draws."""

import os

import numpy as np
import pytensor.tensor as pt
import pytest

import ppl_logp as ppl
from ppl_logp.distributions.derived.algebra.distribution import distribution_of
from ppl_logp.graph.evaluation import evaluate
from tests.derived.helpers import DRAWS, assert_draws_follow, at

STARTS = [
    lambda: ppl.Normal.dist(0.4, 1.3),
    lambda: ppl.Exponential.dist(0.7),
    lambda: ppl.Uniform.dist(-1, 2),
    lambda: ppl.Beta.dist(2, 3),
    lambda: ppl.Logistic.dist(-0.5, 0.6),
    lambda: ppl.Poisson.dist(2.5),
    lambda: ppl.DiscreteUniform.dist(-3, 4),
    lambda: ppl.HurdleGamma.dist(0.6, 2, 2),
    lambda: ppl.Laplace.dist([0, 1, -1], 0.7).max(),
]
#: Each takes the variable, a typical value of it, and a maker of other variables.
STEPS = [
    lambda x, c, new: x - c,
    lambda x, c, new: c - x,
    lambda x, c, new: x * -1.7,
    lambda x, c, new: x / 2,
    lambda x, c, new: abs(x - c),
    lambda x, c, new: (x - c) ** 2,
    lambda x, c, new: x**3,
    lambda x, c, new: pt.sqrt(abs(x)),
    lambda x, c, new: pt.log1p(abs(x)),
    lambda x, c, new: pt.arctan(1 / (x - c - 0.0137)),
    lambda x, c, new: pt.arcsinh(x),
    lambda x, c, new: pt.maximum(x, c),
    lambda x, c, new: pt.clip(x, c - 1, c + 0.5),
    lambda x, c, new: pt.floor(2 * x),
    lambda x, c, new: pt.ceil(x),
    lambda x, c, new: ppl.math.round(x),
    lambda x, c, new: pt.switch(x > c, x, 0.5 * x - 1),
    lambda x, c, new: pt.switch(x <= c, new(), -x),
    lambda x, c, new: pt.switch(ppl.Bernoulli.dist(0.7), x, new()),
    lambda x, c, new: pt.switch(new() >= 1, c, x),
    lambda x, c, new: pt.stack([new(), x])[1],
]
#: These would overflow, or round many values to one, beyond a moderate range.
STEEP = [
    pt.exp,
    pt.expm1,
    pt.sigmoid,
    pt.softplus,
    pt.sinh,
    pt.cosh,
    lambda x: pt.tanh(x / 2),
    lambda x: 0.5**x,
]


def compose(seed):
    rng = np.random.default_rng(seed)

    def new():
        return pt.as_tensor(STARTS[rng.integers(len(STARTS))]())

    x = new()
    for _ in range(rng.integers(2, 5)):
        pilot = ppl.draw(x, 200, random_seed=seed)
        if abs(pilot).max() < 5 and rng.random() < 0.3:
            x = STEEP[rng.integers(len(STEEP))](x)
        elif abs(pilot).max() < 100:
            x = STEPS[rng.integers(len(STEPS))](x, round(2 * float(rng.choice(pilot))) / 2, new)
    return x


@pytest.mark.parametrize("seed", range(int(os.environ.get("PPL_LOGP_FUZZ_DERIVED", 30))))
def test_the_density_adds_up_to_the_draws(seed):
    x = distribution_of(compose(seed))
    draws = assert_draws_follow(x, seed)
    values, counts = np.unique(draws, return_counts=True)
    is_new = np.diff(values, prepend=-np.inf) > 1e-13 * abs(
        values
    )  # Two routes to one value may round apart.
    values, counts = values[is_new], np.add.reduceat(counts, np.flatnonzero(is_new))
    nodes, weights = np.polynomial.legendre.leggauss(4)
    halves = np.diff(values)[:, None] / 2
    gaps = (np.exp(at("logp", x, values[:-1, None] + halves * (1 + nodes))) * weights * halves).sum(axis=1)
    beside = at("logp", x, values + 1e-9 * abs(values) * np.array([[-1], [1]]))
    is_atom = (counts > 1) | np.isinf(beside).all(axis=0)
    masses = np.where(is_atom, np.exp(at("logp", x, values)), 0)
    integral = np.cumsum(masses + np.r_[0, gaps])
    # What lies beyond the draws, or in a gap with a jump, is of the order of 1 / DRAWS for each such place.
    missed = 20 / DRAWS + 2 * np.sum(is_atom & (counts == 1)) / DRAWS
    assert integral[-1] == pytest.approx(1, abs=missed)
    below, above = (np.exp(at(method, x, values)) for method in ("logcdf", "logccdf"))
    np.testing.assert_allclose(integral, below, atol=missed)
    np.testing.assert_allclose(below + above, 1, atol=1e-9)
    inside = x.in_support(pt.constant(draws))
    assert inside is True or evaluate([inside])[0].all()
    assert np.isfinite(at("logp", x, x.support_point()))
