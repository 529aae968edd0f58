"""The special functions in mpmath, written from their definitions and free of cancellation at 40 digits."""

import functools
from collections.abc import Callable

import mpmath as mp
from mpmath import mpf

Exact = Callable[..., mpf]


def precise(function: Exact) -> Exact:
    """Adds enough digits for terms as large, or as small, as the square of any argument to cancel."""

    def with_more_digits(*arguments: mpf) -> mpf:
        with mp.extraprec(sum(3 * abs(mp.mag(x)) for x in arguments if x)):
            return function(*arguments)

    return with_more_digits


def _absolutely(*arguments: mpf):
    """Enough digits to bound the absolute error of terms like x log(x). Many more would slow `loggamma`."""
    return mp.extraprec(30 + max(0, *map(mp.mag, arguments)))


def slope(function: Exact, position: int = 0) -> Exact:
    def central_difference(*arguments: mpf) -> mpf:
        with mp.extradps(25):
            x = arguments[position]
            step = abs(x) * mpf(10) ** -22
            above, below = (
                [*arguments[:position], y, *arguments[position + 1 :]] for y in (x + step, x - step)
            )
            return (function(*above) - function(*below)) / (2 * step)

    return central_difference


def softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-abs(x)))


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def log1mexp(x):
    return mp.log1p(-mp.exp(x)) if x < -1 else mp.log(-mp.expm1(x))


def lgamma(x):
    return mp.loggamma(x).real


def polygamma(n, x):
    if x > 0:
        return mp.psi(int(n), x)
    return mp.psi(int(n), x + 64) - (-1) ** n * mp.factorial(n) * mp.fsum(
        (x + k) ** (-n - 1) for k in range(64)
    )


def stirling_error(x):
    if x > 1e10:
        return 1 / (12 * x) - 1 / (360 * x**3)
    with mp.extradps(25):
        return mp.loggamma(x + 1) - (x + 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def stirling_error_dx(x):
    if x > 1e10:
        return 1 / (120 * x**4) - 1 / (12 * x**2)
    with mp.extradps(25):
        return mp.digamma(x + 1) - mp.log(x) - 0.5 / x


def log_rising(a, n):
    # What cancels is at most a / n, or for a small a, 1 / n, times a logarithm.
    with mp.extraprec(30 + max(0, max(mp.mag(a), 0) - mp.mag(n)) if n else 0):
        return mp.loggamma(a + n) - mp.loggamma(a)


@precise
def log_rising_da(a, n):
    return mp.digamma(a + n) - mp.digamma(a)


def log_beta(a, b):
    with _absolutely(a, b):
        return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


@precise
def erfcx(x):
    if x > 1e20:
        return (1 - 0.5 / x**2) / (x * mp.sqrt(mp.pi))
    return mp.erfc(x) * mp.exp(x * x)


def log_ndtr(x):
    return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2 if x < 0 else mp.log1p(-mp.ncdf(-x))


def erfcinv(y):
    if y > 0.01:
        return mp.erfinv(1 - y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / y), mp.sqrt(-mp.log(y)))


@functools.cache
def _gauss_rule():
    with mp.workdps(60):
        return list(zip(*mp.gauss_quadrature(20, "legendre01"), strict=True))


def _log_tails(log_density: Exact, t: mpf, rise: mpf, curvature: mpf) -> tuple[mpf, mpf]:
    """The logs of the masses below and above t, by quadrature down the side of a log-concave density."""
    width = min(1, 1 / (abs(rise) + mp.sqrt(curvature))) * (-1 if rise > 0 else 1)
    at_t = log_density(t)
    edges = [0, 1, 2, 4, 7, 12, 20, 32, 50, 80, 130]

    def fall(distance):
        return max(log_density(t + width * distance) - at_t, -999)

    mass = mp.fsum(
        (stop - start) * weight * mp.exp(fall(start + (stop - start) * node))
        for start, stop in zip(edges, edges[1:], strict=False)
        if fall(start) > -200  # The rest is beyond even the digits of a slope.
        for node, weight in _gauss_rule()
    )
    tail = at_t + mp.log(abs(width) * mass)
    return (tail, log1mexp(tail)) if rise > 0 else (log1mexp(tail), tail)


@functools.cache
def log_gamma_tails(a, x):
    if a > 1000:
        with mp.extraprec(mp.mag(a)):
            norm = mp.loggamma(a)
            return _log_tails(lambda u: a * u - mp.exp(u) - norm, mp.log(x), a - x, x)
    with mp.extraprec(max(0, -mp.mag(a))):
        if x < a + 1:
            lower = a * mp.log(x) - x - mp.loggamma(a + 1) + mp.log(mp.hyp1f1(1, a + 1, x))
            return lower, log1mexp(lower)
        upper = mp.log(mp.gammainc(a, x, mp.inf, regularized=True))
        return log1mexp(upper), upper


@functools.cache
def log_beta_tails(a, b, t):
    """At x = sigmoid(t)."""
    with mp.extraprec(abs(mp.mag(a)) + abs(mp.mag(b))):
        x, y, norm = sigmoid(t), sigmoid(-t), log_beta(a, b)

        def log_density(u):
            return a * u - (a + b) * softplus(u) - norm if u < 0 else -b * u - (a + b) * softplus(-u) - norm

        if max(a, b) > 1000:
            return _log_tails(log_density, t, a * y - b * x, (a + b) * x * y)
        if (b + 1) * x > (a + 1) * y * (1 + mpf(1e-10)):
            return log_beta_tails(b, a, -t)[::-1]
        lower = log_density(t) + mp.log(mp.hyp2f1(a + b, 1, a + 1, x) / a)
        return lower, log1mexp(lower)


def log_gammainc(a, x):
    return log_gamma_tails(a, x)[0]


def log_gammaincc(a, x):
    return log_gamma_tails(a, x)[1]


def log_betainc_logit(a, b, t):
    return log_beta_tails(a, b, t)[0]


def log_betainc(a, b, x):
    return log_betainc_logit(a, b, mp.log(x) - mp.log1p(-x))


def gamma_density(a, x):
    with _absolutely(a, x):
        return mp.exp((a - 1) * mp.log(x) - x - mp.loggamma(a))


def beta_density(a, b, x):
    return mp.exp((a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b))


def inverse(log_tail: Exact, start: Callable[..., float]) -> Exact:
    """The x at which a tail has a given mass. `start` only has to be near enough for the secant method."""

    def solve(*arguments: mpf) -> mpf:
        *shapes, mass = arguments
        guess = mpf(float(start(*map(float, arguments))))
        return mp.findroot(
            lambda x: log_tail(*shapes, x) - mp.log(mass), (guess, guess * (1 - mpf(1e-9))), tol=1e-50
        )

    return solve


def owens_t(h, a):
    return (
        mp.quad(lambda x: mp.exp(-h * h * x * x / 2) / (1 + x * x), [0, a / 4, a])
        * mp.npdf(h)
        / mp.sqrt(2 * mp.pi)
    )
