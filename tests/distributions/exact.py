"""Textbook functions in mpmath, from which the tables build their references."""

import mpmath as mp
from mpmath import exp, log, loggamma


def xlog(x, y):
    return x * log(y) if x else mp.mpf(0)


def log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def log_choose(n, k):
    return loggamma(n + 1) - loggamma(k + 1) - loggamma(n - k + 1)


def sigmoid(x):
    return 1 / (1 + exp(-x))


def log_phi(z):
    return -z * z / 2 - log(2 * mp.pi) / 2


def normal_tails(z):
    return mp.ncdf(z), mp.ncdf(-z)


def normal_mass(lower, upper):
    return mp.ncdf(upper) - mp.ncdf(lower) if lower < 0 else mp.ncdf(-lower) - mp.ncdf(-upper)


def from_hazard(hazard):
    """The tails, given -log P(X > x)."""
    return -mp.expm1(-hazard), exp(-hazard)


@mp.extradps(25)
def _continued_fraction(terms):
    """a1 / (b1 + a2 / (b2 + ...)), with (a_n, b_n) = terms(n). mpmath's series stall on large shapes."""
    top, last_top, bottom, last_bottom, previous = mp.mpf(0), mp.mpf(1), mp.mpf(1), mp.mpf(0), mp.inf
    for n in range(1, 10**5):
        a, b = terms(n)
        top, last_top = b * top + a * last_top, top
        bottom, last_bottom = b * bottom + a * last_bottom, bottom
        if n % 8 == 0:
            value = top / bottom
            if abs(value - previous) <= 1e25 * mp.eps * abs(value):
                return value
            previous = value
    raise ArithmeticError("the continued fraction did not converge")


def beta_tails(a, b, p, q):
    """The tails of Beta(a, b) at p, where q = 1 - p."""
    if p * (b + 1) > q * (a + 1):
        return beta_tails(b, a, q, p)[::-1]

    def terms(n):
        m = (n - 1) // 2
        rise = 0 if n == 1 else m * (b - m) if n % 2 else -(a + m) * (a + b + m)
        return (1 if n == 1 else rise * p / ((a + n - 2) * (a + n - 1))), 1

    below = exp(a * log(p) + b * log(q) - log_beta(a, b)) / a * _continued_fraction(terms)
    return below, 1 - below


def gamma_tails(a, x):
    front = exp(a * log(x) - x - loggamma(a))
    if x > a + 10:
        above = front * _continued_fraction(
            lambda n: (1 if n == 1 else (n - 1) * (a - n + 1), x + 2 * n - 1 - a)
        )
        return 1 - above, above
    terms = lambda n: (1 if n == 1 else (n // 2 if n % 2 else 1 - a - n // 2) * x, a + n - 1)  # noqa: E731
    below = front * _continued_fraction(terms)
    return below, 1 - below


def integral(log_f, points):
    """The integral of exp(log_f) over the pieces between `points`, to full relative precision."""
    peak = max(log_f(x) for x in points)
    pieces = zip(points, points[1:], strict=False)
    kept = [(a, b) for a, b in pieces if b > a and max(log_f(a), log_f(b)) > peak - 100]
    width = min(b - a for a, b in kept)
    scaled = lambda x: exp(log_f(x) - peak) / width  # noqa: E731
    return exp(peak) * width * sum(mp.quad(scaled, piece, method="gauss-legendre") for piece in kept)


def integrated_tails(log_f, x, lower, upper, features, scale):
    """Tails by quadrature, on pieces that grow from `scale` outward from x and from each feature."""
    offsets = [sign * scale * 4**k for k in range(12) for sign in (-1, 1)] + [0]
    cuts = sorted({centre + offset for centre in (x, *features) for offset in offsets})
    return tuple(
        integral(log_f, [a, *(c for c in cuts if a < c < b), b]) for a, b in ((lower, x), (x, upper))
    )


def summed_tails(logp, x, first, last):
    masses = [(k <= x, exp(logp(mp.mpf(k)))) for k in range(int(first), int(last) + 1)]
    return mp.fsum(p for below, p in masses if below), mp.fsum(p for below, p in masses if not below)
