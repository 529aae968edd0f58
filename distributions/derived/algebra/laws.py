"""What follows from a list of pieces that add up to a distribution, or to a part of one."""

from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Tails
from ppl_logp.distributions.derived.algebra.graphs import Underivable
from ppl_logp.distributions.derived.algebra.numbers import (
    Bound,
    Bounds,
    folded,
    greatest,
    is_known,
    least,
    log_total,
    tensor,
)
from ppl_logp.distributions.derived.algebra.pieces import (
    Law,
    Leaf,
    Masked,
    Piece,
    Point,
    Restricted,
    Weighted,
)


def _are_apart(law: Law) -> bool:
    """Whether all are points, and known to differ."""
    places = [x.bounds[0] for x in law if isinstance(x, Point) and isinstance(x.bounds[0], float)]
    return len(places) == len(law) and not np.isclose(np.sort(places)[1:], np.sort(places)[:-1]).any()


def log_density(law: Law, value: TensorVariable) -> TensorVariable:
    """The log of the mass at a value that has any, and elsewhere the log density."""
    atoms = [piece for piece in law if piece.is_atomic]
    if len(atoms) == len(law) > 1 and _are_apart(law):  # Each value then needs one mass, and no sum.
        first, *others = law
        return reduce(
            lambda rest, x: pt.switch(x.has_mass_at(value), x.logp(value), rest), others, first.logp(value)
        )
    if len(atoms) in (0, len(law)):
        return log_total(piece.logp(value) for piece in law)
    has_mass = reduce(pt.or_, (piece.has_mass_at(value) for piece in atoms))
    return pt.switch(
        has_mass, log_density(atoms, value), log_density([x for x in law if x not in atoms], value)
    )


def log_tails(law: Law, value: TensorVariable, closed: bool = True) -> Tails:
    below, above = zip(*(piece.tails(value, closed) for piece in law), strict=True)
    return log_total(below), log_total(above)


def log_mass(law: Law) -> TensorVariable:
    def of(piece: Piece) -> TensorVariable:
        if isinstance(piece, Leaf):
            return tensor(0.0)
        if isinstance(piece, Restricted):
            return piece.at_cut[piece.keeps_above]
        return tensor(piece.log_mass()) if isinstance(piece, Point) else piece.tails(tensor(np.inf), True)[0]

    return log_total(map(of, law))


def bounds_of(law: Law) -> Bounds:
    def own(piece: Piece) -> Bounds:
        if not isinstance(piece, Masked) or len(law) == 1:
            return piece.bounds
        lower, upper = map(tensor, own(piece.base))
        return pt.switch(piece.mask, lower, np.inf), pt.switch(piece.mask, upper, -np.inf)

    ends = [[piece.bounds[side] for piece in law] for side in (0, 1)]
    # Where all agree on a number, no mask can change it.
    lowers, uppers = (
        each if all(isinstance(x, float) and x == each[0] for x in each) else [own(x)[side] for x in law]
        for side, each in enumerate(ends)
    )
    return least(lowers), greatest(uppers)


def point_of(law: Law) -> TensorVariable:
    """The likeliest of the pieces' central values. A mass does not compete with a density."""
    first, *others = sorted(law, key=lambda piece: piece.is_atomic)
    best = first.point()
    top = first.logp(best) if others else tensor(0.0)
    for piece in others:
        height = piece.logp(point := piece.point())
        is_better = ~(abs(top) < np.inf)
        if piece.is_atomic == first.is_atomic:
            is_better |= (height > top) & (height < np.inf)
        best, top = pt.switch(is_better, point, best), pt.switch(is_better, height, top)
    return best


def require_independent(law: Law, operation: str) -> None:
    for piece in law:
        if piece.tied_by:
            raise Underivable(f"{operation} needs independent elements, and those of {piece.tied_by} are not")


def split(law: Law, cut: Any, closed: bool) -> tuple[Law, Law]:
    """The parts below and above `cut`, which itself counts as below if `closed`."""
    cut, sides = folded(cut), (Law(), Law())
    for piece in law:
        lower, upper = piece.bounds
        if is_known(upper, np.less_equal if closed or not piece.is_atomic else np.less, cut):
            sides[0].append(piece)
        elif is_known(lower, np.greater if closed and piece.is_atomic else np.greater_equal, cut):
            sides[1].append(piece)
        else:
            require_independent([piece], "a function with cases")
            for side, keeps_above in zip(sides, (False, True), strict=True):
                part = Restricted(piece, cut, closed, keeps_above)
                is_single = part.is_whole and is_known(part.bounds[0], np.equal, part.bounds[1])
                side.append(mass_at(piece, part.bounds[0]) if is_single else part)
    return sides


def mass_at(piece: Piece, value: Bound) -> Point:
    return Point(value, lambda: piece.logp(tensor(value)))


def weighted(law: Law, by: Law) -> Law:
    """`law`, times the mass of a part of something independent of it."""

    def of(piece: Piece) -> Piece:
        if isinstance(piece, Point):
            return Point(piece.at, lambda: tensor(piece.log_mass()) + log_mass(by), piece.is_whole)
        return Weighted(piece, lambda: log_mass(by))

    return list(map(of, law))
