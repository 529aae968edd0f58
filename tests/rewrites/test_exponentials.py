"""Logarithms of weighted sums of exponentials against mpmath, where the plain formula would fail."""

import functools
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.special
import scipy.stats

import ppl_logp as ppl
from ppl_logp.compiler import ValueGradFunction, function
from tests.compiler.compare import assert_compiles, normal, symbols
from tests.rewrites.compare import rewritten

# Always called at one precision, and mostly at the same points.
EXACT = SimpleNamespace(
    exp=np.vectorize(functools.cache(mp.exp)), log=np.vectorize(functools.cache(mp.log)), dot=np.dot
)

# Of exponents with shape (2, 3) and weights with shape (3,).
FORMULAS = {
    "sum": lambda m, x, w: m.log((w * m.exp(x)).sum(1)),
    "sum of all": lambda m, x, w: m.log((m.exp(x) * w).sum()),
    "kept axis": lambda m, x, w: m.log((w[:, None] * m.exp(x).T).sum(0, keepdims=True)),
    "mean": lambda m, x, w: m.log(m.exp(x).mean(1)),
    "normalised": lambda m, x, w: m.log((w * m.exp(x)).sum(1) / w.sum()),
    "two terms": lambda m, x, w: m.log(w[0] * m.exp(x[:, 0]) + (1 - w[0]) * m.exp(x[:, 1])),
    "written out": lambda m, x, w: m.log(sum(w[k] * m.exp(x)[:, k] / 2.5 for k in range(3))),
    "difference": lambda m, x, w: m.log(3 * m.exp(x[:, 1]) - w[0] * m.exp(x[:, 1] - 1)),
    "negated": lambda m, x, w: m.log(-(w[0] * m.exp(x[:, 1] - 1)) + 3 * m.exp(x[:, 1])),
    "plain term": lambda m, x, w: m.log(w[0] ** 2 + w[1] * m.exp(x[:, 1])),
    "nested": lambda m, x, w: m.log((w * (m.exp(x) + 2 * m.exp(x - 1))).sum(1).mean()),
    "ratio": lambda m, x, w: m.log((w * m.exp(x)).sum(1) / m.exp(x / 2).sum(1)),
    "selected": lambda m, x, w: m.log((w * m.exp(x))[:, np.array([1, 0])].sum(1)[::-1]),
    "dot": lambda m, x, w: m.log(m.dot(m.exp(x), w)),
    "dot of vectors": lambda m, x, w: m.log(m.dot(w, m.exp(x[0]))),
    "matmul": lambda m, x, w: m.log(w @ m.exp(x).T),
}
POINTS = {
    "moderate": ([[0.1, 1.5, -2.0], [3.0, -1.0, 0.5]], [0.2, 0.3, 0.5]),
    "far": ([[1000.0, 999.0, 990.0], [-1000.0, -1001.0, -2000.0]], [0.2, 0.3, 0.5]),
    "zero weight": ([[-1000.0, -1003.0, -1001.0], [1400.0, 900.0, 901.0]], [0.0, 0.75, 0.25]),
    "negative weight": ([[899.0, 900.0, 898.0], [-901.0, -900.0, -900.0]], [-0.5, 1.0, 0.25]),
}


def assert_true(formula, *arrays):
    """The values, and the gradient of their sum in every argument, wherever that is a double."""
    arrays = [np.array(x) for x in arrays]
    inputs, q = symbols(arrays), np.concatenate([x.ravel() for x in arrays])

    def exact(flat):
        parts = np.split(flat, np.cumsum([x.size for x in arrays]))
        return np.array(formula(EXACT, *(p.reshape(x.shape) for p, x in zip(parts, arrays, strict=False))))

    with mp.workdps(1400):
        at, step = np.array([mp.mpf(x) for x in q]), mp.mpf(10) ** -1000
        values = exact(at)
        slopes = [float(np.sum(exact(at + step * unit) - values) / step) for unit in np.eye(q.size)]
    output = formula(pt, *inputs)
    np.testing.assert_allclose(function(inputs, output)(*arrays), values.astype(float), 1e-13, strict=True)
    _, gradient = ValueGradFunction(output.sum(), inputs, [x.shape for x in arrays])(q)
    fits = np.isfinite(slopes)
    # A slope may be a difference of shares of one, so its error is absolute.
    np.testing.assert_allclose(gradient[fits], np.array(slopes)[fits], 1e-12, 1e-15)
    assert (gradient[~fits] > 1e300).all()


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("name", FORMULAS)
def test_the_plain_formula_gives_the_true_value_and_gradient(name, point):
    assert_true(FORMULAS[name], *POINTS[point])


