"""What people type from habit with PyMC either works or says what to do instead."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import ppl_logp as ppl


def test_older_spellings_work():
    with ppl.Model() as model:
        scale = ppl.Lognormal("scale", 0, 1)
        ppl.Bernoulli("y", ppl.invlogit(scale), observed=[1, 1])
        ppl.Potential("extra", ppl.logsumexp(ppl.expand_packed_triangular(2, [scale, 2, 3])))
    expected = stats.norm.logpdf(0) + 2 * np.log(special.expit(1)) + special.logsumexp([1, 0, 2, 3])
    assert model.compile_logp()({"scale_log__": 0.0}) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("SVGD", "fit"), ("exp", "math.exp"), ("Halfnormal", "'HalfNormal'")],
)
def test_a_missing_name_says_what_to_use(name, advice):
    with pytest.raises(AttributeError, match=f"{name}.*{advice}"):
        getattr(ppl, name)


def test_a_parameter_that_needs_its_name_says_so():
    with pytest.raises(TypeError, match="with nu= by name only"):
        ppl.ExGaussian.dist(0, 1, 2)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: ppl.Normal("y", x, observed=0.0),
        lambda x: ppl.Deterministic("y", x),
        lambda x: ppl.Potential("y", x),
        lambda x: ppl.draw(x, 5),
    ],
)
def test_pytensor_random_numbers_are_refused_rather_than_frozen(use):
    _, noise = pt.random.normal(rng=pytensor.shared(np.random.default_rng(0)), return_next_rng=True)
    with ppl.Model() as model, pytest.raises(ValueError, match="draws random numbers with PyTensor"):
        use(ppl.Normal("a") + noise)
    assert list(model.named_vars) == ["a"]


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b, xp: a + b[[0, 2, 2, 1]] * np.arange(4),
        lambda a, b, xp: (np.ones((2, 3)) @ b) ** 2 / a,
        lambda a, b, xp: np.exp(1 - b).reshape((1, 3)).T.sum(axis=1),
        lambda a, b, xp: xp.tanh(xp.concatenate([b, -b]) * a),
    ],
)
def test_expressions_of_variables_evaluate(formula):
    values = np.array(0.5), np.array([0.1, 0.2, 0.7])
    with ppl.Model():
        a, b = ppl.Normal("a", values[0], 1e-12), ppl.Normal("b", values[1], 1e-12)
    expression, expected = formula(a, b, ppl.math), formula(*values, np)
    np.testing.assert_allclose(expression.eval(), expected, rtol=1e-9)
    assert tuple(expression.shape.eval()) == expected.shape


def test_eval_takes_names_and_inputs_from_outside_the_model():
    with ppl.Model() as model:
        twice = ppl.Deterministic("twice", 2 * ppl.HalfNormal("scale"))
    assert twice.eval({"scale": 3.0}) == 6
    assert model.replace_rvs_by_values([twice])[0].eval({"scale_log__": 0.0}) == 2
    other = pt.dvector("other")
    np.testing.assert_array_equal((twice * other).eval({"scale": 1, other: [1, 2]}), [2, 4])
    with pytest.raises(ValueError, match="no variables named 'sigma'"):
        twice.eval({"sigma": 1.0})


def test_an_expression_takes_the_same_indices_as_a_variable():
    with ppl.Model():
        effects = 2 * ppl.Normal("z", shape=3)
    np.testing.assert_array_equal(effects[np.array([2.0, 0.0])].eval({"z": [1, 2, 3]}), [6, 2])
    with pytest.raises(IndexError, match="must hold integers, but does not at row 1"):
        effects[np.array([2.0, np.nan])]
