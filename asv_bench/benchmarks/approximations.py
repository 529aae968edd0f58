"""The time of `fit` and 1,000 draws, once the model is compiled.

`python -m benchmarks.approximations` compares minibatches with all rows.
"""

import time
import warnings
from typing import Any

import numpy as np

import ppl_logp as ppl

from . import suite
from .trial import cases, shrunk


class Approximations:
    params = (cases(["wells", "election"]), ["advi", "pathfinder"])
    param_names = ("model", "method")
    timeout = 120

    def setup(self, name: str, method: str) -> None:
        warnings.simplefilter("ignore", ppl.ConvergenceWarning)
        self.model = suite.build(ppl, name)
        self.time_fit(name, method)

    def time_fit(self, name: str, method: str) -> None:
        ppl.fit(method=method, model=self.model, random_seed=1, quiet=True).sample(1000)


def _logistic(rows: int, is_batched: bool) -> Any:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 5))
    y = rng.logistic(size=rows) < x @ np.linspace(-1, 1, 5)
    with ppl.Model() as model:
        x, y = ppl.Minibatch(x, y, batch_size=128) if is_batched else (x, y)
        ppl.Bernoulli("y", logit_p=x @ ppl.Normal("beta", shape=5), observed=y, total_size=rows)
    return model


class Minibatches:
    """From a new model."""

    timeout = 120

    def time_fit(self) -> None:
        ppl.fit(method="fullrank_advi", model=_logistic(shrunk(200_000), True), random_seed=1, quiet=True)


if __name__ == "__main__":
    for is_batched in (True, True, False):
        model, seconds = _logistic(2_000_000, is_batched), []
        for _ in range(2):
            start = time.perf_counter()
            approx = ppl.fit(method="fullrank_advi", model=model, random_seed=1)
            seconds.append(time.perf_counter() - start)
        print("batches" if is_batched else "all rows", seconds, approx.mean, approx.std)
