"""The second derivatives of every univariate family, against second differences in mpmath."""

import mpmath as mp
import numpy as np
import pytest

from ppl_logp.compiler.pipeline import lower
from ppl_logp.compiler.tensor.gradient import directional_gradient
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import placeholder
from ppl_logp.compiler.tensor.views import constant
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