@pytest.mark.parametrize("name", ["sum", "two terms", "dot"])
def test_a_term_of_weight_zero_does_not_count_however_large(name):
    assert_true(FORMULAS[name], [[0.0, -1500.0, -1501.0], [2000.0, 1.0, 2.0]], [0.0, 0.75, 0.25])


# Of exponents with shape (2, 3) and weights with shape (3, 2).
SHARED = {
    "vector by matrix": lambda m, x, w: m.log(m.dot(m.exp(x[0]), w)),
    "matrix by vector": lambda m, x, w: m.log(w.T @ m.exp(x[1])),
    "matrices": lambda m, x, w: m.log(m.dot(m.exp(x), w)),
    "batch": lambda m, x, w: m.log(w.T @ m.exp(x)[:, :, None]),
    "both exponential": lambda m, x, w: m.log(m.exp(x) @ m.exp(w + 800)),
    "broadcast": lambda m, x, w: m.log((w.T * m.exp(x[0])).sum(1)),
    "written out": lambda m, x, w: m.log(w[1] * m.exp(x[0, 0]) + w[2] * m.exp(x[0, 1])),
}


@pytest.mark.parametrize("point", ["moderate", "far"])
@pytest.mark.parametrize("name", SHARED)
def test_exponentials_that_many_weights_share(name, point):
    assert_true(SHARED[name], POINTS[point][0], [[0.0, 0.9], [0.6, -0.05], [0.4, 0.2]])


def test_a_shared_shift_keeps_what_the_plain_formula_keeps():
    assert_true(lambda m, x, w: m.log(w @ m.exp(x)), [650.0, -200.0], [[1.0, 1.0], [0.0, 1.0]])


@pytest.mark.parametrize("name", ["sum", "two terms", "mean", "dot", "plain term"])
def test_special_values_give_what_the_plain_formula_gives(name):
    inputs, specials = [pt.dmatrix("x"), pt.dvector("w")], [-np.inf, -1.0, 2.0, np.inf, np.nan]
    stable, plain = (function(inputs, FORMULAS[name](pt, *inputs), backend=b) for b in ("llvm", "pytensor"))
    x = np.stack(np.meshgrid(*[specials] * 3), -1).reshape(-1, 3)
    for w in ([0.2, 0.3, 0.5], [0.0, 1.0, 0.0], [0.0, 0.0, 0.0], [2.0, -1.0, 1.0], [np.nan, 1.0, 1.0]):
        # The plain formula gives NaN for 0 * inf, where the rule may drop the term.
        rows = x[(x != np.inf).all(1) | np.all(w)]
        np.testing.assert_allclose(stable(rows, w), plain(rows, w), rtol=1e-14)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 3), (3, 1), (70, 2), (2, 70)])
def test_empty_single_and_long_axes(shape):
    x, w = normal(*shape), abs(normal(shape[1]))
    for name in ("sum", "dot"):
        f = assert_compiles(lambda x, w, name=name: FORMULAS[name](pt, x, w), x, w)
        assert "log_sum_exp" in f.explain()


def test_a_product_of_lengths_that_differ_still_raises():
    x, w = pt.dmatrix("x"), pt.tensor("w", shape=(1,))
    with pytest.raises(ValueError, match="line up"):
        function([x, w], pt.log(pt.dot(pt.exp(x), w)))(np.ones((2, 3)), np.ones(1))


