"""Models with discrete unknowns, written down as they are."""

from typing import Any

import numpy as np
from numpy.random import Generator

Data = dict[str, Any]


def _years(rng: Generator) -> Data:
    return {"y": rng.poisson(np.where(np.arange(300) < 110, 3.0, 1.8))}


def change_point(pm: Any, d: Data) -> None:
    is_early = np.arange(300) < pm.DiscreteUniform("when", 0, 299)
    rate = pm.math.switch(is_early, pm.Exponential("early", 1), pm.Exponential("late", 1))
    pm.Poisson("y", rate, observed=d["y"])


def _three_heaps(rng: Generator) -> Data:
    return {"y": rng.normal(np.array([-2.0, 0.5, 3.0])[rng.choice(3, 300, p=[0.3, 0.5, 0.2])], 0.8)}


def labelled_mixture(pm: Any, d: Data) -> None:
    label = pm.Categorical("label", pm.Dirichlet("weight", np.ones(3)), shape=300)
    centre = pm.Normal("centre", [-2, 0, 2], 2, transform=pm.distributions.transforms.ordered)
    pm.Normal("y", centre[label], pm.HalfNormal("sigma"), observed=d["y"])


def _visits(rng: Generator) -> Data:
    forest, wind = rng.normal(size=250), rng.normal(size=(250, 4))
    seen = (rng.logistic(size=250) < 0.3 + forest)[:, None] & (rng.logistic(size=(250, 4)) < -0.5 - wind)
    return {"forest": forest, "wind": wind, "seen": seen.astype(int)}


def occupancy(pm: Any, d: Data) -> None:
    a, b = pm.Normal("a", 0, 2, shape=2), pm.Normal("b", 0, 2, shape=2)
    present = pm.Bernoulli("present", logit_p=a[0] + a[1] * d["forest"], shape=250, initval=np.ones(250, int))
    pm.Deterministic("occupied", present.sum())
    pm.Bernoulli("seen", present[:, None] * pm.math.sigmoid(b[0] + b[1] * d["wind"]), observed=d["seen"])


def _surveys(rng: Generator) -> Data:
    return {"counts": rng.binomial(rng.poisson(6, 80)[:, None], 0.5, (80, 5))}


def abundance(pm: Any, d: Data) -> None:
    """An N-mixture, whose latent counts have no upper bound."""
    animals = pm.Poisson("animals", pm.Gamma("rate", 2, 0.2), shape=80, initval=d["counts"].max(1) + 1)
    pm.Binomial("counts", animals[:, None], pm.Beta("detection", 2, 2), observed=d["counts"])


def _candidates(rng: Generator) -> Data:
    x = rng.normal(size=(150, 30))
    return {"x": x, "y": rng.normal(x[:, :4] @ [1, -0.6, 0.3, 0.2], 1)}


def selection(pm: Any, d: Data) -> None:
    """Spike and slab: the 30 indicators cannot be summed out one at a time."""
    included = pm.Bernoulli("included", pm.Beta("share", 1, 4), shape=30)
    mean = d["x"] @ (included * pm.Normal("beta", shape=30))
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=d["y"])


MODELS = {f.__name__: (f, "") for f in (change_point, labelled_mixture, occupancy, abundance, selection)}
DATA = {
    "change_point": _years,
    "labelled_mixture": _three_heaps,
    "occupancy": _visits,
    "abundance": _surveys,
    "selection": _candidates,
}
