"""What the sums over discrete variables cost: beside a hand-written `Mixture`, and as a chain grows.

`python -m benchmarks.discrete` prints all the figures, without asv.
"""

import time
from typing import Any

import numpy as np

import ppl_logp as ppl

from .suite.measures import gradient_seconds
from .trial import cases


def _mixture(components: int, rows: int, is_labelled: bool) -> Any:
    rng = np.random.default_rng(0)
    y = rng.normal(rng.integers(components, size=rows), 0.5)
    with ppl.Model() as model:
        weights, sigma = ppl.Dirichlet("w", np.ones(components)), ppl.HalfNormal("sigma")
        centres = ppl.Normal("mu", 0, 5, shape=components)
        if is_labelled:
            ppl.Normal("y", centres[ppl.Categorical("z", weights, shape=rows)], sigma, observed=y)
        else:
            ppl.Mixture("y", weights, ppl.Normal.dist(centres, sigma), observed=y)
    return model


class SummedMixture:
    params = (cases([3, 10]), cases([300, 30_000]))
    param_names = ("components", "rows")
    unit = "times Mixture"

    def track_gradient(self, components: int, rows: int) -> float:
        summed, written = (_mixture(components, rows, x).value_and_grad() for x in (True, False))
        return gradient_seconds(summed) / gradient_seconds(written)


class HiddenMarkov:
    params = cases([1_000, 10_000, 100_000, 1_000_000])
    param_names = ("steps",)
    unit = "seconds"
    timeout = 300

    def setup(self, steps: int) -> None:
        rng = np.random.default_rng(0)
        y, start = rng.normal(np.cumsum(rng.random(steps) < 0.1) % 3), time.perf_counter()
        with ppl.Model() as model:
            moves, first = ppl.Dirichlet("P", np.ones(3), shape=(3, 3)), ppl.Categorical.dist(np.ones(3) / 3)
            z = ppl.DiscreteMarkovChain("z", P=moves, init_dist=first, shape=steps)
            ppl.Normal("y", ppl.Normal("mu", shape=3)[z], ppl.HalfNormal("sigma"), observed=y)
        self.function, self.seconds = model.value_and_grad(), time.perf_counter() - start

    def track_preparation(self, steps: int) -> float:
        return self.seconds

    def track_gradient(self, steps: int) -> float:
        return gradient_seconds(self.function)


if __name__ == "__main__":
    for case in ((k, n) for k in SummedMixture.params[0] for n in SummedMixture.params[1]):
        print("mixture", *case, SummedMixture().track_gradient(*case), flush=True)
    for steps in (chain := HiddenMarkov()).params:
        chain.setup(steps)
        print("chain", steps, chain.track_preparation(steps), chain.track_gradient(steps), flush=True)
