"""Every Op gives NumPy's result on booleans and narrow numbers, wherever it is computed.

Narrow types are computed in 64 bits, so NumPy is given the same values in those.
"""

import types

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.linalg
import scipy.signal
import scipy.special
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor import signal

import ppl_logp as ppl
from ppl_logp.graph.evaluation import evaluate

A, B = np.array([1, 120, 0, 110, 7, 2]), np.array([3, 100, 1, 0, 127, 2])
OPERANDS = {
    "bool": (A % 3 > 0, B % 2 > 0),
    "int8": ((A * [1, 1, 1, -1, -1, 1]).astype("int8"), B.astype("int8")),
    "uint8": ((2 * A).astype("uint8"), (2 * B + 1).astype("uint8")),
    "uint64": (A.astype("uint64"), B.astype("uint64")),
    "float32": ((A / 7).astype("float32"), (B / 3).astype("float32")),
}
LEVELS = np.linspace(1, 2, 7) ** 2

NUMPY = {
    "m": np,
    "special": scipy.special,
    "linalg": types.SimpleNamespace(
        **{name: getattr(np.linalg, name) for name in ("det", "inv", "solve", "cholesky", "eigvalsh")},
        block_diag=scipy.linalg.block_diag,
    ),
    "convolve": np.convolve,
    "levels": LEVELS,
    "inc": lambda x, key, y: (np.add.at(x := x.copy(), key, y), x)[1],
    "put": lambda x, key, y: ((x := x.copy()).__setitem__(key, y), x)[1],
    "inside": lambda f, x: f(x),
    "each": lambda f, x: np.array([f(row) for row in x]),
    "choose": lambda c, x, y: x if c else y,
}
PYTENSOR = {
    "m": pt,
    "special": types.SimpleNamespace(
        **{name: getattr(pt, name) for name in ("erf", "erfc", "gammaln", "expit", "logsumexp", "i0")},
        **{name: getattr(pt.special, name) for name in ("softmax", "log_softmax", "xlogy")},
    ),
    "linalg": pt.linalg,
    "convolve": signal.convolve1d,
    "levels": pt.constant(LEVELS),
    "inc": lambda x, key, y: x[key].inc(y),
    "put": lambda x, key, y: x[key].set(y),
    "inside": lambda f, x: OpFromGraph([y := x.type()], [f(y)])(x),
    "each": lambda f, x: pytensor.scan(f, [x], return_updates=False),
    "choose": pytensor.ifelse,
}

