"""How much of a drug should a patient take? A population model, fitted to blood samples at irregular times.

python examples/pharmacokinetics.py [FOLDER]     (plots go to FOLDER, by default ./plots)
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppl_logp as pm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "plots")
folder.mkdir(parents=True, exist_ok=True)

# Sixteen patients take up to four tablets, 12 hours apart. The simulation adds up each tablet's closed form.
rng, patients = np.random.default_rng(3), 16
truth = {"absorption": 1.0, "clearance": 3.0, "volume": 35.0, "sigma": 0.1}
tablets = pd.DataFrame(
    [
        (k, 12.0 * n, 200.0 + 100 * (k % 2))
        for k in range(patients)
        for n in range(4)
        if not n or rng.random() > 0.15
    ],
    columns=["patient", "hour", "mg"],
)
samples = pd.DataFrame(
    [
        (k, hour)
        for k in range(patients)
        for hour in [*rng.uniform(0.3, 4, 2), *rng.uniform(4, 60, rng.integers(4, 9))]
    ],
    columns=["patient", "hour"],
)
own = np.array(list(truth.values())[:3]) * rng.lognormal(0, 0.25, (patients, 3))
pairs = samples.reset_index().merge(tablets, on="patient", suffixes=("", "_taken"))
(ka, cl, v), since = own[pairs["patient"]].T, (pairs["hour"] - pairs["hour_taken"]).clip(lower=0)
curves = pairs["mg"] * ka / (ka * v - cl) * (np.exp(-cl / v * since) - np.exp(-ka * since))
samples["level"] = rng.lognormal(np.log(curves.groupby(pairs["index"]).sum()), truth["sigma"])


def kinetics(y, t, p):
    gut, blood = y
    return [-p["absorption"] * gut, p["absorption"] * gut - p["clearance"] / p["volume"] * blood]


with pm.Model(coords={"patient": range(patients)}) as model:
    hour, patient = pm.Data("hour", samples["hour"]), pm.Data("whose", samples["patient"])
    theta = {}
    for name, guess in {"absorption": 1.5, "clearance": 4, "volume": 40}.items():
        typical, spread = pm.LogNormal(name, np.log(guess), 0.5), pm.HalfNormal(f"{name}_spread", 0.3)
        theta[name] = typical * pm.math.exp(spread * pm.Normal(f"{name}_z", dims="patient"))
    doses = pm.ode.Doses(tablets["hour"], tablets["mg"], subject=tablets["patient"])
    amounts = pm.ode.solve(kinetics, [0, 0], hour, theta, subject=patient, doses=doses)
    level = pm.Deterministic("level", amounts[:, 1] / theta["volume"][patient])
    pm.LogNormal("seen", pm.math.log(level), pm.HalfNormal("sigma", 0.3), observed=samples["level"])
    fit = pm.sample(500, random_seed=1, progressbar=False)

    grid, shown = np.linspace(0, 72, 217), range(6)
    pm.set_data({"hour": np.tile(grid, len(shown)), "whose": np.repeat(shown, len(grid))})
    new = pm.sample_posterior_predictive(fit, var_names=["level"], random_seed=1, progressbar=False)

print(pm.summary(fit, var_names=list(truth)))
levels = new.posterior_predictive["level"].values.reshape(-1, len(shown), len(grid))
for k in shown:
    print(f"Patient {k} peaks above 10 mg/L with probability {(levels[:, k].max(axis=1) > 10).mean():.2f}.")

figure, axes = plt.subplots(2, 3, figsize=(9, 4.5), sharex=True, sharey=True, layout="constrained")
for k, axis in zip(shown, axes.flat, strict=True):
    axis.fill_between(grid, *np.quantile(levels[:, k], [0.05, 0.95], axis=0), alpha=0.5, label="90% interval")
    axis.plot("hour", "level", "k.", data=samples[samples["patient"] == k], label="samples")
    taken = tablets.loc[tablets["patient"] == k, "hour"]
    axis.plot(taken, 0 * taken, "C3^", label="tablets")
    axis.set_title(f"patient {k}", fontsize="medium")
axes[0, 0].legend(fontsize="small")
figure.supxlabel("hour", fontsize="medium")
figure.supylabel("concentration, mg/L", fontsize="medium")
figure.savefig(folder / "pharmacokinetics.png")
print(f"Plots are in {folder}")
