"""How the full transport map's work grows with a series' length and with the number of groups.

`python -m benchmarks.transport` prints all the figures, without asv.
"""

import time
from typing import Any

import numpy as np

import ppl_logp as ppl
from ppl_logp.hierarchy.maps import maps_of

from .suite.measures import gradient_seconds
from .trial import cases


def _counts(shape: str, n: int) -> Any:
    rng = np.random.default_rng(0)
    with ppl.Model() as model:
        level, scale = ppl.Normal("level"), ppl.HalfNormal("scale")
        if shape == "series":
            rate = level + scale / n**0.5 * ppl.Normal("shock", shape=n).cumsum()
        else:
            group, x = rng.integers(n, size=4 * n), rng.normal(size=4 * n)
            rate = ppl.Normal("effect", level, scale, shape=n)[group] + ppl.Normal("slope", 0, 0.3) * x
        ppl.Poisson("y", ppl.math.exp(rate), observed=rng.poisson(2, n if shape == "series" else 4 * n))
    return model


class MappedGradient:
    params = (["series", "groups"], cases([1_000, 10_000, 100_000]))
    param_names = ("shape", "length")
    unit = "seconds"
    timeout = 300

    def setup(self, shape: str, n: int) -> None:
        density = _counts(shape, n).to_problem().density
        draws = 0.1 * np.random.default_rng(0).normal(size=(4, density.value_and_grad().ndim))
        start, full = time.perf_counter(), maps_of(density)[0]
        self.target = full.coordinates(full.learn(draws)).target
        self.seconds = time.perf_counter() - start

    def track_preparation(self, shape: str, n: int) -> float:
        return self.seconds

    def track_gradient(self, shape: str, n: int) -> float:
        return gradient_seconds(self.target)


if __name__ == "__main__":
    benchmark = MappedGradient()
    for case in ((shape, n) for shape in benchmark.params[0] for n in benchmark.params[1]):
        benchmark.setup(*case)
        print(*case, benchmark.track_preparation(*case), benchmark.track_gradient(*case), flush=True)
