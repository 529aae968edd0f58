"""The elementwise operations that are a few machine instructions each."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ppl_logp.compiler.assembler.values import BOOL, FLOAT, INT, Value
from ppl_logp.compiler.special.exponential import decay
from ppl_logp.compiler.special.spec import Function
from ppl_logp.compiler.tensor.node import Node

__all__ = ["ARITHMETIC", "KEEPS_KIND", "RESULT_KINDS", "rounding_error"]

_Real = TypeVar("_Real", Value, Node)


def rounding_error(a: _Real, b: _Real, total: _Real) -> _Real:
    """What `total = a + b` lost, exactly, by Knuth's two-sum. It is NaN if the total is infinite."""
    absorbed = total - a
    return (a - (total - absorbed)) + (b - absorbed)


def _extreme(larger: bool) -> Callable[[Value, Value], Value]:
    def native(a: Value, b: Value) -> Value:
        # The comparison alone would pick `b` when `a` is NaN.
        chosen = a.builder.select(a > b if larger else a < b, a, b)
        return a.builder.select(a.isnan(), a, chosen) if a.kind == FLOAT else chosen

    return native


def _extreme_partials(f: Any, result: Any, a: Any, b: Any) -> Sequence[Any]:
    return f.select(f.eq(result, a), 1.0, 0.0), f.select(f.eq(result, a), 0.0, 1.0)


def _sign(x: Value) -> Value:
    one = x.builder.constant(1, x.kind)
    return x.builder.select(x > 0, one, x.builder.select(x < 0, -one, x))


def _signs_differ(rest: Value, divisor: Value) -> Value:
    return rest.ne(0) & ((rest < 0) ^ (divisor < 0))


def _remainder(a: Value, b: Value) -> Value:
    """Python's remainder, which has the sign of `b`."""
    builder = a.builder
    if a.kind == FLOAT:
        rest = builder.binary("frem", a, b)
    else:
        rest = builder.binary("srem", a, builder.select(b.eq(0) | b.eq(-1), 1, b))
    return builder.select(_signs_differ(rest, b), rest + b, rest)


def _floor_divide(a: Value, b: Value) -> Value:
    builder = a.builder
    if a.kind == FLOAT:
        # Not Python's remainder, which may be infinite where `b` is.
        rest = builder.binary("frem", a, b)
        whole = builder.intrinsic("rint", (a - rest) / b)
        return builder.select(b.eq(0), a / b, builder.select(_signs_differ(rest, b), whole - 1.0, whole))
    # The processor traps on a divisor of 0, and of -1 under the least integer.
    safe = builder.select(b.eq(0) | b.eq(-1), 1, b)
    quotient = builder.binary("sdiv", a, safe)
    rounded_up = _signs_differ(a - quotient * safe, safe)
    return builder.select(safe.ne(b), a * b, builder.select(rounded_up, quotient - 1, quotient))


def _to_float(x: Value) -> Value:
    return x.builder.select(x, 1.0, 0.0) if x.kind == BOOL else x.builder.convert("sitofp", x, FLOAT)


def _to_int(x: Value) -> Value:
    builder = x.builder
    if x.kind == BOOL:
        return builder.convert("zext", x, INT)
    # An unrepresentable value would be poison, and could then pass a range check.
    return builder.convert("fptosi", builder.select(abs(x) < 2.0**63, x, -(2.0**63)), INT)


def _to_int_reference(x: np.ndarray) -> np.ndarray:
    return (np.where(abs(x) < 2.0**63, x, -(2.0**63)) if x.dtype.kind == "f" else x).astype(np.int64)


def _decay(x: Value) -> Value:
    """exp(-|x|), which costs one division beside the sigmoid of x."""
    top, bottom = decay(x)
    return top / bottom


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda x: x.builder.intrinsic(name, x)


def _flat(f: Any, result: Any, *args: Any) -> Sequence[float]:
    return [0.0] * len(args)


