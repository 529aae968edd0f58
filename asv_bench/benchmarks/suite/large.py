"""Three models that memory or dense algebra bounds, for any library with PyMC's API and for NumPyro."""

from typing import Any

import numpy as np

ROWS = {"logistic": 1_000_000, "crossed": 200_000, "process": 2_000}
COLUMNS, LEVELS = 100, (400, 60)

Data = dict[str, np.ndarray]


def simulate(name: str, rows: int) -> Data:
    rng = np.random.default_rng(0)
    if name == "process":
        x = rng.uniform(0, 10, (rows, 2))
        return {"x": x, "y": np.sin(x[:, 0]) * np.cos(x[:, 1]) + rng.normal(0, 0.3, rows)}
    data = {"x": rng.standard_normal((rows, COLUMNS if name == "logistic" else 3))}
    logit = 0.3 + data["x"] @ rng.normal(0, 0.2, data["x"].shape[1])
    for k, count in enumerate(LEVELS if name == "crossed" else ()):
        data[f"level{k}"] = rng.integers(count, size=rows)
        logit += rng.normal(0, 0.5, count)[data[f"level{k}"]]
    return data | {"y": rng.binomial(1, 1 / (1 + np.exp(-logit)))}


def build(pm: Any, name: str, data: Data) -> Any:
    with pm.Model() as model:
        if name == "process":
            length, size, noise = (pm.LogNormal(x, 0, 1) for x in ("length", "size", "noise"))
            process = pm.gp.Marginal(cov_func=size**2 * pm.gp.cov.ExpQuad(2, length))
            process.marginal_likelihood("y", data["x"], data["y"], sigma=noise)
            return model
        logit = pm.Normal("intercept") + pm.math.dot(data["x"], pm.Normal("slope", shape=data["x"].shape[1]))
        for k, count in enumerate(LEVELS if name == "crossed" else ()):
            effect = pm.HalfNormal(f"scale{k}") * pm.Normal(f"z{k}", shape=count)
            logit += effect[pm.Data(f"level{k}", data[f"level{k}"])]
        pm.Bernoulli("y", logit_p=logit, observed=data["y"])
    return model


def in_numpyro(name: str, data: Data) -> None:
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    x = data["x"]
    if name == "process":
        length, size, noise = (numpyro.sample(k, dist.LogNormal(0, 1)) for k in ("length", "size", "noise"))
        matrix = size**2 * jnp.exp(-0.5 * data["distances"] / length**2) + (noise**2 + 1e-6) * jnp.eye(len(x))
        numpyro.sample("y", dist.MultivariateNormal(jnp.zeros(len(x)), matrix), obs=data["y"])
        return
    slope = numpyro.sample("slope", dist.Normal().expand([x.shape[1]]))
    logit = numpyro.sample("intercept", dist.Normal()) + x @ slope
    for k, count in enumerate(LEVELS if name == "crossed" else ()):
        scale = numpyro.sample(f"scale{k}", dist.HalfNormal())
        logit += (scale * numpyro.sample(f"z{k}", dist.Normal().expand([count])))[data[f"level{k}"]]
    numpyro.sample("y", dist.Bernoulli(logits=logit), obs=data["y"])
