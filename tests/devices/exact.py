"""The suite's latent processes whose covariances are all but singular, in 40 digits."""

import functools

import numpy as np
from mpmath import mp

#: Each model's inputs, and the scale of its prior on the length.
PROCESSES = {
    "gp_classifier": (np.sort(np.random.default_rng(0).uniform(0, 10, 120)), 3),
    "centred_process": (np.random.default_rng(1).uniform(0, 10, 80), 3),
    "long_latent": (np.random.default_rng(1).uniform(0, 100, 2000), 6),
}
_JITTER = 1e-6
_precise = np.frompyfunc(mp.mpf, 1, 1)
_exp, _log = (np.frompyfunc(function, 1, 1) for function in (mp.exp, mp.log))


def exact(name, y, q, rounded=False):
    """The log density and its gradient. If `rounded`, only a dense covariance is stored in float64."""
    x, scale = PROCESSES[name]
    with mp.workdps(40):
        (a, b), step, rest = _precise(q[:2]), mp.mpf(10) ** -16, _rotated
        if name == "centred_process":
            matrix = covariance(mp.exp(2 * a), mp.exp(b))
            rest = functools.partial(_centred, rounded * (_precise(matrix.astype(float)) - matrix))

        def density(a, b):
            eta, ell = mp.exp(a), mp.exp(b)
            value, slopes = rest(_precise(x), y, _precise(q[2:]), eta**2, ell)
            prior = (
                a - eta**2 / 8 - mp.log(2 * mp.pi) / 2 + mp.log(mp.mpf(scale) ** 3 / 2) - 3 * b - scale / ell
            )
            return value + prior, slopes

        value, slopes = density(a, b)
        first = [(density(*near)[0] - value) / step for near in ((a + step, b), (a, b + step))]
        return float(value), np.array([*first, *slopes], float)


def _normal(z):
    return -(z @ z + len(z) * mp.log(2 * mp.pi)) / 2


def _poisson(y, f):
    return (y * f - _exp(f)).sum() - sum(mp.loggamma(int(k) + 1) for k in y), y - _exp(f)


def _binomial(y, f):
    ways = sum(mp.log(mp.binomial(10, int(k))) for k in y)
    return (y * f - 10 * _log(1 + _exp(f))).sum() + ways, y - 10 / (1 + _exp(-f))


def covariance(variance, ell):
    x = _precise(PROCESSES["centred_process"][0])
    return variance * _exp(-(((x[:, None] - x) / ell) ** 2) / 2) + _JITTER * np.eye(len(x))


def _centred(errors, x, y, q, variance, ell):
    level, f, n, lower = q[0], q[1:], len(x), np.tril(covariance(variance, ell) + errors)
    white = f - level
    for i, row in enumerate(lower):
        for j in range(i + 1):
            left = row[j] - mp.fdot(row[:j], lower[j, :j])
            row[j] = left / lower[j, j] if j < i else mp.sqrt(left)
        white[i] = (white[i] - mp.fdot(row[:i], white[:i])) / row[i]
    weights = white.copy()
    for i in reversed(range(n)):
        weights[i] = (white[i] - mp.fdot(lower[i + 1 :, i], weights[i + 1 :])) / lower[i, i]
    value, slopes = _poisson(y, f)
    value += _normal(white) - _log(lower.diagonal()).sum() + _normal(q[:1] / 2) - mp.log(2)
    return value, [weights.sum() - level / 4, *(slopes - weights)]


def _rotated(x, y, q, variance, ell):
    """A Matérn 5/2 process, by the recursion of its factor."""
    has_level, order, rate = len(q) > len(x), np.argsort(x), mp.sqrt(5) / ell
    u = variance * np.array([1, rate, rate**2 / 3])
    explained, state, rows, f = np.zeros((3, 3), object), np.zeros(3, object), [], []
    for gap, shock in zip(np.diff(x[order], append=x.max()), q[has_level:][order], strict=True):
        move = mp.exp(-rate * gap) * np.array([[1, 0, 0], [gap, 1, 0], [gap**2, 2 * gap, 1]])
        column = np.array([1, 0, 0]) - explained @ u
        column = column / (root := mp.sqrt(u @ column + _JITTER))
        f.append(u @ state + root * shock)
        state, explained = (
            move @ (state + column * shock),
            move @ (explained + np.outer(column, column)) @ move.T,
        )
        rows.append((move, column, root))
    value, shares = (_poisson if has_level else _binomial)(y[order], np.array(f) + has_level * q[0])
    later, slopes = np.zeros(3, object), []
    for (move, column, root), share in zip(rows[::-1], shares[::-1], strict=True):
        slopes.append(root * share + (later := later @ move) @ column)
        later = later + u * share
    return value + _normal(q), np.array(
        [shares.sum()] * has_level + list(np.array(slopes[::-1])[np.argsort(order)])
    ) - q
