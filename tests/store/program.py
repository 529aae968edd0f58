"""A fit that the tests run as a process of its own, to kill it or to starve it of disk."""

import importlib
import os
import sys

import numpy as np
import xarray

import ppl_logp as ppl
from ppl_logp.inference.mcmc import segments

OPTIONS = {
    "draws": 1500,
    "chains": 3,
    "cores": 2,
    "random_seed": 11,
    "progressbar": False,
    "compute_convergence_checks": False,
}


def build(shift=0.0, prior_scale=5.0):
    """A centred hierarchy, so that warm-up has a centring and a metric to learn."""
    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]) + shift
    with ppl.Model(coords={"school": list("ABCDEFGH")}) as model:
        errors = ppl.Data("errors", [15.0, 10, 16, 11, 9, 11, 10, 18], dims="school")
        mu, tau = ppl.Normal("mu", 0, prior_scale), ppl.HalfCauchy("tau", 5)
        theta = ppl.Normal("theta", mu, tau, dims="school")
        ppl.Deterministic("helps", theta > 0, dims="school")
        ppl.Deterministic("mixed", ppl.math.dot(np.cos(np.arange(24.0)).reshape(3, 8), theta))
        ppl.Normal("y", theta, errors, observed=effects, dims="school")
    return model


if __name__ == "__main__":
    # Once all is loaded, each line of input starts a fork of this process that samples to that store.
    segments.SEGMENT_SECONDS = 0.0002
    model = build()
    ppl.sample(model=model, **OPTIONS)
    xarray.backends.list_engines()
    for name in ("zarr", "filelock", "dask.array"):
        importlib.import_module(name)
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            print(os.getpid(), flush=True)
            ppl.sample(model=model, store=line.strip(), **OPTIONS)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
