"""Our special functions on NumPy arrays."""

import functools

import numpy as np

__all__ = []


def _on_arrays(formula):
    @functools.wraps(formula)
    def function(*arguments):
        global sp
        import scipy.special as sp

        with np.errstate(all="ignore"):
            return formula(*(np.asarray(x, np.float64) for x in arguments))

    __all__.append(formula.__name__)
    return function


def _slope(f, x):
    h = 1e-4 * x
    return (8 * (f(x + h) - f(x - h)) - f(x + 2 * h) + f(x - 2 * h)) / (12 * h)


@_on_arrays
def xlogy(x, y):
    return sp.xlogy(x, y)


@_on_arrays
def xlog1py(x, y):
    return sp.xlog1py(x, y)


@_on_arrays
def logaddexp(x, y):
    return np.logaddexp(x, y)


@_on_arrays
def log1pmx(x):
    return np.where(abs(x) < 0.1, -x * x * np.polyval(1 / np.arange(18, 1, -1), -x), np.log1p(x) - x)


@_on_arrays
def log_ndtr(x):
    return sp.log_ndtr(x)


@_on_arrays
def log_ndtr_dx(x):
    return np.sqrt(2 / np.pi) / sp.erfcx(-x / np.sqrt(2))


@_on_arrays
def log_i0e(x):
    return np.log(sp.i0e(x))


@_on_arrays
def log_i0e_dx(x):
    return sp.i1e(x) / sp.i0e(x) - np.sign(x)


@_on_arrays
def stirling_error(x):
    return np.where(
        x > 15,
        np.polyval([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], x**-2) / x,
        sp.gammaln(x + 1) - (x + 0.5) * np.log(x) + x - 0.5 * np.log(2 * np.pi),
    )


@_on_arrays
def stirling_error_dx(x):
    return np.where(
        x > 15,
        -np.polyval([9 / 1188, -7 / 1680, 5 / 1260, -3 / 360, 1 / 12], x**-2) / x**2,
        sp.psi(x + 1) - np.log(x) - 0.5 / x,
    )


@_on_arrays
def log_rising_ratio(a, n):
    return np.where(
        a == np.inf,
        0.0,
        a * log1pmx(n / a) + (n - 0.5) * np.log1p(n / a) + (stirling_error(a + n) - stirling_error(a)),
    )


@_on_arrays
def log_rising_ratio_da(a, n):
    return log1pmx(n / a) + 0.5 * n / a / (a + n) + (stirling_error_dx(a + n) - stirling_error_dx(a))


@_on_arrays
def log_rising_ratio_dn(a, n):
    return np.log1p(n / a) - 0.5 / (a + n) + stirling_error_dx(a + n)


@_on_arrays
def log_rising(a, n):
    return log_rising_ratio(a, n) + n * np.log(a)


@_on_arrays
def log_rising_da(a, n):
    return np.log1p(n / a) + 0.5 * n / a / (a + n) + (stirling_error_dx(a + n) - stirling_error_dx(a))


@_on_arrays
def log_beta(a, b):
    return sp.gammaln(np.minimum(a, b)) - log_rising(np.maximum(a, b), np.minimum(a, b))


@_on_arrays
def log_gammainc(a, x):
    return np.where(
        x < a,
        a * np.log(x) - x - sp.gammaln(a + 1) + np.log(sp.hyp1f1(1, a + 1, np.minimum(x, a))),
        np.log1p(-sp.gammaincc(a, x)),
    )


@_on_arrays
def log_gammaincc(a, x):
    return np.where(x < a, np.log1p(-sp.gammainc(a, x)), np.log(sp.gammaincc(a, x)))


@_on_arrays
def log_betainc(a, b, x):
    return np.where(sp.betainc(a, b, x) < 0.5, np.log(sp.betainc(a, b, x)), np.log1p(-sp.betaincc(a, b, x)))


@_on_arrays
def log_gammainc_da(a, x):
    return _slope(lambda a: log_gammainc(a, x), a)


@_on_arrays
def log_gammaincc_da(a, x):
    return _slope(lambda a: log_gammaincc(a, x), a)


@_on_arrays
def log_gammainc_dx(a, x):
    return np.exp(sp.xlogy(a - 1, x) - x - sp.gammaln(a) - log_gammainc(a, x))


@_on_arrays
def log_gammaincc_dx(a, x):
    return -np.exp(sp.xlogy(a - 1, x) - x - sp.gammaln(a) - log_gammaincc(a, x))


@_on_arrays
def log_betainc_da(a, b, x):
    return _slope(lambda a: log_betainc(a, b, x), a)


@_on_arrays
def log_betainc_db(a, b, x):
    return _slope(lambda b: log_betainc(a, b, x), b)


@_on_arrays
def log_betainc_dx(a, b, x):
    return np.exp(sp.xlogy(a - 1, x) + sp.xlog1py(b - 1, -x) - log_beta(a, b) - log_betainc(a, b, x))


def _late(name):
    def function(*arguments):
        import scipy.special

        with np.errstate(all="ignore"):
            return (getattr(np, name, None) or getattr(scipy.special, name))(*arguments)

    return function


def softplus(x):
    return np.logaddexp(0.0, x)


@_on_arrays
def log1mexp(x):
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return _late({"lgamma": "gammaln", "sigmoid": "expit"}.get(name, name))
