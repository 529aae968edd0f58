"""Models with discrete unknowns, written down as they are."""

from typing import Any

import numpy as np


def change_point(pm: Any, d: Any) -> None:
    year = np.arange(300)
    y = np.random.default_rng(0).poisson(np.where(year < 110, 3.0, 1.8))
    when = pm.DiscreteUniform("when", 0, 299)
    pm.Poisson(
        "y", pm.math.switch(year < when, pm.Exponential("early", 1), pm.Exponential("late", 1)), observed=y
    )


def labelled_mixture(pm: Any, d: Any) -> None:
    rng = np.random.default_rng(0)
    y = rng.normal(np.array([-2.0, 0.5, 3.0])[rng.choice(3, 300, p=[0.3, 0.5, 0.2])], 0.8)
    label = pm.Categorical("label", pm.Dirichlet("weight", np.ones(3)), shape=300)
    centre = pm.Normal("centre", [-2, 0, 2], 2, transform=pm.distributions.transforms.ordered)
    pm.Normal("y", centre[label], pm.HalfNormal("sigma"), observed=y)


def occupancy(pm: Any, d: Any) -> None:
    rng = np.random.default_rng(0)
    forest, wind = rng.normal(size=250), rng.normal(size=(250, 4))
    seen = (rng.logistic(size=250) < 0.3 + forest)[:, None] & (rng.logistic(size=(250, 4)) < -0.5 - wind)
    a, b = pm.Normal("a", 0, 2, shape=2), pm.Normal("b", 0, 2, shape=2)
    present = pm.Bernoulli("present", logit_p=a[0] + a[1] * forest, shape=250, initval=np.ones(250, int))
    pm.Deterministic("occupied", present.sum())
    pm.Bernoulli("seen", present[:, None] * pm.math.sigmoid(b[0] + b[1] * wind), observed=seen.astype(int))


def abundance(pm: Any, d: Any) -> None:
    """An N-mixture, whose latent counts have no upper bound."""
    rng = np.random.default_rng(0)
    counts = rng.binomial(rng.poisson(6, 80)[:, None], 0.5, (80, 5))
    animals = pm.Poisson("animals", pm.Gamma("rate", 2, 0.2), shape=80, initval=counts.max(1) + 1)
    pm.Binomial("counts", animals[:, None], pm.Beta("detection", 2, 2), observed=counts)


def selection(pm: Any, d: Any) -> None:
    """Spike and slab: the 30 indicators cannot be summed out one at a time."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 30))
    y = rng.normal(x[:, :4] @ [1, -0.6, 0.3, 0.2], 1)
    included = pm.Bernoulli("included", pm.Beta("share", 1, 4), shape=30)
    pm.Normal("y", x @ (included * pm.Normal("beta", shape=30)), pm.HalfNormal("sigma"), observed=y)


MODELS = {f.__name__: (f, "") for f in (change_point, labelled_mixture, occupancy, abundance, selection)}
