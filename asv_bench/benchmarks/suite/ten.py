"""Ten posteriors from posteriordb. Variables have its names, so that its reference moments line up."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt


def eight_schools(pm: Any, d: dict[str, Any]) -> None:
    mu = pm.Normal("mu", 0, 5)
    tau = pm.HalfCauchy("tau", 5)
    z = pm.Normal("z", 0, 1, shape=8)
    theta = pm.Deterministic("theta", mu + tau * z)
    pm.Normal("y", theta, d["sigma"], observed=d["y"])


def radon(pm: Any, d: dict[str, Any]) -> None:
    county = d["county_idx"] - 1
    effect = {}
    for name in ("alpha", "beta"):
        centre = pm.Normal(f"mu_{name}", 0, 10)
        spread = pm.HalfNormal(f"sigma_{name}", 1)
        effect[name] = centre + spread * pm.Normal(f"{name}_raw", 0, 1, shape=d["J"])
    mu = effect["alpha"][county] + effect["beta"][county] * d["floor_measure"]
    pm.Normal("y", mu, pm.HalfNormal("sigma_y", 1), observed=d["log_radon"])


def diamonds(pm: Any, d: dict[str, Any]) -> None:
    x = d["X"][:, 1:] - d["X"][:, 1:].mean(axis=0)
    b = pm.Normal("b", 0, 1, shape=x.shape[1])
    intercept = pm.StudentT("Intercept", nu=3, mu=8, sigma=10)
    sigma = pm.HalfStudentT("sigma", nu=3, sigma=10)
    pm.Normal("y", intercept + pm.math.dot(x, b), sigma, observed=d["Y"])


def autoregression(pm: Any, d: dict[str, Any]) -> None:
    y, order = d["y"], d["K"]
    lags = np.column_stack([y[order - k : -k] for k in range(1, order + 1)])
    alpha = pm.Normal("alpha", 0, 10)
    beta = pm.Normal("beta", 0, 10, shape=order)
    sigma = pm.HalfCauchy("sigma", 2.5)
    pm.Normal("y", alpha + pm.math.dot(lags, beta), sigma, observed=y[order:])


def wells(pm: Any, d: dict[str, Any]) -> None:
    x = np.column_stack([d["dist"] / 100, d["arsenic"]])
    alpha = pm.Flat("alpha")
    beta = pm.Flat("beta", shape=2)
    pm.Bernoulli("y", logit_p=alpha + pm.math.dot(x, beta), observed=d["switched"])


def election(pm: Any, d: dict[str, Any]) -> None:
    beta = pm.Normal("beta", 0, 100, shape=5)
    eta = beta[0] + beta[1] * d["black"] + beta[2] * d["female"]
    eta = eta + beta[3] * d["v_prev_full"] + beta[4] * d["female"] * d["black"]
    for name, group in zip("abcde", ("age", "edu", "age_edu", "state", "region_full"), strict=True):
        sigma = pm.Uniform(f"sigma_{name}", 0, 100)
        eta = eta + pm.Normal(name, 0, sigma, shape=d[f"n_{group}"])[d[group] - 1]
    pm.Bernoulli("y", logit_p=eta, observed=d["y"])


def item_response(pm: Any, d: dict[str, Any]) -> None:
    theta = pm.Normal("theta", 0, pm.HalfCauchy("sigma_theta", 2), shape=d["J"])
    a = pm.LogNormal("a", 0, pm.HalfCauchy("sigma_a", 2), shape=d["I"])
    b = pm.Normal("b", pm.Normal("mu_b", 0, 5), pm.HalfCauchy("sigma_b", 2), shape=d["I"])
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=d["y"])


def mixture(pm: Any, d: dict[str, Any]) -> None:
    ordered = pm.distributions.transforms.ordered
    mu = pm.Normal("mu", 0, 2, shape=2, transform=ordered, initval=np.array([-1.0, 1.0]))
    sigma = pm.HalfNormal("sigma", 2, shape=2)
    theta = pm.Beta("theta", 5, 5)
    pm.NormalMixture("y", w=pt.stack([theta, 1 - theta]), mu=mu, sigma=sigma, observed=d["y"])


def gaussian_process(pm: Any, d: dict[str, Any]) -> None:
    rho = pm.Gamma("rho", 25, 4)
    alpha = pm.HalfNormal("alpha", 2)
    sigma = pm.HalfNormal("sigma", 1)
    squared_distance = (d["x"][:, None] - d["x"]) ** 2.0
    cov = alpha**2 * pm.math.exp(-0.5 * squared_distance / rho**2) + sigma * np.eye(d["N"])
    pm.MvNormal("y", mu=np.zeros(d["N"]), cov=cov, observed=d["y"])


def garch(pm: Any, d: dict[str, Any]) -> None:
    mu = pm.Flat("mu")
    alpha0 = pm.HalfFlat("alpha0")
    alpha1 = pm.Uniform("alpha1", 0, 1)
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("flat_on_triangle", pm.math.log(1 - alpha1))
    first = pt.constant(np.float64(d["sigma1"]) ** 2, dtype="float64")
    later = pytensor.scan(
        lambda shock, previous, a0, a1, b1: a0 + a1 * shock + b1 * previous,
        sequences=[(d["y"][:-1] - mu) ** 2],
        outputs_info=[first],
        non_sequences=[alpha0, alpha1, beta1],
        return_updates=False,
    )
    pm.Normal("y", mu, pm.math.sqrt(pt.concatenate([first[None], later])), observed=d["y"])


MODELS = {
    "eight_schools": (eight_schools, "eight_schools-eight_schools_noncentered"),
    "radon": (radon, "radon_all-radon_variable_intercept_slope_noncentered"),
    "diamonds": (diamonds, "diamonds-diamonds"),
    "autoregression": (autoregression, "arK-arK"),
    "wells": (wells, "wells_data-wells_dist100ars_model"),
    "election": (election, "election88-election88_full"),
    "item_response": (item_response, "irt_2pl-irt_2pl"),
    "mixture": (mixture, "low_dim_gauss_mix-low_dim_gauss_mix"),
    "gaussian_process": (gaussian_process, "gp_pois_regr-gp_regr"),
    "garch": (garch, "garch-garch11"),
}