@pytest.mark.filterwarnings("ignore::ppl_logp.compiler.FallbackWarning")
def test_terms_that_a_varying_mask_selects():
    x = pt.dvector("x")
    f = ValueGradFunction(pt.log((2 * pt.exp(x[x > 0])).sum()), [x], [(3,)])
    value, gradient = f([900.0, -1.0, 901.0])
    assert value == pytest.approx(np.log(2) + np.logaddexp(900, 901), rel=1e-15)
    np.testing.assert_allclose(gradient, scipy.special.softmax([900, -np.inf, 901]), rtol=1e-13)
    assert f([-1.0, -1.0, -1.0])[0] == -np.inf


def test_the_forward_algorithm_does_not_underflow():
    emissions, moves = normal(400, 3) - 5, np.array([[0.8, 0.2, 0.0], [0.1, 0.6, 0.3], [0.5, 0.0, 0.5]])
    x, w = pt.dmatrices("x", "w")
    steps = pytensor.scan(
        lambda row, alpha, w: pt.log(pt.exp(alpha) @ w) + row, [x], [pt.zeros(3)], [w], return_updates=False
    )
    exact = np.ones(3)
    for row in emissions:
        exact = (exact @ moves) * EXACT.exp(row)
    np.testing.assert_allclose(function([x, w], steps[-1])(emissions, moves), EXACT.log(exact).astype(float))


def test_a_mixture_of_written_out_densities_survives_an_outlier():
    y = np.append(normal(200), 300.0)
    with ppl.Model() as model:
        w, mu, sigma = pt.sigmoid(ppl.Flat("t")), ppl.Flat("mu", shape=2), pt.exp(ppl.Flat("s"))
        a, b = (pt.exp(-0.5 * ((y - mu[k]) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi)) for k in range(2))
        ppl.Potential("y", pt.log(w * a + (1 - w) * b))
    logp, gradient = model.value_and_grad()(np.array([0.4, -1.0, 2.0, 0.0]))
    terms = scipy.stats.norm([-1, 2]).logpdf(y[:, None]) + scipy.special.log_expit([0.4, -0.4])
    shares, residuals = scipy.special.softmax(terms, 1), y[:, None] - [-1, 2]
    assert logp == pytest.approx(scipy.special.logsumexp(terms, 1).sum(), rel=1e-13)
    in_t, in_s = (shares[:, 0] - scipy.special.expit(0.4)).sum(), (shares * (residuals**2 - 1)).sum()
    np.testing.assert_allclose(gradient, [in_t, *(shares * residuals).sum(0), in_s], rtol=1e-12)


def test_no_row_pays_for_an_exponential_that_it_did_not_have():
    x, group = abs(normal(500)), np.arange(500) % 5

    def cost(build, exclude):
        u = pt.dvector("u")
        return ValueGradFunction(build(pt.exp(u)).sum(), [u], [(5,)], exclude=exclude).cost

    for build in (lambda a: pt.log(a[0] * x + a[1]), lambda a: pt.log(a[group] * x + 2)):
        assert cost(build, ()) < cost(build, "log_sum_exp") + 500 * 2  # An exponential costs 5 a row.


def test_a_sum_that_is_shifted_already_is_left_alone():
    x, w = normal(5, 3), np.array([0.2, 0.3, 0.5])
    shifted = rewritten(lambda x: pt.log(pt.exp(x - x.max(1, keepdims=True)) @ w), x)
    by_another = rewritten(lambda x, y: pt.log(pt.exp(x - y.max(1, keepdims=True)) @ w), x, x)
    assert "log_sum_exp" not in shifted.fired and "log_sum_exp" in by_another.fired
    with ppl.Model() as model:
        ppl.NormalMixture("y", w, ppl.Flat("mu", shape=3), observed=x[:, 0])
    assert "log_sum_exp" not in model.value_and_grad().explain()


def test_a_sum_that_is_needed_anyway_is_not_computed_twice():
    def build(x):
        total = 2 * pt.exp(x) + 3
        return pt.log(total) + 1 / total

    assert "log_sum_exp" not in rewritten(build, normal(4)).fired