def _entry(
    name: str,
    arity: int,
    reference: Callable[..., Any],
    native: Callable[..., Value],
    partials: Callable[..., Sequence[Any]] = _flat,
    cost: float = 0.15,
    total: bool = True,
) -> tuple[str, Function]:
    return name, Function(name, arity, reference, native, partials, cost, total=total, inline=True)


ARITHMETIC = dict(
    [
        _entry("add", 2, np.add, lambda a, b: a + b, lambda f, r, a, b: (1.0, 1.0)),
        _entry("sub", 2, np.subtract, lambda a, b: a - b, lambda f, r, a, b: (1.0, -1.0)),
        _entry("mul", 2, np.multiply, lambda a, b: a * b, lambda f, r, a, b: (b, a)),
        _entry("div", 2, np.divide, lambda a, b: a / b, lambda f, r, a, b: (1 / b, -r / b), 1.2, False),
        _entry("neg", 1, np.negative, lambda x: -x, lambda f, r, x: (-1.0,)),
        _entry("abs", 1, np.abs, abs, lambda f, r, x: (f.sign(x),)),
        _entry("square", 1, np.square, lambda x: x * x, lambda f, r, x: (2 * x,)),
        _entry("sqrt", 1, np.sqrt, _intrinsic("sqrt"), lambda f, r, x: (0.5 / r,), 2.2, False),
        _entry("max", 2, np.maximum, _extreme(True), _extreme_partials),
        _entry("min", 2, np.minimum, _extreme(False), _extreme_partials),
        _entry("mod", 2, np.mod, _remainder, lambda f, r, a, b: (1.0, -f.floordiv(a, b)), 20, False),
        _entry("floordiv", 2, np.floor_divide, _floor_divide, _flat, 20, False),
        _entry("sign", 1, np.sign, _sign),
        _entry("floor", 1, np.floor, _intrinsic("floor")),
        _entry("ceil", 1, np.ceil, _intrinsic("ceil")),
        _entry("trunc", 1, np.trunc, _intrinsic("trunc")),
        _entry("rint", 1, np.rint, _intrinsic("rint")),
        _entry("lt", 2, np.less, lambda a, b: a < b),
        _entry("le", 2, np.less_equal, lambda a, b: a <= b),
        _entry("eq", 2, np.equal, Value.eq),
        _entry("ne", 2, np.not_equal, Value.ne),
        _entry("isnan", 1, np.isnan, Value.isnan),
        _entry("isinf", 1, np.isinf, lambda x: abs(x).eq(np.inf)),
        _entry("and", 2, np.bitwise_and, lambda a, b: a & b),
        _entry("or", 2, np.bitwise_or, lambda a, b: a | b),
        _entry("xor", 2, np.bitwise_xor, lambda a, b: a ^ b),
        _entry("not", 1, np.invert, lambda x: ~x),
        _entry("select", 3, np.where, lambda c, a, b: c.builder.select(c, a, b)),
        _entry("to_float", 1, lambda x: x.astype(np.float64), _to_float),
        _entry("to_int", 1, _to_int_reference, _to_int),
        _entry("decay", 1, lambda x: np.exp(-abs(x)), _decay, lambda f, r, x: (-r * f.sign(x),), 1.2),
        _entry("copy", 1, lambda x: x, lambda x: x, lambda f, r, x: (1.0,), 0),
        _entry("stop_gradient", 1, lambda x: x, lambda x: x, _flat, 0),
    ]
)

KEEPS_KIND = frozenset(
    {"add", "sub", "mul", "neg", "abs", "square", "max", "min", "mod", "floordiv", "sign"}
    | {"lt", "le", "eq", "ne"}
)
"""These work on integers too; booleans count as integers."""

RESULT_KINDS = dict.fromkeys(("lt", "le", "eq", "ne", "isnan", "isinf"), BOOL) | {
    "to_float": FLOAT,
    "to_int": INT,
}
