"""Crop yields on twelve farms: from a messy data frame to predictions for a farm not seen before.

python examples/hierarchical_regression.py [FOLDER]     (plots go to FOLDER, by default ./plots)
"""

import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppl_logp as ppl

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "plots")
folder.mkdir(parents=True, exist_ok=True)

# ---- The data. Farms differ in size, and a few harvests were never weighed.
rng = np.random.default_rng(3)
truth = {"mean_yield": 6.0, "farm_sd": 0.8, "per_100mm": 0.9, "noise": 0.5}
farms = [f"farm {letter}" for letter in "ABCDEFGHIJKL"]
farm_level = pd.Series(rng.normal(truth["mean_yield"], truth["farm_sd"], len(farms)), farms)
data = pd.DataFrame({"farm": pd.Categorical(np.repeat(farms, [2, 3, 4, 6, 8, 10, 12, 15, 20, 25, 30, 45]))})
data["rain_mm"] = rng.uniform(300, 700, len(data))
expected = farm_level[data["farm"]].to_numpy() + truth["per_100mm"] * (data["rain_mm"] - 500) / 100
data["tonnes"] = pd.array(rng.normal(expected, truth["noise"]), dtype="Float64")
data.loc[[20, 90, 150], "tonnes"] = pd.NA

# ---- The model. Missing responses are imputed, with a warning that says so.
with ppl.Model(coords={"farm": data["farm"].cat.categories, "field": data.index}) as model:
    farm = ppl.Data("farm_code", data["farm"].cat.codes, dims="field")
    rain = ppl.Data("rain_mm", data["rain_mm"], dims="field")
    level = ppl.Normal("level", ppl.Normal("mean_yield", 5, 3), ppl.HalfNormal("farm_sd", 2), dims="farm")
    mean = level[farm] + ppl.Normal("per_100mm", 0, 1) * (rain - 500) / 100
    ppl.Normal("tonnes", mean, ppl.HalfNormal("noise", 1), observed=data["tonnes"], dims="field")
print(model)

# ---- Check the priors, fit, and check the fit.
with model:
    prior = ppl.sample_prior_predictive(1000, random_seed=1)
    fit = ppl.sample(random_seed=1)
    ppl.sample_posterior_predictive(fit, extend_inferencedata=True, random_seed=1)
print(az.summary(fit, var_names=list(truth)).assign(true=list(truth.values())))
print(f"These twelve farms happen to have a standard deviation of {farm_level.std():.2f}.")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
bins = np.linspace(-5, 15, 61)
left.hist(data["tonnes"].dropna(), bins, density=True, color="0.8", label="observed")
for label, draws in (("prior", prior.prior_predictive), ("posterior", fit.posterior_predictive)):
    left.hist(
        draws["tonnes"].values.ravel(), bins, density=True, histtype="step", label=f"{label} predictive"
    )
left.set(xlabel="tonnes per hectare", ylabel="density", title="Predictive checks")
left.legend()

low, middle, high = fit.posterior["level"].quantile([0.05, 0.5, 0.95], ("chain", "draw")).values
rows = [f"{name} (n={count})" for name, count in data["farm"].value_counts(sort=False).items()]
right.errorbar(middle, rows, xerr=[middle - low, high - middle], fmt="o", label="median, 90% interval")
right.plot(farm_level, rows, "kx", label="true", zorder=3)
right.set(xlabel="tonnes per hectare at 500 mm", title="Small farms are less certain")
right.legend()
figure.savefig(folder / "farm_fit.png")

# ---- Predict on new rows. Known farms keep their posterior; a new label is drawn from the population.
grid = np.linspace(250, 750, 21)
with model:
    ppl.set_data(
        {"farm_code": np.repeat([farms.index("farm L"), len(farms)], len(grid)), "rain_mm": np.tile(grid, 2)},
        coords={"farm": [*farms, "new farm"], "field": range(2 * len(grid))},
    )
    new = ppl.sample_posterior_predictive(fit, predictions=True, random_seed=1).predictions

bands = new["tonnes"].quantile([0.05, 0.5, 0.95], ("chain", "draw")).values.reshape(3, 2, -1)
figure, panels = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for panel, name, (low, middle, high) in zip(
    panels, ["farm L", "new farm"], bands.swapaxes(0, 1), strict=True
):
    seen = data[data["farm"] == name].dropna()
    panel.fill_between(grid, low, high, alpha=0.25, label="90% of harvests")
    panel.plot(grid, middle, label="median")
    panel.plot(seen["rain_mm"], seen["tonnes"], "k.", label="observed")
    panel.set(title=name, xlabel="rain, mm")
panels[0].set_ylabel("tonnes per hectare")
panels[0].legend()
figure.savefig(folder / "farm_predictions.png")
print(f"Plots are in {folder}")
