"""`ppl.math` against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import linalg, sparse, special, stats

import ppl_logp as ppl
from ppl_logp import math
from ppl_logp.graph.evaluation import evaluate
from tests.model.helpers import norm

P = np.array([0.125, 0.5, 0.75], dtype=np.float32)
A, B = np.array([[2.0, 0.0], [1.0, 3.0]]), np.tril(np.arange(1.0, 10).reshape(3, 3))
V = np.arange(6.0)
ELEMENTWISE = {
    **{
        name: getattr(np, name)
        for name in ["exp", "expm1", "log", "log1p", "log2", "sqrt", "tanh", "arcsin", "cumsum"]
    },
    **{
        name: getattr(special, name)
        for name in ["erf", "erfinv", "gammaln", "digamma", "logit", "logsumexp", "i0"]
    },
    "invlogit": special.expit,
    "probit": stats.norm.ppf,
    "invprobit": stats.norm.cdf,
    "log1pexp": lambda x: np.logaddexp(0, x),
}
OTHERS = {
    "logaddexp": ((1000, 1000, 1000), 1000 + np.log(3)),
    "logdiffexp": (([1000, 1], [999, -np.inf]), [1000 + np.log1p(-np.exp(-1)), 1]),
    "logdet": ((A,), np.log(6)),
    "stack": (([1, 2.5],), [1, 2.5]),
    "flatten_list": (([A, [7]],), [2, 0, 1, 3, 7]),
    "batched_diag": ((A,), [np.diag(A[0]), np.diag(A[1])]),
    "expand_packed_triangular": ((2, [2, 1, 3]), A),
    "kronecker": ((A, B, A), np.kron(np.kron(A, B), A)),
    "extract_diag": ((A,), np.diag(A)),
    "kron_diag": (([1, 2], [3, 4]), [3, 4, 6, 8]),
    "kron_dot": (([A, B], V), np.kron(A, B) @ V[:, None]),
    "kron_solve_lower": (([A, B], V), linalg.solve(np.kron(A, B), V[:, None])),
    "kron_solve_upper": (([A.T, B.T], V), linalg.solve(np.kron(A, B).T, V[:, None])),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_narrow_input_is_computed_in_double_precision(name):
    result = getattr(math, name)(P)
    assert result.dtype == "float64"
    np.testing.assert_allclose(evaluate([result])[0], ELEMENTWISE[name](P.astype(float)), 1e-13, 1e-15)


def test_logbern_has_its_probability():
    rng = np.random.default_rng(0)
    share = np.mean([math.logbern(np.log(0.2), rng) for _ in range(2000)])
    assert abs(share - 0.2) < 4 * np.sqrt(0.2 * 0.8 / 2000)


FLAGS = np.array([[True, False], [True, True]])
LIKE_NUMPY = {"diff": np.diff, "dot": np.dot, "matmul": np.matmul}
# These take shapes or lists of arrays, or take no floats.
NOT_OF_ARRAYS = {"arange", "eye", "full", "linspace", "ones", "zeros", "expand_packed_triangular"}
NOT_OF_ARRAYS |= {"cho_solve", "kron_dot", "kron_solve_lower", "kron_solve_upper", "and_", "or_"}
NOT_OF_ARRAYS |= {"kron_matrix_op", "logbern"}
OPTIONS = {"broadcast_to": [(2, 2)], "reshape": [(4,)], "moveaxis": [0, 1], "swapaxes": [0, 1], "take": [[1]]}
OPTIONS |= {"expand_dims": [0], "repeat": [2], "tile": [2]}
PAIRS = "arctan2 eq neq ge gt le lt gammainc gammaincc iv kv kron maximum minimum outer flat_outer logdiffexp"
PAIRS += " dot matmul solve solve_triangular full_like"
ARITY = dict.fromkeys(PAIRS.split(), 2) | dict.fromkeys(["betainc", "clip", "switch", "where"], 3)


@pytest.mark.parametrize("name", sorted(set(math.__all__) - NOT_OF_ARRAYS))
def test_booleans_and_narrow_integers_count_as_their_values(name):
    def compute(dtype):
        arrays = [x.astype(dtype) for x in (FLAGS, FLAGS.T, FLAGS)[: ARITY.get(name, 1)]]
        made = getattr(math, name)(*[1] * (name == "polygamma"), *arrays, *OPTIONS.get(name, []))
        return evaluate([math.as_tensor(x) for x in (made if isinstance(made, list | tuple) else [made])])

    expected = compute(float)
    np.testing.assert_equal(compute("int8"), expected)
    if name in LIKE_NUMPY:
        expected = [LIKE_NUMPY[name](*(FLAGS, FLAGS.T)[: ARITY.get(name, 1)])]
    np.testing.assert_equal(compute(bool), expected)


@pytest.mark.parametrize("name", OTHERS)
def test_composed_functions(name):
    arguments, expected = OTHERS[name]
    np.testing.assert_allclose(evaluate([getattr(math, name)(*arguments)])[0], expected, 1e-12, 1e-14)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: math.expand_packed_triangular(2, x), A),
        (lambda x: math.batched_diag(x[None]), [np.diag([2, 1, 3])]),
        (lambda x: math.kron_dot([B], x), B @ [[2], [1], [3]]),
        (lambda x: math.dot(sparse.csr_array(B), x), B @ [2, 1, 3]),
        (lambda x: ppl.Data("d", [1, 0, 2]) * x + x.max(), [5, 3, 9]),
    ],
)
def test_results_can_be_evaluated_like_their_arguments(build, expected):
    with ppl.Model():
        x = ppl.Normal("x", [2, 1, 3], 1e-12)
        np.testing.assert_allclose(build(x).eval(), expected, atol=1e-9)


def test_a_cholesky_factor_can_be_evaluated():
    with ppl.Model():
        chol, _, _ = ppl.LKJCholeskyCov("L", 2, 3, ppl.Uniform.dist(2, 2 + 1e-9))
    np.testing.assert_allclose(np.linalg.norm(chol.eval(), axis=1), 2)


def test_cartesian():
    np.testing.assert_array_equal(math.cartesian([1, 2], [[3, 4]]), [[1, 3, 4], [2, 3, 4]])


@pytest.mark.filterwarnings("error::ppl_logp.FallbackWarning")
@pytest.mark.parametrize("product", [math.dot, lambda S, b: S @ b, lambda S, b: b @ S.T])
def test_a_sparse_matrix_times_a_variable(product):
    with ppl.Model() as model:
        ppl.Normal("y", product(sparse.coo_array(B), ppl.Flat("b", shape=3)), observed=np.ones(3))
    logp, gradient = model.value_and_grad()(V[:3])
    assert logp == pytest.approx(norm(1, B @ V[:3]).sum())
    np.testing.assert_allclose(gradient, (1 - B @ V[:3]) @ B)
