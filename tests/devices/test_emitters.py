"""Every node of the tensor IR has an emitter for JAX, which gives what the node's NumPy definition does."""

import importlib
import pkgutil

import numpy as np
import pytest
import scipy.linalg

from tests.devices.helpers import EVERYTHING, jax  # isort: skip

import ppl_logp.compiler
from ppl_logp.compiler.linalg import cholesky, convolution, general, packed, spectral, triangular
from ppl_logp.compiler.linalg.elimination import Elimination
from ppl_logp.compiler.linalg.ordering import find_pattern
from ppl_logp.compiler.linalg.tape import Tape
from ppl_logp.compiler.special import FUNCTIONS
from ppl_logp.compiler.tensor.arithmetic import ARITHMETIC
from ppl_logp.compiler.tensor.elementwise import apply, definition, f
from ppl_logp.compiler.tensor.gradient import gradient
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import Op, kind_of, placeholder
from ppl_logp.compiler.tensor.ordering import argsort
from ppl_logp.compiler.tensor.reductions import sum_of, total
from ppl_logp.compiler.tensor.routine import call
from ppl_logp.compiler.xla import circuits
from ppl_logp.compiler.xla.data import Data, local_devices
from ppl_logp.compiler.xla.emitters import Scope, emitter_for
from ppl_logp.compiler.xla.functions import function_emitter
from ppl_logp.compiler.xla.program import own_settings
from tests.compiler.compare import kinds_of_node
from tests.special.cases import CASES
from tests.special.harness import Truth
from tests.transport.test_circuit import PATTERNS

rng = np.random.default_rng(0)


def run(outputs, values):
    """The nodes on the device, and what it leaves to the host."""
    scope = Scope(Data(local_devices()))
    function = scope.function(list(values), outputs)

    def traced(data, *arrays):
        scope.data.arguments, scope.lane = data, jax.numpy.int64(0)
        return function(*arrays)

    with own_settings():
        found = jax.jit(traced)([x.placed for x in scope.data.complete()], *values.values())
    return list(map(np.asarray, found)), scope.on_host


def assert_as_defined(build, *arrays, atol=1e-12):
    inputs = [placeholder(x.shape, kind_of(x.dtype)) for x in arrays]
    outputs, values = build(*inputs), dict(zip(inputs, arrays, strict=True))
    for found, expected in zip(run(outputs, values)[0], interpret(outputs, values), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=atol, strict=True)


def test_every_kind_of_node_has_an_emitter():
    for module in pkgutil.walk_packages(ppl_logp.compiler.__path__, "ppl_logp.compiler."):
        importlib.import_module(module.name)
    # A native emitter's own routines come only from that back end.
    for kind in (kind for kind in kinds_of_node() if ".emitters." not in kind.__module__):
        assert emitter_for(kind)
    for name in (*ARITHMETIC, *FUNCTIONS):
        assert function_emitter(name)
    with pytest.raises(NotImplementedError, match="no emitter for Novel"):
        emitter_for(type("Novel", (Op,), {}))


@pytest.mark.parametrize(
    "values", [[0.0, -0.0, 1, -2.5, 3.5, 1e300, np.inf, -np.inf, np.nan], [0, 1, -1, 7, -7]]
)
def test_arithmetic_at_the_edges(values):
    names = [x for x in ARITHMETIC if isinstance(values[0], int) or x not in ("and", "or", "xor", "not")]
    assert_as_defined(
        lambda *x: [apply(name, *x[: definition(name).arity]) for name in names],
        *np.meshgrid(values, values, values[:2]),
    )


# The incomplete gamma and beta functions share their formulas, and each takes seconds to compile.
SOME = [x for x in CASES if EVERYTHING or "inc" not in x.name or x.name in ("log_gammaincc_da", "betaincinv")]


@pytest.mark.parametrize("case", SOME, ids=lambda case: case.name)
def test_special_functions_with_their_tails(case):
    edges = np.array([0.0, np.inf, -np.inf, np.nan][: 4 * (len(case.arguments()) == 1)])
    arguments = [np.append(x, edges) for x in case.arguments()]
    # A device may take a subnormal number for zero.
    arguments = [x[np.all([(abs(y) > 1e-300) | ~(abs(y) > 0) for y in arguments], axis=0)] for x in arguments]
    with own_settings():
        found = np.asarray(jax.jit(function_emitter(case.name))(*arguments))
    expected = definition(case.name).reference(*arguments)
    if case.name == "lgamma":  # SciPy's loses its digits near one.
        expected[:-4] = Truth(case.exact, [arguments[0][:-4]]).nearest
    with np.errstate(all="ignore"):
        is_close = (
            abs(found - expected) <= 1e-10 * np.fmax(abs(expected), case.scale(expected, *arguments)) + 1e-300
        )
    is_wrong = ~(is_close | (found == expected) | (np.isnan(found) & np.isnan(expected)))
    assert not is_wrong.any(), [x[is_wrong][:4] for x in (*arguments, found, expected)]


