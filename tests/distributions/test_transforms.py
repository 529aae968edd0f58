"""Round trips and Jacobians of the scalar, ordered and chained transforms."""

import pickle

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import ppl_logp as ppl
from ppl_logp.distributions import transforms as tr

INF = np.inf


class Arcsinh(tr.Transform):
    """A user's transform, which leaves its Jacobian to the base class."""

    name = "arcsinh"

    def forward(self, value, *inputs):
        return pt.arcsinh(value)

    def backward(self, value, *inputs):
        return pt.sinh(value)


def ascending(x):
    return np.diff(x) > 0


# Name -> the transform, and what its constrained values satisfy.
TRANSFORMS = {
    "log": (tr.log, lambda x: x > 0),
    "log_exp_m1": (tr.log_exp_m1, lambda x: x > 0),
    "logodds": (tr.logodds, lambda x: (x > 0) & (x < 1)),
    "circular": (tr.circular, lambda x: abs(x) <= np.pi),
    "interval": (tr.Interval(-1, 3), lambda x: (x > -1) & (x < 3)),
    "interval from zero": (tr.Interval(0, 3), lambda x: (x > 0) & (x < 3)),
    "lower bound": (tr.Interval(lower=2), lambda x: x > 2),
    "upper bound": (tr.Interval(upper=-2), lambda x: x < -2),
    "some infinite bounds": (
        tr.Interval([-INF, 1, -INF, 0], [INF, INF, -3, 1]),
        lambda x: (x > [-INF, 1, -INF, 0]) & (x < [INF, INF, -3, 1]),
    ),
    "ordered": (tr.ordered, ascending),
    "ordered positive": (tr.Ordered(positive=True), lambda x: ascending(x) & (x[..., 1:] > 0)),
    "descending": (tr.Ordered(ascending=False), lambda x: ascending(-x)),
    "log then ordered": (
        tr.ChainedTransform([tr.log, tr.ordered]),
        lambda x: ascending(x) & (x[..., 1:] > 0),
    ),
    "logodds then ordered": (tr.Chain([tr.logodds, tr.ordered]), lambda x: ascending(x) & (x[..., 1:] < 1)),
    "user's": (Arcsinh(), np.isfinite),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_round_trip_and_jacobian(name):
    transform, holds = TRANSFORMS[name]
    u = pt.tensor("u", shape=(2, 4), dtype="float64")
    x = transform.backward(u)
    run = ppl.function([u], [x, transform.forward(x), transform.log_jac_det(u)])
    point = np.random.default_rng(0).uniform(-1, 1, (2, 4))
    constrained, returned, log_jacobian = run(point)
    assert holds(constrained).all()
    np.testing.assert_allclose(returned, point, rtol=1e-11)

    steps = 1e-6 * np.eye(4)
    jacobians = np.stack([(run(point + h)[0] - run(point - h)[0]) / 2e-6 for h in steps], axis=-1)
    assert log_jacobian.ndim == 2 - transform.ndim_supp
    total = log_jacobian.reshape(2, -1).sum(axis=1)
    np.testing.assert_allclose(total, np.linalg.slogdet(jacobians)[1], atol=1e-8)


@pytest.mark.parametrize("name", ["log", "logodds", "circular", "interval", "ordered"])
def test_transforms_stay_equal_when_pickled(name):
    transform = TRANSFORMS[name][0]
    assert pickle.loads(pickle.dumps(transform)) == transform


def test_interval_keeps_digits_at_the_nearer_bound_and_never_passes_it():
    values = ppl.function([], tr.Interval(-1e6, 0.0).backward(np.array([50.0, 800.0, -800.0])))()
    np.testing.assert_allclose(values, [-1e6 * special.expit(-50), 0, -1e6], rtol=1e-14)


def test_circular_wraps_whole_turns():
    assert ppl.function([], tr.circular.backward(1 + 6 * np.pi))() == pytest.approx(1)


def test_bounds_may_depend_on_variables():
    with ppl.Model() as model:
        ppl.Uniform("x", ppl.Normal("low"), 2.0)
    share = special.expit(0.3)
    want = stats.norm.logpdf(0.5) + np.log(share * (1 - share))
    assert model.compile_logp()({"low": 0.5, "x_interval__": 0.3}) == pytest.approx(want, rel=1e-12)
    assert model.compile_logp()({"low": 2.5, "x_interval__": 0.3}) == -INF


def test_bounds_fn_reads_the_parameters():
    with ppl.Model() as model:
        ppl.Normal("x", 3, 1, transform=tr.Interval(bounds_fn=lambda rng, size, mu, sigma: (mu - 1, None)))
    want = stats.norm.logpdf(2 + np.exp(0.4), 3) + 0.4
    assert model.compile_logp()({"x_interval__": 0.4}) == pytest.approx(want, rel=1e-12)


def test_point_keys_name_the_transform():
    with ppl.Model() as model:
        ppl.Normal("a")
        ppl.Gamma("b", 2, 1)
        ppl.Beta("c", 2, 2)
        ppl.Pareto("d", 2, 1)
        ppl.TruncatedNormal("e", lower=0)
        ppl.VonMises("f")
        ppl.Wald("g", 1, alpha=0.5)
        ppl.Normal("h", [0, 1], transform=tr.ordered)
        ppl.HalfNormal("i", [1, 2], transform=tr.ordered)
        ppl.HalfNormal("j", default_transform=None)
        ppl.HalfNormal("k", default_transform=tr.log_exp_m1)
    keys = "a b_log__ c_logodds__ d_interval__ e_interval__ f_circular__ g_log__"
    keys += " h_ordered__ i_chain__ j k_log_exp_m1__"
    assert list(model.initial_point()) == keys.split()


@pytest.mark.parametrize(
    ("declare", "point"),
    [
        (lambda: ppl.HalfNormal("x", default_transform=None), {"x": -1.0}),
        (lambda: ppl.Beta("x", 2, 2, default_transform=tr.log), {"x_log__": 1.0}),
        (lambda: ppl.Wald("x", 1, alpha=2), {"x_log__": 0.0}),
    ],
)
def test_the_support_is_checked_where_the_transform_does_not_keep_to_it(declare, point):
    with ppl.Model() as model:
        declare()
    assert model.compile_logp()(point) == -INF


@pytest.mark.parametrize(
    ("declare", "position", "want", "slope"),
    [
        (lambda: ppl.Gamma("x", 0.01, 1), -800, -8 - special.gammaln(0.01), 0.01),
        (lambda: ppl.LogNormal("x", 0, 100), -800, stats.norm.logpdf(-800, 0, 100), 0.08),
        (lambda: ppl.LogNormal("x", 0, 100), 800, stats.norm.logpdf(800, 0, 100), -0.08),
        (lambda: ppl.Weibull("x", 0.01, 1), -800, np.log(0.01) - 8 - np.exp(-8), 0.01 * (1 - np.exp(-8))),
        (lambda: ppl.Beta("x", 0.01, 0.02), 800, -16 - special.betaln(0.01, 0.02), -0.02),
        (lambda: ppl.Kumaraswamy("x", 1, 0.02), 60, np.log(0.02) - 1.2, -0.02),
        (lambda: ppl.LogitNormal("x", 0, 100), 800, stats.norm.logpdf(800, 0, 100), -0.08),
        (lambda: ppl.Uniform("x", -1, 2), 800, -800, -1),
    ],
)
def test_a_free_variable_may_round_to_the_end_of_its_support(declare, position, want, slope):
    with ppl.Model() as model:
        declare()
    value, gradient = model.value_and_grad()([position])
    assert (value, gradient[0]) == pytest.approx((want, slope), rel=1e-9)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (tr.Interval, ValueError, "lower or upper bound"),
        (lambda: tr.Interval(2, 1), ValueError, "lower < upper"),
        (lambda: tr.Chain([tr.log, "ordered"]), TypeError, "list of one or more transforms"),
        (lambda: ppl.Normal("x", transform="log"), TypeError, "transform of Normal 'x'"),
        (lambda: ppl.Poisson("x", 1, transform=tr.log), ValueError, "Poisson 'x' is discrete"),
    ],
)
def test_misuse_is_refused(make, error, message):
    with ppl.Model(), pytest.raises(error, match=message):
        make()
