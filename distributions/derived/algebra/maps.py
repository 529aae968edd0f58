"""Monotone functions, and what they make of a piece."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Tails
from ppl_logp.distributions.constraints import Range
from ppl_logp.distributions.derived.algebra.numbers import (
    REAL_LINE,
    Bound,
    Bounds,
    finite_ends,
    folded,
    greatest,
    is_close,
    is_whole_number,
    known,
    least,
    tensor,
)
from ppl_logp.distributions.derived.algebra.pieces import Piece
from ppl_logp.distributions.formulas import LOG_2, LOG_PI, log1p_square, log_odds, log_power
from ppl_logp.distributions.transforms.scalar import logodds

Function = Callable[[TensorVariable], TensorVariable]
_INF, _RIGHT_ANGLE, _LOG_10 = math.inf, math.pi / 2, math.log(10)
_LOG_ERF_SLOPE = LOG_2 - LOG_PI / 2
POSITIVE, _UNIT = (0.0, _INF), (-1.0, 1.0)


@dataclass(frozen=True)
class Map:
    """A bijection from `domain` to `image`. `rises` is a tensor where only the parameters can tell."""

    forward: Function
    inverse: Function
    #: log |dx / dy|, from y and x.
    log_slope: Callable[[TensorVariable, TensorVariable], Any]
    domain: tuple[float, float] = REAL_LINE
    image: tuple[float, float] = REAL_LINE
    rises: Any = True
    keeps_whole: bool = False
    #: The factor and the offset, if it is a line.
    line: tuple[Any, Any] | None = None

    def either(self, rising: Any, falling: Any) -> Any:
        if isinstance(self.rises, bool):
            return rising if self.rises else falling
        if isinstance(rising, float) and isinstance(falling, float) and rising == falling:
            return rising
        return pt.switch(self.rises, tensor(rising), tensor(falling))

    def of_bounds(self, bounds: Bounds) -> Bounds:
        def ends(bound: Bound, side: int) -> tuple[Bound, Bound]:
            """Where it goes if the map rises, and if it falls."""
            bound = least([greatest([bound, self.domain[0]]), self.domain[1]])
            if isinstance(bound, float) and bound == self.domain[side]:
                return self.image[side], self.image[1 - side]
            is_origin = isinstance(bound, float) and bound == 0
            moved = folded(self.line[1] if self.line and is_origin else self.forward(tensor(bound)))
            return moved, moved

        low, high = ends(bounds[0], 0), ends(bounds[1], 1)
        return folded(self.either(low[0], high[1])), folded(self.either(high[0], low[1]))


def _is_positive(x: Any) -> Any:
    value = known(x)
    return tensor(x) > 0 if value is None or 0 < np.mean(value > 0) < 1 else bool(np.all(value > 0))


def shift(offset: Any) -> Map:
    by, is_whole = tensor(offset), is_whole_number(offset)
    return Map(lambda x: x + by, lambda y: y - by, lambda y, x: 0.0, keeps_whole=is_whole, line=(1.0, by))


def scale(factor: Any) -> Map:
    by = tensor(factor)
    options = {"rises": _is_positive(by), "keeps_whole": is_whole_number(factor), "line": (by, 0.0)}
    return Map(lambda x: x * by, lambda y: y / by, lambda y, x: -pt.log(abs(by)), **options)


def divide(divisor: Any) -> Map:
    by = tensor(divisor)
    options = {"rises": _is_positive(by), "line": (1 / by, 0.0)}
    return Map(lambda x: x / by, lambda y: y * by, lambda y, x: pt.log(abs(by)), **options)


def power(exponent: Any) -> Map:
    """Of numbers that are not negative."""
    p, rises = tensor(exponent), _is_positive(exponent)

    def log_slope(y: TensorVariable, x: TensorVariable) -> TensorVariable:
        return log_power(pt.log(y), 1 / p - 1) - pt.log(abs(p))

    # A negative zero would go to -inf.
    is_whole = rises is True and is_whole_number(exponent)
    return Map(
        lambda x: abs(x) ** p, lambda y: abs(y) ** (1 / p), log_slope, POSITIVE, POSITIVE, rises, is_whole
    )


def exponential(base: Any) -> Map:
    c, rate = tensor(base), pt.log(tensor(base))
    options = {"image": POSITIVE, "rises": _is_positive(rate)}
    return Map(
        lambda x: c**x, lambda y: pt.log(y) / rate, lambda y, x: -x * rate - pt.log(abs(rate)), **options
    )


def _both_ways(there: str, back: str, forward: Map, log_slope_back: Any = None) -> dict[str, Map]:
    """A map under one name, and its inverse under another."""
    log_slope = log_slope_back or (lambda y, x: -forward.log_slope(x, y))
    inverse = Map(forward.inverse, forward.forward, log_slope, forward.image, forward.domain, forward.rises)
    return {there: forward, back: inverse}


def _arc_slope(y: TensorVariable, x: TensorVariable) -> TensorVariable:
    return -0.5 * (pt.log1p(-y) + pt.log1p(y))


def _erf_slope(y: TensorVariable, x: TensorVariable) -> TensorVariable:
    return pt.square(x) - _LOG_ERF_SLOPE


# fmt: off
#: By the names of PyTensor's scalar Ops.
FUNCTIONS: dict[str, Map] = {
    **_both_ways("Exp", "Log", Map(pt.exp, pt.log, lambda y, x: -x, image=POSITIVE)),
    **_both_ways("Expm1", "Log1p", Map(pt.expm1, pt.log1p, lambda y, x: -x, image=(-1.0, _INF))),
    **_both_ways("Exp2", "Log2", Map(pt.exp2, pt.log2, lambda y, x: -x * LOG_2 - math.log(LOG_2),
                                     image=POSITIVE)),
    "Log10": Map(pt.log10, lambda y: 10.0**y, lambda y, x: y * _LOG_10 + math.log(_LOG_10), POSITIVE),
    "Sqrt": Map(pt.sqrt, pt.square, lambda y, x: pt.log(2 * y), POSITIVE, POSITIVE),
    **_both_ways("Sigmoid", "Logit", Map(pt.sigmoid, log_odds, lambda y, x: -logodds.log_jac_det(x),
                                         image=(0.0, 1.0))),
    "Softplus": Map(pt.softplus, lambda y: y + pt.log1mexp(-y), lambda y, x: y - x, image=POSITIVE),
    "Log1mexp": Map(pt.log1mexp, pt.log1mexp, lambda y, x: y - x, (-_INF, 0.0), (-_INF, 0.0), False),
    **_both_ways("Tanh", "ArcTanh", Map(pt.tanh, pt.arctanh,
                                        lambda y, x: -logodds.log_jac_det(2 * x) - 2 * LOG_2, image=_UNIT)),
    **_both_ways("Sinh", "ArcSinh", Map(pt.sinh, pt.arcsinh, lambda y, x: -0.5 * log1p_square(y))),
    **_both_ways("Cosh", "ArcCosh", Map(pt.cosh, pt.arccosh, lambda y, x: -pt.log(pt.sinh(x)),
                                        POSITIVE, (1.0, _INF))),
    **_both_ways("Tan", "ArcTan", Map(pt.tan, pt.arctan, lambda y, x: -log1p_square(y),
                                      (-_RIGHT_ANGLE, _RIGHT_ANGLE))),
    **_both_ways("Sin", "ArcSin", Map(pt.sin, pt.arcsin, _arc_slope, (-_RIGHT_ANGLE, _RIGHT_ANGLE), _UNIT),
                 lambda y, x: pt.log(pt.cos(y))),
    **_both_ways("Cos", "ArcCos", Map(pt.cos, pt.arccos, _arc_slope, (0.0, math.pi), _UNIT, False),
                 lambda y, x: pt.log(pt.sin(y))),
    **_both_ways("Erf", "Erfinv", Map(pt.erf, pt.erfinv, _erf_slope, image=_UNIT)),
    **_both_ways("Erfc", "Erfcinv", Map(pt.erfc, pt.erfcinv, _erf_slope, image=(0.0, 2.0), rises=False)),
}
# fmt: on


class Mapped(Piece):
    """`by` of a piece that lies in its domain."""

    def __init__(self, base: Piece, by: Map) -> None:
        self.base, self.by, self.bounds = base, by, by.of_bounds(base.bounds)
        self.take_after(base)
        self.is_whole &= by.keeps_whole

    def _source(self, value: TensorVariable) -> TensorVariable:
        x = self.by.inverse(value)
        if not self.is_atomic:
            return x
        atom = self.base.nearest(x)
        if self.is_whole:
            return pt.switch(pt.eq(value, self.by.forward(atom)), atom, x)
        return pt.switch(is_close(value, self.by.forward(atom)) | is_close(x, atom), atom, x)

    def logp(self, value: TensorVariable) -> TensorVariable:
        by, x = self.by, self._source(value)
        terms = inner = self.base.logp(x)
        events = tuple(range(-self.event_ndim, 0))
        if not self.is_atomic and (by.line is None or not isinstance(by.line[0], float)):
            slope = by.log_slope(value, x)
            terms = inner + (pt.second(x, slope).sum(axis=events) if events else slope)
        if by.line is not None:
            return terms
        # An end of the image is a value only if a number, and no infinity, goes there.
        ends = by.domain if by.rises is True else by.domain[::-1]
        is_open = [not self.is_atomic and math.isinf(end) for end in ends]
        inside = Range("", *finite_ends(by.image), is_open[0], is_open[1]).check(value)
        ok = inside.all(axis=events) if events and inside is not True else inside
        # There the slope can be infinite where the density is zero.
        if by.domain != REAL_LINE or by.image == REAL_LINE:
            ok = inner > -np.inf if ok is True else ok & (inner > -np.inf)
        return terms if ok is True else pt.switch(ok, terms, -np.inf)

    def tails(self, value: TensorVariable, closed: bool) -> Tails:
        by, x = self.by, self._source(value)
        lowest, highest = finite_ends(by.image)
        if lowest is not None:
            x = pt.switch(value < np.array(lowest), by.either(-_INF, _INF), x)
        if highest is not None:
            x = pt.switch(value > np.array(highest), by.either(_INF, -_INF), x)
        rising = self.base.tails(x, closed != (by.rises is False))
        is_either = self.is_atomic and not isinstance(by.rises, bool)
        falling = self.base.tails(x, not closed) if is_either else rising
        return by.either(rising[0], falling[1]), by.either(rising[1], falling[0])

    def nearest(self, value: TensorVariable) -> TensorVariable:
        return self.by.forward(self.base.nearest(self.by.inverse(value)))

    def point(self) -> TensorVariable:
        return self.by.forward(self.base.point())

    def quantile(self, q: TensorVariable) -> TensorVariable | None:
        # 1 - q would lose the digits of a small q.
        x = self.base.quantile(q) if self.by.rises is True else None
        return None if x is None else self.by.forward(x)

    def constrain(self, u: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        if not self.has_moving_bounds:
            return super().constrain(u)
        x, log_jacobian = self.base.constrain(u)
        return (y := self.by.forward(x)), log_jacobian - self.by.log_slope(y, x)

    def release(self, value: TensorVariable) -> TensorVariable:
        return self.base.release(self.by.inverse(value)) if self.has_moving_bounds else super().release(value)
