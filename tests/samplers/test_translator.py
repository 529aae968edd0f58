"""Translated functions are judged by Python, which runs the same source."""

import ctypes
import itertools
import math

import pytest

from ppl_logp.assembler.builder import FLOAT, INT, Module
from ppl_logp.assembler.cpu import available_cpus, select_cpu
from ppl_logp.assembler.jit import Library, compile_module
from ppl_logp.assembler.translator import TranslationError, translate
from ppl_logp.samplers.kernels import lanes
from ppl_logp.samplers.layout import LANES, Doubles

THIRD = 1 / 3


def native(function, *kinds, cpu=None):
    module = Module(cpu or select_cpu())
    translate(module, function, *kinds)
    library = Library(compile_module(str(module), module.cpu), module.cpu, [function.__name__])
    types = [{FLOAT: ctypes.c_double, INT: ctypes.c_int64}.get(kind, ctypes.c_void_p) for kind in kinds]
    result = function.__annotations__["return"] and ctypes.c_double
    call = ctypes.CFUNCTYPE(result, *types)(library.addresses[function.__name__])
    call.library = library
    return call


def arithmetic(x: float, n: int) -> float:
    return x * n - THIRD / (abs(n) + 1) + x**2 - -x + (n > 0) + abs(n) // 2 + n / 4


def bits(x: float, n: int) -> float:
    return (n >> 1) + (n << 3 | 5) - (n & 6 ^ 3) + ~n + int(x if math.isfinite(x) else 0.0)


def extremes(x: float, n: int) -> float:
    return math.copysign(min(n, x), max(x, n)) if not math.isnan(x) else min(n, x) + max(n, x)


def comparisons(x: float, n: int) -> float:
    flags = (0 < x <= n < 7) + 2 * (x != n) + 4 * (x == n or n < 0 or x > 2) + 8 * (not x)
    return flags + (16 if n and x >= 0.0 else 0)


def _pair(x: float, n: float) -> tuple[float, float]:
    if n < 0:
        return 0, x
    return x, n


def loops(x: float, n: int) -> float:
    a, b = _pair(x, n)
    saved, last = (a, n), -1
    for i in range(n):
        n, last = n - 1, i
        if i == 1:
            continue
        for j in range(i, -1, -2):
            if j == 3:
                break
            a, b = b + j, a
    while True:
        n += 3
        if n > 4:
            return a - 2 * b + saved[0] * saved[1] + n + last + _pair(b, n)[1]


def functions(x: float, n: int) -> float:
    if not -9.0 < x < 9.0:
        return math.inf
    return math.exp(x) + math.log(abs(n) + 1) + math.sqrt(abs(x)) * math.tan(x)


@pytest.mark.parametrize("function", [arithmetic, bits, extremes, comparisons, loops, functions])
def test_results_are_pythons(function):
    call = native(function, FLOAT, INT)
    for x, n in itertools.product([0.0, -2.7, 1.0, 3.0, 0.1, math.inf, math.nan], [-5, 0, 1, 3, 6, 9]):
        assert call(x, n) == pytest.approx(function(x, n), rel=1e-15, abs=0, nan_ok=True), (x, n)


class Inner(ctypes.Structure):
    _fields_ = [("flag", ctypes.c_bool), ("other", ctypes.c_bool), ("count", ctypes.c_int64)]


class Outer(ctypes.Structure):
    _fields_ = [("level", ctypes.c_double), ("inner", Inner), ("values", Doubles)]


def _counted(inner: Inner) -> bool:
    inner.count += 1
    return inner.flag


def effects(records: Outer, n: int) -> None:
    for i in range(n):
        inner = records[i].inner
        inner.flag |= i == 1
        if (_counted(inner) and _counted(inner)) or i == 2 or _counted(inner):
            records[i].level += inner.count + inner.other


def test_structures_change_as_in_python_and_conditions_stop_early():
    ours, pythons = ((Outer * 4)(*[Outer(0.5, Inner(False, True, k)) for k in range(4)]) for _ in range(2))
    native(effects, Outer, INT)(ours, 3)
    effects(pythons, 3)
    assert bytes(ours) == bytes(pythons)
    assert [record.inner.count for record in ours] == [2, 3, 3, 3]


def across_lanes(record: Outer, n: int) -> float:
    value = 1.0 / math.sqrt(lanes.load(record.values, 1))
    lanes.store(record.values, 0, value + lanes.full(10.0))
    return lanes.total(value * n) + lanes.trailing_zeros(8 * n)


@pytest.mark.parametrize("cpu", available_cpus().values(), ids=lambda cpu: cpu.name)
def test_lanes_on_each_processor(cpu):
    values = (ctypes.c_double * (LANES + 1))(*range(LANES + 1))
    expected = [k**-0.5 for k in range(1, LANES + 1)]
    result = native(across_lanes, Outer, INT, cpu=cpu)(
        ctypes.byref(Outer(values=ctypes.addressof(values))), 6
    )
    assert result == pytest.approx(6 * sum(expected) + 4, rel=1e-14)
    assert values[:LANES] == pytest.approx([x + 10 for x in expected])


def narrows(x: float, n: int) -> float:
    n = x
    return n


def makes_a_list(x: float, n: int) -> float:
    return [x][0]


def reads_too_soon(x: float, n: int) -> float:
    return later  # noqa: F821


def varies_its_step(x: float, n: int) -> None:
    for _ in range(0, 9, n):
        x += 1.0


@pytest.mark.parametrize("function", [narrows, makes_a_list, reads_too_soon, varies_its_step])
def test_what_is_outside_the_subset_is_refused_with_its_line(function):
    with pytest.raises(
        TranslationError, match=rf"test_translator.py, line {function.__code__.co_firstlineno + 1}:"
    ):
        native(function, FLOAT, INT)
