"""The elementwise operations that are a few machine instructions each."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl_logp.compiler.special.table import ScalarFunction
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, INT
from ppl_logp.ops.special.namespace import Real

__all__ = ["ARITHMETIC", "KEEPS_KIND", "RESULT_KINDS", "rounding_error"]


def rounding_error(a: Real, b: Real, total: Real) -> Real:
    """What `total = a + b` lost, exactly, by Knuth's two-sum. It is NaN if the total is infinite."""
    absorbed = total - a
    return (a - (total - absorbed)) + (b - absorbed)


def _extreme_partials(f: Any, result: Any, a: Any, b: Any) -> Sequence[Any]:
    return f.select(f.eq(result, a), 1.0, 0.0), f.select(f.eq(result, a), 0.0, 1.0)


def _to_int(x: np.ndarray) -> np.ndarray:
    return (np.where(abs(x) < 2.0**63, x, -(2.0**63)) if x.dtype.kind == "f" else x).astype(np.int64)


def _flat(f: Any, result: Any, *args: Any) -> Sequence[float]:
    return [0.0] * len(args)


def _row(
    name: str,
    arity: int,
    reference: Callable[..., Any],
    partials: Callable[..., Sequence[Any]] = _flat,
    cost: float = 0.15,
    total: bool = True,
) -> ScalarFunction:
    return ScalarFunction(name, arity, reference, partials, cost, total=total)


_ROWS = [
    _row("add", 2, np.add, lambda f, r, a, b: (1.0, 1.0)),
    _row("sub", 2, np.subtract, lambda f, r, a, b: (1.0, -1.0)),
    _row("mul", 2, np.multiply, lambda f, r, a, b: (b, a)),
    _row("div", 2, np.divide, lambda f, r, a, b: (1 / b, -r / b), 1.2, False),
    _row("neg", 1, np.negative, lambda f, r, x: (-1.0,)),
    _row("abs", 1, np.abs, lambda f, r, x: (f.sign(x),)),
    _row("square", 1, np.square, lambda f, r, x: (2 * x,)),
    _row("sqrt", 1, np.sqrt, lambda f, r, x: (0.5 / r,), 2.2, False),
    _row("max", 2, np.maximum, _extreme_partials),
    _row("min", 2, np.minimum, _extreme_partials),
    _row("mod", 2, np.mod, lambda f, r, a, b: (1.0, -f.floordiv(a, b)), 20, False),
    _row("floordiv", 2, np.floor_divide, _flat, 20, False),
    *[_row(name, 1, getattr(np, name)) for name in ("sign", "floor", "ceil", "trunc", "rint")],
    _row("lt", 2, np.less),
    _row("le", 2, np.less_equal),
    _row("eq", 2, np.equal),
    _row("ne", 2, np.not_equal),
    _row("isnan", 1, np.isnan),
    _row("isinf", 1, np.isinf),
    _row("and", 2, np.bitwise_and),
    _row("or", 2, np.bitwise_or),
    _row("xor", 2, np.bitwise_xor),
    _row("not", 1, np.invert),
    _row("select", 3, np.where),
    _row("to_float", 1, lambda x: x.astype(np.float64)),
    _row("to_int", 1, _to_int),
    _row("decay", 1, lambda x: np.exp(-abs(x)), lambda f, r, x: (-r * f.sign(x),), 1.2),
    _row("copy", 1, lambda x: x, lambda f, r, x: (1.0,), 0),
    _row("stop_gradient", 1, lambda x: x, _flat, 0),
    # The value of a shortcut, with the derivatives of an equal expression that also holds near the point.
    _row(
        "surrogate", 2, lambda value, smooth: np.broadcast_arrays(value, smooth)[0], lambda *_: (0.0, 1.0), 0
    ),
]

ARITHMETIC = {function.name: function for function in _ROWS}

KEEPS_KIND = frozenset(
    {"add", "sub", "mul", "neg", "abs", "square", "max", "min", "mod", "floordiv", "sign"}
    | {"lt", "le", "eq", "ne"}
)
"""These work on integers too; booleans count as integers."""

RESULT_KINDS = dict.fromkeys(("lt", "le", "eq", "ne", "isnan", "isinf"), BOOL) | {
    "to_float": FLOAT,
    "to_int": INT,
}
