"""The variadic Ops and the one summed graph."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler.reference import reference_gradient
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.ops.variadic import StableSum, VariadicProduct, VariadicSum, sum_factors


@pytest.mark.parametrize(
    ("values", "stable", "flat"),
    [
        ([1e17, 1.0, -1e17], 1.0, 0.0),
        ([1.0, -np.inf, 1e17], -np.inf, -np.inf),
        ([1e308, 1e308], np.inf, np.inf),
        ([np.nan, 1.0], np.nan, np.nan),
        ([], 0.0, 0.0),
        ([0.5] * 100, 50.0, 50.0),
    ],
)
def test_summations(values, stable, flat):
    factors = [pt.constant(np.full((1,) * (i % 3), v)) for i, v in enumerate(values)]
    np.testing.assert_equal(evaluate([sum_factors(factors, s) for s in ("stable", "flat")]), [stable, flat])


def test_unknown_summation():
    with pytest.raises(ValueError, match="kahan"):
        sum_factors([], "kahan")


def test_product_gradient_with_a_zero_factor_and_broadcasting():
    a, b, c = pt.dscalar(), pt.dvector(), pt.tensor(dtype="float64", shape=(2, 1))
    cost = VariadicProduct()(a, b, c, np.int8(2)).sum()
    got = evaluate(reference_gradient(cost, [a, b, c]), {a: 0.0, b: [1.0, 2.0, 3.0], c: [[1.0], [4.0]]})
    assert got[0] == 60.0 and got[1].tolist() == [0, 0, 0] and got[2].tolist() == [[0], [0]]


def test_shapes_that_do_not_broadcast():
    with pytest.raises(ValueError, match="broadcast"):
        VariadicSum()(np.ones(2), np.ones(3))


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize("mode", ["FAST_COMPILE", None])
def test_under_pytensor_itself(mode):
    a, b = pt.dscalar(), pt.dvector()
    terms = VariadicSum()(a, VariadicProduct()(a, b, b), 1)
    cost = StableSum()(terms, a)
    along = pytensor.gradient.pushforward(cost, [a], [pt.ones_like(a)], use_op_pushforward=True)
    f = pytensor.function([a, b], [cost, terms.shape, *pytensor.grad(cost, [a, b]), along], mode=mode)
    assert [x.tolist() for x in f(2.0, [1.0, 3.0])] == [28.0, [2], 13.0, [4.0, 12.0], 13.0]
