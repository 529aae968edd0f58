"""Simulation-based calibration of `ppl.sample`, with its default settings.

    python tools/calibrate.py [--fits 500] [--seed 0] [MODEL ...]

Each fit draws true values and data from the prior, in NumPy alone. If the posterior is right, the true
value's rank among independent draws is uniform. The exit status is 1 if any quantity's ranks are not.
"""

import argparse
import sys
from collections.abc import Callable, Mapping

import numpy as np
from scipy import special, stats

import ppl_logp as ppl

DRAWS, THINNING, BINS = 990, 10, 10
FALSE_ALARM_RATE = 0.001

Values = Mapping[str, np.ndarray]
#: Declares a model on simulated data. Returns the true values, and a measure of their fit to the data,
#: without which a sampler that ignored the data would pass.
Case = Callable[[np.random.Generator], tuple[Values, Callable[[Values], np.ndarray]]]


def regression(rng):
    """Collinear, badly scaled predictors: needs a dense metric."""
    t = np.linspace(9, 11, 20)
    x = np.column_stack([np.ones(20), t, 100 * t + np.cos(5 * t)])
    beta, sigma = rng.normal(0, 2, 3), rng.exponential(1)
    y = rng.normal(x @ beta, sigma)
    ppl.Normal("y", x @ ppl.Normal("beta", 0, 2, shape=3), ppl.Exponential("sigma", 1), observed=y)
    return {"beta": beta, "sigma": sigma}, lambda v: np.square(y - v["beta"] @ x.T).sum(-1)


def centred_schools(rng):
    errors = np.geomspace(0.3, 5, 8)
    mu, tau = rng.normal(0, 5), abs(rng.normal(0, 2))
    theta = rng.normal(mu, tau, 8)
    y = rng.normal(theta, errors)
    effects = ppl.Normal("theta", ppl.Normal("mu", 0, 5), ppl.HalfNormal("tau", 2), shape=8)
    ppl.Normal("y", effects, errors, observed=y)
    return {"mu": mu, "tau": tau, "theta": theta}, lambda v: np.square((y - v["theta"]) / errors).sum(-1)


def crossed_binomial(rng):
    """Two crossed groups, one written non-centred and one centred with a bounded scale."""

    def logits(v):
        rows = np.asarray(v["base"])[..., None] + np.asarray(v["row_sd"])[..., None] * v["z"]
        return rows[..., :, None] + v["column"][..., None, :]

    truth = {"base": rng.normal(), "row_sd": abs(rng.normal()), "z": rng.normal(size=4)}
    truth["column_sd"] = rng.uniform(0, 2)
    truth["column"] = rng.normal(0, truth["column_sd"], 5)
    y = rng.binomial(10, special.expit(logits(truth)))
    rows = ppl.Normal("base") + ppl.HalfNormal("row_sd") * ppl.Normal("z", shape=4)
    columns = ppl.Normal("column", 0, ppl.Uniform("column_sd", 0, 2), shape=5)
    ppl.Binomial("y", 10, logit_p=rows[:, None] + columns, observed=y)
    return truth, lambda v: stats.binom.logpmf(y, 10, special.expit(logits(v))).sum((-2, -1))


def bounded_counts(rng):
    """Skewed posteriors, with a bound that depends on another variable."""
    rate = rng.gamma(2, 2)
    share = rng.uniform(0, ceiling := rng.beta(2, 2))
    y = rng.poisson([rate, rate * share], (3, 2))
    mean, part = ppl.Gamma("rate", 2, 0.5), ppl.Uniform("share", 0, ppl.Beta("ceiling", 2, 2))
    ppl.Poisson("y", ppl.math.stack([mean, mean * part]), observed=y)
    truth = {"rate": rate, "ceiling": ceiling, "share": share}
    return truth, lambda v: np.abs(y[:, 1].mean() - v["rate"] * v["share"])


def process_counts(rng):
    """A latent Matérn process under a Poisson."""
    x = np.linspace(0, 6, 25) ** 1.1
    truth = {"eta": rng.gamma(4, 1 / 4), "ell": rng.gamma(4, 1 / 3), "level": rng.normal(1, 0.5)}
    r = np.sqrt(3) * np.abs(x[:, None] - x) / truth["ell"]
    truth["f"] = rng.multivariate_normal(0 * x, truth["eta"] ** 2 * (1 + r) * np.exp(-r) + 1e-6 * np.eye(25))
    y = rng.poisson(np.exp(truth["level"] + truth["f"]))
    kernel = ppl.Gamma("eta", 4, 4) ** 2 * ppl.gp.cov.Matern32(1, ppl.Gamma("ell", 4, 3))
    f = ppl.gp.Latent(cov_func=kernel).prior("f", X=x)
    ppl.Poisson("y", ppl.math.exp(ppl.Normal("level", 1, 0.5) + f), observed=y)
    return truth, lambda v: stats.poisson.logpmf(y, np.exp(np.expand_dims(v["level"], -1) + v["f"])).sum(-1)


