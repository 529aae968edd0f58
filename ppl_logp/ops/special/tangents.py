"""Forward-mode differentiation of formulas, through their series and continued fractions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from ppl_logp.ops.special.namespace import Flag, Iteration, Namespace, Real
from ppl_logp.ops.special.table import rule_for


def _is_flat(slope: Real) -> bool:
    """Whether a slope is known to be zero while the formula is being written."""
    return type(slope) is float and slope == 0


def _plus(slope: Real, other: Real) -> Real:
    return other if _is_flat(slope) else slope if _is_flat(other) else slope + other


def _times(slope: Real, factor: Real) -> Real:
    return slope if _is_flat(slope) else slope * factor


def _over(slope: Real, divisor: Real) -> Real:
    return slope if _is_flat(slope) else slope / divisor


def _on_values(compare: Callable[[Real, Real], Flag]) -> Callable[[Real, Real], Flag]:
    return lambda a, b: compare(_value(a), _value(b))


class _Dual:
    """A value and its slope. Comparisons see only the value."""

    def __init__(self, value: Real, slope: Real):
        self.value, self.slope = value, slope

    def __neg__(self) -> _Dual:
        return _Dual(-self.value, -self.slope)

    def __abs__(self) -> Real:
        """Sizes are only ever compared, so they carry no slope."""
        return abs(self.value)

    def __add__(self, other: Real) -> _Dual:
        return _Dual(self.value + _value(other), _plus(self.slope, _slope(other)))

    def __sub__(self, other: Real) -> _Dual:
        return self + -other

    def __rsub__(self, other: Real) -> _Dual:
        return -self + other

    def __mul__(self, other: Real) -> _Dual:
        slope = _plus(_times(self.slope, _value(other)), _times(_slope(other), self.value))
        return _Dual(self.value * _value(other), slope)

    def __truediv__(self, other: Real) -> _Dual:
        quotient = self.value / _value(other)
        return _Dual(quotient, _over(_plus(self.slope, _times(-_slope(other), quotient)), _value(other)))

    def __rtruediv__(self, other: Real) -> _Dual:
        return _Dual(other, 0.0) / self

    __radd__, __rmul__ = __add__, __mul__
    __lt__, __le__ = _on_values(operator.lt), _on_values(operator.le)
    __gt__, __ge__ = _on_values(operator.gt), _on_values(operator.ge)


def _value(x: Real) -> Real:
    return x.value if isinstance(x, _Dual) else x


def _slope(x: Real) -> Real:
    return x.slope if isinstance(x, _Dual) else 0.0


def _flatten(numbers: Sequence[Real]) -> list[Real]:
    return [part(x) for x in numbers for part in (_value, _slope)]


def _pair_up(parts: Sequence[Real]) -> list[_Dual]:
    return [_Dual(value, slope) for value, slope in zip(parts[::2], parts[1::2], strict=True)]


class _Tangents(Namespace):
    """Dual numbers over another namespace. Every value but a Python number is wrapped."""

    def __init__(self, inner: Namespace):
        self.inner = inner

    def apply(self, name: str, *arguments: Real) -> Real:
        f, values = self.inner, [_value(x) for x in arguments]
        result = f.apply(name, *values)
        if name == "eq":
            return result
        slopes, total = [_slope(x) for x in arguments], 0.0
        if not all(map(_is_flat, slopes)):
            partials = [0.5 / result] if name == "sqrt" else rule_for(name)(f, result, *values)
            for partial, slope in zip(partials, slopes, strict=True):
                if not _is_flat(slope):
                    # A zero factor cancels an infinite one, as in the compiler's chain rule.
                    is_zero, product = f.eq(slope, 0.0) | f.eq(partial, 0.0), partial * slope
                    total = _plus(total, f.surrogate(f.select(is_zero, 0.0, product), product))
        return _Dual(result, total)

    def select(self, condition: Flag, if_true: Real, if_false: Real) -> Real:
        value = self.inner.select(condition, _value(if_true), _value(if_false))
        slopes = _slope(if_true), _slope(if_false)
        return _Dual(value, 0.0 if all(map(_is_flat, slopes)) else self.inner.select(condition, *slopes))

    def surrogate(self, value: Real, smooth: Real) -> Real:
        return _Dual(self.inner.surrogate(_value(value), _value(smooth)), _slope(smooth))

    def polynomial(self, x: Real, coefficients: Sequence[float]) -> Real:
        total: Real = 0.0
        for coefficient in reversed(coefficients):
            total = total * x + coefficient
        return total

    def entry(self, name: str, table: Sequence[float], k: Real) -> Real:
        return _Dual(self.inner.entry(name, table, k.value), k.slope)

    def branch(self, flags: Flag, slow: Callable[[], Sequence[Real]], fast: Sequence[Real]) -> Sequence[Real]:
        return _pair_up(self.inner.branch(flags, lambda: _flatten(slow()), _flatten(fast)))

    def iterate(self, active: Flag, step: Iteration, state: Sequence[Real], limit: int) -> Sequence[Real]:
        def flat_step(k: Real, *parts: Real) -> tuple[Sequence[Real], Flag]:
            following, goes_on = step(_Dual(k, 0.0), *_pair_up(parts))
            return _flatten(following), goes_on

        return _pair_up(self.inner.iterate(active, flat_step, _flatten(state), limit))

    def matters(self, term: Real, total: Real) -> Flag:
        # At a whole-number parameter a series may end while that of its derivative goes on.
        in_value, in_slope = (self.inner.matters(part(term), part(total)) for part in (_value, _slope))
        return in_value | in_slope


def derivative(formula: Callable[..., Real], position: int) -> Callable[..., Real]:
    """The formula for the derivative of `formula(f, *arguments)` in one argument."""

    def slope(f: Namespace, *arguments: Real) -> Real:
        seeded = [_Dual(x, float(index == position)) for index, x in enumerate(arguments)]
        result = formula(_Tangents(f), *seeded)
        return f.select(f.eq(result.value, result.value), result.slope, math.nan)

    return slope
