"""Second and third derivatives of every kind of node, against differences of PyTensor's gradient."""

import functools

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op
from pytensor.tensor import linalg

from ppl_logp.compiler import CompileError, FallbackWarning, ValueGradFunction
from ppl_logp.compiler.emitters.linalg.product import Product
from ppl_logp.compiler.hessian import HessianFunction
from ppl_logp.compiler.pipeline import lower, transform
from ppl_logp.compiler.special import FUNCTIONS
from ppl_logp.compiler.tensor.arithmetic import ARITHMETIC
from ppl_logp.compiler.tensor.elementwise import apply, definition
from ppl_logp.compiler.tensor.gradient import directional_gradient, gradient
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import placeholder, postorder
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.views import constant, subscript
from ppl_logp.ops import special
from ppl_logp.ops.variadic import sum_factors
from tests.compiler.compare import kinds_of_node, normal
from tests.compiler.differences import OFFSETS, assert_close, slopes


def square(x, n):
    """A matrix that is well conditioned, needs pivoting, and moves with x."""
    return 4 * np.roll(np.eye(n), 1, 0) + pt.tensordot(x, normal(6, n, n) / np.sqrt(n), 1)


def positive(x, n):
    change = pt.tensordot(x, normal(6, n, n) / n, 1)
    return np.diag(np.arange(2.0, n + 2)) + change + change.T


def gaussian(x, n):
    factor = linalg.cholesky(positive(x, n))
    solved = linalg.solve_triangular(factor, normal(n, 6) @ x, lower=True)
    return pt.stack([pt.log(pt.diag(factor)).sum() / n, pt.square(solved).sum() / n])


def process(x, kernel, n):
    distances = abs(np.subtract.outer(*[np.arange(n) * 5 % n / 3] * 2))
    factor = linalg.cholesky(kernel(distances * pt.exp(x[0])) * (1 + x[1]) + pt.exp(x[2]) * np.eye(n))
    solved = linalg.solve_triangular(factor, normal(n, 6) @ x, lower=True)
    return pt.stack([pt.log(pt.diag(factor)).sum() / n, pt.square(solved).sum() / n])


def on_a_grid(r):
    return linalg.kron(pt.exp(-r[:8, :8]), pt.exp(-1e3 * r[:9, :9]))  # The second has equal eigenvalues.


def recurrence(x, step=lambda row, state, x: pt.sin(state * row) + x[0] * state):
    return pytensor.scan(step, [x], [x[1]], [x], return_updates=False)


def long(x):
    return x[np.arange(100) % 6]


