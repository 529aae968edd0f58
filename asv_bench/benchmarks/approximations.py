"""The time of `fit` and 1,000 draws, once the model is compiled."""

import warnings

import ppl_logp as ppl

from . import suite


class Approximations:
    params = (["eight_schools", "wells", "election"], ["advi", "pathfinder"])
    param_names = ("model", "method")
    timeout = 120

    def setup(self, name: str, method: str) -> None:
        warnings.simplefilter("ignore", ppl.ConvergenceWarning)
        self.model = suite.build(ppl, name)
        self.time_fit(name, method)

    def time_fit(self, name: str, method: str) -> None:
        ppl.fit(method=method, model=self.model, random_seed=1, quiet=True).sample(1000)
