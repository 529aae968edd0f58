"""Sums, draws and Gibbs sweeps, against the joint density at every state."""

import numpy as np
import pytensor.tensor as pt
import pytest

import ppl_logp as pm
from ppl_logp.compiler.tensor.cost import graph_cost
from ppl_logp.problem.scheme import scheme_of
from tests.discrete.enumeration import Enumeration
from tests.discrete.models import STEPPED, SUMMED, built

pytestmark = pytest.mark.filterwarnings("ignore::ppl_logp.ImputationWarning")


@pytest.mark.parametrize("name", SUMMED)
def test_the_sum_and_the_draws_are_exact(name):
    build, route = SUMMED[name]
    judge = Enumeration(*built(build))
    assert route in " ".join(judge.scheme().marginal.routes().values())
    judge.check_sum()
    if name != "unread_parent_and_child":  # The child's are given its parent's draw.
        judge.check_probabilities()


@pytest.mark.parametrize("name", STEPPED)
def test_a_sweep_keeps_the_joint_law(name):
    build, route = STEPPED[name]
    judge = Enumeration(*built(build))
    assert route in " ".join(judge.scheme(marginalize=False).marginal.routes().values())
    judge.check_sweep()


def test_a_gradient_does_not_cost_rows_times_categories():
    def cost(words):
        with pm.Model() as model:
            z = pm.Categorical("z", [0.2, 0.3, 0.5], shape=3000)
            table = pm.Dirichlet("table", np.ones((3, words)))
            pm.Categorical("w", table[z], observed=np.arange(3000) % words)
        return graph_cost(scheme_of(model.to_problem().density).marginal._division.marginal, ())

    assert cost(500) < 2 * cost(10)


def random_model(rng):
    """Two or three discrete variables, read by a few factors in random ways."""
    variables, values = [], {}
    for name, size in zip("abc", rng.permutation([1, 2, 3])[: rng.integers(2, 4)], strict=False):
        shape, kind = [(size,), (size, 1)][rng.integers(2)] if size > 1 else (), rng.integers(4)
        parent = variables[-1].ravel()[0] if variables and rng.random() < 0.5 else 0
        if kind == 0:
            variable = pm.Bernoulli(name, logit_p=pm.Normal(f"{name}_odds") + parent, shape=shape)
        elif kind == 1:
            weights = pm.Dirichlet(f"{name}_weights", np.ones(2))
            variable = pm.Categorical(name, pt.stack([weights[0], 0.0, weights[1]]), shape=shape)
        elif kind == 2:
            variable = pm.DiscreteUniform(name, -1, 1, shape=shape)
        else:
            variable = pm.Binomial(name, 2, pm.math.sigmoid(pm.Normal(f"{name}_odds") - parent), shape=shape)
        variables.append(variable)
        values[name] = [range(2), range(3), range(-1, 2), range(3)][kind]
    table, slope = pm.Normal("table", shape=(3, 3)), pm.Normal("slope")

    def rows(count):
        labels = variables[rng.integers(len(variables))].ravel()
        return labels[rng.integers(np.prod(labels.type.shape, dtype=int), size=count)]

    for k in range(rng.integers(1, 4)):
        count, kind = rng.integers(1, 7), rng.integers(7)
        one, other, data = rows(count), rows(count), rng.normal(size=count)
        if kind == 0:
            pm.Normal(f"y{k}", table[one, other], observed=data)
        elif kind == 1:
            pm.Normal(f"y{k}", table[0][one] + slope * one, pt.exp(0.3 * other), observed=data)
        elif kind == 2:
            pm.StudentT(f"y{k}", 4, one[:, None] * slope + other, observed=rng.normal(size=(count, count)))
        elif kind == 3:
            pm.Poisson(f"y{k}", pt.switch(one > other, pt.exp(slope), 0.0 if k else 0.5), observed=0 * data)
        elif kind == 4:
            pm.Potential(f"y{k}", pt.switch(pt.all(one + other < 4), slope * (data * one).sum(), -np.inf))
        elif kind == 5:
            pm.Normal(
                f"y{k}",
                (rng.normal(size=(3, count)) * (rng.random((3, count)) < 0.4)) @ one,
                observed=np.ones(3),
            )
        else:
            pm.Potential(f"y{k}", -pt.sqrt(one * pt.exp(slope) + 0.5) / (2 + data**2) + pt.max(other) * slope)
    return values


@pytest.mark.parametrize("seed", range(24))
def test_a_random_model(seed):
    judge = Enumeration(*built(lambda: random_model(np.random.default_rng(seed))), seed)
    judge.check_sum(draws=3000)
    if seed % 3 == 0 and judge.scheme(marginalize=False).marginal.sweep():
        judge.check_sweep(draws=1500)
