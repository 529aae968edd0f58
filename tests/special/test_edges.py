"""Zeros, subnormals, infinities, NaN, arbitrary bits and every vector width."""

import functools
import itertools
import math

import numpy as np
import pytest
import scipy.special

from ppl_logp.assembler.cpu import available_cpus, select_cpu
from ppl_logp.compiler.special import FUNCTIONS
from tests.special.cases import CASES
from tests.special.harness import is_differentiated_expansion, kernel

INF, NAN = math.inf, math.nan
ORDINARY = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 3.0, INF, -INF, NAN]
EXTREME = [*ORDINARY, 1e-310, -1e-310, 1.7e308, -1.7e308]

on_every_cpu = pytest.mark.parametrize("cpu", available_cpus().values(), ids=available_cpus())


def grid(values, arity):
    return np.array(list(itertools.product(values, repeat=arity))).T


@functools.cache
def at_special_arguments(name):
    function = FUNCTIONS[name]
    arguments = grid(EXTREME if function.arity < 4 else [0.0, 0.5, -1.0, INF, NAN], function.arity)
    return arguments, function.reference(*arguments)


@on_every_cpu
@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_arguments_give_what_the_numpy_version_gives(name, cpu):
    arguments, expected = at_special_arguments(name)
    floor = 1e-15 if name.startswith(("log_rising", "log_beta")) else 1e-320
    np.testing.assert_allclose(kernel(name, cpu)(*arguments), expected, rtol=1e-11, atol=floor)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc", "xlogy", "xlog1py"])
def test_special_arguments_give_what_scipy_gives(name):
    arguments = grid(ORDINARY, 2)
    # SciPy 1.15 gives some limits although an argument is NaN.
    expected = np.where(np.isnan(arguments).any(axis=0), NAN, getattr(scipy.special, name)(*arguments))
    # SciPy is itself off by 2.5e-14 in gammaincc(0.5, 1), which is erfc(1).
    np.testing.assert_allclose(kernel(name, select_cpu())(*arguments), expected, rtol=1e-13)


LIMITS = [
    ("log1pmx", (-1,), -INF),
    ("log1pmx", (INF,), -INF),
    ("log1pmx", (-2,), NAN),
    ("log1mexp", (0,), -INF),
    ("i0", (-INF,), INF),
    ("i1", (-INF,), -INF),
    ("log_i0e", (0,), 0),
    ("log_i0e", (INF,), -INF),
    ("log_i0e_dx", (INF,), 0),
    ("erfcx_dx", (INF,), 0),
    ("erfcx_dx", (-INF,), -INF),
    ("stirling_error", (0,), INF),
    ("stirling_error", (INF,), 0),
    ("stirling_error_dx", (0,), -INF),
    ("log_rising", (1e200, 0), 0),
    ("log_rising", (1e-200, 0), 0),
    ("log_rising", (INF, 0), 0),
    ("log_rising", (INF, 2), INF),
    ("log_rising", (-1, 3), NAN),
    ("log_rising_ratio", (INF, 2), 0),
    ("log_rising_ratio_da", (INF, 2), 0),
    ("log_rising_ratio_dn", (INF, 2), 0),
    ("log_beta", (1, 1), 0),
    ("log_beta", (0, 1), INF),
    ("log_beta", (INF, 20), -INF),
    ("log_beta", (-1, 2), NAN),
    ("polygamma", (2, 0), -INF),
    ("polygamma", (2, INF), 0),
    ("polygamma", (0.5, 1), NAN),
    ("log_gammainc_da", (2, INF), 0),
    ("log_gammainc_dx", (2, 0), INF),
    ("log_gammainc_dx", (2, INF), 0),
    ("log_gammaincc_da", (2, 0), 0),
    ("log_gammaincc_dx", (1, 0), -1),
    ("log_gammaincc_dx", (2, 0), 0),
    ("log_gammaincc_dx", (2, INF), -1),
    ("gamma_density", (0.5, 0), INF),
    ("gamma_density", (20, INF), 0),
    ("beta_density", (20, 20, 1), 0),
    ("betainc", (2, 3, 0), 0),
    ("betainc", (2, 3, 1), 1),
    ("betainc", (2, 3, 1.5), NAN),
    ("betainc", (-2, 3, 0.5), NAN),
    ("betainc", (0, 3, 0.5), 1),
    ("betainc", (2, 0, 0.5), 0),
    ("betainc", (3, 5e-324, 1e-310), 0),
    ("betainc", (5e-324, 3, 0.5), 1),
    ("log_betainc_dx", (2, 1, 1), 2),
    ("log_betainc_da", (-2, 1, 0.5), NAN),
    ("log_betainc_logit", (2, 3, -INF), -INF),
    ("log_betainc_logit", (2, 3, INF), 0),
    ("log_betainc_logit_db", (2, 3, INF), 0),
    ("log_betainc_logit_dt", (2, 3, -INF), 2),
    ("log_betainc_logit_dt", (2, 3, INF), 0),
    ("hyp2f1", (1e9, 1, 2, 0.99), NAN),
    ("hyp2f1_da", (1, 1, 2, 1), NAN),
]


