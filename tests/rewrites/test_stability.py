"""Plain formulas against mpmath, in value and gradient, where evaluating them as written would fail."""

import mpmath as mp
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.special
from pytensor.compile.builders import OpFromGraph
from pytensor.raise_op import Assert

import ppl_logp as ppl
from ppl_logp.compiler import ValueGradFunction, function
from ppl_logp.ops import special
from tests.compiler.compare import normal
from tests.rewrites.compare import Exact, rewritten

WIDE = [-800.0, -40.0, -1e-20, 0.3, 40.0, 800.0]
TINY = [-1e-20, 1e-300, 1e-9, 0.5]
NEGATIVE = [-600.0, -40.0, -0.5, -1e-20]
POSITIVE = [-x for x in NEGATIVE] + [900.0]
TAILS = [-30.0, -9.0, 0.25, 9.0, 30.0]
FORMULAS = [
    ("log_one_plus", TINY, lambda m, x: m.log(1 + x)),
    ("log_one_plus", TINY, lambda m, x: m.log(1 - x)),
    ("log_one_plus", TINY, lambda m, x: m.log(x + x * x + 1.0)),
    ("log_one_plus_terms", TINY, lambda m, x: m.log(x + 1.0 + x * x)),
    ("log_one_plus_terms", [-1.0, -1 + 1e-12, -0.5, *TINY], lambda m, x: m.log(1 + x + 1e-20)),
    ("log1p_exp", WIDE, lambda m, x: m.log(1 + m.exp(x))),
    ("log1p_exp", WIDE, lambda m, x: m.log(1 + m.exp(x) + m.exp(2 * x))),
    ("log_one_minus_exp", NEGATIVE, lambda m, x: m.log(1 - m.exp(x))),
    ("log_one_minus_exp", NEGATIVE, lambda m, x: m.log(-m.exp(x) + 1)),
    ("log_one_minus_exp", NEGATIVE, lambda m, x: m.log(-m.expm1(x))),
    ("log_sigmoid", WIDE, lambda m, x: m.log(m.sigmoid(x))),
    ("spelled_sigmoid", WIDE, lambda m, x: m.log(1 / (1 + m.exp(-x)))),
    ("spelled_sigmoid", WIDE, lambda m, x: m.log(1 - m.exp(x) / (m.exp(x) + 1))),
    ("log_one_minus_sigmoid", WIDE, lambda m, x: m.log(1 - m.sigmoid(x))),
    ("log_one_minus_sigmoid", WIDE, lambda m, x: m.log1p(-1 * m.sigmoid(x))),
    ("log_exp", WIDE, lambda m, x: m.log(m.exp(x))),
    ("log_of_complement", [-40.0, 1e-20, 0.3, 800.0], lambda m, x: m.log1p(m.expm1(x))),
    ("log_of_complement", [1e-9, 0.5], lambda m, x: m.log(1 - (1 - x**3))),
    ("log_scaled_exp", WIDE, lambda m, x: m.log(3 * m.exp(x) * 5)),
    ("log_scaled_exp", WIDE, lambda m, x: m.log(7 / m.exp(x))),
    ("log_add_exp", WIDE, lambda m, x: m.log(m.exp(x) + m.exp(2 * x) + m.exp(x / 2))),
    ("log_diff_exp", POSITIVE, lambda m, x: m.log(m.exp(2 * x) - m.exp(x))),
    ("log_diff_exp", POSITIVE, lambda m, x: m.log(m.exp(x) - 1)),
    ("log_normal_cdf", TAILS[1:-1], lambda m, x: m.log(m.erfc(-x) / 2)),
    ("log_normal_cdf", TAILS, lambda m, x: m.log(1 - 0.5 * m.erfc(x))),
    ("log_normal_cdf", TAILS, lambda m, x: m.log(0.5 + 0.5 * m.erf(x))),
    ("log_normal_cdf", TAILS, lambda m, x: m.log(0.5 * (1 + m.erf(x)))),
    ("exp_minus_one", TINY, lambda m, x: m.exp(x) - 1),
    ("exp_minus_one", TINY, lambda m, x: 1 - m.exp(x)),
    ("one_minus_sigmoid", WIDE, lambda m, x: 1 - m.sigmoid(x)),
]


