"""Series, continued fractions and quadrature, each with a bounded number of steps."""

from collections.abc import Callable, Sequence

from ppl_logp.ops.special.coefficients import GAUSS_NODES, GAUSS_WEIGHTS
from ppl_logp.ops.special.namespace import Flag, Namespace, Real

_Term = Callable[[Real], Real]

PEAKED = 200.0
"""From this shape on, a density is close enough to a Gaussian for `tail_integral`."""

_MOST_STEPS = 1000  # Only a bound, so that no argument can make a loop endless.
_DEPTH = 55.0
"""`tail_integral` stops where a parabola through the log of its integrand has fallen this far."""


def series(
    f: Namespace, active: Flag, ratio: _Term, weight: _Term | None = None, limit: int = _MOST_STEPS
) -> Real:
    """The sum from k = 1 of ratio(1) ratio(2) ... ratio(k) weight(k)."""

    def step(k: Real, product: Real, total: Real) -> tuple[Sequence[Real], Flag]:
        product = product * ratio(k)
        term = product if weight is None else product * weight(k)
        return [product, total + term], f.matters(term, total)

    return f.iterate(active, step, [1.0, 0.0], limit)[1]


def continued_fraction(
    f: Namespace, active: Flag, start: Real, terms: Callable[[Real], tuple[Real, Real]]
) -> Real:
    """start + p1 / (q1 + p2 / (q2 + ...)), where `terms(k)` is (pk, qk), by Steed's method."""

    def step(k: Real, inverse: Real, carried: Real, total: Real) -> tuple[Sequence[Real], Flag]:
        p, q = terms(k)
        inverse = 1.0 / (q + p * inverse)
        change = (p * inverse) * carried
        return [inverse, -(inverse * change), total + change], f.matters(change, total)

    return f.iterate(active, step, [0.0, 1.0, start], _MOST_STEPS)[2]


def tail_integral(f: Namespace, active: Flag, fall: Real, factors: Sequence[tuple[Real, Real]]) -> Real:
    """The integral over v > 0 of exp(-fall v + the sum of power log1pmx(rate v)).

    `factors` lists each (power, rate), with powers of about `PEAKED` or more.
    """
    curvature = sum(power * rate * rate for power, rate in factors)
    # A root of the parabola, without squaring a slope that may be huge.
    scale = f.select(fall > 1.0, fall, 1.0)
    slope = fall / scale / (2 * _DEPTH)
    reach = 1.0 / scale / (slope + f.sqrt(slope * slope + curvature / scale / scale / (2 * _DEPTH)))

    def step(k: Real, total: Real) -> tuple[Sequence[Real], Flag]:
        v = reach * f.entry("gauss_nodes", GAUSS_NODES, k)
        exponent = sum((power * f.log1pmx(rate * v) for power, rate in factors), -fall * v)
        return [total + f.entry("gauss_weights", GAUSS_WEIGHTS, k) * f.exp(exponent)], k < len(GAUSS_NODES)

    return reach * f.iterate(active, step, [0.0], len(GAUSS_NODES))[0]
