"""The circular functions and their inverses."""

import math
from collections.abc import Callable

from ppl_logp.assembler.builder import Value
from ppl_logp.compiler.emitters.special.arithmetic import (
    ROUNDER,
    at_least,
    at_most,
    copysign,
    fma,
    nearest_integer,
    polynomial,
    select,
    sqrt,
)
from ppl_logp.compiler.emitters.special.foreign import from_libm
from ppl_logp.ops.special.coefficients import ATAN, COS, HALF_PI, SIN

_LARGEST_REDUCED = 2.0**20
"""Up to here, multiples of the short pieces of pi / 2 are exact."""
_HALF_PI_ERROR = (HALF_PI[0] - math.pi / 2) + HALF_PI[1] + HALF_PI[2]


def _sin_cos(shifted_quadrant: Value, r: Value) -> tuple[Value, Value]:
    """The sine and cosine of r + quadrant pi / 2, for |r| <= pi / 4."""
    builder = r.builder
    square = r * r
    sine = copysign(fma(r * square, polynomial(square, SIN), r), r)
    cosine = fma(square, polynomial(square, COS), 1.0)
    quadrant = builder.bits(shifted_quadrant)
    is_odd = (quadrant << 63) < 0

    def signed(value: Value, turn: Value) -> Value:
        return builder.from_bits(builder.bits(value) ^ ((turn & 2) << 62))

    return signed(select(is_odd, cosine, sine), quadrant), signed(select(is_odd, sine, cosine), quadrant + 1)


def sin_cos_pi(x: Value) -> tuple[Value, Value]:
    """sin(pi x) and cos(pi x), with exact zeros."""
    quarters = 2.0 * (x - 2.0 * nearest_integer(x * 0.5))
    shifted = quarters + ROUNDER
    return _sin_cos(shifted, (quarters - (shifted - ROUNDER)) * (math.pi / 2))


def _circular(name: str, x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    shifted = fma(x, 2 / math.pi, ROUNDER)
    quadrant, r = shifted - ROUNDER, x
    for piece in HALF_PI:
        r = fma(quadrant, -piece, r)
    near = combine(*_sin_cos(shifted, r))
    return x.builder.where_any(abs(x) > _LARGEST_REDUCED, lambda: from_libm(name, x), near)


def sin(x: Value) -> Value:
    return _circular("sin", x, lambda sine, _: sine)


def cos(x: Value) -> Value:
    return _circular("cos", x, lambda _, cosine: cosine)


def tan(x: Value) -> Value:
    return _circular("tan", x, lambda sine, cosine: sine / cosine)


def _first_quadrant(rise: Value, run: Value) -> Value:
    """arctan(rise / run) for numbers that are not negative, nor both zero or both huge."""
    small, large = at_most(rise, run), at_least(run, rise)
    # Past a slope of one half, measure from the diagonal; the difference is then exact.
    from_diagonal = small + small > large
    t = select(from_diagonal, small - large, small) / select(from_diagonal, small + large, large)
    square = t * t
    angle = fma(t * square, polynomial(square, ATAN), t)
    angle = select(from_diagonal, (angle + _HALF_PI_ERROR / 2) + math.pi / 4, angle)
    return select(rise > run, (_HALF_PI_ERROR - angle) + math.pi / 2, angle)


def _angle(rise: Value, run: Value) -> Value:
    """arctan2 for a rise that is not negative."""
    angle = _first_quadrant(rise, abs(run))
    return select(run.builder.bits(run) < 0, (2 * _HALF_PI_ERROR - angle) + math.pi, angle)


def arctan(x: Value) -> Value:
    return copysign(_first_quadrant(abs(x), x.builder.constant(1.0, lanes=x.lanes)), x)


def arctan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    scale = select((rise > 1.0) & (run > 1.0), 0.5, 1.0)
    is_diagonal = rise.eq(run)
    rise = select(is_diagonal, select(rise.eq(0.0), 0.0, 1.0), rise * scale)
    run = select(is_diagonal, 1.0, run * scale)
    return copysign(_angle(rise, copysign(run, x)), y)


def _other_leg(x: Value) -> Value:
    return sqrt((1.0 - x) * (x + 1.0))


def arcsin(x: Value) -> Value:
    return copysign(_first_quadrant(abs(x), _other_leg(x)), x)


def arccos(x: Value) -> Value:
    return _angle(_other_leg(x), x)
