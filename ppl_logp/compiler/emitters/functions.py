"""The code of each elementwise function, by name."""

import functools
import math
import operator
from collections.abc import Callable

from ppl_logp.assembler.builder import Value
from ppl_logp.compiler.emitters.special.arithmetic import sign
from ppl_logp.compiler.emitters.special.exponential import decay
from ppl_logp.compiler.emitters.special.kernels import write
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, INT

INLINE = frozenset(
    {"exp", "expm1", "log", "log1p", "log1pmx", "softplus", "sigmoid", "log1mexp", "logaddexp", "xlogy"}
    | {"xlog1py", "tanh", "sin", "cos", "lgamma", "digamma", "log_ndtr", "log_ndtr_dx"}
)
"""The special functions that are written into each loop that uses them. Others are called."""


def _extreme(a: Value, b: Value, prefers_a: Value) -> Value:
    # The comparison alone would pick `b` when `a` is NaN.
    chosen = a.builder.select(prefers_a, a, b)
    return a.builder.select(a.isnan(), a, chosen) if a.kind == FLOAT else chosen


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


def _decay(x: Value) -> Value:
    """exp(-|x|), which costs one division beside the sigmoid of x."""
    top, bottom = decay(x)
    return top / bottom


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda x: x.builder.intrinsic(name, x)


_ARITHMETIC: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "xor")},
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{name: getattr(Value, name) for name in ("eq", "ne", "isnan")},
    "div": operator.truediv,
    "square": lambda x: x * x,
    "max": lambda a, b: _extreme(a, b, a > b),
    "min": lambda a, b: _extreme(a, b, a < b),
    "mod": _remainder,
    "floordiv": _floor_divide,
    "sign": sign,
    "isinf": lambda x: abs(x).eq(math.inf),
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "select": lambda condition, a, b: condition.builder.select(condition, a, b),
    "to_float": _to_float,
    "to_int": _to_int,
    "decay": _decay,
    **dict.fromkeys(("copy", "stop_gradient", "surrogate"), lambda x, *_: x),
}


def function_emitter(name: str) -> Callable[..., Value]:
    """What writes the function for values of one width. Lanes past the end of an array hold any bits."""
    return _ARITHMETIC.get(name) or functools.partial(write, name, name in INLINE)
