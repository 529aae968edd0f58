"""The families' second derivatives: univariate ones against mpmath, the others against their gradients."""

import mpmath as mp
import numpy as np
import pytest

import ppl_logp as ppl
from ppl_logp.compiler import ValueGradFunction
from ppl_logp.compiler.hessian import HessianFunction
from ppl_logp.compiler.pipeline import lower
from ppl_logp.compiler.tensor.gradient import directional_gradient
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import placeholder
from ppl_logp.compiler.tensor.views import constant
from tests.compiler.differences import assert_close, slopes
from tests.distributions.checks import expression, mismatches, points_of, variables_for
from tests.distributions.test_table import ROWS


def exact_curvature(row, method, point, direction):
    def height(t):
        moved = {name: np.add(x, t * np.array(direction.get(name, 0.0), object)) for name, x in point.items()}
        return row._evaluate(method, {name: np.array(x, object).tolist() for name, x in moved.items()})

    with mp.workdps(row.digits):
        step = mp.mpf(10) ** -(row.digits // 3)
        return float((height(step) - 2 * height(0 * step) + height(-step)) / step**2)


def failures(row, method, count):
    """Each of the first `count` points moves along a direction of its own, in proportion to its arguments."""
    columns = {name: column[:count] for name, column in row.columns().items()}
    variables, random = variables_for(columns, row.differentiable), np.random.default_rng(0)
    steps = {
        name: random.normal(size=columns[name].shape) * (abs(columns[name]) + (columns[name] == 0))
        for name in variables
    }
    if "p" in steps and steps["p"].ndim > 1:  # Probabilities must still add up to one.
        steps["p"] -= columns["p"] * steps["p"].sum(axis=1, keepdims=True)
    parts = {name: placeholder(columns[name].shape) for name in variables}
    total = expression(row, method, columns | variables).sum()
    [density], *_ = lower([total], {variables[name]: part for name, part in parts.items()}, frozenset())
    nodes = directional_gradient(density, list(parts.values()), list(map(constant, steps.values())))
    products = interpret(nodes, {part: columns[name] for name, part in parts.items()})
    terms = np.column_stack([product * step for product, step in zip(products, steps.values(), strict=True)])
    points = points_of(columns)
    directions = [{name: step[k] for name, step in steps.items()} for k in range(len(points))]
    want = np.array([exact_curvature(row, method, *each) for each in zip(points, directions, strict=True)])
    return mismatches(
        f"curvature of {method}", points, terms.sum(axis=1), want, 1e-7, 1e-9 * abs(terms).sum(axis=1) + 1e-12
    )


@pytest.mark.parametrize("row", [row for row in ROWS if row.differentiable], ids=str)
def test_the_log_density_has_the_exact_curvature(row):
    assert not failures(row, "logp", len(row.ordinary.values))


Y = np.random.default_rng(0).normal(size=(40, 5))


def correlated(mu, scale):
    factor, *_ = ppl.LKJCholeskyCov("factor", n=5, eta=scale, sd_dist=ppl.Exponential.dist(1.0, shape=5))
    ppl.MvNormal("normal", mu, chol=factor, observed=Y)
    ppl.MvStudentT("student", nu=2 + scale, mu=mu, scale=np.eye(5) + scale, observed=Y[:3])


def on_a_simplex(mu, scale):
    weights = ppl.Dirichlet("weights", scale + np.arange(5.0))
    ppl.NormalMixture("mixture", weights, mu, scale, observed=Y[:, 0])
    ppl.Multinomial("counts", 10, weights, observed=[1, 0, 3, 4, 2])
    ppl.DirichletMultinomial("spread", 10, weights * scale, observed=[1, 0, 3, 4, 2])


def in_time(mu, scale):
    start = ppl.Normal.dist(0.0, 1.0)
    ppl.GaussianRandomWalk("walk", mu[0], scale, init_dist=start, steps=4)
    ppl.AR("series", mu[:1], sigma=scale, init_dist=start, observed=Y[:, 0])
    ppl.ZeroSumNormal("effects", sigma=scale, shape=3)


def wrapped(mu, scale):
    ppl.Censored("censored", ppl.Logistic.dist(mu, scale), lower=-1, upper=1, observed=Y.round().clip(-1, 1))
    ppl.Truncated("truncated", ppl.Normal.dist(mu[1], scale), lower=-1, upper=2)
    ppl.ZeroInflatedPoisson("inflated", ppl.Uniform("psi", 0, 1), scale, observed=np.arange(6) % 3)
    ppl.OrderedLogistic("grades", mu[0], mu[1:3] + [-1, 1], observed=np.arange(6) % 3)


@pytest.mark.parametrize("declare", [correlated, on_a_simplex, in_time, wrapped])
def test_a_model_has_the_curvature_of_its_gradient_at_the_origin(declare):
    with ppl.Model() as model:
        declare(ppl.Normal("mu", shape=5), ppl.HalfNormal("scale"))
    start = model.initial_point()
    arguments = model.logp(), model.value_vars, [np.shape(start[x.name]) for x in model.value_vars]
    gradient, hessian = ValueGradFunction(*arguments), HessianFunction(*arguments)
    direction = np.random.default_rng(0).normal(size=hessian.ndim)
    assert_close(hessian(0 * direction) @ direction, slopes(lambda t: gradient(t * direction)[1])[2], 2)
