"""Models whose runs in `released-*.zip` the first release stored, as below. Never make those again."""

import shutil
import tempfile

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.op import Op

import ppl_logp as ppl

OPTIONS = {
    "tune": 100,
    "chains": 2,
    "random_seed": 5,
    "progressbar": False,
    "compute_convergence_checks": False,
}


def laplace(value, mu):
    return -abs(value - mu) - np.log(2)


def rewritten(labels=("a", None, "b"), scale=1.0, bend=0.0, power=2, last=0.3, dims="site"):
    """Its mixture, its gaps under a user's density and its missing label have other digests now."""
    with ppl.Model(coords={"site": labels, "other": [1, 2, 3]}) as model:
        tau = ppl.HalfNormal("tau", scale)
        effect = ppl.Normal("effect", 0, tau, dims="site")
        ppl.Deterministic("power", effect**power, dims=dims)
        parts = [ppl.Normal.dist(effect[0] + k, 1) for k in range(13)]
        ppl.Mixture("mixed", np.full(13, 1 / 13), parts, observed=[0.5, 7.0])
        ppl.CustomDist("imputed", effect[1], logp=laplace, observed=[0.1, np.nan, last])
        ppl.CustomDist("left out", effect[2], logp=laplace, observed=ppl.Data("seen", [np.nan, 1.0]))
        # The chains start far from 30, and end near it.
        ppl.Potential("bend", bend * (ppl.Flat("far") > 10) - (model["far"] - 30) ** 2)
    return model


def corrected():
    """The release summed flags as booleans, so that the count stopped at one."""
    with ppl.Model() as model:
        count = ppl.Data("flags", [True, True, True]).cumsum()
        ppl.Normal("y", ppl.Normal("slope") * count, 1, observed=[1.0, 2.0, 3.0])
    return model


def missing_counts():
    """The release left the gap out, where it is now imputed."""
    with ppl.Model() as model:
        ppl.Poisson("y", ppl.Gamma("rate", 2, 1), observed=[1, np.nan, 4])
    return model


class Well(Op):
    itypes, otypes = [pt.dscalar], [pt.dscalar]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(-(inputs[0] ** 2))


def black_box():
    """The release took finite differences, where there is now a slice sampler."""
    with ppl.Model() as model:
        ppl.Potential("well", Well()(ppl.Normal("x")))
    return model


if __name__ == "__main__":
    for name, builds in {"runs": (rewritten, corrected), "steps": (missing_counts, black_box)}.items():
        with tempfile.TemporaryDirectory() as folder:
            for build in builds:
                ppl.sample(5, model=build(), store=f"{folder}/{build.__name__}", **OPTIONS)
            shutil.make_archive(f"released-{name}", "zip", folder)