def trend(rng):
    """A local linear trend as sums of shocks, which are integrated out and drawn back."""

    def level(v):
        scale = np.asarray(v["scale"])[..., None]
        return (scale[..., 0, :] * v["bend"].cumsum(-1) + scale[..., 1, :] * v["jump"]).cumsum(-1)

    widths = np.array([0.05, 0.3, 0.5])
    truth = {"scale": abs(rng.normal(0, widths)), "bend": rng.normal(size=20), "jump": rng.normal(size=20)}
    y = rng.normal(level(truth), truth["scale"][2])
    scale, bend, jump = (
        ppl.HalfNormal("scale", widths),
        ppl.Normal("bend", shape=20),
        ppl.Normal("jump", shape=20),
    )
    ppl.Normal("y", (scale[0] * bend.cumsum() + scale[1] * jump).cumsum(), scale[2], observed=y)
    return truth, lambda v: np.square(y - level(v)).sum(-1)


def correlated_slopes(rng):
    """Three centred, correlated effects for each group, under a binomial."""
    x = np.column_stack([np.ones(4), [-1, -1, 1, 1], [-1, 1, -1, 1]])
    # With eta = 2 in three dimensions, a Wishart matrix of six degrees of freedom has the LKJ correlations.
    rows = rng.normal(size=(3, 6))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    truth = {"cov_stds": rng.exponential(0.5, 3), "mean": rng.normal(0, 0.5, 3)}
    factor = truth["cov_stds"][:, None] * np.linalg.cholesky(rows @ rows.T)
    truth |= {
        "cov": factor[np.tril_indices(3)],
        "effects": truth["mean"] + rng.normal(size=(8, 3)) @ factor.T,
    }
    y = rng.binomial(10, special.expit(truth["effects"] @ x.T))
    chol, _, _ = ppl.LKJCholeskyCov("cov", n=3, eta=2, sd_dist=ppl.Exponential.dist(2))
    effects = ppl.MvNormal("effects", ppl.Normal("mean", 0, 0.5, shape=3), chol=chol, shape=(8, 3))
    ppl.Binomial("y", 10, logit_p=effects @ x.T, observed=y)
    return truth, lambda v: stats.binom.logpmf(y, 10, special.expit(v["effects"] @ x.T)).sum((-2, -1))


def hidden_markov(rng):
    """Its states are summed out by the forward algorithm, and drawn back."""
    truth = {"stay": rng.beta(6, 2, 2), "rate": rng.gamma([3, 12], 1 / 2), "z": [int(rng.random() < 0.3)]}
    for _ in range(24):
        truth["z"].append(truth["z"][-1] ^ int(rng.random() > truth["stay"][truth["z"][-1]]))
    truth["z"] = np.array(truth["z"])
    y, stay = rng.poisson(truth["rate"][truth["z"]]), ppl.Beta("stay", 6, 2, shape=2)
    moves = ppl.math.switch(np.eye(2), stay[:, None], 1 - stay[:, None])
    z = ppl.DiscreteMarkovChain("z", P=moves, init_dist=ppl.Bernoulli.dist(0.3), shape=25)
    ppl.Poisson("y", ppl.Gamma("rate", [3, 12], 2)[z], observed=y)
    return truth, lambda v: stats.poisson.logpmf(y, np.take_along_axis(v["rate"], v["z"], -1)).sum(-1)


def selection(rng):
    """Spike and slab, whose indicators get Gibbs updates."""
    x = np.random.default_rng(0).normal(size=(30, 16))
    truth = {"share": rng.beta(2, 4), "beta": rng.normal(size=16), "sigma": rng.gamma(4, 1 / 3)}
    truth["z"] = rng.binomial(1, truth["share"], 16)
    y = rng.normal(x @ (truth["z"] * truth["beta"]), truth["sigma"])
    effects = ppl.Bernoulli("z", ppl.Beta("share", 2, 4), shape=16) * ppl.Normal("beta", shape=16)
    ppl.Normal("y", x @ effects, ppl.Gamma("sigma", 4, 3), observed=y)
    return truth, lambda v: np.square(y - (v["z"] * v["beta"]) @ x.T).sum(-1)


