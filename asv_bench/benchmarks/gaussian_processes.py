"""Each route for a Gaussian process, as the number of points grows."""

import time
from typing import Any

import numpy as np

import ppl_logp as ppl

from .suite.measures import gradient_seconds, point
from .trial import cases


def marginal(route: str, n: int, pm: Any = ppl) -> Any:
    """A model of about `n` points, for any library with PyMC's names."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        variance, ell = pm.HalfNormal("eta", 2) ** 2, pm.InverseGamma("ell", 3, 3)
        if route == "series":
            x = rng.uniform(0, n / 10, (n, 1))
            fast = pm.HalfNormal("fast") ** 2 * pm.gp.cov.Matern32(1, ell)
            cov = variance * pm.gp.cov.Matern52(1, 10 * ell) + fast
        else:
            axis = np.linspace(0, 5, round(n**0.5))
            grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
            x = grid if route == "grid" else rng.uniform(0, 5, (n, 2))
            cov = variance * pm.gp.cov.ExpQuad(2, ell)
        y = rng.normal(np.sin(x).prod(axis=1), 0.2)
        pm.gp.Marginal(cov_func=cov).marginal_likelihood("y", X=x, y=y, sigma=pm.HalfNormal("sigma"))
    return model


class Routes:
    params = (
        [
            *(f"series {n}" for n in cases([2_000, 100_000, 1_000_000])),
            *(f"grid {n}" for n in cases([900, 90_000])),
            *(f"scattered {n}" for n in cases([200, 1_000])),
        ],
    )
    param_names = ("model",)
    timeout = 300

    def setup(self, name: str) -> None:
        start, (route, n) = time.perf_counter(), name.split()
        self.density = marginal(route, int(n)).value_and_grad()
        self.density(point(self.density.ndim))
        self.seconds = time.perf_counter() - start

    def track_first_gradient(self, name: str) -> float:
        """From the model's first line."""
        return self.seconds

    def track_gradient(self, name: str) -> float:
        return gradient_seconds(self.density)

    def peakmem_gradient(self, name: str) -> None:
        self.density(point(self.density.ndim))

    track_first_gradient.unit = track_gradient.unit = "seconds"
