"""What the search for basins, tempering, SMC and the bridge cost, once the model is compiled.

`python -m benchmarks.modes` prints the search's share of a fit for all ten models, without asv.
"""

import warnings

import ppl_logp as ppl
from ppl_logp.inference.modes import BRIEF, search_anew
from ppl_logp.inference.space import fixed_space
from ppl_logp.problem.scheme import scheme_of
from ppl_logp.sampling.front_ends import front_end_for

from . import suite
from .sampling import fit
from .suite.measures import timed
from .trial import cases


def search_and_fit_seconds(name: str, repeats: int = 3) -> tuple[float, float]:
    """A model searches once for each data set, so the fit that is timed has no search in it."""
    model = suite.build(ppl, name)
    fit(model, draws=2)
    problem, guesses = model.to_problem(), front_end_for(model, "").guesses()
    space = fixed_space(scheme_of(problem.density), reparameterize=True, threads=2)
    calls = lambda: search_anew(space, problem.starts[0].point, guesses, BRIEF), lambda: fit(model)
    searching, fitting = (min(timed(call)[0] for _ in range(repeats)) for call in calls)
    return searching, fitting


class Modes:
    params = (cases(["eight_schools", "mixture"]),)
    param_names = ("model",)
    number, repeat = 1, 3

    def setup(self, name: str) -> None:
        warnings.simplefilter("ignore", UserWarning)
        self.model = suite.build(ppl, name)
        self.fit = fit(self.model)
        ppl.sample_smc(10, model=self.model, chains=1, random_seed=1)

    def time_tempering(self, name: str) -> None:
        fit(self.model, tempering=True)

    def time_smc(self, name: str) -> None:
        ppl.sample_smc(model=self.model, chains=2, cores=2, random_seed=1)

    def time_bridge(self, name: str) -> None:
        ppl.log_marginal_likelihood(self.fit, self.model)

    def track_search_share(self, name: str) -> float:
        searching, fitting = search_and_fit_seconds(name)
        return searching / (searching + fitting)

    track_search_share.unit = "share of a fit"


if __name__ == "__main__":
    for name in suite.TEN:
        searching, fitting = search_and_fit_seconds(name, 7)
        share = searching / (searching + fitting)
        print(f"{name}: {1e3 * searching:.2f} ms beside {1e3 * fitting:.1f} ms, {share:.1%}")
