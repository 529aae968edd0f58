"""Groups found in a model's graph, in each spelling, against the model's own location and scale."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy.special import expit

import ppl_logp as ppl
from ppl_logp.hierarchy import find_groups

INDEX = np.array([2, 0, 0, 1, 3, 2])
X = np.arange(8.0).reshape(4, 2) - 3


def describe(group, x):
    """The location and the scale that a group claims at `x`."""
    location, scale = group.location, group.log_scale
    read = np.choose(group.bounds, [f(x[location.columns]) for f in (np.positive, np.exp, expit)])
    grown = np.exp(x[scale.columns])
    logs = np.log((group.floor + grown) / (1 + group.saturation * grown))
    mean = location.offset + np.bincount(location.rows, location.weights * read, group.size)
    return mean, np.exp(scale.offset + np.bincount(scale.rows, scale.weights * logs, group.size))


def at_random_point(model, expressions):
    rng = np.random.default_rng(0)
    point = {name: rng.normal(size=value.shape) for name, value in model.initial_point().items()}
    values = model.compile_fn([pt.as_tensor(expression) for expression in expressions])(point)
    return np.concatenate([np.ravel(value) for value in point.values()]), values


SCALES = {
    "positive": lambda: ppl.HalfCauchy("s", 1),
    "uniform": lambda: ppl.Uniform("s", 0, 100),
    "uniform from above zero": lambda: ppl.Uniform("s", 0.5, 3),
    "bounded by data": lambda: ppl.Uniform("s", 0, 10 * ppl.Data("y0", [1.0, 4.0]).std()),
    "bounded below": lambda: ppl.Pareto("s", 2, 0.7),
    "unit interval": lambda: 3 * ppl.Beta("s", 2, 2),
    "variance": lambda: pt.sqrt(ppl.InverseGamma("s", 2, 2)),
    "precision": lambda: ppl.Gamma("s", 2, 2) ** -0.5,
    "log-linear": lambda: pt.exp(X @ ppl.Normal("s", shape=2) / 2 - 1),
    "product": lambda: ppl.HalfNormal("s") * ppl.HalfCauchy("local", 1, shape=4) / ppl.Gamma("t", 2, 2),
    "gathered": lambda: ppl.HalfNormal("s", shape=2)[[0, 0, 1, 0]] * np.array([1.0, 2, 3, 4]),
    "stacked": lambda: pt.stack([ppl.HalfNormal(name) for name in "stuv"]),
}
LOCATIONS = {
    "constant": lambda: 1.5,
    "scalar": lambda: ppl.Normal("m"),
    "regression": lambda: 2 - ppl.Flat("m") + X @ ppl.Normal("b", shape=2),
    "sum of products": lambda: (X * ppl.Normal("b", shape=2)).sum(axis=1),
    "row times matrix": lambda: pt.dot(ppl.Normal("b", shape=2), X.T) / 3,
    "nested": lambda: ppl.Normal("m", shape=2)[[1, 1, 0, 1]],
    "bounded": lambda: ppl.Uniform("m", -3, 2) + 2 * ppl.Exponential("e", 1),
}


@pytest.mark.parametrize(
    ("location", "scale"), [*(("scalar", s) for s in SCALES), *((m, "positive") for m in LOCATIONS)]
)
def test_centred(location, scale):
    with ppl.Model() as model:
        mu, sigma = LOCATIONS[location](), SCALES[scale]()
        ppl.Normal("y", ppl.StudentT("a", 4, mu=mu, sigma=sigma, shape=4)[INDEX], observed=np.ones(6))
    [group] = find_groups(model)
    x, expected = at_random_point(model, [mu, sigma])
    assert (group.name, group.centred, group.start + 4) == ("a", True, len(x))
    for found, value in zip(describe(group, x), expected, strict=True):
        np.testing.assert_allclose(found, np.broadcast_to(value, 4), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("scale", SCALES)
def test_non_centred(scale):
    with ppl.Model() as model:
        sigma = SCALES[scale]()
        effects = ppl.Normal("m") + ppl.Normal("z", 0, 2, shape=4) * sigma
        ppl.Normal("y", effects[INDEX], observed=np.ones(6))
    [group] = find_groups(model)
    x, [expected] = at_random_point(model, [sigma])
    [at_zero] = model.compile_fn([sigma])({k: 0 * v for k, v in model.initial_point().items()})
    assert (group.name, group.centred) == ("z", False)
    np.testing.assert_allclose(group.log_scale.offset, np.log(2))
    change = describe(group, x)[1] / describe(group, 0 * x)[1]
    np.testing.assert_allclose(change, np.broadcast_to(expected / at_zero, 4))


@pytest.mark.parametrize(
    "spell",
    [
        lambda z, s: (s * z)[INDEX],
        lambda z, s: z[INDEX[:3]] * s,
        lambda z, s: -z * 2 * s * np.arange(1.0, 5),
        lambda z, s: z / (1 / s),
        lambda z, s: s * (X.T @ z),
        lambda z, s: pt.cumsum(s * z),
        lambda z, s: (z.reshape((2, 2)).T * s).ravel(),
        lambda z, s: pt.concatenate([z[:1] * s, s * z[1:]]),
    ],
)
def test_spellings_of_a_scaling(spell):
    with ppl.Model() as model:
        mean = spell(ppl.Normal("z", shape=4), ppl.HalfNormal("s"))
        ppl.Potential("fit", -pt.sum((mean - 1) ** 2))
    [group] = find_groups(model)
    np.testing.assert_allclose(describe(group, np.full(5, 0.3))[1], np.exp(0.3))


def test_other_families():
    with ppl.Model() as model:
        s = ppl.HalfNormal("s")
        ppl.LogNormal("positive", 1.0, s, shape=(2, 3))
        ppl.Normal("by precision", tau=s)
        ppl.ZeroSumNormal("zero sum", s, shape=4)
        ppl.GaussianRandomWalk("walk", 0.5, s, init_dist=ppl.Normal.dist(), shape=5)
        ppl.Normal("y", s * ppl.ZeroSumNormal("z", shape=3), observed=np.ones(3))
    groups = {group.name: group for group in find_groups(model)}
    spans = {name: (group.start, group.size, group.centred) for name, group in groups.items()}
    assert spans == {
        "positive": (1, 6, True),
        "by precision": (7, 1, True),
        "zero sum": (8, 3, True),
        "walk": (12, 4, True),
        "z": (16, 2, False),
    }
    x = np.arange(1.0, 19)
    np.testing.assert_allclose(describe(groups["walk"], x)[0], x[11:15] + 0.5)
    np.testing.assert_allclose(describe(groups["by precision"], x)[1], np.exp(-0.5))


@pytest.mark.parametrize(
    "declare",
    [
        lambda b, s: ppl.Normal("y", X @ b, s, observed=np.ones(4)),
        lambda b, s: ppl.Potential("by hand", -pt.sum(((1 - X @ b) / s) ** 2)),
        lambda b, s: ppl.Normal("y", b[0] * pt.exp(b[1] * X[:, 0]), s, observed=np.ones(4)),
        lambda b, s: ppl.Normal("curved location", pt.sin(b[0]), s, shape=3),
        lambda b, s: ppl.Normal("sum of scales", 0, 1 + s, shape=3),
        lambda b, s: ppl.Normal("empty", 0, s, shape=0),
        lambda b, s: ppl.Normal("sorted", 0, s, shape=2, transform=ppl.distributions.transforms.ordered),
    ],
)
def test_what_is_no_group(declare):
    with ppl.Model() as model:
        declare(ppl.Normal("b", shape=2), ppl.HalfNormal("s"))
    assert find_groups(model) == ()


def test_groups_follow_new_data():
    with ppl.Model() as model:
        x = ppl.Data("x", [1.0, 2.0])
        ppl.Normal("a", ppl.Normal("b") * x, ppl.HalfNormal("s"))
        assert find_groups(model)[0].location.weights.tolist() == [1, 2]
        ppl.set_data({"x": [3.0, 4.0, 5.0]})
    assert find_groups(model)[0].location.weights.tolist() == [3, 4, 5]
