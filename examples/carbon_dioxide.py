"""Weekly carbon dioxide at Mauna Loa as a sum of exact Gaussian processes, with a forecast of six years.

python examples/carbon_dioxide.py [FOLDER]     (plots go to FOLDER, by default ./plots)

The data are Keeling and Whorf's (2004), and in the public domain: see data/README.md.
"""

import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppl_logp as ppl
from ppl_logp import gp

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "plots")
folder.mkdir(parents=True, exist_ok=True)

# ---- The data: 44 years with some gaps, of which the last six are held back.
weeks = pd.read_csv(Path(__file__).parent / "data" / "mauna_loa.csv", dtype={"date": str})
dates = pd.to_datetime(weeks["date"], format="%Y%m%d")
weeks["year"] = 1970 + (dates - pd.Timestamp("1970")) / pd.Timedelta(days=365.2425)
past, future = weeks[weeks["year"] < 1996], weeks[weeks["year"] >= 1996][::2]
years = np.linspace(1958, 2002, 177)


def powers(X):
    return np.vander((X[:, 0] - 1980) / 10, 3, increasing=True)


def waves(X):
    return np.column_stack([wave(2 * np.pi * k * X[:, 0]) for k in (1, 2, 3) for wave in (np.sin, np.cos)])


def matern(name, kind, amplitude, years):
    size = ppl.LogNormal(f"{name}_ppm", np.log(amplitude), 0.5)
    return size**2 * kind(1, ls=ppl.LogNormal(f"{name}_years", np.log(years), 0.5))


# ---- Fit. Matérn kernels on one input take linear time, so all 1,971 weeks go in as they are.
with ppl.Model() as model:
    season, curve = ppl.Normal("season", 0, 3, shape=6), ppl.Normal("curve", [340, 0, 0], [20, 20, 5])
    trend = gp.Marginal(
        mean_func=lambda X: powers(X) @ curve, cov_func=matern("trend", gp.cov.Matern52, 2, 10)
    )
    swings = gp.Marginal(cov_func=matern("swings", gp.cov.Matern12, 1, 1))
    whole = trend + swings + gp.Marginal(mean_func=lambda X: waves(X) @ season)
    whole.marginal_likelihood("co2", X=past["year"], y=past["co2"], sigma=ppl.HalfNormal("noise", 0.5))
    fit = ppl.sample(500, chains=2, target_accept=0.9, random_seed=1)
print(az.summary(fit, var_names=["~season"]))

# ---- Predict new observations, and two parts of the sum, for every fourth draw.
with model:
    whole.conditional("forecast", future["year"], pred_noise=True)
    trend.conditional("trend", years, given={"gp": whole})
    swings.conditional("swings", years, given={"gp": whole})
    draws = ppl.sample_posterior_predictive(
        fit.isel(draw=slice(None, None, 4)), var_names=["forecast", "trend", "swings"], random_seed=1
    ).posterior_predictive

low, high = draws["forecast"].quantile([0.05, 0.95], ("chain", "draw")).values
coverage = future["co2"].between(low, high).mean()
print(f"The 90% band holds {coverage:.0%} of the weeks held back.")

figure, panels = plt.subplots(3, figsize=(9, 7), layout="constrained", height_ratios=[2, 1, 1])
gp.util.plot_gp_dist(panels[0], draws["forecast"], future["year"], plot_samples=False)
panels[0].plot(past["year"], past["co2"], "k.", markersize=1, label="observed")
panels[0].plot(future["year"], future["co2"], "b.", markersize=2, label="held back")
panels[0].set(ylabel="ppm", title="Carbon dioxide at Mauna Loa (Keeling and Whorf), and a forecast from 1996")
panels[0].legend(markerscale=4)
growth = np.diff(draws["trend"], axis=-1) / np.diff(years)
gp.util.plot_gp_dist(panels[1], growth, (years[1:] + years[:-1]) / 2, plot_samples=False, palette="Blues")
panels[1].set(ylabel="ppm a year", title="The trend's growth")
gp.util.plot_gp_dist(panels[2], draws["swings"], years, plot_samples=False, palette="Greens")
panels[2].set(ylabel="ppm", title="Swings from year to year")
figure.savefig(folder / "carbon_dioxide.png", dpi=90)
print(f"Plots are in {folder}")
