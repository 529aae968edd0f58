"""Every special function against mpmath, tails included."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

from ppl_logp.assembler.cpu import available_cpus
from ppl_logp.compiler.special import FUNCTIONS
from ppl_logp.ops.special.formulas import formula_for
from tests.special.cases import CASES
from tests.special.harness import Truth, kernel

BY_NAME = {case.name: case for case in CASES}
# SciPy rounds the square in exp(-x^2), which costs up to 2 x^2 units in the last place.
LIBRARY_ULPS = 3000


@functools.cache
def sample(name):
    case = BY_NAME[name]
    arguments = case.arguments()
    truth = Truth(case.exact, arguments)
    return arguments, truth, case.scale(truth.nearest, *arguments)


def assert_within(ulps, errors, arguments):
    worst = errors.argmax()
    assert errors[worst] <= ulps, f"at {[float(column[worst]) for column in arguments]}"


def test_every_function_has_a_case():
    assert set(BY_NAME) == set(FUNCTIONS)


@pytest.mark.parametrize("cpu", available_cpus())
@pytest.mark.parametrize("name", BY_NAME)
def test_native_code_keeps_its_bound(name, cpu):
    arguments, truth, scale = sample(name)
    values = kernel(name, available_cpus()[cpu])(*arguments)
    assert_within(BY_NAME[name].ulps, truth.errors(values, scale), arguments)


@pytest.mark.parametrize("name", BY_NAME)
def test_numpy_version_is_accurate_enough_to_fold_constants(name):
    arguments, truth, scale = sample(name)
    values = FUNCTIONS[name].reference(*arguments)
    if formula_for(name) and name != "erfcx_dx":
        assert_within(BY_NAME[name].ulps, truth.errors(values, scale), arguments)
        return
    # SciPy's errors are absolute at the roots of these two, and it gives up on subnormal numbers.
    errors = truth.errors(values, np.maximum(scale, 1.0 if name in ("lgamma", "digamma") else 1e-290))
    assert_within(LIBRARY_ULPS, np.where(abs(arguments[-1]) < 1e-307, 0, errors), arguments)


def test_the_manual_states_the_tested_bounds():
    page = (Path(__file__).parents[2] / "docs" / "special-functions.md").read_text("utf-8")
    rows = re.findall(r"^\| (`.*`) \| ([\d.]+) \|", page, re.MULTILINE)
    stated = {name: float(bound) for names, bound in rows for name in re.findall(r"`(\w+)`", names)}
    assert stated == {case.name: case.ulps for case in CASES}
