"""A probability that rounds to one or zero keeps its complement, however it is spelled."""

import mpmath as mp
import numpy as np
import pytensor.tensor as pt
import pytest

import ppl_logp as ppl
from ppl_logp.compiler import ValueGradFunction, function
from tests.rewrites.compare import Exact, rewritten


def phi(m, x):
    return 0.5 + 0.5 * m.erf(x)


NORMAL, LOGISTIC = [-20.0, -7.0, -1e-9, 0.4, 7.0, 20.0], [-300.0, -45.0, 1e-9, 0.4, 45.0, 300.0]
FAR_NORMAL, FAR_LOGISTIC = [-28.0, *NORMAL, 28.0], [-760.0, *LOGISTIC, 760.0]


def positive(points):
    return [1e-12, *(x for x in points if x > 0)]


# A product keeps its log at any distance. A sum is computed as it stands, so it lasts down to 1e-308.
SPELLINGS = {
    "two_sided_normal": (positive(FAR_NORMAL), lambda m, x: 2 * phi(m, x) - 1),
    "two_sided_by_erfc": (positive(FAR_NORMAL), lambda m, x: 1 - 2 * (m.erfc(x) / 2)),
    "erf": (positive(FAR_NORMAL), lambda m, x: m.erf(x)),
    "erfc": (positive(FAR_NORMAL), lambda m, x: m.erfc(x)),
    "upper_tail": (FAR_NORMAL, lambda m, x: (1 - m.erf(x)) / 2),
    "guessing_normal": (FAR_NORMAL, lambda m, x: 0.25 + 0.75 * phi(m, x)),
    "scaled_normal": (FAR_NORMAL, lambda m, x: phi(m, x) * 0.75),
    "tanh": (positive(FAR_LOGISTIC), lambda m, x: m.tanh(x)),
    "half_tanh": (FAR_LOGISTIC, lambda m, x: (m.tanh(x) + 1) / 2),
    "two_sided_sigmoid": (positive(FAR_LOGISTIC), lambda m, x: 2 * m.sigmoid(x) - 1),
    "guessing": (FAR_LOGISTIC, lambda m, x: 0.5 + 0.5 * m.sigmoid(x)),
    "scaled_spelled_sigmoid": (FAR_LOGISTIC, lambda m, x: 0.25 + 0.75 / (1 + m.exp(-x))),
    "scaled_odds": (FAR_LOGISTIC, lambda m, x: 0.25 + 0.75 * m.exp(x) / (1 + m.exp(x))),
    "free_guessing": (FAR_LOGISTIC, lambda m, x: (c := m.sin(x) ** 2 / 2) + (1 - c) * m.sigmoid(x)),
    "hazard": (positive(FAR_LOGISTIC), lambda m, x: 1 - m.exp(-x)),
    "hazard_with_background": (positive(FAR_LOGISTIC), lambda m, x: 0.25 + 0.75 * (1 - m.exp(-x))),
    "survival_of_two": (positive(FAR_LOGISTIC), lambda m, x: m.exp(-x) * m.exp(-2 * x)),
    "both_hazards": (positive(LOGISTIC), lambda m, x: m.expm1(-x) * m.expm1(-2 * x)),
    "both": (LOGISTIC, lambda m, x: m.sigmoid(x) * m.sigmoid(x + 1)),
    "both_normal": (NORMAL, lambda m, x: phi(m, x) ** 2),
    "either": (NORMAL, lambda m, x: 1 - (1 - phi(m, x)) * (1 - m.sigmoid(9 * x))),
    "mixed": (NORMAL, lambda m, x: (w := m.sigmoid(x / 9)) * phi(m, x) + (1 - w) * m.sigmoid(9 * x)),
    "at_least_once": (LOGISTIC, lambda m, x: 1 - (1 - m.sigmoid(x)) ** 2.5),
    "hill": (positive(LOGISTIC), lambda m, x: x**12 / (1 + x**12)),
    "falling_hill": (positive(LOGISTIC), lambda m, x: 2 / (x**3 + 2)),
    "hill_with_background": (positive(LOGISTIC), lambda m, x: 0.25 + 0.75 * x**12 / (3 + x**12 + x)),
    "between": (NORMAL, lambda m, x: phi(m, x + 1) - phi(m, x)),
}


def assert_exact(f, formula, points):
    """A log near zero may be off by a rounding of one."""
    for point in points:
        with mp.workdps(100 + int(point**2 / 1.5 if abs(point) < 40 else 2 * abs(point))):
            value = formula(at := mp.mpf(point))
            slope = (formula(at + (step := mp.mpf(10) ** -60)) - value) / step
            logp, [gradient] = f(np.array([point]))
            np.testing.assert_allclose(
                [logp, gradient], [float(value), float(slope)], 1e-11, 1e-14, err_msg=point
            )


