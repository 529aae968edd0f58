"""The cheaper forms of a density's rows, against unoptimized PyTensor."""

import itertools

import numpy as np
import pytensor.tensor as pt
import pytest
import scipy.special

from ppl_logp.compiler import ValueGradFunction
from ppl_logp.ops.special import log_beta

RNG, ROWS = np.random.default_rng(0), 60
X, GROUP = RNG.normal(size=ROWS), RNG.integers(2, size=ROWS)
DOSE, WEIGHTS = np.where(np.arange(ROWS) % 7, RNG.gamma(2, size=ROWS), 0), RNG.uniform(1, 2, ROWS)
ODD = [0.0, 0.7, -1.3, np.inf, -np.inf, np.nan]


def compiled(build, **options):
    q = pt.dvector("q")
    return ValueGradFunction((build(q) * WEIGHTS).sum(), [q], [(3,)], **options)


POWERS = {
    "flags": lambda q: (q[0] * X + q[1]) ** GROUP,
    "data": lambda q: (DOSE + 0.5) ** q[0] * q[1],
    "data with zeros": lambda q: 1 / (1 + DOSE ** q[0]),
    "an exponential": lambda q: pt.exp(q[0] * X) ** q[1],
    "a sigmoid": lambda q: pt.sigmoid(q[0]) ** DOSE * pt.sigmoid(q[1] * X) ** q[2],
    "a quotient": lambda q: 1 / (1 + (DOSE / pt.exp(q[0])) ** q[1]),
    "groups": lambda q: ((DOSE + 0.5) * pt.exp(q[1:])[GROUP]) ** q[0],
}
OF_TWO = ("an exponential", "a quotient", "groups")
"""A power of one parameter to another."""


@pytest.mark.parametrize("name", POWERS)
def test_a_power_needs_no_call(name):
    f, reference = compiled(POWERS[name]), compiled(POWERS[name], backend="pytensor")
    assert "pow" not in f.explain()
    assert "pow" in compiled(POWERS[name], exclude="specialize").explain()
    for a, b in itertools.product(ODD, repeat=2):
        with np.errstate(all="ignore"):
            actual, expected = f(q := np.array([a, b, 0.4])), reference(q)
        if np.isnan(q).any() and (np.isnan(expected[0]) or (name in OF_TWO and 0 in q)):
            assert np.isnan(actual[0])  # Also for NaN ** 0 and 1 ** NaN, as the rule states.
        elif not np.isnan(expected[0]):
            np.testing.assert_allclose(actual[0], expected[0], 1e-13, err_msg=str(q))
        if np.isfinite([*q, expected[0], *expected[1]]).all():
            np.testing.assert_allclose(actual[1], expected[1], 1e-12, 1e-12, err_msg=str(q))


def test_rows_with_a_base_of_zero_add_nothing_to_the_gradient():
    rows = POWERS["a quotient"]
    without = compiled(lambda q: (DOSE > 0) / (1 + (np.where(DOSE, DOSE, 1) / pt.exp(q[0])) ** q[1]))
    np.testing.assert_allclose(compiled(rows)([0.3, 0.6, 0])[1], without([0.3, 0.6, 0])[1], 1e-13)


@pytest.mark.parametrize("base", [X, np.append(DOSE[1:], -0.0), np.append(DOSE[1:], np.inf)])
def test_other_bases_keep_their_power(base):
    assert "pow" in compiled(lambda q: base ** q[0]).explain()


@pytest.mark.parametrize("whole", [pt.floor, lambda x: pt.cast(x, "int64"), lambda x: pt.switch(x > 4, 3, 7)])
def test_a_whole_power_stays_exact(whole):
    q, x = np.array([0.5, 2.0, 0.0]), np.arange(ROWS) % 9
    value, gradient = compiled(lambda q: pt.floor(2.0 ** whole(q[0] + x)) * q[1])(q)
    expected = (1 << whole(pt.as_tensor(q[0] + x)).eval(mode="FAST_COMPILE").astype(int)) @ WEIGHTS
    np.testing.assert_allclose([value, gradient[1]], [2 * expected, expected], 1e-13)