GRAPHS = {
    "products": lambda x: x * x[::-1] * x[0],
    "long products": lambda x: long(x) * pt.exp(long(x)[::-1]) * pt.tan(x[0]),
    "a root": lambda x: x * pt.sqrt(x[0] + 2),
    "an unselected branch": lambda x: pt.switch(x > -5, x * x[0], pt.exp(x)),
    "a smooth function of abs": lambda x: pt.cosh(abs(x)) + abs(x) ** 2,
    "kinks that cancel": lambda x: pt.iv(0.0, x) + pt.iv(1.0, x) + special.log_i0e(x) + abs(x),
    "a power": lambda x: (x[0] + 2) ** x,
    "powers": lambda x: x ** np.arange(6.0),
    "xlogy": lambda x: special.xlogy(x, x[0] + 2) + special.xlog1py(x, x[1]),
    "logaddexp": lambda x: special.logaddexp(x, x[::-1]),
    "logsumexp": lambda x: pt.logsumexp(x) + pt.special.softmax(x),
    "a total": lambda x: sum_factors([x**2, x[0] * x[1], pt.exp(x), x**3], "stable"),
    "prod": lambda x: pt.stack([x[:2].prod(), x[:3].prod(), (x + [0, 1, 0, 1, 1, 2])[1:].prod()]),
    "prod over axes": lambda x: (x + [0, 1, 0, 1, 1, 2]).reshape((2, 3)).prod(),
    "max": lambda x: (x + np.arange(6)).max() * x,
    "cumprod": lambda x: (
        pt.cumprod(x)[:3].sum() + pt.cumprod(long(x)[:20] + np.arange(20) % 10 // 9 + 1).sum() / 1000
    ),
    "cumsum": lambda x: pt.cumsum(long(x)[:20]) ** 3 / 100,
    "sort": lambda x: pt.sort(x + [3, 0, 9, 6, 15, 12]) * x / 5,
    "gather and scatter": lambda x: pt.inc_subtensor(x[[0, 3, 3]], x[[5, 5, 1]] * x[0]) * x,
    "reshape and join": lambda x: pt.concatenate([x.reshape((2, 3)).T.ravel() * x, x[:2] ** 3]),
    "matmul": lambda x: square(x, 6) @ square(x[::-1], 6) @ x / 10,
    "convolution": lambda x: pt.signal.convolve1d(long(x)[:20], long(x)[1:11]) / 5,
    "scan": recurrence,
    "nested scans": lambda x: recurrence(x, lambda row, state, x: recurrence(x * row)[-1] + state * row),
    "singular det": lambda x: (
        linalg.det(x[:4].reshape((2, 2))) + linalg.det(x[np.array([[0, 1, 2], [3, 4, 5], [1, 5, 0]])])
    ),
    "expm": lambda x: linalg.expm(x[:4].reshape((2, 2))) - np.eye(2),
    "eigenvalues": lambda x: linalg.eigh(positive(x, 3))[0] - [2, 3, 4],
    "eigenvectors": lambda x: linalg.eigh(positive(x, 3))[1] ** 2,
    "a fallback": lambda x: linalg.pinv(np.eye(3, 2) + x.reshape((3, 2))) - np.eye(2, 3),
    "large gaussian": lambda x: gaussian(x, 121),
    "a series": lambda x: process(x, lambda r: pt.exp(-r), 16),
    "a grid": lambda x: process(x, on_a_grid, 72),
    "a packed kernel": lambda x: process(x, lambda r: pt.exp(-(r**2)), 16),
}
for n in (3, 5):
    GRAPHS |= {
        f"cholesky {n}": lambda x, n=n: linalg.cholesky(positive(x, n)),
        f"gaussian {n}": lambda x, n=n: gaussian(x, n),
        f"solve {n}": lambda x, n=n: linalg.solve(square(x, n), x[:n]),
        f"positive solve {n}": lambda x, n=n: linalg.solve(positive(x, n), x[:n], assume_a="pos"),
        f"triangular {n}": lambda x, n=n: linalg.solve_triangular(pt.tril(positive(x, n)), x[:n], lower=True),
        f"inverse {n}": lambda x, n=n: linalg.inv(square(x, n)),
        f"det {n}": lambda x, n=n: linalg.det(square(x, n) / 4),
        f"slogdet {n}": lambda x, n=n: linalg.slogdet(square(x, n) / 4)[1],
    }
ALSO_NATIVE = {"scan", "gaussian 5", "solve 5", "prod", "a fallback", "a series", "a grid"}
POINTS = [np.zeros(6), 0.3 * normal(6)]


@functools.cache
def cost_of(name):
    """A cost whose slope in the graph is zero where that is, so that cotangents have zeros too."""
    x = pt.tensor("x", shape=(6,))
    values = GRAPHS[name](x)
    return (pt.sin(values) * (values + x[2])).sum(), x


@functools.cache
def lowered(cost, x):
    part = placeholder((6,))
    return transform(lower([cost], {x: part}, frozenset())[0][0], frozenset(), []), part


@pytest.mark.filterwarnings("ignore::ppl_logp.compiler.FallbackWarning")
@pytest.mark.parametrize("name", GRAPHS)
def test_orders_two_and_three(name):
    (cost, x), direction = cost_of(name), normal(6, seed=2)
    reference = ValueGradFunction(cost, [x], [(6,)], backend="pytensor")
    native = HessianFunction(cost, [x], [(6,)]) if name in ALSO_NATIVE else None
    density, part = lowered(cost, x)
    derivatives = {
        n: directional_gradient(density, [part], *[[constant(direction)]] * (n - 1)) for n in (2, 3)
    }
    for q in POINTS:
        expected = slopes(lambda t, q=q: reference(q + t * direction)[1])
        for order, nodes in derivatives.items():
            assert_close(interpret(nodes, {part: q})[0], expected[order], order)
        if native:
            assert_close(native(q) @ direction, expected[2], 2)


def test_the_table_has_every_kind_of_node():
    found = set()
    for name in GRAPHS:
        density, part = lowered(*cost_of(name))
        found |= {type(node.op) for node in postorder([density, *gradient(density, [part])[0]])}
    # Only a transport map makes these, and only the sampler differentiates that.
    in_maps = {"Circuit", "CircuitPullback", "WeightedGram"}
    # Unbounded sums and differential equations have no third derivative, and tests of their own.
    once = {"While", "_TailMass", "_LogSum", "Integration", "IntegrationPullback"}
    left = {cls.__name__ for cls in kinds_of_node() - found} - in_maps - once
    # The last has a test of its own, and the others are made after differentiation.
    assert left == {Product.__name__, "AffineScan", "Recurrence", "_Differences"}


def test_a_gradient_is_a_density_like_any_other():
    x = placeholder((2,))
    [first], _ = gradient(sum_of(apply("sqrt", subscript(x, 0) + 1.0) * apply("cos", x)), [x])
    [second], _ = gradient(apply("square", subscript(first, 1)) + subscript(first, 0), [x])
    np.testing.assert_allclose(interpret([second], {x: np.zeros(2)})[0], [-1.5, 0.0])


ARGUMENTS = {1: [(0.6,)], 2: [(2.5, 0.6)], 3: [(2.5, 4.0, 0.3)], 4: [(0.5, 1.5, 3.0, 0.4)]}
AT_ZERO = ["sigmoid", "softplus", "tanh", "log1pmx", "log_ndtr", "erfcx", "i0", "i1", "j0", "j1", "square"]
ARGUMENTS_OF = {
    **{name: [(0.0,), (0.6,)] for name in AT_ZERO},
    **{name: [(-0.6,)] for name in ("log1mexp", "ndtri_exp")},
    **{name: [(0.0, 0.6), (2.5, 0.6)] for name in ("xlogy", "xlog1py", "hypot", "arctan2", "mul", "div")},
    **{name: [(2.5, 0.0), (1.0, 1.0)] for name in ("pow", "log_rising", "log_rising_ratio", "logaddexp")},
    **{name: [(2.0, 2.0), (0.5, 0.6), (1.0, 5.0)] for name in ("gammainc", "log_gammaincc")},
    "log_betainc": [(2.0, 2.0, 0.5), (0.5, 1.0, 0.4), (300.0, 400.0, 0.7)],
    "arccosh": [(1.6,)],
    "polygamma": [(2.0, 0.7)],
}
HAVE_AN_ORDER = ("polygamma", "jv", "ive", "kve")
NOT_OF_REALS = {"and", "or", "xor", "not", "to_float", "stop_gradient", "surrogate"}


@pytest.mark.parametrize("name", [name for name in (*ARITHMETIC, *FUNCTIONS) if name not in NOT_OF_REALS])
def test_every_function_to_order_three(name):
    """Against differences of its first derivatives, which mpmath judges elsewhere."""
    arity = definition(name).arity
    for point in ARGUMENTS_OF.get(name) or ARGUMENTS[arity]:
        inputs = [placeholder(()) for _ in point]
        moving, steps = inputs[name in HAVE_AN_ORDER :], [0.7, -0.4, 0.3, 0.5][:arity]
        values = dict(zip(inputs, point, strict=True))
        # Third derivatives of a derivative, or of three arguments at every point, would take long.
        orders = [2] if "_d" in name or point not in ARGUMENTS[arity] and arity == 3 else [2, 3]
        result = apply(name, *inputs) * 1.0
        along = {x: values[x] + OFFSETS * step for x, step in zip(moving, steps, strict=False)}
        first = np.broadcast_arrays(
            OFFSETS, *interpret(directional_gradient(result, moving), values | along)
        )[1:]
        expected = slopes(dict(zip(OFFSETS, np.transpose(first), strict=True)).get)
        for order in orders:
            directions = [[constant(step) for step in steps[: len(moving)]]] * (order - 1)
            assert_close(
                interpret(directional_gradient(result, moving, *directions), values), expected[order], order
            )


@pytest.mark.parametrize("name", ["log_gammainc", "log_betainc_logit"])
def test_native_code_for_derivatives_that_are_made_on_demand(name):
    x = pt.dvector("x")
    q = np.array(ARGUMENTS[FUNCTIONS[name].arity][0])
    cost = getattr(special, name)(*[x[k] for k in range(q.size)])
    reference, direction = ValueGradFunction(cost, [x], [q.shape], backend="pytensor"), normal(q.size)
    expected = slopes(lambda t: reference(q + t * direction)[1])[2]
    assert_close(HessianFunction(cost, [x], [q.shape])(q) @ direction, expected, 2)


@pytest.mark.parametrize("length", [1, 100])
def test_a_zero_still_cancels_an_infinity(length):
    x = pt.dvector("x")
    cost = (pt.switch(x > 0, pt.log(x) * pt.sqrt(x), x**2) + pt.exp(-pt.exp(1000 - x))).sum()
    np.testing.assert_array_equal(
        HessianFunction(cost, [x], [(length,)])(np.zeros(length)), 2 * np.eye(length)
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda x: pt.square(linalg.eigh(np.eye(2) + x * (1 - np.eye(2)))[0] - 1).sum(),
        lambda x: linalg.det(np.diag([0.0, 0.0, 1, 1, 1]) + x * np.eye(5)),
    ],
    ids=["repeated eigenvalues", "singular determinant"],
)
def test_a_formula_that_breaks_down_gives_nan(build):
    x = pt.dscalar("x")
    f = HessianFunction(build(x), [x], [()])
    assert np.isnan(f([0.0])) and np.isfinite(f([0.5]))


