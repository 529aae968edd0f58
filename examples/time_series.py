"""Monthly sales as a trend, a season and autocorrelated noise, with a forecast of two years.

python examples/time_series.py [FOLDER]     (plots go to FOLDER, by default ./plots)
"""

import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.signal import lfilter

import ppl_logp as ppl

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "plots")
folder.mkdir(parents=True, exist_ok=True)

# ---- The data: twelve years, of which the last two are held back.
rng = np.random.default_rng(8)
truth = {"start": 50.0, "growth": 2.0, "persistence": 0.7, "shock": 1.5}
months = pd.date_range("2012-01", periods=144, freq="MS")
years = np.arange(len(months)) / 12
waves = np.column_stack([wave(2 * np.pi * k * years) for k in (1, 2) for wave in (np.sin, np.cos)])
noise = lfilter([1], [1, -truth["persistence"]], rng.normal(0, truth["shock"], len(months)))
sales = pd.Series(truth["start"] + truth["growth"] * years + waves @ [4, -2, 1.5, 0] + noise, months)
past, future = slice(None, 120), slice(120, None)


def baseline(rows):
    """The trend and the season. Both models declare these, so the second finds its draws by name."""
    trend = ppl.Normal("start", 50, 20) + ppl.Normal("growth", 0, 5) * years[rows]
    season = ppl.math.dot(waves[rows], ppl.Normal("season", 0, 5, shape=4))
    return ppl.Deterministic("baseline", trend + season, dims="month")


# ---- Fit. Each month's departure from the baseline carries over into the next.
with ppl.Model(coords={"month": months[past]}) as model:
    mean = baseline(past)
    persistence, shock = ppl.Uniform("persistence", -1, 1), ppl.HalfNormal("shock", 5)
    departure = sales.iloc[past] - mean
    ppl.Deterministic("last_departure", departure[-1])
    ppl.Normal("sales", mean[1:] + persistence * departure[:-1], shock, observed=sales.iloc[past][1:])
    fit = ppl.sample(random_seed=1)
print(az.summary(fit, var_names=list(truth)).assign(true=list(truth.values())))

# ---- Forecast with a second model, whose autoregression starts where each draw's history ended.
with ppl.Model(coords={"month": months[future]}):
    persistence, shock = ppl.Uniform("persistence", -1, 1), ppl.HalfNormal("shock", 5)
    first = ppl.Normal.dist(persistence * ppl.Flat("last_departure"), shock, shape=1)
    departure = ppl.AR("departure", rho=persistence[None], sigma=shock, init_dist=first, dims="month")
    ppl.Deterministic("forecast", baseline(future) + departure, dims="month")
    forecast = ppl.sample_posterior_predictive(
        fit, var_names="forecast", sample_vars="departure", predictions=True, random_seed=1
    ).predictions["forecast"]

low, middle, high = forecast.quantile([0.05, 0.5, 0.95], ("chain", "draw")).values
print(f"The 90% band holds {sales.iloc[future].between(low, high).sum()} of the 24 months held back.")

figure, panel = plt.subplots(figsize=(10, 4), layout="constrained")
panel.plot(sales.iloc[past], "k.", label="observed")
panel.plot(months[past], fit.posterior["baseline"].mean(("chain", "draw")), color="0.5", label="baseline")
panel.fill_between(months[future], low, high, alpha=0.25, label="forecast, 90% band")
panel.plot(months[future], middle, label="forecast, median")
panel.plot(sales.iloc[future], "o", color="k", fillstyle="none", markersize=4, label="held back")
panel.set(ylabel="sales", title="Monthly sales and a two-year forecast")
panel.legend()
figure.savefig(folder / "sales_forecast.png")
print(f"Plots are in {folder}")
