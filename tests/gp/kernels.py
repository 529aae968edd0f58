"""Every kernel, for any library's `gp.cov`, beside its formula for one pair of points of three columns."""

import numpy as np
import pytensor.tensor as pt
from scipy import special

LS, PERIODS, CENTRE = np.array([0.7, 1.3, 2.0]), np.array([2.5, 1.7, 4.0]), np.array([0.3, -0.2, 1.0])
W, KAPPA = np.array([[1.0, 0.2], [-0.5, 0.7], [0.3, 0.4]]), np.array([0.5, 1.0, 0.2])
B = W @ W.T + np.diag(KAPPA)


def points(count, seed):
    """The last column numbers three outputs, and the first two rows are equal."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.uniform(-2, 2, (count, 2)), rng.integers(3, size=count)])
    X[1] = X[0]
    return X


def norm(d):
    return np.linalg.norm(d)


def bell(d):
    return np.exp(-(norm(d) ** 2) / 2)


def matern(nu, d):
    """The general form, which shares nothing with the three closed ones."""
    s = np.sqrt(2 * nu) * norm(d)
    return 2 ** (1 - nu) / special.gamma(nu) * s**nu * special.kv(nu, s) if s else 1.0


def circular(d, period, tau):
    t = min(d % period, -d % period) / (period / 2)
    return (1 + tau * t) * (1 - t) ** tau


def gibbs(a, b):
    one, other = 1 + 0.3 * a**2, 1 + 0.3 * b**2
    return np.sqrt(2 * one * other / (one**2 + other**2)) * np.exp(-((a - b) ** 2) / (one**2 + other**2))


def own_stationary(cov):
    class Cauchy(cov.Stationary):
        def full_from_distance(self, dist, squared=False):
            return 1 / (1 + (dist if squared else dist**2))

    return Cauchy(3, LS)


def own_distance(cov):
    class Tent(cov.Stationary):
        def full(self, X, Xs=None):
            X, Xs = self._slice(X, Xs)
            return pt.maximum(1 - self.euclidean_dist(X, Xs), 0)

    return Tent(3, 3.0, active_dims=[1])


def own_covariance(cov):
    class Brownian(cov.Covariance):
        def __init__(self, start):
            super().__init__(3, active_dims=[0])
            self.start = start

        def diag(self, X):
            return self._slice(X, None)[0][:, 0] - self.start

        def full(self, X, Xs=None):
            X, Xs = self._slice(X, Xs)
            return pt.minimum(X, (X if Xs is None else Xs).T) - self.start

    return 2 * Brownian(-3.0)


KERNELS = {
    "ExpQuad": (lambda c: c.ExpQuad(3, 0.8), lambda a, b: bell((a - b) / 0.8)),
    "ExpQuad by column": (lambda c: c.ExpQuad(3, ls=LS), lambda a, b: bell((a - b) / LS)),
    "ExpQuad by inverse": (lambda c: c.ExpQuad(3, ls_inv=list(LS)), lambda a, b: bell((a - b) * LS)),
    "active_dims": (
        lambda c: c.ExpQuad(3, LS[:2], active_dims=[2, 0]),
        lambda a, b: bell((a - b)[[2, 0]] / LS[:2]),
    ),
    "RatQuad": (lambda c: c.RatQuad(3, 1.7, LS), lambda a, b: (1 + norm((a - b) / LS) ** 2 / 3.4) ** -1.7),
    "Matern52": (lambda c: c.Matern52(3, LS), lambda a, b: matern(2.5, (a - b) / LS)),
    "Matern52 on a line": (
        lambda c: c.Matern52(3, 2, active_dims=[1]),
        lambda a, b: matern(2.5, (a - b)[1] / 2),
    ),
    "Matern32": (lambda c: c.Matern32(3, 1.5), lambda a, b: matern(1.5, (a - b) / 1.5)),
    "Matern12": (lambda c: c.Matern12(3, LS), lambda a, b: matern(0.5, (a - b) / LS)),
    "Exponential": (lambda c: c.Exponential(3, LS), lambda a, b: np.exp(-norm((a - b) / LS) / 2)),
    "Cosine": (
        lambda c: c.Cosine(3, 1.1, active_dims=[0]),
        lambda a, b: np.cos(2 * np.pi * (a - b)[0] / 1.1),
    ),
    "Periodic": (lambda c: c.Periodic(3, 2.5, 0.6), lambda a, b: bell(np.sin(np.pi * (a - b) / 2.5) / 0.6)),
    "Periodic by column": (
        lambda c: c.Periodic(3, PERIODS, LS),
        lambda a, b: bell(np.sin(np.pi * (a - b) / PERIODS) / LS),
    ),
    "WrappedPeriodic": (
        lambda c: c.WrappedPeriodic(c.Matern32(3, LS), 2.5),
        lambda a, b: matern(1.5, np.sin(np.pi * (a - b) / 2.5) / LS),
    ),
    "Circular": (lambda c: c.Circular(3, 1.9, 5, active_dims=[0]), lambda a, b: circular((a - b)[0], 1.9, 5)),
    "Constant": (lambda c: c.Constant(2.5), lambda a, b: 2.5),
    "Linear": (lambda c: c.Linear(3, CENTRE), lambda a, b: (a - CENTRE) @ (b - CENTRE)),
    "Polynomial": (lambda c: c.Polynomial(3, 0.5, 3, 1.2), lambda a, b: ((a - 0.5) @ (b - 0.5) + 1.2) ** 3),
    "WarpedInput": (
        lambda c: c.WarpedInput(3, c.Matern52(2, 0.5), lambda x, a, b: a * pt.tanh(b * x), (2, 0.5), [0, 1]),
        lambda a, b: matern(2.5, 2 * (np.tanh(a[:2] / 2) - np.tanh(b[:2] / 2)) / 0.5),
    ),
    "ScaledCov": (
        lambda c: c.ScaledCov(3, c.ExpQuad(1, 0.9), lambda x, a: pt.exp(a * x), 0.4, [1]),
        lambda a, b: np.exp(0.4 * (a + b)[1]) * bell((a - b)[1] / 0.9),
    ),
    "Gibbs": (
        lambda c: c.Gibbs(3, lambda x: 1 + 0.3 * x**2, active_dims=[0]),
        lambda a, b: gibbs(a[0], b[0]),
    ),
    "Coregion": (lambda c: c.Coregion(3, W, KAPPA, active_dims=[2]), lambda a, b: B[int(a[2]), int(b[2])]),
    "Coregion by B": (lambda c: c.Coregion(3, B=B, active_dims=[2]), lambda a, b: B[int(a[2]), int(b[2])]),
    "Kron": (
        lambda c: c.Kron([c.ExpQuad(2, LS[:2]), c.Matern32(1, 2.0)]),
        lambda a, b: bell((a - b)[:2] / LS[:2]) * matern(1.5, (a - b)[2] / 2),
    ),
    "sum and product": (
        lambda c: (
            1 + np.float64(2) * c.ExpQuad(3, LS) * c.Linear(3, 0.0) + pt.constant(1.0) + c.Constant(0.5)
        ),
        lambda a, b: 2.5 + 2 * bell((a - b) / LS) * (a @ b),
    ),
    "power": (lambda c: (c.ExpQuad(3, LS) + 1) ** 2, lambda a, b: (bell((a - b) / LS) + 1) ** 2),
    "own stationary": (own_stationary, lambda a, b: 1 / (1 + norm((a - b) / LS) ** 2)),
    "own distance": (own_distance, lambda a, b: max(1 - abs(a - b)[1] / 3, 0)),
    "own covariance": (own_covariance, lambda a, b: 2 * (min(a[0], b[0]) + 3)),
}


def table(formula, X, Xs):
    return np.array([[formula(a, b) for b in Xs] for a in X])