@pytest.mark.parametrize(("name", "points", "formula"), FORMULAS, ids=[row[0] for row in FORMULAS])
def test_the_plain_formula_gives_the_true_value_and_gradient(name, points, formula):
    x = pt.dscalar("x")
    f = ValueGradFunction(formula(pt, x), [x], [()])
    assert name in f.explain()
    with mp.workdps(900):
        for point in points:
            at, step = mp.mpf(point), mp.mpf(10) ** -400
            value = formula(Exact, at)
            slope = (formula(Exact, at + step) - value) / step
            logp, [gradient] = f(np.array([point]))
            np.testing.assert_allclose(
                [logp, gradient], [float(value), float(slope)], 1e-12, 1e-305, err_msg=point
            )


@pytest.mark.parametrize(("name", "points", "formula"), FORMULAS, ids=[row[0] for row in FORMULAS])
def test_a_rule_keeps_each_result_that_was_right_at_special_values(name, points, formula):
    x, values = pt.dvector("x"), np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -3.0, 3.0])
    actual, plain = (
        function([x], formula(pt, x), backend=backend)(values) for backend in ("llvm", "pytensor")
    )
    # The plain formula gives NaN for inf / inf, where the rule may give the limit.
    compared = ~(np.isinf(values) & np.isnan(plain))
    np.testing.assert_allclose(actual[compared], plain[compared], rtol=1e-9, atol=1e-15)


FAR = np.array([[1000.0, 999.0, -5.0], [-1000.0, -1001.0, -2000.0]])


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize(
    ("build", "truth"),
    [
        (lambda x, axis: pt.log(pt.exp(x).sum(axis)), scipy.special.logsumexp),
        (lambda x, axis: pt.logsumexp(x, axis, keepdims=True).squeeze(axis), scipy.special.logsumexp),
        (lambda x, axis: pt.log(pt.special.softmax(x, axis)), scipy.special.log_softmax),
        (lambda x, axis: pt.log(pt.exp(x) / pt.exp(x).sum(axis, keepdims=True)), scipy.special.log_softmax),
    ],
)
def test_sums_of_exponentials_far_from_zero(build, truth, axis):
    x = pt.tensor("x", shape=FAR.shape)
    np.testing.assert_allclose(function([x], build(x, axis))(FAR), truth(FAR, axis), rtol=1e-13)
    weights = scipy.special.softmax(FAR, axis)
    count = FAR.size if axis is None else FAR.shape[axis]
    slope = weights if truth is scipy.special.logsumexp else 1 - count * weights
    _, gradient = ValueGradFunction(build(x, axis).sum(), [x], [FAR.shape])(FAR.ravel())
    np.testing.assert_allclose(gradient, slope.ravel(), rtol=1e-12, atol=1e-300)


def test_logaddexp_has_a_gradient_far_from_zero():
    a, b = pt.dscalars("a", "b")
    logp, gradient = ValueGradFunction(pt.logaddexp(a, b), [a, b], [(), ()])(np.array([1000.0, 999.0]))
    assert logp == pytest.approx(np.logaddexp(1000, 999), rel=1e-15)
    np.testing.assert_allclose(gradient, scipy.special.expit([1, -1]), rtol=1e-12)


def test_a_sum_along_the_wrong_axis_is_no_softmax():
    assert not rewritten(lambda x: pt.exp(x) / pt.exp(x).sum(1), normal(3, 3)).fired
    assert "spelled_softmax" in rewritten(lambda x: pt.exp(x) / pt.exp(x).sum(0), normal(3, 3)).fired


