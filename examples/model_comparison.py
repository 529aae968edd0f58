"""Three models of counts with too many zeros, compared by leave-one-out cross-validation.

python examples/model_comparison.py [FOLDER]     (plots go to FOLDER, by default ./plots)
"""

import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as ppl

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "plots")
folder.mkdir(parents=True, exist_ok=True)

# ---- The data: fish caught on 400 visits to a lake. Three visitors in ten do not fish at all.
rng = np.random.default_rng(5)
hours = rng.uniform(1, 6, 400)
caught = rng.poisson(1.5 * hours**0.8) * (rng.random(400) < 0.7)

# ---- The models share a mean, and differ in how counts scatter around it.
likelihoods = {
    "Poisson": lambda mu: ppl.Poisson("caught", mu, observed=caught),
    "negative binomial": lambda mu: ppl.NegativeBinomial(
        "caught", mu=mu, alpha=ppl.Exponential("alpha", 0.2), observed=caught
    ),
    "zero-inflated Poisson": lambda mu: ppl.ZeroInflatedPoisson(
        "caught", psi=ppl.Beta("fishing", 2, 2), mu=mu, observed=caught
    ),
}
fits = {}
for name, likelihood in likelihoods.items():
    with ppl.Model():
        likelihood(ppl.math.exp(ppl.Normal("log_rate", 0, 2) + ppl.Normal("power", 1, 0.5) * np.log(hours)))
        fit = ppl.sample(random_seed=1, progressbar=False)
        ppl.compute_log_likelihood(fit)
        fits[name] = ppl.sample_posterior_predictive(fit, extend_inferencedata=True, random_seed=1)

ranking = az.compare(fits)
print(ranking)
print(f"The best predictions come from the {ranking.index[0]} model.")
print(az.summary(fits[ranking.index[0]]))

# ---- Why: only one of them gets both the zeros and the rest right.
counts = np.arange(13)
figure, panels = plt.subplots(1, 3, figsize=(12, 3.8), sharey=True, layout="constrained")
for panel, (name, fit) in zip(panels, fits.items(), strict=True):
    simulated = fit.posterior_predictive["caught"].values.reshape(-1, len(caught))
    frequencies = np.array([(simulated == count).sum(axis=1) for count in counts])
    low, middle, high = np.quantile(frequencies, [0.05, 0.5, 0.95], axis=1)
    panel.bar(counts, [(caught == count).sum() for count in counts], color="0.8", label="observed")
    panel.errorbar(counts, middle, [middle - low, high - middle], fmt="o", label="predicted, 90% interval")
    panel.set(title=f"{name} (rank {list(ranking.index).index(name) + 1})", xlabel="fish caught")
panels[0].set_ylabel("visits")
panels[0].legend()
figure.savefig(folder / "count_models.png")
print(f"Plots are in {folder}")