@pytest.mark.parametrize("link", [pt.sigmoid, lambda x: 0.5 + pt.sin(x) / 3])
def test_shares_of_one_size(link):
    def rows(q):
        p, size = link(q[0] + q[1] * X), pt.exp(q[2])
        return log_beta(p * size, (1 - p) * size) + pt.sqrt(p * size + (1 - p) * size)

    f, reference = compiled(rows), compiled(rows, backend="pytensor")
    assert "log_beta" not in f.explain()
    for size in (-20.0, 0.0, 3.0, 20.0):
        for actual, expected in zip(f([0.2, 1.5, size]), reference([0.2, 1.5, size]), strict=True):
            np.testing.assert_allclose(actual, expected, 1e-11)
    for odd in ([np.nan, 0, 0], [0, 0, np.nan], [0, 0, np.inf], [0, 0, -np.inf], [np.inf, 0, 0]):
        assert not np.isfinite(f(odd)[0])


@pytest.mark.parametrize(
    "picked", [np.eye(3)[GROUP], np.eye(3)[GROUP] * (X > 0)[:, None], np.ones((ROWS, 3))]
)
def test_entries_of_a_log_softmax(picked):
    f = compiled(
        lambda q: pt.switch(picked > 0, pt.special.log_softmax(q + X[:, None] * [0, 1, 2], 1), 0).sum(1)
    )
    for a, b in itertools.product([*ODD, 1e10], repeat=2):
        with np.errstate(all="ignore"):
            logs = scipy.special.log_softmax([a, b, 0.4] + X[:, None] * [0, 1, 2], 1)
            expected = np.where(picked, logs, 0).sum(1) @ WEIGHTS
        value = f([a, b, 0.4])[0]
        assert value == pytest.approx(expected, 1e-12) if np.isfinite(expected) else not np.isfinite(value)


def test_an_entry_that_is_picked_from_integers():
    def rows(q):
        counts = pt.cast(q + 4 * X[:, None] * [1, 2, 3], "int64")
        return pt.switch(np.eye(3)[GROUP] > 0, counts - counts[:, 2:], 0).sum(1) * q[0]

    q = [0.7, -1.3, 0.4]
    assert compiled(rows)(q)[0] == pytest.approx(compiled(rows, backend="pytensor")(q)[0], 1e-13)


@pytest.mark.parametrize("number", ODD)
def test_a_check_for_nan_sees_one_that_a_number_makes(number):
    def rows(q):
        return pt.switch(pt.eq(y := pt.exp(q[0] + X) * number, y), q[1], 0.0)

    f = compiled(rows)
    for x in ODD:
        with np.errstate(all="ignore"):
            expected = ~np.isnan(np.exp(x + X) * number) @ WEIGHTS
        assert f([x, 1, 0])[0] == pytest.approx(expected, 1e-13)


LINKS = {
    "probit": (lambda x: 0.5 * pt.erfc(-x), True),
    "probit by erf": (lambda x: 0.5 + 0.5 * pt.erf(x), True),
    "complementary log-log": (lambda x: -pt.expm1(-pt.exp(x)), True),
    "log-log": (lambda x: pt.exp(-pt.exp(-x)), True),
    "too wide": (lambda x: 0.6 * pt.erfc(x), False),
    "shifted": (lambda x: 0.5 * pt.tanh(x) + 0.4, False),
    "unbounded": (lambda x: -pt.expm1(-x), False),
}


@pytest.mark.parametrize("name", LINKS)
def test_a_check_that_cannot_fail_needs_no_link(name):
    def rows(q):
        p = link(q[0] + X)
        return pt.switch((p >= 0) & (p <= 1), q[1], 0.0)

    link, is_within = LINKS[name]
    f, reference = compiled(rows), compiled(rows, backend="pytensor")
    assert is_within != any(
        word in f.explain().partition("Native code")[2] for word in ("erf", "exp", "tanh")
    )
    for x in ODD:
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(f([x, 1, 0])[0], reference([x, 1, 0])[0], 1e-13)
