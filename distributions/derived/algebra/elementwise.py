"""The laws of functions of one random argument, element by element."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Tails
from ppl_logp.distributions.continuous.normal import Normal
from ppl_logp.distributions.derived.algebra import maps
from ppl_logp.distributions.derived.algebra.graphs import Underivable
from ppl_logp.distributions.derived.algebra.laws import bounds_of, log_mass, require_independent, split
from ppl_logp.distributions.derived.algebra.maps import FUNCTIONS, Map, Mapped
from ppl_logp.distributions.derived.algebra.numbers import (
    finite_ends,
    folded,
    is_known,
    known,
    mass_between,
    tensor,
)
from ppl_logp.distributions.derived.algebra.pieces import Law, Leaf, Masked, Piece, Point, Restricted

_NEGATE = maps.scale(-1)
#: Each way to round, with the start of the interval that goes to zero.
_CELLS = {"Floor": (pt.floor, 0.0), "Ceil": (pt.ceil, -1.0), "RoundHalfToEven": (pt.round, -0.5)}


def normal_in(law: Law) -> Normal | None:
    return law[0].dist if len(law) == 1 and type(law[0]) is Leaf and type(law[0].dist) is Normal else None


def normal(mu: TensorVariable, sigma: TensorVariable) -> Law:
    return [Leaf(Normal.dist().replace(mu=mu, sigma=sigma))]


def through(law: Law, by: Map) -> Law:
    """The law of `by`. What lies outside its domain becomes NaN, and is lost."""
    if by.line is not None and (x := normal_in(law)) is not None:
        is_shift = isinstance(by.line[0], float)
        return normal(by.forward(x.mu), x.sigma if is_shift else abs(by.forward(x.sigma)))
    lowest, highest = finite_ends(by.domain)
    if not any(piece.tied_by for piece in law):
        law = law if lowest is None else split(law, lowest, closed=False)[1]
        law = law if highest is None else split(law, highest, closed=True)[0]
    if not law:
        raise Underivable("a function is given only values outside its domain")
    return [_mapped(piece, by) for piece in law]


def _mapped(piece: Piece, by: Map) -> Piece:
    if isinstance(piece, Point):
        return Point(by.forward(piece.at), piece.log_mass, piece.is_whole and by.keeps_whole)
    if isinstance(piece, Masked):  # It stays outermost, where it narrows the bounds.
        return Masked(_mapped(piece.base, by), piece.mask)
    if piece.surface:
        raise Underivable(f"a function of {piece.surface}, whose values lie on a surface, has no density")
    return Mapped(piece, by)


def absolute(law: Law) -> Law:
    below, above = split(law, 0.0, closed=False)
    # A density at zero has a share from both sides.
    below = [
        Restricted(x.base, 0.0, True, False)
        if x not in law and isinstance(x, Restricted) and not x.is_atomic
        else x
        for x in below
    ]
    return above + (through(below, _NEGATE) if below else [])


def _by_sign(law: Law, of_size: Callable[[Law], Law]) -> Law:
    """An odd function, given what it does to numbers that are not negative."""
    below, above = split(law, 0.0, closed=False)
    mirrored = through(of_size(through(below, _NEGATE)), _NEGATE) if below else []
    return (of_size(above) if above else []) + mirrored


def powered(law: Law, exponent: Any) -> Law:
    by, p = maps.power(exponent), folded(exponent)
    if isinstance(p, float) and p.is_integer():
        if p == 0:
            raise Underivable("a power of zero has no density")
        return through(absolute(law), by) if p % 2 == 0 else _by_sign(law, partial(through, by=by))
    if isinstance(p, float) or is_known(lower := bounds_of(law)[0], np.greater_equal, 0):
        return through(law, by)
    if known(lower) is not None:
        raise Underivable("pow of a variable that can be negative needs one fixed exponent")
    # Only the parameters can tell whether there are negative values, which a whole exponent keeps.
    sizes = through(through(split(law, 0.0, closed=False)[0], _NEGATE), by)
    is_even, is_odd = ((lower < 0) & pt.eq(p % 2, parity) for parity in (0, 1))
    mirrored = [Masked(x, is_even) for x in sizes] + [Masked(x, is_odd) for x in through(sizes, _NEGATE)]
    return through(law, by) + mirrored


def _as_exponent(law: Law, base: Any) -> Law:
    if (value := known(base)) is not None and np.any((value <= 0) | (value == 1)):
        raise Underivable("pow with a random exponent needs a positive base other than 1")
    return through(law, maps.exponential(base))


def scaled(law: Law, factor: Any) -> Law:
    """Times a factor. Where that is zero, all the mass lies at zero.

    A factor that is not known counts as nonzero for a density, which would otherwise never be continuous.
    """
    value, has_masses = known(factor), all(x.is_atomic and not x.tied_by for x in law)
    if not (has_masses if value is None else (value == 0).any()):
        return through(law, maps.scale(factor))
    require_independent(law, "mul by zero")
    is_zero = pt.eq(factor, 0)
    rest = [] if is_known(factor, np.equal, 0) else through(law, maps.scale(pt.switch(is_zero, 1, factor)))
    return [Masked(Point(0, lambda: log_mass(law)), is_zero), *(Masked(piece, ~is_zero) for piece in rest)]


def gathered(law: Law, at: Any) -> Law:
    """All of `law`, moved to one value."""
    require_independent(law, "a function with flat stretches")
    return [Point(at, lambda: log_mass(law))] if law else []


def clipped(law: Law, lower: Any, upper: Any) -> Law:
    below, law = ([], law) if lower is None else split(law, lower, closed=False)
    law, above = (law, []) if upper is None else split(law, upper, closed=True)
    return law + gathered(below, lower) + gathered(above, upper)


class Rounded(Piece):
    """`base`, with the mass of each interval of length one on a whole number."""

    is_atomic = is_whole = True

    def __init__(self, base: Piece, mode: str) -> None:
        self.base, self.mode, (self.round, self.start) = base, mode, _CELLS[mode]
        lower, upper = map(tensor, base.bounds)
        if base.is_atomic:
            ends = self.round(lower), self.round(upper)
        else:
            ends = pt.floor(lower - self.start), pt.ceil(upper - self.start) - 1
        self.bounds = folded(ends[0]), folded(ends[1])

    def _after(self, k: TensorVariable) -> Tails:
        """The tails at the end of the interval that goes to k."""
        end = k + (self.start + 1)
        if self.mode != "RoundHalfToEven" or not self.base.is_atomic:
            return self.base.tails(end, self.mode == "Ceil")
        pairs = zip(self.base.tails(end, True), self.base.tails(end, False), strict=True)
        below, above = (pt.switch(pt.eq(k % 2, 0), even, odd) for even, odd in pairs)
        return below, above

    def logp(self, value: TensorVariable) -> TensorVariable:
        mass = mass_between(self._after(value - 1), self._after(value))
        return pt.switch(pt.floor(value) >= value, mass, -np.inf)

    def tails(self, value: TensorVariable, closed: bool) -> Tails:
        return self._after(pt.floor(value) if closed else pt.ceil(value) - 1)

    def point(self) -> TensorVariable:
        return pt.clip(self.round(self.base.point()), *map(tensor, self.bounds))

    def quantile(self, q: TensorVariable) -> TensorVariable | None:
        return None if (x := self.base.quantile(q)) is None else self.round(x)


def rounded(law: Law, mode: str) -> Law:
    def of(piece: Piece) -> Piece:
        if isinstance(piece, Point):
            return Point(_CELLS[mode][0](piece.at), piece.log_mass, is_whole=True)
        require_independent([piece], "rounding")
        return Rounded(piece, mode)

    return [piece if piece.is_whole else of(piece) for piece in law]


def truncated(law: Law) -> Law:
    return law if all(x.is_whole for x in law) else _by_sign(law, partial(rounded, mode="Floor"))


def _periodic(name: str, law: Law) -> Law:
    by, (lower, upper) = FUNCTIONS[name], bounds_of(law := absolute(law) if name == "Cos" else law)
    if not (is_known(lower, np.greater_equal, by.domain[0]) and is_known(upper, np.less_equal, by.domain[1])):
        raise Underivable(f"{name.lower()} is not monotone on the range of its argument")
    return through(law, by)


def _signs(law: Law) -> Law:
    below, rest = split(law, 0.0, closed=False)
    zero, above = split(rest, 0.0, closed=True)
    return gathered(below, -1) + gathered([x for x in zero if x.is_atomic], 0) + gathered(above, 1)


#: By the names of PyTensor's scalar Ops.
UNARY: dict[str, Callable[[Law], Law]] = {
    **{name: partial(through, by=by) for name, by in FUNCTIONS.items()},
    **{name: partial(_periodic, name) for name in ("Sin", "Cos", "Tan")},
    **{name: partial(rounded, mode=name) for name in _CELLS},
    "RoundHalfAwayFromZero": lambda law: _by_sign(
        law, lambda x: rounded(through(x, maps.shift(0.5)), "Floor")
    ),
    "Trunc": truncated,
    "Identity": lambda law: law,
    "Neg": partial(through, by=_NEGATE),
    "Abs": absolute,
    "Sign": _signs,
    "Sqr": partial(powered, exponent=2),
    "Reciprocal": partial(powered, exponent=-1),
    "Cosh": lambda law: through(absolute(law), FUNCTIONS["Cosh"]),
    "Deg2Rad": partial(through, by=maps.scale(math.pi / 180)),
    "Rad2Deg": partial(through, by=maps.scale(180 / math.pi)),
}

#: By the Op's name and the place of the random argument; the other argument comes second.
BINARY: dict[tuple[str, int], Callable[[Law, Any], Law]] = {
    **{("Add", place): lambda law, c: through(law, maps.shift(c)) for place in (0, 1)},
    **{("Mul", place): scaled for place in (0, 1)},
    **{("Maximum", place): lambda law, c: clipped(law, c, None) for place in (0, 1)},
    **{("Minimum", place): lambda law, c: clipped(law, None, c) for place in (0, 1)},
    ("Sub", 0): lambda law, c: through(law, maps.shift(-c.astype("int64") if c.dtype == "bool" else -c)),
    ("Sub", 1): lambda law, c: through(through(law, _NEGATE), maps.shift(c)),
    ("TrueDiv", 0): lambda law, c: through(law, maps.divide(c)),
    ("TrueDiv", 1): lambda law, c: scaled(powered(law, -1), c),
    ("IntDiv", 0): lambda law, c: rounded(through(law, maps.divide(c)), "Floor"),
    ("Pow", 0): powered,
    ("Pow", 1): _as_exponent,
}