# `a` and `b` are vectors, and `p` and `q` are the same as 2 x 3 matrices.
ON_BOOLEANS_TOO = """
a + b; a * b; a / b; a // b; a % b; a + b + a; (a + b) * 1.0; m.add(a, b) + 2; a * 3 - 1; 1 - a; 2 ** (b % 5);
(a % 9) ** (b % 3); a ** 2; a ** 0.5; abs(a); m.square(a); m.square(a) + m.square(b); a // b + a // b;
a % b + a; a % b + b % a + a; (a > 0) ** (b > 0) + (a > 0); m.maximum(a, b); m.minimum(a, b);
m.clip(a, b[0], b[4]); m.where(a, b, a); m.where(b, a, 0.5); a < b; a <= b; a > 1; a >= b; m.isnan(a);
m.isinf(a); m.floor(a); m.ceil(a); m.trunc(a); m.sqrt(b); m.exp(b); m.log(b); m.log1p(b); m.expm1(b);
m.log2(b); m.log10(b); m.exp2(b); m.sin(b); m.cos(b); m.tan(b); m.tanh(b); m.sinh(b); m.cosh(b); m.arctan(b);
m.arcsinh(b); m.arctan2(a, b); m.logaddexp(a, b); special.erf(b); special.erfc(b); special.gammaln(b);
special.expit(b); special.i0(b); special.xlogy(a, b); a.astype("float64"); a.astype("int64");
a.astype("bool"); a.sum(); p.sum(0); b.prod(); q.prod(0); a.mean(); a.var(); a.std(); a.max(); a.min();
p.min(0); a.all(); a.any(); p.all(0); a.argmax(); a.argmin(); m.sort(a); m.argsort(a, kind="stable");
m.searchsorted(m.sort(b), a); m.cumsum(a); m.cumsum(p, axis=1); m.cumprod(b); m.cumsum(m.tile(a, 60));
m.cumsum(a)[-1]; m.cumsum(a) + m.cumsum(b); m.cumsum(a) * b; m.cumprod(b) + m.cumprod(b);
m.cumsum(m.cumsum(a)); m.cumsum(a).max(); m.cumsum(a).min(); m.cumsum(a).argmin(); m.cumsum(a).mean();
m.cumsum(a) > 1; m.cumsum(a) @ m.cumsum(b > 1); m.sort(m.cumsum(a)[::-1]); m.stack([m.cumsum(a)[4], b[0]]);
m.concatenate([m.cumsum(a), b]); m.where(b, m.cumsum(a), b); m.exp(m.cumsum(a > 0));
levels[1:][m.cumsum(a > 0)]; inside(lambda x: m.cumsum(x) * 2, a); each(lambda row: m.cumsum(row) * 2, p);
each(lambda row: row.sum(), p); each(lambda row: row + row, p); choose(a[0] > 0, a, b); a @ b; p @ q.T;
p.T @ b[:2]; a @ levels[:6]; m.outer(a, b); m.tensordot(p, q, 2); m.einsum("ij,ij->i", p, q); m.trace(p);
m.diag(a); m.diagonal(p); m.tril(p); p.T; convolve(a, b[:3]); m.stack([a, b]); m.stack([a[1], b[1]]);
m.concatenate([a, b]); m.roll(a, 2); m.broadcast_to(a, (2, 6)); m.zeros_like(a) + b; m.ones_like(a) + b;
a[::-2]; a[[4, 1, 1]]; a[b > 0].sum(); inc(a, slice(1, 3), b[:2]); inc(a, [1, 1, 2], b[:3]);
put(a, [1, 3], b[:2]); inc(levels, [0, 0, 1], b[:3]); linalg.block_diag(p, q); linalg.det(q[:, :2]);
linalg.inv(q[:, 1:]); linalg.solve(q[:, 1:], a[:2])
"""
ON_NUMBERS = "a - b; -a; m.sign(a); m.diff(a); b - a.max(); m.cumsum(a - b); m.median(a)"
ON_NUMBERS += "; special.logsumexp(b); special.softmax(b, axis=0); special.log_softmax(q, axis=1)"
ON_INTEGERS = "a & b; a | b; a ^ b; levels[(b % 7).astype('uint8')]; m.arange(b[1]).sum()"


def formulas(dtype):
    text = [ON_BOOLEANS_TOO, *[ON_NUMBERS] * (dtype != "bool"), *[ON_INTEGERS] * (dtype != "float32")]
    return [formula.strip() for formula in ";".join(text).split(";")]


def computed(formula, library, a, b):
    return eval(formula, {**library, "a": a, "b": b, "p": a.reshape((2, 3)), "q": b.reshape((2, 3))})


def numpy_result(formula, a, b):
    wide = {"b": "bool", "f": "float64"}.get(a.dtype.kind, "int64")
    with np.errstate(all="ignore"):
        result = np.asarray(computed(formula, NUMPY, a.astype(wide), b.astype(wide)))
        if wide == "bool" and result.dtype.kind == "f":  # NumPy would give float16.
            rough, result = result, computed(formula, NUMPY, a.astype(int), b.astype(int))
            return result if np.allclose(rough, result, 1e-2, equal_nan=True) else rough
    return result


def compiled(names, a, b):
    x, y = (pt.tensor(dtype=a.dtype.name, shape=(6,)) for _ in range(2))
    return ppl.function([x, y], [computed(name, PYTENSOR, x, y) for name in names])(a, b)


def on_constants(names, a, b):
    return [computed(name, PYTENSOR, pt.constant(a), pt.constant(b)) for name in names]


def declared(names, a, b):
    """Deterministics, and the terms of a density, of operands that depend on a variable."""
    with ppl.Model() as model:
        s = ppl.Flat("s")
        x, y = (pt.switch(s > 0, each, each[::-1]) for each in (a, b))
        results = [ppl.Deterministic(f"d{k}", computed(name, PYTENSOR, x, y)) for k, name in enumerate(names)]
        finite = [pt.switch(pt.isnan(x), 0, pt.arctan(x)).sum() for x in results]
        ppl.Potential("p", pt.add(*finite) * s)
    values = ppl.function([s], results)(1.0)
    total = sum(np.nansum(np.arctan(x * 1.0)) for x in values)
    np.testing.assert_allclose(np.hstack(model.value_and_grad()(np.ones(1))), total)
    return values


