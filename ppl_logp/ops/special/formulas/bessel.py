"""Modified Bessel functions: a polynomial up to 12, and beyond it one in 1 / x times exp(x) / sqrt(x)."""

import math
from collections.abc import Sequence

from ppl_logp.ops.special.coefficients import I0, I0_TAIL, I1, I1_OVER_I0_TAIL, I1_TAIL
from ppl_logp.ops.special.namespace import Namespace, Real

_TAIL_FROM = 12.0


def _i0_less_one(f: Namespace, x: Real) -> Real:
    return x * x * f.polynomial(x * x, I0)


def _scaled_tail(f: Namespace, size: Real, coefficients: Sequence[float]) -> Real:
    return f.polynomial(1.0 / size, coefficients) / f.sqrt(size)


def _tail(f: Namespace, size: Real, coefficients: Sequence[float]) -> Real:
    # exp(x) overflows before the result does.
    root = f.exp(0.5 * size)
    return f.select(size < math.inf, root * _scaled_tail(f, size, coefficients) * root, size)


def i0(f: Namespace, x: Real) -> Real:
    return f.where_any(abs(x) > _TAIL_FROM, lambda: _tail(f, abs(x), I0_TAIL), 1.0 + _i0_less_one(f, x))


def i1(f: Namespace, x: Real) -> Real:
    near = x * f.polynomial(x * x, I1)
    return f.where_any(abs(x) > _TAIL_FROM, lambda: f.sign(x) * _tail(f, abs(x), I1_TAIL), near)


def log_i0e(f: Namespace, x: Real) -> Real:
    near = f.log1p(_i0_less_one(f, x)) - abs(x)
    return f.where_any(abs(x) > _TAIL_FROM, lambda: f.log(_scaled_tail(f, abs(x), I0_TAIL)), near)


def log_i0e_dx(f: Namespace, x: Real) -> Real:
    near = x * f.polynomial(x * x, I1) / (1.0 + _i0_less_one(f, x)) - f.sign(x)
    return f.where_any(abs(x) > _TAIL_FROM, lambda: f.polynomial(1.0 / abs(x), I1_OVER_I0_TAIL) / x, near)