@pytest.mark.parametrize(("name", "arguments", "expected"), LIMITS)
def test_limits_of_our_own_formulas(name, arguments, expected):
    np.testing.assert_allclose(kernel(name, select_cpu())(*arguments), expected, rtol=4e-16)


@on_every_cpu
@pytest.mark.parametrize(
    "name", ["expm1", "log1p", "sin", "tan", "sinh", "tanh", "arcsin", "arctan", "arcsinh", "arctanh", "erf"]
)
def test_the_sign_of_zero_is_kept(name, cpu):
    assert np.signbit(kernel(name, cpu)([0.0, -0.0])).tolist() == [False, True]


@on_every_cpu
def test_exact_results_are_exact(cpu):
    k = np.arange(23.0)
    powers_of_ten = np.array([float(10**n) for n in range(23)])
    np.testing.assert_array_equal(kernel("log10", cpu)(powers_of_ten), k)
    np.testing.assert_array_equal(kernel("log2", cpu)(2.0 ** (-48 * k)), -48 * k)
    np.testing.assert_array_equal(kernel("exp2", cpu)(-48 * k), 2.0 ** (-48 * k))
    np.testing.assert_array_equal(kernel("lgamma", cpu)([1.0, 2.0]), 0)
    # Models floor such powers, and use them as counts and indices.
    pairs = [(base, n) for base in range(-40, 41) for n in range(54) if abs(base**n) < 2**53]
    np.testing.assert_array_equal(kernel("pow", cpu)(*np.transpose(pairs)), [base**n for base, n in pairs])


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.total])
def test_traits_that_the_chain_rule_relies_on(name):
    function = FUNCTIONS[name]
    values = kernel(name, select_cpu())(*grid([0, 1e-310, 0.5, -0.5, 1, -1, 20, -20], function.arity))
    assert np.all(np.isfinite(values))
    assert not function.positive or np.all(values > 0)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_arbitrary_bits_in_other_lanes_change_nothing(case):
    run, arguments = kernel(case.name, select_cpu()), np.array(case.arguments())
    shape = (*arguments.shape, 3)
    mixed = np.random.default_rng(0).integers(0, 2**64, shape, dtype=np.uint64).view(float)
    mixed[..., 1] = arguments
    np.testing.assert_array_equal(run(*mixed.reshape(len(arguments), -1))[1::3], run(*arguments))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_width_changes_nothing(case):
    cpu, arguments = select_cpu(), case.arguments()
    expected = kernel(case.name, cpu)(*arguments)
    # A differentiated expansion is long, and takes the same branches and loops as the expansion does.
    for lanes in (1,) if is_differentiated_expansion(case.name) else {1, 2, 4, 16} - {cpu.lanes}:
        np.testing.assert_array_equal(kernel(case.name, cpu, lanes)(*arguments), expected)


@pytest.mark.parametrize(
    ("name", "signs"),
    [
        ("log_gammainc", {"_da": -1, "_dx": 1}),
        ("log_gammaincc", {"_da": 1, "_dx": -1}),
        ("log_betainc_logit", {"_da": -1, "_db": 1, "_dt": 1}),
    ],
)
def test_log_tails_converge_and_are_monotone_for_all_shapes(name, signs):
    rng = np.random.default_rng(0)
    a, b = 10 ** rng.uniform(-30, 30, (2, 20_000))
    offset = rng.normal(size=a.size) * 10 ** rng.uniform(-16, 2, a.size)
    arguments = (a, a * np.exp(offset)) if "gamma" in name else (a, b, np.log(a / b) + offset)
    for suffix, sign in {"": -1, **signs}.items():
        values = kernel(name + suffix, select_cpu())(*arguments)
        assert np.all(np.isfinite(values) & (sign * values >= 0)), suffix