@pytest.mark.parametrize(
    ("build", "point", "curvature"),
    [
        (special.log_ndtr, -1e8, -1.0),
        (special.stirling_error, 1e9, 1e-27 / 6),
        (lambda a: special.log_rising(a, 3.0), 1e12, -3e-24),
        (lambda a: special.log_rising_ratio(a, 3.0), 1e12, 6e-36),
    ],
)
def test_curvature_keeps_its_digits_far_out(build, point, curvature):
    x = pt.dscalar("x")
    assert HessianFunction(build(x), [x], [()])([point]) == pytest.approx(curvature, rel=1e-9, abs=0)


class Cube(Op):
    itypes = otypes = [pt.dvector]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] ** 3


class Quartic(Cube):
    """Its gradient is an Op that has none."""

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] ** 4 / 4

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * Cube()(inputs[0])]


def test_finite_differences_are_taken_once_and_never_twice():
    x, q = pt.dvector("x"), np.array([0.0, 1.5])
    with pytest.warns(FallbackWarning):
        hessian = HessianFunction(pt.square(Quartic()(x) - 1).sum(), [x], [(2,)])(q)
    np.testing.assert_allclose(hessian, np.diag(3.5 * q**6 - 6 * q**2), 1e-8, 1e-8)
    with pytest.raises(CompileError, match="Cube.*no gradient.*twice"):
        HessianFunction(Cube()(x).sum(), [x], [(2,)])


def test_a_block_and_bad_arguments():
    a, b = pt.dscalar("a"), pt.dmatrix("b")
    f = HessianFunction(pt.log(a) + a * (b**2).sum(), [a, b], [(), (2, 1)])
    expected = np.array([[-0.25, 6, 8], [6, 4, 0], [8, 0, 4]])
    np.testing.assert_allclose(f([2, 3, 4]), expected)
    np.testing.assert_allclose(f([2, 3, 4], [2, 0]), expected[np.ix_([2, 0], [2, 0])])
    assert f([2, 3, 4], []).shape == HessianFunction(pt.constant(1.0), [], [])([]).shape == (0, 0)
    assert np.isnan(f([0, 3, 4])).all()
    with pytest.raises(ValueError, match="q must have shape"):
        f([2, 3])
    with pytest.raises(IndexError):
        f([2, 3, 4], [3])
    huge = HessianFunction((b**2).sum(), [b], [(1000, 1000)])
    np.testing.assert_array_equal(huge(np.zeros(10**6), [5, 7]), 2 * np.eye(2))
    with pytest.raises(ValueError, match="30,000 rows"):
        huge(np.zeros(10**6))