@pytest.mark.parametrize("name", SPELLINGS)
def test_both_logs_of_a_probability(name):
    points, p = SPELLINGS[name]
    x = pt.dscalar("x")

    def both(m, x):
        return m.log(p(m, x)) + 3 * m.log(1 - p(m, x))

    assert_exact(ValueGradFunction(both(pt, x), [x], [()]), lambda at: both(Exact, at), points)


def test_log1p_keeps_the_digits_of_a_small_probability():
    x, formulas = pt.dscalar("x"), [p for name, (_, p) in SPELLINGS.items() if name != "between"]
    f = function([x], [pt.log1p(-p(pt, x)) for p in formulas])
    with mp.workdps(200):
        for point in (-12.0, 1e-12, 12.0):
            for p, actual in zip(formulas, f(point), strict=True):
                if 0 < (exact := p(Exact, mp.mpf(point))) < 1:
                    assert actual == pytest.approx(float(mp.log1p(-exact)), rel=1e-12, abs=0)


def test_special_values_are_as_they_were():
    x, values = pt.dvector("x"), np.array([0.0, np.inf, np.nan, -0.5, 0.5])
    outputs = [pt.log(q) for _, p in SPELLINGS.values() for q in (p(pt, x), 1 - p(pt, x))]
    for actual, plain in zip(
        *(function([x], outputs, backend=b)(values) for b in ("llvm", "pytensor")), strict=True
    ):
        compared = ~(np.isinf(values) & np.isnan(plain))  # A rule may give the limit of inf / inf.
        np.testing.assert_allclose(actual[compared], plain[compared], rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize(
    ("share", "odds"),
    [
        (lambda v: v**12 / (1 + v**12), lambda v: v**12),
        (lambda v: (0.5 + v**12 / (1 + v**12) / 2)[[1, 0]][::-1], lambda v: 1 + 2 * v**12),
        (lambda v: pt.special.softmax(pt.stack([v, 0 * v]), axis=0)[0], mp.exp),
        (lambda v: pt.special.softmax(pt.stack([0 * v, v, 0 * v], 1), axis=1)[:, 1], lambda v: mp.exp(v) / 2),
    ],
)
def test_a_share_of_a_whole_keeps_its_complement(share, odds):
    doses, trials, successes = [50.0, 1.0], [5000, 400], [4998, 270]
    with ppl.Model() as model:
        p = share(np.array(doses) * pt.exp(ppl.Flat("u")))
        ppl.Binomial("y", trials, p, observed=successes)

    def exact(u):
        rows = zip((odds(dose * mp.exp(u)) for dose in doses), trials, successes, strict=True)
        return sum(mp.log(mp.binomial(n, k) * r**k / (1 + r) ** n) for r, n, k in rows)

    assert_exact(model.value_and_grad(), exact, [0.0, -3.0, 1.0])


def _pair(p):
    return pt.stack([p, 1 - p], axis=-1)


# Each is declared from p, and has its probability in terms of p and q = 1 - p.
FAMILIES = {
    "Bernoulli": (lambda p: ppl.Bernoulli("y", p, observed=[0, 1, 0]), lambda p, q: p * q**2),
    "Binomial": (lambda p: ppl.Binomial("y", 5, p, observed=3), lambda p, q: 10 * p**3 * q**2),
    "large Binomial": (
        lambda p: ppl.Binomial("y", 10**7, p, observed=4 * 10**6),
        lambda p, q: mp.binomial(10**7, 4 * 10**6) * p ** (4 * 10**6) * q ** (6 * 10**6),
    ),
    "Geometric": (lambda p: ppl.Geometric("y", p, observed=3), lambda p, q: p * q**2),
    "NegativeBinomial": (
        lambda p: ppl.NegativeBinomial("y", n=2, p=p, observed=3),
        lambda p, q: 4 * p**2 * q**3,
    ),
    "Categorical": (lambda p: ppl.Categorical("y", _pair(p), observed=[0, 1]), lambda p, q: p * q),
    "rows of Categorical": (
        lambda p: ppl.Categorical("y", _pair(pt.stack([p, p])), observed=[0, 1]),
        lambda p, q: p * q,
    ),
    "Multinomial": (lambda p: ppl.Multinomial("y", 3, _pair(p), observed=[1, 2]), lambda p, q: 3 * p * q**2),
    "Mixture": (
        lambda p: ppl.Mixture(
            "y", _pair(p), [ppl.Uniform.dist(0, 1), ppl.Uniform.dist(2, 3)], observed=[0.5, 2.5]
        ),
        lambda p, q: p * q,
    ),
    "Mixture of three": (
        lambda p: ppl.Mixture(
            "y", [p / 2, p / 2, 1 - p], [ppl.Uniform.dist(k, k + 1) for k in (0, 2, 4)], observed=[0.5, 4.5]
        ),
        lambda p, q: p * q / 2,
    ),
    "ZeroInflatedPoisson": (
        lambda p: ppl.ZeroInflatedPoisson("y", p, 500.0, observed=0),
        lambda p, q: q + p * mp.exp(-500),
    ),
    "HurdlePoisson": (lambda p: ppl.HurdlePoisson("y", p, 2.0, observed=0), lambda p, q: q),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_keeps_the_complement(name):
    declare, probability = FAMILIES[name]
    with ppl.Model() as model:
        declare(2 * phi(pt, ppl.Flat("x")) - 1)
    assert_exact(
        model.value_and_grad(), lambda x: mp.log(probability(mp.erf(x), mp.erfc(x))), [0.5, 7.0, 12.0]
    )


ITEM = np.array([2, 0, 1, 1])
GUESS = np.array([0.2, 0.3, 0.7])


@pytest.mark.parametrize(
    ("p", "share"),
    [
        (lambda c, s: c[ITEM] + (1 - c[ITEM]) * s[0], 1 - GUESS[ITEM]),
        (lambda c, s: c[ITEM] + (1 - c)[ITEM] * s[0], 1 - GUESS[ITEM]),
        (lambda c, s: (c + (1 - c) * s[:, None])[1, ITEM].copy(name="p"), 1 - GUESS[ITEM]),
        (lambda c, s: GUESS + (1 - GUESS) * s[0], 1 - GUESS),
        (lambda c, s: 0.7 + 0.3 * s, [0.3, 0.3]),
        (lambda c, s: np.ones(2) * s, [1.0, 1.0]),
        (lambda c, s: 1 - pt.prod(1 - s[:1]), 1.0),
    ],
)
def test_constants_may_be_arrays_gathered_or_broadcast(p, share):
    c, x = pt.dvectors("c", "x")
    actual = function([c, x], pt.log(1 - p(c, pt.sigmoid(x))))(GUESS, [90.0, 90.0])
    np.testing.assert_allclose(actual, np.log(share) - 90, rtol=1e-14)


def test_a_deliberate_margin_is_kept():
    x, margin = pt.dscalar("x"), 2.0**-52
    f = function([x], pt.log(1 - (margin + (1 - 2 * margin) * pt.sigmoid(x))))
    assert f(90.0) == pytest.approx(np.log(margin), rel=1e-12)


@pytest.mark.parametrize(
    "build",
    [
        lambda a, b: 1 + b * pt.tanh(a),
        lambda a, b: 2 - pt.exp(a) - pt.exp(b),
        lambda a, b: 0.1 + 0.8 * pt.sigmoid(a),
        lambda a, b: 1 - b * pt.exp(a),
    ],
)
def test_a_sum_that_saturation_cannot_cancel_stays(build):
    assert set(rewritten(build, [0.5, 2.0], [1.5, -1.0]).fired) <= {"flatten_sum", "flatten_product"}


def test_unbounded_factors_lose_nothing():
    a, b = pt.dscalars("a", "b")
    f = function([a, b], [1 - pt.exp(a) * pt.exp(b), 1 - pt.exp(a) * pt.sigmoid(b)])
    np.testing.assert_allclose(f(300.0, -301.0), -np.expm1(-1), rtol=1e-13)


def _random_polynomial(rng, inputs, depth):
    """Of shapes that broadcast to (3, 3)."""
    if not depth:
        x = inputs[rng.integers(len(inputs))]
        return rng.choice([pt.sigmoid, pt.erf, pt.erfc, pt.tanh, pt.exp, pt.expm1, pt.sin])(x)
    a, b = (_random_polynomial(rng, inputs, rng.integers(depth)) for _ in range(2))
    c = rng.choice([0.5, 2.0, 0.3]) if rng.random() < 0.7 else np.array([0.0, 0.4, 1.0])
    steps = [
        *[lambda: 1 - a, lambda: a * b, lambda: a + (1 - a) * b, lambda: 1 - a * b] * 2,
        *[lambda: c * a, lambda: c + (1 - c) * a, lambda: a - 1, lambda: (a + 1) / 2, lambda: a - b],
        *[lambda: a**2, lambda: (a * a) ** 1.5, lambda: a.T, lambda: pt.switch(b > 0.5, a, 1 - b)],
        lambda: a[np.array([2, 0, 2])] if a.ndim else a.copy(name="p"),
    ]
    return steps[rng.integers(len(steps))]()


def test_random_polynomials_keep_their_values(count=60):
    fired = set()
    for seed in range(count):
        rng = np.random.default_rng(seed)

        def build(*inputs, rng=rng):
            p = _random_polynomial(rng, inputs, 4)
            outputs = [1 - p, pt.log(p), pt.log1p(-p)]
            # Where a log has no digits, the two forms may differ.
            return sum(pt.switch((p > 0.01) & (p < 0.99), y, 0.0) for y in outputs[1:]) + outputs[0]

        fired.update(rewritten(build, *(rng.normal(size=shape) / 2 for shape in [(), (3,), (3, 3)])).fired)
    assert fired >= {"one_minus_erf", "one_minus_sigmoid", "exp_minus_one", "log_normal_cdf", "log_sigmoid"}
