"""Does a course raise wages, when abler people take it? One model simulates, fits and intervenes.

python examples/causal_effect.py [FOLDER]     (plots go to FOLDER, by default ./plots)
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as pm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "plots")
folder.mkdir(parents=True, exist_ok=True)

# ---- How the world works, with no data yet.
with pm.Model(coords={"person": range(300)}) as world:
    ability = pm.Normal("ability", dims="person")
    course = pm.Bernoulli("course", logit_p=pm.Normal("selection") * ability, dims="person")
    mean = pm.Normal("base", 3, 1) + pm.Normal("reward") * ability + pm.Normal("effect") * course
    pm.Deterministic("expected_wage", mean, dims="person")
    pm.Normal("wage", mean, pm.HalfNormal("noise"), dims="person")

# ---- Fixing the parameters gives a simulator, and so data whose answer is known.
truth = {"selection": 1.5, "base": 3.0, "reward": 0.8, "effect": 0.3, "noise": 0.5}
simulated = pm.sample_prior_predictive(1, model=pm.do(world, truth), random_seed=1).prior
data = {name: simulated[name].values[0, 0] for name in ("ability", "course", "wage")}
naive = data["wage"][data["course"] == 1].mean() - data["wage"][data["course"] == 0].mean()

with pm.observe(world, data) as model:
    idata = pm.sample(random_seed=1, progressbar=False)

# ---- The same people, with everyone on the course and with no one.
wages = []
for takes in (0, 1):
    changed = pm.do(model, {"ability": data["ability"], "course": np.full(300, takes)})
    again = pm.sample_posterior_predictive(idata, changed, var_names=["expected_wage"], random_seed=1)
    wages.append(again.posterior_predictive["expected_wage"].mean("person"))
gain = (wages[1] - wages[0]).values.ravel()
print(f"Its students earn {naive:.2f} more. The course causes {gain.mean():.2f} ± {gain.std():.2f} of that.")

figure, panel = plt.subplots(layout="constrained")
panel.hist(gain, 40, density=True, label="effect of the course")
panel.axvline(truth["effect"], color="k", label="truth")
panel.axvline(naive, color="C3", label="difference between the groups")
panel.set(xlabel="log wage", yticks=[])
panel.legend()
figure.savefig(folder / "causal_effect.png")
print(f"Plots are in {folder}")
