"""More posteriors, written in other styles, which show whether gains on the ten are general."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt


def radon_correlated(pm: Any, d: dict[str, Any]) -> None:
    """Correlated intercepts and slopes, by county."""
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2.0, sd_dist=pm.Exponential.dist(2.0, shape=2))
    z = pm.Normal("z", 0, 1, shape=(2, d["J"]))
    effects = (pm.Normal("mean", 0, 5, shape=2) + pt.dot(chol, z).T)[d["county_idx"] - 1]
    mu = effects[:, 0] + effects[:, 1] * d["floor_measure"] + pm.Normal("uranium", 0, 2) * d["log_uppm"]
    pm.Normal("y", mu, pm.Exponential("sigma", 1), observed=d["log_radon"])


def kidiq(pm: Any, d: dict[str, Any]) -> None:
    """Raw predictors and their product, which are nearly collinear."""
    beta, school, iq = pm.Flat("beta", shape=4), d["mom_hs"], d["mom_iq"]
    mu = beta[0] + beta[1] * school + beta[2] * iq + beta[3] * school * iq
    pm.Normal("y", mu, pm.HalfCauchy("sigma", 2.5), observed=d["kid_score"])


def mesquite(pm: Any, d: dict[str, Any]) -> None:
    sizes = [np.log(d[name]) for name in ("diam1", "diam2", "canopy_height", "total_height", "density")]
    x = np.column_stack([np.ones(d["N"]), *sizes, d["group"]])
    pm.LogNormal("y", (x * pm.Flat("beta", shape=7)).sum(1), pm.HalfFlat("sigma"), observed=d["weight"])


def sat(pm: Any, d: dict[str, Any]) -> None:
    """Item response theory in long form, with a probability in place of a logit."""
    ability = pm.Normal("ability", 0, 1, shape=d["J"])
    slope = pm.LogNormal("slope", 0.5, 1, shape=d["I"])
    difficulty = pm.Normal("difficulty", 0, 3, shape=d["I"])
    item, person = d["ii"] - 1, d["jj"] - 1
    pm.Bernoulli("y", p=pm.math.invlogit(slope[item] * ability[person] - difficulty[item]), observed=d["y"])


def surgical(pm: Any, d: dict[str, Any]) -> None:
    """A centred hierarchy, given by its precision."""
    b = pm.Normal("b", pm.Normal("mu", 0, 10), tau=pm.Gamma("precision", 1, 0.1), shape=d["N"])
    pm.Binomial("deaths", n=d["n"], p=pm.Deterministic("p", pm.math.sigmoid(b)), observed=d["r"])


def dugongs(pm: Any, d: dict[str, Any]) -> None:
    """A growth curve."""
    alpha, beta = pm.Normal("alpha", 0, 10), pm.Normal("beta", 0, 10)
    length = alpha - beta * pm.Uniform("rate", 0.5, 1) ** d["x"]
    pm.StudentT("y", nu=6, mu=length, sigma=pm.HalfNormal("sigma", 1), observed=d["Y"])


def ovarian(pm: Any, d: dict[str, Any]) -> None:
    """Logistic regression on 1,536 genes and 54 patients, with a regularised horseshoe prior."""
    overall = pm.HalfStudentT("tau", nu=d["nu_global"], sigma=2 * d["scale_global"])
    local = pm.HalfStudentT("local", nu=d["nu_local"], sigma=1, shape=d["d"])
    slab = d["slab_scale"] ** 2 * pm.InverseGamma("slab", d["slab_df"] / 2, d["slab_df"] / 2)
    beta = (
        pm.Normal("z", 0, 1, shape=d["d"])
        * overall
        * pt.sqrt(slab * local**2 / (slab + (overall * local) ** 2))
    )
    pm.Bernoulli("y", logit_p=pm.Normal("intercept", 0, d["scale_icept"]) + d["x"] @ beta, observed=d["y"])


def pilots(pm: Any, d: dict[str, Any]) -> None:
    """Crossed effects that sum to zero."""
    mu = pm.Normal("mu", 0, 1)
    for name, count in (("group", d["n_groups"]), ("scenario", d["n_scenarios"])):
        effect = pm.HalfNormal(f"{name}_scale", 0.5) * pm.ZeroSumNormal(name, shape=count)
        mu = mu + effect[d[f"{name}_id"] - 1]
    pm.Normal("y", mu, pm.HalfNormal("sigma", 0.5), observed=d["y"])


def hidden_markov(pm: Any, d: dict[str, Any]) -> None:
    """The forward algorithm, in a scan."""
    log_moves = pt.log(pt.stack([pm.Dirichlet(f"theta{k}", np.ones(2)) for k in (1, 2)]))
    ordered = pm.distributions.transforms.ordered
    mu = pm.Normal("mu", [3.0, 10.0], 1, transform=ordered, initval=np.array([3.0, 10.0]))
    emissions = pm.logp(pm.Normal.dist(mu, 1), d["y"][:, None])
    forward = pytensor.scan(
        lambda emission, before, moves: pt.logsumexp(before[:, None] + moves, axis=0) + emission,
        sequences=[emissions[1:]],
        outputs_info=[emissions[0]],
        non_sequences=[log_moves],
        return_updates=False,
    )
    pm.Potential("y", pt.logsumexp(forward[-1]))


def lynx_hare(pm: Any, d: dict[str, Any]) -> None:
    """The Lotka-Volterra equations, by fourth-order Runge-Kutta in a scan."""
    centre, steps_a_year = np.array([1.0, 0.05, 1.0, 0.05]), 4
    theta = pm.TruncatedNormal(
        "theta", centre, [0.5, 0.05, 0.5, 0.05], lower=0, initval=[0.6, 0.03, 0.8, 0.03]
    )
    start = pm.LogNormal("z_init", np.log(10), 1, shape=2, initval=d["y_init"].astype(float))
    sigma = pm.LogNormal("sigma", -1, 1, shape=2)

    def step(z: Any, rates: Any) -> Any:
        def change(z: Any) -> Any:
            return pt.stack([rates[0] - rates[1] * z[1], rates[3] * z[0] - rates[2]]) * z / steps_a_year

        first = change(z)
        second = change(z + first / 2)
        third = change(z + second / 2)
        return z + (first + 2 * second + 2 * third + change(z + third)) / 6

    path = pytensor.scan(
        step, outputs_info=[start], non_sequences=[theta], n_steps=d["N"] * steps_a_year, return_updates=False
    )
    pm.LogNormal("y_init", pt.log(start), sigma, observed=d["y_init"])
    pm.LogNormal("y", pt.log(path[steps_a_year - 1 :: steps_a_year]), sigma, observed=d["y"])


def volatility(pm: Any, d: dict[str, Any]) -> None:
    """Stochastic volatility: the log variance is a latent, centred autoregression."""
    persistence, pace = pm.Beta("persistence", 10, 2), pm.HalfNormal("pace", 0.5)
    h = pm.AR("h", persistence, pace, init_dist=pm.Normal.dist(0, 1), ar_order=1, shape=d["T"])
    pm.Normal("y", pm.Normal("mu", 0, 10), pt.exp((pm.Normal("level", 0, 3) + h) / 2), observed=d["y"])


def local_level(pm: Any, d: dict[str, Any]) -> None:
    """A latent walk, as the running sum of standard steps, seen with heavy-tailed noise."""
    level = pm.Normal("start", 0, 2) + pt.cumsum(pm.HalfNormal("pace", 1) * pm.Normal("z", shape=d["T"]))
    pm.StudentT("y", nu=5, mu=level, sigma=pm.Gamma("sigma", 4, 20), observed=d["y"])


MODELS = {
    "radon_correlated": (radon_correlated, "radon_mn-correlated"),
    "kidiq": (kidiq, "kidiq-kidscore_interaction"),
    "mesquite": (mesquite, "mesquite-logmesquite"),
    "sat": (sat, "sat-two_parameters"),
    "surgical": (surgical, "surgical_data-centred"),
    "dugongs": (dugongs, "dugongs_data-robust"),
    "ovarian": (ovarian, "ovarian-horseshoe"),
    "pilots": (pilots, "pilots-zero_sum"),
    "hidden_markov": (hidden_markov, "hmm_example-hmm_example"),
    "lynx_hare": (lynx_hare, "hudson_lynx_hare-lotka_volterra"),
    "volatility": (volatility, "garch-stochastic_volatility"),
    "local_level": (local_level, "arK-local_level"),
}
