"""For each special function: its exact value, the arguments to try, and the error allowed.

`python -m tests.special.measure` prints the worst errors that these bounds come from.
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
import scipy.special

from tests.special import exact
from tests.special.exact import Exact, precise, slope

Draw = Callable[[np.random.Generator, int], np.ndarray]


def between(low: float, high: float) -> Draw:
    return lambda rng, size: rng.uniform(low, high, size)


def decades(low: float, high: float, sign: int = 1, offset: float = 0.0) -> Draw:
    """offset + sign 10^u; a sign of zero stands for both."""
    return lambda rng, size: offset + (sign or rng.choice([-1, 1], size)) * 10 ** rng.uniform(low, high, size)


def whole(low: int, high: int) -> Draw:
    return lambda rng, size: rng.integers(low, high + 1, size).astype(float)


def near_multiples(unit: float, low: int, high: int) -> Draw:
    return lambda rng, size: unit * rng.integers(low, high, size) + decades(-14, -1, 0)(rng, size)


def gamma_bulk(shapes: Draw) -> Draw:
    def draw(rng, size):
        a = shapes(rng, size)
        return np.stack([a, a * np.exp(rng.normal(0, 3, size) / np.sqrt(a + 1))])

    return draw


def beta_bulk(first: Draw, second: Draw, *, logit: bool = False) -> Draw:
    def draw(rng, size):
        a, b = first(rng, size), second(rng, size)
        t = np.log(a / b) + rng.normal(0, 3, size) / np.sqrt(np.minimum(a, b) + 1)
        return np.stack([a, b, t if logit else scipy.special.expit(t)])

    return draw


# Where a function crosses zero or is itself an exponential, its last digits hang on those of larger terms.
# An error is then counted in units in the last place of `scale(value, *arguments)`, if that is larger.
def one(*_):
    return 1.0


def times_log(value, *_):
    return abs(value) * (1 + abs(np.log(np.clip(abs(value), 1e-320, 1e308))))


def times_log_and_root(value, a, b, _):
    return times_log(value) * np.sqrt(1 + np.minimum(a, b))


def mirrored_if_negative(_, x):
    return np.where(x < 0, 1 + abs(scipy.special.gammaln(1 - x)), 0)


@dataclass(frozen=True)
class Case:
    name: str
    exact: Exact
    ulps: float
    regions: list[Draw | tuple[Draw, ...]]
    """Each gives all the arguments, or is a tuple that gives one each."""
    scale: Callable[..., np.ndarray | float] = lambda *_: 0.0
    points: int = 150
    """In each region. Functions whose exact values are slow get fewer."""

    def arguments(self, seed: int = 0, repeats: int = 1) -> list[np.ndarray]:
        rng, size = np.random.default_rng(seed), self.points * repeats
        regions = (region if isinstance(region, tuple) else (region,) for region in self.regions)
        return list(np.hstack([np.vstack([draw(rng, size) for draw in region]) for region in regions]))


POSITIVE, ANY, SMALL = decades(-323, 308), decades(-323, 308, 0), decades(-323, 0, 0)
NEAR_ONE, BELOW_ONE = decades(-16, -0.5, 0, 1.0), decades(-16, 0, -1, 1.0)
CENTRAL, EXPONENTS, UNIT = between(-4, 4), between(-750, 750), between(0, 1)
LOG_REGIONS = [POSITIVE, between(0.25, 4), NEAR_ONE]
EXP_REGIONS = [EXPONENTS, CENTRAL, between(-40, 40), between(705, 711), between(-746, -705), SMALL]
ANGLES = [CENTRAL, between(-2e6, 2e6), near_multiples(np.pi / 2, -1000, 1000), ANY]
SINES = [between(-1, 1), SMALL, BELOW_ONE]
GAMMA_REGIONS = [
    POSITIVE,
    between(0, 3),
    between(0, 20),
    NEAR_ONE,
    between(-60, 0),
    near_multiples(1, -50, 3),
    SMALL,
]
STIRLING_REGIONS = [decades(-300, 150), between(0, 2), decades(0, 3)]
RISING_REGIONS = [
    (decades(-3, 4), decades(-3, 4)),
    (decades(-3, 18), whole(1, 100)),
    (decades(-3, 3), decades(-20, -2)),
    (between(5, 10), between(-5, 0)),
]
ERF_REGIONS = [CENTRAL, between(-27, 27.3), SMALL]
BESSEL_REGIONS = [between(-14, 14), between(-714, 714), SMALL]
SHAPES, MODERATE, HUGE = decades(-2, 3), decades(0, 3), decades(3, 18)
GAMMA_TAILS = [
    gamma_bulk(SHAPES),
    gamma_bulk(between(150, 250)),
    gamma_bulk(HUGE),
    (SHAPES, decades(-300, 30)),
    (decades(-30, 0), between(0, 4)),
    (whole(1, 5), between(0, 20)),
]
BETA_TAILS = [
    beta_bulk(SHAPES, SHAPES),
    beta_bulk(between(150, 250), between(150, 900)),
    beta_bulk(MODERATE, HUGE),
    (SHAPES, SHAPES, decades(-300, 0)),
    (SHAPES, SHAPES, BELOW_ONE),
    (decades(-20, 0), decades(-20, 1), UNIT),
    (whole(1, 5), whole(1, 5), UNIT),
]
LOGIT_TAILS = [
    beta_bulk(SHAPES, SHAPES, logit=True),
    beta_bulk(HUGE, MODERATE, logit=True),
    beta_bulk(decades(3, 12), decades(3, 12), logit=True),
    (SHAPES, SHAPES, between(-1500, 1500)),
    (decades(-6, -2), decades(-6, -2), between(-1500, 1500)),
]
QUANTILES = [(between(0.5, 50), UNIT)]
GAUSS_REGIONS = [(between(0.1, 3), between(0.1, 3), between(3, 6), between(-5, 0.9))]


def _log_i0e(x):
    return mp.log(mp.besseli(0, x)) - abs(x)


def _ratio(a, n):
    return exact.log_rising(a, n) - n * mp.log(a)


def _with_slopes(name: str, letters: str, *details) -> list[Case]:
    """A function of `exact`, and its derivative in each argument."""
    function = getattr(exact, name)
    rows = [
        (name, function),
        *((f"{name}_d{letter}", slope(function, i)) for i, letter in enumerate(letters)),
    ]
    return [Case(*row, *details) for row in rows]


CASES = [
    Case("exp", mp.exp, 1.5, EXP_REGIONS),
    Case("exp2", lambda x: 2**x, 1.5, [CENTRAL, between(-1080, 1030)]),
    Case("expm1", mp.expm1, 2.5, EXP_REGIONS),
    Case("log", mp.log, 1.5, LOG_REGIONS),
    Case("log2", lambda x: mp.log(x, 2), 1, LOG_REGIONS),
    Case("log10", mp.log10, 1, LOG_REGIONS),
    Case(
        "log1p",
        mp.log1p,
        1.5,
        [POSITIVE, SMALL, between(-1, 3), decades(-16, 0, 1, -1.0), decades(307, 308.25)],
    ),
    Case("log1pmx", precise(lambda x: mp.log1p(x) - x), 4, [POSITIVE, SMALL, between(-1, 3)]),
    Case(
        "pow",
        mp.power,
        1.5,
        [
            (decades(-5, 5), between(-70, 70)),
            (between(0.7, 1.4), between(-2000, 2000)),
            (POSITIVE, between(-1, 1)),
            (NEAR_ONE, decades(0, 16, 0)),
            (between(-9, 0), whole(-300, 300)),
        ],
    ),
    Case(
        "hypot", mp.hypot, 1.5, [(CENTRAL, CENTRAL), (ANY, ANY), (decades(-323, -300), decades(-323, -300))]
    ),
    Case("softplus", exact.softplus, 4, EXP_REGIONS),
    Case("sigmoid", exact.sigmoid, 4, EXP_REGIONS),
    Case("log1mexp", exact.log1mexp, 2.5, [decades(-323, 3, -1), between(-4, 0), between(-750, 0)]),
    Case(
        "logaddexp",
        lambda x, y: max(x, y) + exact.softplus(-abs(x - y)),
        3,
        [(CENTRAL, CENTRAL), (EXPONENTS, EXPONENTS)],
        one,
    ),
    Case("xlogy", lambda x, y: x * mp.log(y), 2.5, [(CENTRAL, POSITIVE), (EXPONENTS, NEAR_ONE)]),
    Case("xlog1py", lambda x, y: x * mp.log1p(y), 2.5, [(CENTRAL, POSITIVE), (EXPONENTS, between(-1, 1))]),
    Case("sinh", mp.sinh, 4, EXP_REGIONS),
    Case("cosh", mp.cosh, 4, EXP_REGIONS),
    Case("tanh", mp.tanh, 5, EXP_REGIONS),
    Case("arcsinh", mp.asinh, 3, [CENTRAL, ANY]),
    Case("arccosh", mp.acosh, 3, [between(1, 4), decades(-16, 308, 1, 1.0)]),
    Case("arctanh", mp.atanh, 3, SINES),
    Case("sin", mp.sin, 3, ANGLES),
    Case("cos", mp.cos, 3, ANGLES),
    Case("tan", mp.tan, 5, ANGLES),
    Case("arcsin", mp.asin, 3, SINES),
    Case("arccos", mp.acos, 3, SINES),
    Case("arctan", mp.atan, 2, [CENTRAL, ANY]),
    Case("arctan2", mp.atan2, 2, [(CENTRAL, CENTRAL), (ANY, ANY)]),
    Case("gamma", mp.gamma, 10, [between(0, 171), between(-30, 3)]),
    Case("lgamma", exact.lgamma, 8, GAMMA_REGIONS, mirrored_if_negative),
    Case(
        "digamma",
        mp.digamma,
        8,
        [*GAMMA_REGIONS, decades(-15, -1, 0, 1.4616321449683623)],
        lambda _, x: 4.0 * (x < 0),
    ),
    Case("trigamma", lambda x: exact.polygamma(1, x), 8, GAMMA_REGIONS, points=40),
    Case(
        "polygamma",
        exact.polygamma,
        30,
        [
            (whole(1, 6), decades(-3, 6)),
            (whole(7, 60), decades(-1, 3)),
            (lambda rng, size: 2.0 * rng.integers(0, 3, size) + 1, between(-20, 0)),
        ],
        points=25,
    ),
    Case("stirling_error", exact.stirling_error, 30, STIRLING_REGIONS, points=60),
    Case("stirling_error_dx", exact.stirling_error_dx, 30, STIRLING_REGIONS, points=30),
    Case(
        "log_rising",
        exact.log_rising,
        20,
        [*RISING_REGIONS, (decades(-200, 200), decades(-200, 200))],
        lambda _, a, n: abs(n),
        40,
    ),
    Case("log_rising_da", exact.log_rising_da, 20, RISING_REGIONS, points=40),
    Case(
        "log_rising_ratio",
        precise(_ratio),
        20,
        [*RISING_REGIONS, (decades(18, 200), between(2, 9))],
        lambda _, a, n: 1 / (1 + a),
        40,
    ),
    Case(
        "log_rising_ratio_da",
        precise(lambda a, n: exact.log_rising_da(a, n) - n / a),
        20,
        RISING_REGIONS,
        lambda _, a, n: 1 / (a * (1 + a)),
        40,
    ),
    Case(
        "log_rising_ratio_dn",
        precise(lambda a, n: mp.digamma(a + n) - mp.log(a)),
        20,
        RISING_REGIONS,
        lambda _, a, n: 1 / (1 + a),
        40,
    ),
    Case(
        "log_beta", exact.log_beta, 20, [(SHAPES, SHAPES), (decades(-100, 100), decades(-100, 100))], one, 60
    ),
    Case("erf", mp.erf, 6, ERF_REGIONS),
    Case("erfc", mp.erfc, 10, ERF_REGIONS),
    Case("erfcx", exact.erfcx, 10, [CENTRAL, between(-26.7, 30), decades(0, 308)]),
    Case(
        "erfcx_dx",
        precise(lambda x: 2 * x * exact.erfcx(x) - 2 / mp.sqrt(mp.pi)),
        16,
        [CENTRAL, between(-26, 30), decades(0, 150)],
    ),
    Case("erfinv", mp.erfinv, 8, SINES, points=50),
    Case("erfcinv", exact.erfcinv, 8, [between(0, 2), decades(-323, 0)], points=50),
    Case("log_ndtr", exact.log_ndtr, 12, [CENTRAL, between(-40, 40), decades(0, 154, -1)]),
    Case(
        "log_ndtr_dx",
        lambda x: mp.sqrt(2 / mp.pi) / exact.erfcx(-x / mp.sqrt(2)),
        12,
        [CENTRAL, between(-40, 40), decades(0, 300, -1)],
    ),
    Case("ndtri_exp", lambda y: -mp.sqrt(2) * exact.erfcinv(2 * mp.exp(y)), 8, [decades(-6, 3, -1)], one, 30),
    Case("owens_t", exact.owens_t, 200, [(CENTRAL, CENTRAL)], points=10),
    Case("i0", lambda x: mp.besseli(0, x), 12, BESSEL_REGIONS),
    Case("i1", lambda x: mp.besseli(1, x), 12, BESSEL_REGIONS),
    Case("log_i0e", precise(_log_i0e), 16, [*BESSEL_REGIONS, decades(1, 30)], points=60),
    Case(
        "log_i0e_dx",
        precise(lambda x: mp.besseli(1, x) / mp.besseli(0, x) - mp.sign(x)),
        200,
        [*BESSEL_REGIONS, decades(1, 30)],
        points=60,
    ),
    Case("j0", mp.j0, 8, [between(-50, 50)], one),
    Case("j1", mp.j1, 8, [between(-50, 50)], one),
    Case("jv", mp.besselj, 200, [(between(0, 10), between(0, 50))], one, 40),
    Case(
        "ive", lambda v, x: mp.besseli(v, x) * mp.exp(-x), 1000, [(between(0, 10), decades(-2, 3))], points=40
    ),
    Case(
        "kve", lambda v, x: mp.besselk(v, x) * mp.exp(x), 1000, [(between(0, 10), decades(-2, 3))], points=10
    ),
    Case("hyp2f1", mp.hyp2f1, 10000, GAUSS_REGIONS, one, 20),
    *[
        Case(f"hyp2f1_d{letter}", slope(mp.hyp2f1, i), 100, GAUSS_REGIONS, one, 10)
        for i, letter in enumerate("abc")
    ],
    Case("gammainc", lambda a, x: mp.exp(exact.log_gammainc(a, x)), 100, GAMMA_TAILS, times_log, 6),
    Case("gammaincc", lambda a, x: mp.exp(exact.log_gammaincc(a, x)), 100, GAMMA_TAILS, times_log, 6),
    Case(
        "betainc", lambda a, b, x: mp.exp(exact.log_betainc(a, b, x)), 100, BETA_TAILS, times_log_and_root, 6
    ),
    *_with_slopes("log_gammainc", "ax", 100, GAMMA_TAILS, times_log, 6),
    *_with_slopes("log_gammaincc", "ax", 100, GAMMA_TAILS, times_log, 6),
    *_with_slopes("log_betainc", "abx", 100, BETA_TAILS, times_log_and_root, 6),
    *_with_slopes("log_betainc_logit", "abt", 100, LOGIT_TAILS, times_log_and_root, 6),
    Case("gamma_density", exact.gamma_density, 100, GAMMA_TAILS, times_log, 20),
    Case("beta_density", exact.beta_density, 100, BETA_TAILS, times_log_and_root, 20),
    Case(
        "gammaincinv", exact.inverse(exact.log_gammainc, scipy.special.gammaincinv), 100, QUANTILES, points=10
    ),
    Case(
        "gammainccinv",
        exact.inverse(exact.log_gammaincc, scipy.special.gammainccinv),
        100,
        QUANTILES,
        points=10,
    ),
    Case(
        "betaincinv",
        exact.inverse(exact.log_betainc, scipy.special.betaincinv),
        100,
        [(between(0.5, 50), *QUANTILES[0])],
        points=10,
    ),
]
