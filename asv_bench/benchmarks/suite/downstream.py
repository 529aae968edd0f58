"""Real `pymc.Model` objects, as Bambi, pymc-marketing and `pymc.gp` build them, on simulated data."""

from typing import Any

import numpy as np
import pandas as pd

__all__ = ["BAMBI", "DATA", "MODELS", "NEEDS", "build"]


def _bambi(formula: str, frame: pd.DataFrame, **options: Any) -> Any:
    import bambi

    model = bambi.Model(formula, frame, **options)
    model.build()
    return model


def bambi_slopes(rng: np.random.Generator) -> Any:
    subject, days = np.divmod(np.arange(600), 10)
    level, slope = rng.normal(250, 25, 60), rng.normal(10, 6, 60)
    reaction = rng.normal(level[subject] + slope[subject] * days, 25)
    frame = pd.DataFrame({"reaction": reaction, "days": days, "subject": subject.astype(str)})
    return _bambi("reaction ~ days + (days | subject)", frame)


def bambi_crossed(rng: np.random.Generator) -> Any:
    person, item, x = rng.integers(150, size=6000), rng.integers(40, size=6000), rng.normal(size=6000)
    logit = 0.5 * x + rng.normal(0, 1, 150)[person] + rng.normal(0, 0.7, 40)[item]
    right = (rng.logistic(size=6000) < logit).astype(int)
    frame = pd.DataFrame({"right": right, "x": x, "person": person.astype(str), "item": item.astype(str)})
    return _bambi("right ~ x + (1 | person) + (1 | item)", frame, family="bernoulli")


def bambi_smooth(rng: np.random.Generator) -> Any:
    x, z = rng.uniform(0, 10, (2, 800))
    count = rng.negative_binomial(5, 5 / (5 + np.exp(1.5 + np.sin(x) + 0.1 * z)))
    frame = pd.DataFrame({"count": count, "x": x, "z": z})
    return _bambi("count ~ hsgp(x, m=20, c=1.5) + bs(z, df=5)", frame, family="negativebinomial")


def marketing_mix(rng: np.random.Generator) -> Any:
    from pymc_marketing.mmm import MMM, GeometricAdstock, LogisticSaturation
    from scipy.signal import lfilter

    channels = ["tv", "radio", "search", "social"]
    frame = pd.DataFrame(rng.gamma(1.0, 0.3, (156, 4)), columns=channels)
    carried = lfilter([0.6], [1, -0.4], frame.to_numpy(), axis=0)
    sales = 3 + np.tanh(2 * carried) @ [2, 1, 1.5, 0.5] + 0.4 * np.sin(np.arange(156) * 2 * np.pi / 52.18)
    frame["date"] = pd.date_range("2021-01-04", periods=156, freq="W-MON")
    mix = MMM(
        date_column="date",
        channel_columns=channels,
        target_column="y",
        adstock=GeometricAdstock(l_max=8),
        saturation=LogisticSaturation(),
        yearly_seasonality=2,
    )
    mix.build_model(frame, pd.Series(rng.normal(sales, 0.25), name="y"))
    return mix.model


def _noisy_wave(rng: np.random.Generator) -> dict[str, Any]:
    x = np.sort(rng.uniform(0, 10, 150))
    return {"x": x, "y": rng.normal(np.sin(x), 0.3)}


def gp_marginal(rng: np.random.Generator) -> Any:
    import pymc as pm

    d = _noisy_wave(rng)
    with pm.Model() as model:
        cov = pm.HalfNormal("eta", 2) ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("ell", 2, 1))
        process = pm.gp.Marginal(cov_func=cov)
        process.marginal_likelihood("y", X=d["x"][:, None], y=d["y"], sigma=pm.HalfNormal("sigma", 1))
    return model


BAMBI = {f.__name__: f for f in (bambi_slopes, bambi_crossed, bambi_smooth)}
"""These give Bambi's own model, which holds PyMC's."""
MODELS = BAMBI | {f.__name__: f for f in (marketing_mix, gp_marginal)}
DATA = {"gp_marginal": _noisy_wave}
NEEDS = dict.fromkeys(BAMBI, ("bambi",)) | {"marketing_mix": ("pymc_marketing",), "gp_marginal": ("pymc",)}


def build(name: str) -> Any:
    model = MODELS[name](np.random.default_rng(0))
    return model.backend.model if name in BAMBI else model
