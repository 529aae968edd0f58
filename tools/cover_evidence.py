"""How often the bridge's interval covers a known evidence, and how far off all three estimates are.

Run it from the root of a checkout, as `python -m tools.cover_evidence [FITS]`.
"""

import sys

import numpy as np

import ppl_logp as ppl
from tests.modes.models import KNOWN


def main(fits: int) -> None:
    print("model, bridge: covered by 1.96 errors, rms error; rms error of one chain: tempering, SMC")
    for build in KNOWN[:-1]:  # The last is summed exactly.
        model, truth = build()
        options = {"model": model, "quiet": True, "compute_convergence_checks": False}
        draws = (ppl.sample(random_seed=seed, **options) for seed in range(fits))
        estimates, errors = np.array([ppl.log_marginal_likelihood(x, model) for x in draws]).T
        tempered = ppl.sample(chains=20, tempering=True, random_seed=0, **options).sample_stats.attrs
        stages = ppl.sample_smc(chains=20, random_seed=0, **options).sample_stats
        others = tempered["log_marginal_likelihood"], stages["log_marginal_likelihood"].values[:, -1]
        covered = np.mean(np.abs(estimates - truth) < 1.96 * errors)
        spreads = (f"{np.sqrt(np.mean(np.square(x - truth))):.4f}" for x in (estimates, *others))
        print(", ".join(x.name for x in model.free_RVs), f"{covered:.1%}", *spreads, flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
