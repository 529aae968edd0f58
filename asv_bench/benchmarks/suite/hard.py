"""Posteriors that are hard for plain NUTS, written with no thought for the sampler."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.random import Generator

Data = dict[str, Any]


def _amplitude_and_length(pm: Any) -> tuple[Any, Any]:
    return pm.HalfNormal("eta", 2) ** 2, pm.InverseGamma("ell", 3, 3)


def _waving_counts(rng: Generator) -> Data:
    x = rng.uniform(-5, 5, 800)
    y = rng.negative_binomial(5, 5 / (5 + np.exp(1.5 + np.sin(x))))
    frequency = np.pi * np.arange(1, 31) / 15
    return {"frequency": frequency, "basis": np.sin(frequency * (x[:, None] + 7.5)) / np.sqrt(7.5), "y": y}


def basis_counts(pm: Any, d: Data) -> None:
    """A Hilbert-space GP, by hand, under a negative binomial."""
    variance, ell = _amplitude_and_length(pm)
    scale = pt.sqrt(variance * np.sqrt(2 * np.pi) * ell) * pt.exp(-0.25 * (ell * d["frequency"]) ** 2)
    log_mean = pm.Normal("level", 0, 3) + d["basis"] @ (scale * pm.Normal("z", shape=30))
    pm.NegativeBinomial("y", mu=pt.exp(log_mean), alpha=pm.Exponential("alpha", 0.1), observed=d["y"])


def _counts_on_a_line(rng: Generator) -> Data:
    x = np.linspace(0, 10, 50)
    return {"x": x, "y": rng.poisson(np.exp(2 + np.sin(x)))}


def field_counts(pm: Any, d: Data) -> None:
    """A latent Matérn GP, by hand, under a Poisson."""
    variance, ell = _amplitude_and_length(pm)
    r = np.sqrt(5) * np.abs(d["x"][:, None] - d["x"]) / ell
    factor = pt.linalg.cholesky(variance * (1 + r + r**2 / 3) * pt.exp(-r) + 1e-6 * np.eye(50))
    pm.Poisson("y", pt.exp(pm.Normal("level", 0, 3) + factor @ pm.Normal("z", shape=50)), observed=d["y"])


def disease_map(pm: Any, d: Data) -> None:
    """BYM2 on 1,921 census tracts."""
    one, other = d["node1"] - 1, d["node2"] - 1
    neighbours = np.zeros((d["N"], d["N"]), int)
    neighbours[one, other] = neighbours[other, one] = 1
    share = pm.Beta("share", 0.5, 0.5)
    smooth, rough = pm.ICAR("smooth", W=neighbours), pm.Normal("rough", shape=d["N"])
    effect = pt.sqrt(share / d["scaling_factor"]) * smooth + pt.sqrt(1 - share) * rough
    pm.Poisson("y", d["E"] * pt.exp(pm.Normal("level") + pm.HalfNormal("sigma") * effect), observed=d["y"])


def _months(rng: Generator, n: int = 240) -> Data:
    trend = np.cumsum(rng.normal(0, 0.01, n).cumsum() + rng.normal(0, 0.1, n))
    return {"y": trend + np.sin(np.arange(n) % 12 / 2) + rng.normal(0, 0.3, n)}


def trend_and_season(pm: Any, d: Data) -> None:
    """A local linear trend and a drifting monthly pattern, as sums of shocks."""
    y, n = d["y"], len(d["y"])
    scale = pm.HalfNormal("scale", [0.05, 0.3, 0.1, 1.0], shape=4)
    slope = pm.Normal("first_slope", 0, 0.1) + scale[0] * pm.Normal("slope_shock", shape=n).cumsum()
    level = pm.Normal("first_level", 0, 5) + (slope + scale[1] * pm.Normal("level_shock", shape=n)).cumsum()
    drift = scale[2] * pm.Normal("season_shock", shape=(n // 12, 12)).cumsum(axis=0)
    pm.Normal("y", level + (pm.ZeroSumNormal("season", shape=12) + drift).ravel(), scale[3], observed=y)


def _widening_wave(rng: Generator) -> Data:
    x = rng.uniform(0, 1, 300)
    return {"x": x, "y": rng.normal(np.sin(9 * x) * (x > 0.2), 0.05 + 0.4 * x**2)}


def smooth_terms(pm: Any, d: Data) -> None:
    """Penalised splines for a mean and for a log scale."""
    x, y = d["x"], d["y"]

    def smooth(name: str, size: int) -> Any:
        knots = np.linspace(0, 1, size)
        basis = np.maximum(0, 1 - np.abs(x[:, None] - knots) * (size - 1))
        bends = pm.HalfNormal(f"{name}_scale", 1) * pm.Normal(f"{name}_bends", shape=size)
        return pm.Normal(f"{name}_level", 0, 2) + basis @ bends.cumsum().cumsum()

    pm.Normal("y", smooth("mean", 30), pt.exp(smooth("spread", 12)), observed=y)


def _groups(rng: Generator) -> Data:
    group, x = np.repeat(np.arange(60), 25), rng.normal(size=(1500, 6))
    y = rng.normal((x * (0.5 + rng.normal(size=(60, 6)) * [1, 0.5, 0, 0, 0, 0])[group]).sum(1), 1)
    return {"group": group, "x": x, "y": y}


def null_slopes(pm: Any, d: Data) -> None:
    """Six correlated effects for each group, of which four are really absent."""
    factor, _, _ = pm.LKJCholeskyCov(
        "cov", n=6, eta=2, sd_dist=pm.Exponential.dist(1.0), store_in_trace=False
    )
    effects = pm.Normal("mean", shape=6) + pm.Normal("z", shape=(60, 6)) @ factor.T
    pm.Normal("y", (d["x"] * effects[d["group"]]).sum(1), pm.HalfNormal("sigma"), observed=d["y"])


def _wide_table(rng: Generator) -> Data:
    x = rng.normal(size=(100, 400))
    return {"x": x, "y": rng.normal(x[:, :6] @ [3, -2, 2, 1.5, -1, 1], 1)}


def sparse_regression(pm: Any, d: Data) -> None:
    """A regularised horseshoe on 400 predictors and 100 rows."""
    sigma, slab = pm.HalfNormal("sigma", 2), pm.InverseGamma("slab", 2, 8)
    scale = pm.HalfCauchy("overall", 0.002) * sigma * pm.HalfCauchy("local", 1, shape=400)
    beta = pm.Normal("z", shape=400) * scale * pt.sqrt(slab / (slab + scale**2))
    pm.Normal("y", d["x"] @ beta, sigma, observed=d["y"])


def _surface(rng: Generator) -> Data:
    x = rng.uniform(0, 5, (200, 2))
    return {"x": x, "y": rng.normal(np.sin(x[:, 0]) * np.cos(x[:, 1]), 0.2)}


def gp_surface(pm: Any, d: Data) -> None:
    variance, ell = _amplitude_and_length(pm)
    process = pm.gp.Marginal(cov_func=variance * pm.gp.cov.ExpQuad(2, ell))
    process.marginal_likelihood("y", X=d["x"], y=d["y"], sigma=pm.HalfNormal("sigma"))


def _two_waves(rng: Generator) -> Data:
    x = rng.uniform(0, 200, 2000)
    return {"x": x, "y": rng.normal(np.sin(x / 10) + 0.3 * np.sin(x), 0.2)}


def gp_long_series(pm: Any, d: Data) -> None:
    """Too slow for a peer's whole fit: compare gradients."""
    variance, ell = _amplitude_and_length(pm)
    cov = variance * pm.gp.cov.Matern52(1, 10 * ell) + pm.HalfNormal("fast") ** 2 * pm.gp.cov.Matern32(1, ell)
    process = pm.gp.Marginal(cov_func=cov)
    process.marginal_likelihood("y", X=d["x"][:, None], y=d["y"], sigma=pm.HalfNormal("sigma"))


