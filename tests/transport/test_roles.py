"""Which variables the map moves, and what is said of that."""

import numpy as np
import pytensor.tensor as pt
import pytest

import ppl_logp as ppl
from ppl_logp.hierarchy import find_groups
from ppl_logp.hierarchy.maps import maps_of
from ppl_logp.problem import Factor, FreeVariable, Problem

from .models import INDEX, X, design, scale, standard


@pytest.mark.parametrize(
    "declare",
    [
        lambda b, s: ppl.Normal("y", design(48, 2) @ b, s, observed=X),
        lambda b, s: ppl.StudentT("y", nu=4, mu=design(48, 2) @ b, sigma=s, observed=X),
        lambda b, s: ppl.NegativeBinomial("y", mu=pt.exp(design(48, 2) @ b), alpha=s, observed=INDEX),
        lambda b, s: ppl.Potential("by hand", -pt.sum((X - design(48, 2) @ b) ** 2) / s**2),
        lambda b, s: ppl.Normal("one number", 0, s),
        lambda b, s: ppl.Normal("empty", 0, s, shape=0),
    ],
)
def test_a_plain_regression_gets_no_map(declare):
    with ppl.Model() as model:
        declare(standard(2), scale())
    assert find_groups(model) == () and not maps_of(model.to_problem().density)


def test_groups_say_where_they_lie_and_what_scales_them():
    with ppl.Model() as model:
        mean, first, second = standard(name="mean"), scale(), scale("other", shape=2)
        a, b = ppl.Normal("a", mean, first, shape=6), standard(6, 2) * second
        ppl.Poisson("y", pt.exp(a[INDEX] + b[INDEX, 0] + b[INDEX, 1] * X), observed=INDEX)
    found = [(x.name, x.start, x.size, x.centred, x.controls.tolist()) for x in find_groups(model)]
    assert found == [("a", 4, 6, True, [1]), ("z", 10, 12, False, [2, 3])]


@pytest.mark.parametrize("is_centred", [False, True])
def test_correlated_effects_are_centred_if_their_prior_reads_the_factor(is_centred):
    with ppl.Model() as model:
        chol, _, _ = ppl.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=ppl.Exponential.dist(1))
        z = ppl.MvNormal("z", np.zeros(2), chol=chol, shape=(6, 2)) if is_centred else standard(6, 2) @ chol.T
        ppl.Poisson("y", pt.exp(z[INDEX, 0] + z[INDEX, 1] * X), observed=INDEX)
    assert [x.centred for x in find_groups(model) if x.name == "z"] == [is_centred]


def test_explain_says_what_is_done():
    with ppl.Model():
        ppl.VonMises("angle")
        ppl.Normal("y", ppl.Normal("a", standard(name="mean"), scale(), shape=6)[INDEX], observed=X)
        text = ppl.explain()
    assert (
        "'a', 'mean' are integrated out and drawn back: sparse" in text and "'angle' moves on a ring" in text
    )


def test_a_neighbour_with_heavy_tails_leaves_the_group_exact():
    with ppl.Model():
        ppl.Normal("y", ppl.StudentT("mean", 3) + (scale() * standard(6))[INDEX], observed=X)
        assert "    'z' are integrated out" in ppl.explain()


def test_a_noise_for_each_of_many_rows_adds_nothing_to_the_map_for_each():
    def added_cost(rows):
        x = np.random.default_rng(0).normal(size=rows)
        with ppl.Model() as model:
            mean = standard(name="mean") + ppl.Normal("a", 0, scale(), shape=6)[np.arange(rows) % 6]
            ppl.StudentT("y", nu=4, mu=mean, sigma=pt.exp(ppl.Normal("slope") * x), observed=x**2)
        return maps_of(model.to_problem().density)[0].transported.map.cost

    assert added_cost(2000) < 1.5 * added_cost(200)


def test_a_problem_written_by_hand_is_mapped():
    v, x = pt.tensor("v", shape=(), dtype="float64"), pt.tensor("x", shape=(9,), dtype="float64")
    funnel = Factor("funnel", -(v**2) / 18 - 4.5 * v - pt.sum(x * x) * pt.exp(-v) / 2, "prior")
    assert "'x' are integrated out" in ppl.explain(
        Problem.of([FreeVariable.real(v), FreeVariable.real(x)], [funnel])
    )


@pytest.mark.parametrize(("levels", "expected"), [(150, "crossed blocks"), (520, "diagonal")])
def test_a_costly_map_comes_with_a_cheaper_one(levels, expected):
    rng = np.random.default_rng(0)
    with ppl.Model() as model:
        a, b = (
            ppl.Normal(name, 0, scale(f"{name} scale"), shape=levels)[rng.integers(levels, size=10 * levels)]
            for name in "ab"
        )
        ppl.Poisson("y", pt.exp(a + b), observed=rng.poisson(1, 10 * levels))
    *_, cheaper = maps_of(density := model.to_problem().density)
    assert cheaper.cost < 10 * density.value_and_grad().cost and expected in cheaper.describe()[1]


@pytest.mark.parametrize(
    "declare",
    [
        lambda n: (scale() * standard(n)).cumsum().cumsum(),
        lambda n: standard(name="mean") + ppl.ZeroSumNormal("a", scale(), shape=n),
        lambda n: ppl.gp.Latent(cov_func=ppl.gp.cov.Matern32(1, scale())).prior("f", X=np.arange(1.0 * n)),
    ],
    ids=["series", "groups", "process"],
)
def test_the_counted_cost_is_linear(declare):
    def cost(size):
        with ppl.Model() as model:
            ppl.Poisson("y", pt.exp(declare(size)), observed=np.arange(size) % 3)
        return maps_of(model.to_problem().density)[0].cost

    assert cost(6000) < 4.4 * cost(1500)


def test_a_recursion_in_a_python_loop_is_not_multiplied_out():
    """Each start's coefficient is a polynomial in the weights, whose terms would never end."""
    y = np.random.default_rng(0).normal(size=30)
    with ppl.Model() as model:
        a, b, level, trend, means = (
            ppl.Beta("a", 1, 1),
            ppl.Beta("b", 1, 1),
            ppl.Normal("l"),
            ppl.Normal("t"),
            [],
        )
        for now in y:
            means.append(level + trend)
            level, before = a * now + (1 - a) * means[-1], level
            trend = b * (level - before) + (1 - b) * trend
        ppl.Normal("y", pt.stack(means), 1, observed=y)
    assert find_groups(model.to_problem()) and not maps_of(model.to_problem().density)