def two_kinds_of_group(rng):
    """Labels that shift a group, which move with the transport map."""
    truth = {"z": rng.binomial(1, 0.4, 8), "gap": rng.gamma(6, 1 / 4), "tau": abs(rng.normal(0, 0.5))}
    truth["theta"] = rng.normal(truth["gap"] * truth["z"], truth["tau"])
    y, means = rng.poisson(np.exp(truth["theta"])), ppl.Gamma("gap", 6, 4) * ppl.Bernoulli("z", 0.4, shape=8)
    ppl.Poisson("y", ppl.math.exp(ppl.Normal("theta", means, ppl.HalfNormal("tau", 0.5))), observed=y)
    return truth, lambda v: stats.poisson.logpmf(y, np.exp(v["theta"])).sum(-1)


CASES: dict[str, Case] = {
    case.__name__: case
    for case in (
        regression,
        centred_schools,
        crossed_binomial,
        bounded_counts,
        process_counts,
        trend,
        correlated_slopes,
        hidden_markov,
        selection,
        two_kinds_of_group,
    )
}


def ranks_of_one_fit(case: Case, rng: np.random.Generator) -> tuple[dict[str, int], int]:
    """Each quantity's rank among the thinned draws, and the fit's divergences."""
    with ppl.Model():
        truth, misfit = case(rng)
        fit = ppl.sample(DRAWS, chains=1, random_seed=rng, quiet=True, compute_convergence_checks=False)
    draws = {name: fit.posterior[name].values[0, ::THINNING] for name in truth}

    def untied(x: np.ndarray) -> np.ndarray:
        return x + rng.random(np.shape(x)) if np.asarray(x).dtype.kind == "i" else x

    below = {name: untied(draws[name]) < untied(value) for name, value in truth.items()}
    below["fit to the data"] = misfit(draws) < misfit(truth)
    ranks = {
        name + (str(list(index)) if index else ""): int(rank)
        for name, flags in below.items()
        for index, rank in np.ndenumerate(flags.sum(axis=0))
    }
    return ranks, int(fit.sample_stats["diverging"].sum())


def uniformity(ranks: np.ndarray) -> float:
    """A p-value against a shift, a wrong width, or any other shape."""
    n_ranks = DRAWS // THINNING + 1
    scores = stats.norm.ppf((np.arange(n_ranks) + 0.5) / n_ranks)
    p_values = [stats.chisquare(np.bincount(ranks * BINS // n_ranks, minlength=BINS)).pvalue]
    for feature in (scores, scores**2):
        z = (feature[ranks].mean() - feature.mean()) / feature.std() * np.sqrt(len(ranks))
        p_values.append(2 * stats.norm.sf(abs(z)))
    return min(1.0, len(p_values) * min(p_values))


def calibrate(name: str, fits: int, seed: int, false_alarm_rate: float) -> bool:
    rng = np.random.default_rng([seed, list(CASES).index(name)])
    ranks, divergences = zip(*(ranks_of_one_fit(CASES[name], rng) for _ in range(fits)), strict=True)
    p_values = {key: uniformity(np.array([fit[key] for fit in ranks])) for key in ranks[0]}
    worst = min(p_values, key=p_values.__getitem__)
    adjusted = min(1.0, len(p_values) * p_values[worst])
    passed = adjusted > false_alarm_rate
    print(
        f"{name}: {'calibrated' if passed else 'NOT CALIBRATED'}. {fits} fits, {len(p_values)} quantities, "
        f"smallest adjusted p-value {adjusted:.2g} ({worst}), "
        f"{sum(divergences) / (fits * DRAWS):.3%} divergent",
        flush=True,
    )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help=f"any of {', '.join(CASES)}; all by default"
    )
    parser.add_argument("--fits", type=int, default=500, help="simulated data sets for each model")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if unknown := set(args.models) - set(CASES):
        parser.error(f"no model is named {', '.join(sorted(unknown))}")
    if args.fits < 5 * BINS:
        parser.error(f"--fits must be at least {5 * BINS}, or the bins are too empty to test")
    names = args.models or list(CASES)
    results = [calibrate(name, args.fits, args.seed, FALSE_ALARM_RATE / len(names)) for name in names]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