def _successes(rng: Generator) -> Data:
    x = np.sort(rng.uniform(0, 10, 120))
    return {"x": x, "y": rng.binomial(10, 1 / (1 + np.exp(-2 * np.sin(x))))}


def gp_classifier(pm: Any, d: Data) -> None:
    variance, ell = _amplitude_and_length(pm)
    f = pm.gp.Latent(cov_func=variance * pm.gp.cov.Matern52(1, ell)).prior("f", X=d["x"][:, None])
    pm.Binomial("y", n=10, logit_p=f, observed=d["y"])


_SIMULATED = (basis_counts, field_counts, trend_and_season, smooth_terms, null_slopes, sparse_regression)
MODELS = {f.__name__: (f, "") for f in _SIMULATED} | {
    "disease_map": (disease_map, "traffic_accident_nyc-bym2")
}
PROCESSES = {f.__name__: (f, "") for f in (gp_surface, gp_long_series, gp_classifier)}
DATA = {
    "basis_counts": _waving_counts,
    "field_counts": _counts_on_a_line,
    "trend_and_season": _months,
    "smooth_terms": _widening_wave,
    "null_slopes": _groups,
    "sparse_regression": _wide_table,
    "gp_surface": _surface,
    "gp_long_series": _two_waves,
    "gp_classifier": _successes,
}
