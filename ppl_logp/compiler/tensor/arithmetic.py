"""The elementwise operations that are a few machine instructions each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl_logp.compiler.special import ScalarFunction
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, INT
from ppl_logp.ops.special.namespace import Real
from ppl_logp.ops.special.table import Partials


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
    arity: int, reference: Any, partials: Partials = _flat, cost: float = 0.15, total: bool = True
) -> ScalarFunction:
    return ScalarFunction(arity, cost, partials=partials, total=total, reference=reference)


ARITHMETIC = {
    "add": _row(2, np.add, lambda f, r, a, b: (1.0, 1.0)),
    "sub": _row(2, np.subtract, lambda f, r, a, b: (1.0, -1.0)),
    "mul": _row(2, np.multiply, lambda f, r, a, b: (b, a)),
    "div": _row(2, np.divide, lambda f, r, a, b: (1 / b, -r / b), 1.2, False),
    "neg": _row(1, np.negative, lambda f, r, x: (-1.0,)),
    "abs": _row(1, np.abs, lambda f, r, x: (f.sign(x),)),
    "square": _row(1, np.square, lambda f, r, x: (2 * x,)),
    "sqrt": _row(1, np.sqrt, lambda f, r, x: (0.5 / r,), 2.2, False),
    "max": _row(2, np.maximum, _extreme_partials),
    "min": _row(2, np.minimum, _extreme_partials),
    "mod": _row(2, np.mod, lambda f, r, a, b: (1.0, -f.floordiv(a, b)), 20, False),
    "floordiv": _row(2, np.floor_divide, _flat, 20, False),
    **{name: _row(1, getattr(np, name)) for name in ("sign", "floor", "ceil", "trunc", "rint")},
    "lt": _row(2, np.less),
    "le": _row(2, np.less_equal),
    "eq": _row(2, np.equal),
    "ne": _row(2, np.not_equal),
    "isnan": _row(1, np.isnan),
    "isinf": _row(1, np.isinf),
    "and": _row(2, np.bitwise_and),
    "or": _row(2, np.bitwise_or),
    "xor": _row(2, np.bitwise_xor),
    "not": _row(1, np.invert),
    "select": _row(3, np.where),
    "to_float": _row(1, lambda x: x.astype(np.float64)),
    "to_int": _row(1, _to_int),
    "decay": _row(1, lambda x: np.exp(-abs(x)), lambda f, r, x: (-r * f.sign(x),), 1.2),
    "copy": _row(1, lambda x: x, lambda f, r, x: (1.0,), 0),
    "stop_gradient": _row(1, lambda x: x, _flat, 0),
    # The value of a shortcut, with the derivatives of an equal expression that also holds near the point.
    "surrogate": _row(2, lambda *both: np.broadcast_arrays(*both)[0], lambda *_: (0.0, 1.0), 0),
}

KEEPS_KIND = frozenset(
    {"add", "sub", "mul", "neg", "abs", "square", "max", "min", "mod", "floordiv", "sign"}
    | {"lt", "le", "eq", "ne"}
)
"""These work on integers too; booleans count as integers."""

RESULT_KINDS = dict.fromkeys(("lt", "le", "eq", "ne", "isnan", "isinf"), BOOL)
RESULT_KINDS |= {"to_float": FLOAT, "to_int": INT}
