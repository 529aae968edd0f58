"""Daily returns whose volatility wanders. Warm-up is kept, and a callback counts divergences."""

from collections import Counter

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppl_logp as pm

rng = np.random.default_rng(10)
truth = {"step": 0.15}
days = pd.bdate_range("2024-01-01", periods=150)
returns = pd.Series(np.exp(rng.normal(0, truth["step"], 150).cumsum()) * rng.standard_t(8, 150), days)
divergences = Counter()


def count(trace, draw):
    divergences[draw.chain, draw.tuning] += draw.stats[0]["diverging"]


with pm.Model(coords={"day": days}) as model:
    start = pm.Normal.dist(0, 1)
    level = pm.GaussianRandomWalk("level", sigma=pm.Exponential("step", 10), init_dist=start, dims="day")
    pm.StudentT("returns", nu=pm.Gamma("nu", 2, 0.1), lam=np.exp(-2 * level), observed=returns, dims="day")
    prior = pm.sample_prior_predictive(20, random_seed=1)
    idata = pm.sample(500, tune=300, chains=2, callback=count, discard_tuned_samples=False, random_seed=1)

print(divergences)
_, (above, below) = plt.subplots(2)
above.semilogy(idata.warmup_sample_stats["step_size"].T)
below.plot(days, abs(returns), ".", days, np.exp(idata.posterior["level"]).mean(("chain", "draw")))