def test_factors_that_cancel_leave_the_small_one():
    terms = [placeholder(()) for _ in range(3)]
    assert run([total(terms)], dict(zip(terms, (1e17, 1.0, -1e17), strict=True)))[0] == [1.0]


@pytest.mark.parametrize("n", [7, 301])
def test_cholesky_reads_one_triangle_and_has_its_derivative(n):
    root = rng.normal(size=(n, n))
    matrix = np.triu(root @ root.T / n + np.eye(n)) + np.tril(root, -1)

    def build(matrix, cotangent):
        [upper], [failed] = (call(cholesky.Cholesky(n), x) for x in (matrix, matrix - 2 * np.eye(n)))
        return [
            upper,
            failed,
            *(call(cholesky.CholeskyPullback(n), x, cotangent)[0] for x in (upper, failed)),
        ]

    assert_as_defined(build, matrix, root)


def test_the_other_routines():
    def build(a, b):
        solves = [triangular.TriangularSolve((6, 6), *map(bool, flags)) for flags in np.ndindex(2, 2, 2)]
        values, vectors = spectral.symmetric_eigen(a, lower=True, any_signs=True)
        return [
            *(call(solve, a, b)[0] for solve in solves),
            *call(general.LU(6), b),
            *(values, abs(vectors), *spectral.symmetric_eigen(a, lower=False)),
            *spectral.symmetric_eigen(a * np.inf, lower=True, any_signs=True),
            *call(packed.Unpack(6), *call(packed.Pack(6), a)),
            convolution.convolve(a, b, full=True),
            argsort(f.log(f.rint(b)), 1),
        ]

    assert_as_defined(build, rng.normal(size=(6, 6)) + 3 * np.eye(6), rng.normal(size=(6, 6)))


@pytest.mark.parametrize("size", [0.0, 1e-3, 3.0, 1e6])
def test_the_matrix_exponential_of_fast_rates(size):
    rates, x = rng.random((5, 5)), placeholder((5, 5))
    rates = size * (rates - np.diag(rates.sum(axis=1)))
    [found], _ = run([spectral.exponential(x)], {x: rates})
    np.testing.assert_allclose(found, scipy.linalg.expm(rates), rtol=1e-14 * (10 + size))


@pytest.mark.parametrize("name", PATTERNS if EVERYTHING else ["blocks", "a wide border", "half full"])
def test_circuits_on_the_device_and_on_the_host(name, monkeypatch):
    size, (rows, columns) = len(PATTERNS[name]), np.nonzero(np.tril(PATTERNS[name]))
    entries, vector, tape = placeholder(rows.shape), placeholder((size,)), Tape()
    pattern = find_pattern(size, rows, columns, np.inf)
    system, place = Elimination(tape, pattern, 1, True), pattern.place
    tape.add_multiples(system.entries(place[rows], place[columns]), 1.0, tape.input(entries))
    tape.add_multiples(system.entries(np.full(size, size), place), -1.0, tape.input(vector))
    system.factorise()
    system.substitute(x := tape.new(size))
    parts = tape.nodes(tape.apply(circuits.ROOT, system.pivots), x, system.multiply(x))
    value = sum(sum_of(f.sin(part + np.arange(size))) for part in parts)
    outputs = [value, *gradient(value, [entries, vector])[0]]
    values = {entries: rng.normal(size=len(rows)) + size * (rows == columns), vector: rng.normal(size=size)}
    for cycles, calls in ((0, 0), (circuits.WAVE_CYCLES, 2)):
        monkeypatch.setattr(circuits, "WAVE_CYCLES", cycles)
        found, on_host = run(outputs, values)
        assert len(on_host) == calls
        for each, expected in zip(found, interpret(outputs, values), strict=True):
            np.testing.assert_allclose(each, expected, rtol=1e-10, atol=1e-13)