ROUTES = {
    "compiled": compiled,
    "folded": lambda *args: ppl.function([], on_constants(*args))(),
    "evaluated": lambda *args: evaluate(on_constants(*args)),
    "reference": lambda *args: ppl.function([], on_constants(*args), backend="pytensor")(),
    "declared": declared,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("dtype", "route"),
    [
        *(("bool", route) for route in ROUTES),
        *(("int8", route) for route in ("compiled", "evaluated", "reference")),
        *(("uint8", route) for route in ("folded", "declared")),
        *(("uint64", route) for route in ("compiled", "evaluated")),
        *(("float32", route) for route in ("folded", "evaluated", "reference")),
    ],
)
def test_every_op_gives_numpys_result(route, dtype):
    names, operands = formulas(dtype), OPERANDS[dtype]
    wrong = {}
    for name, actual in zip(names, ROUTES[route](names, *operands), strict=True):
        expected = numpy_result(name, *operands)
        if actual.shape != expected.shape or not np.allclose(
            actual * 1.0, expected * 1.0, 1e-12, 1e-15, True
        ):
            wrong[name] = actual, expected
    assert not wrong


@pytest.mark.parametrize("route", ROUTES)
def test_the_complement_of_an_unsigned_integer_is_unsigned(route):
    a, b = OPERANDS["uint8"]
    np.testing.assert_array_equal(ROUTES[route](["~a", "~b & a"], a, b), [~a, ~b & a])


def test_a_count_of_flags_that_depend_on_a_variable_picks_levels():
    t = np.arange(5.0)
    with ppl.Model() as model:
        cuts, levels = ppl.Flat("cuts"), ppl.Flat("levels", shape=6)
        for count in (t > cuts).cumsum(), ppl.math.cumsum(t > cuts):
            assert count.dtype == "int64"
        ppl.Potential("p", levels[pt.cumsum(t > cuts)].sum() + pt.cumsum(t > cuts).sum() * cuts)
    value, gradient = model.value_and_grad()(np.array([1.5, *LEVELS[:6]]))
    assert value == pytest.approx(LEVELS[[0, 0, 1, 2, 3]].sum() + 6 * 1.5)
    np.testing.assert_array_equal(gradient, [6, 2, 1, 1, 1, 0, 0])


def test_a_count_that_must_stay_a_boolean_is_refused():
    flags = pt.matrix(dtype="bool")
    for counts in (
        pytensor.scan(lambda row: row.cumsum(), [flags], return_updates=False),
        pytensor.scan(lambda row: row * 2, [flags.cumsum(0)], return_updates=False),
    ):
        with pytest.raises(TypeError, match=r"flags\.astype"):
            ppl.function([flags], counts)(np.ones((2, 3), bool))


def test_integer_powers_are_exact_and_need_no_fractions():
    base, exponent = pt.lvectors(2)
    power = ppl.function([base, exponent], base**exponent)
    values = np.array([[3, -3, 2, 7, 0, 0, -1, -1, 1], [39, 39, 62, 0, 0, 64, 101, 100, 2**40]])
    np.testing.assert_array_equal(power(*values), np.power(*values))
    with pytest.raises(ValueError, match="negative integer power"):
        power([2], [-1])


def test_an_unsigned_integer_beyond_int64_never_turns_negative():
    large = np.array([2**63, 5], "uint64")
    with ppl.Model():
        b = ppl.Flat("b")
        np.testing.assert_array_equal(ppl.Deterministic("d", large * b).eval({b: 1}), large * 1.0)
        with pytest.raises(ValueError, match="too large for an int64"):
            ppl.Deterministic("e", large * pt.exp(b)).eval({b: 1})
    with pytest.raises(ValueError, match="too large for an int64"):
        ppl.function([b], large * pt.exp(b))(0.0)


def test_a_narrow_floatx_is_refused_at_declaration_and_at_compilation():
    with ppl.Model() as model:
        x = ppl.Normal("x")
        for use in (
            lambda: ppl.Normal("y", x + 0.1),
            lambda: ppl.Deterministic("y", x + 0.1),
            lambda: ppl.Potential("y", x + 0.1),
            lambda: ppl.math.log(0.1),
            lambda: ppl.function([x], x + 0.1)(0.0),
            lambda: ppl.draw(x),
            model.value_and_grad,
        ):
            with pytensor.config.change_flags(floatX="float32"), pytest.raises(ValueError, match="floatX"):
                use()
