"""When did a workplace become safer? The year is a discrete unknown, and so are two lost counts.

python examples/change_point.py [FOLDER]     (plots go to FOLDER, by default ./plots)
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppl_logp as pm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "plots")
folder.mkdir(parents=True, exist_ok=True)

truth = {"change": 1978, "before": 4.0, "after": 1.2}
years = np.arange(1950, 2020)
rates = np.where(years < truth["change"], truth["before"], truth["after"])
accidents = pd.Series(np.random.default_rng(5).poisson(rates), years, float)
lost = [1961, 1999]
accidents[lost] = np.nan

with pm.Model(coords={"year": years}) as model:
    change = pm.DiscreteUniform("change", years[0], years[-1])
    before, after = pm.Exponential("before", 0.5), pm.Exponential("after", 0.5)
    rate = pm.Deterministic("rate", pm.math.switch(years < change, before, after), dims="year")
    pm.Poisson("accidents", rate, observed=accidents, dims="year")
    prior = pm.sample_prior_predictive(200, random_seed=1).prior
    idata = pm.sample(random_seed=1, progressbar=False)

posterior = idata.posterior
chances = posterior["change"].to_series().value_counts(normalize=True)
filled = posterior["accidents"].sel(year=lost).mean(("chain", "draw"))
print(f"Before the data, the rate is under {prior['rate'].quantile(0.9):.1f} with probability 0.9.")
print(f"The change came in {chances.idxmax()}, with probability {chances.max():.2f}.")
print(f"The lost counts were about {filled.values.round(1)}.")

figure, (above, below) = plt.subplots(2, sharex=True, height_ratios=[3, 1], layout="constrained")
band = posterior["rate"].quantile([0.05, 0.95], ("chain", "draw"))
above.fill_between(years, *band.values, alpha=0.4, label="rate, 90% interval")
above.plot(years, accidents, "k.", label="counts")
above.plot(lost, filled, "C3x", label="lost counts, imputed")
above.set(ylabel="accidents")
above.legend()
below.bar(chances.index, chances)
below.set(xlabel="year", ylabel="chance of\nthe change")
figure.savefig(folder / "change_point.png")
print(f"Plots are in {folder}")