@pytest.mark.parametrize(
    "move",
    [
        lambda p, other: p.copy(name="p"),
        lambda p, other: p[::-1][np.array([0, 0, 1, 2, 3, 3])],
        lambda p, other: pt.broadcast_to(p.reshape((2, 2)).T, (3, 2, 2)),
        lambda p, other: Assert()(pt.specify_shape(p, (4,)), (p >= 0).all()),
        lambda p, other: pt.switch(np.array([1, 1, 0, 1], bool), p, other(np.float64(0.25))),
        lambda p, other: pt.concatenate([p[:1], pt.stack([p[3], p[0]])]),
    ],
)
def test_rules_see_through_copies_layouts_checks_and_switches(move):
    x, values = pt.dvector("x"), np.array([-800.0, -50.0, 50.0, 800.0])
    p = move(pt.sigmoid(x), lambda number: number)
    log_p, log_q = function([x], [pt.log(p), pt.log(1 - p)])(values)

    def expected(logs, other):  # The assertion's condition is on `p`, so the move gets minus the logs.
        return -function([x], move(x, lambda number: -other(number)), backend="pytensor")(-logs)

    np.testing.assert_allclose(log_p, expected(scipy.special.log_expit(values), np.log), rtol=1e-14)
    np.testing.assert_allclose(
        log_q, expected(scipy.special.log_expit(-values), lambda p: np.log1p(-p)), rtol=1e-14
    )


@pytest.mark.parametrize("xlogy", [pt.special.xlogy, special.xlogy])
def test_a_weighted_log_is_stable_and_zero_at_zero_weight(xlogy):
    a, x = pt.dvectors("a", "x")
    result = function([a, x], xlogy(a, pt.exp(x)))([2, 0, 0, 3], [-900, -np.inf, np.nan, 900])
    np.testing.assert_array_equal(result, [-1800, 0, np.nan, 2700])


def test_rules_reach_the_bodies_of_scans_and_of_graph_ops():
    x, row = pt.dmatrix("x"), pt.dvector("row")
    totals = pytensor.scan(
        lambda row, total: total + pt.log(pt.exp(row).sum()), [x], [np.float64(0)], return_updates=False
    )
    inner = OpFromGraph([row], [pt.log(pt.exp(row).sum())])
    steps, first = function([x], [totals, inner(x[0])])(FAR)
    expected = scipy.special.logsumexp(FAR, axis=1)
    np.testing.assert_allclose(steps, expected.cumsum(), rtol=1e-12)
    assert first == pytest.approx(expected[0], rel=1e-15)


def _likelihood(declare):
    with ppl.Model() as model:
        declare(ppl.Flat("eta", shape=40))
    return model.value_and_grad()


@pytest.mark.parametrize("rows", [slice(None), np.random.default_rng(0).permutation(40)])
def test_bernoulli_of_a_sigmoid_equals_its_logit_form(rows):
    y, eta = np.arange(40) % 2, np.linspace(-800, 800, 40)
    plain = _likelihood(lambda eta: ppl.Bernoulli("y", p=(1 / (1 + pt.exp(-eta)))[rows], observed=y))
    logit = _likelihood(lambda eta: ppl.Bernoulli("y", logit_p=eta[rows], observed=y))
    for actual, expected in zip(plain(eta), logit(eta), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-13)
    assert plain.cost < 1.25 * logit.cost


def test_poisson_of_an_exponential_takes_no_log():
    y, exposure, eta = np.arange(40) % 7, np.arange(40) % 7 * 1.5, np.linspace(-800, 3, 40)
    f = _likelihood(lambda eta: ppl.Poisson("y", exposure * pt.exp(eta), observed=y))
    mean = exposure * np.exp(eta)
    expected = y * eta + scipy.special.xlogy(y, exposure) - mean - scipy.special.gammaln(y + 1)
    logp, gradient = f(eta)
    assert logp == pytest.approx(expected.sum(), rel=1e-13)
    np.testing.assert_allclose(gradient, y - mean, rtol=1e-13)
    by_hand = _likelihood(lambda eta: ppl.Potential("y", y * eta - exposure * pt.exp(eta)))
    assert f.cost < by_hand.cost + 40 * 2  # A log costs 4 a row.


@pytest.mark.parametrize("trials", [None, 3])
def test_a_complementary_log_log_link_keeps_its_failures_finite(trials):
    with ppl.Model() as model:
        p = 1 - pt.exp(-pt.exp(ppl.Flat("eta")))
        if trials is None:
            ppl.Bernoulli("y", p, observed=[0, 1, 0])
        else:
            ppl.Binomial("y", trials, p, observed=[1])
    logp, gradient = model.value_and_grad()(np.array([5.0]))
    assert logp == pytest.approx(np.log(trials or 1) - 2 * np.exp(5), rel=1e-13)
    assert gradient == pytest.approx([-2 * np.exp(5)], rel=1e-13)
