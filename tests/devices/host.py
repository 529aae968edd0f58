"""One of two hosts: `python -m tests.devices.host PORT INDEX FOLDER CASE...`. It prints each outcome."""

import contextlib
import itertools
import json
import os
import sys
import warnings

import jax
import numpy as np

import ppl_logp as ppl
from ppl_logp.compiler.xla.program import Program
from ppl_logp.inference.mcmc import segments

ROWS = [slice(1501), slice(1501, 2600)]
OPTIONS = {"chains": 2, "random_seed": 1, "progressbar": False, "compute_convergence_checks": False}


def regression(rows, spread=2.0, labels="ab", limit=np.inf):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2600, 2))
    y = rng.poisson(np.exp(x @ [0.3, -0.2]))
    with ppl.Model(coords={"column": list(labels)}) as model:
        slope = ppl.Normal("slope", 0, spread, dims="column")
        ppl.Normal("expert", slope[0], 0.02, observed=0.35)
        flat = ppl.math.constant([0.0, 0.0])[2 * (slope[0] > limit)]
        ppl.Poisson("y", ppl.math.exp(x[rows] @ slope + flat), observed=y[rows])
    return model


def lost_after_some_draws(call, store):
    calls = itertools.count(1)

    def watching(*args):
        with contextlib.suppress(ppl.StoreError, FileNotFoundError):
            if not next(calls) % 20 and ppl.load(store).posterior.sizes["draw"]:
                os._exit(9)
        return call(*args)

    return watching


def outcome(case, index, folder):
    changes = {"prior": {"spread": 2.0 + index}, "labels": {"labels": ["ab", "ba"][index]}}
    changes["index"] = {"limit": [np.inf, 0.1][index]}
    model = regression(ROWS[0 if case == "twice" else index], **changes.get(case, {}))
    names = {"unnamed": "expert", "misspelt": ["y", "yy"][index]}.get(case, "y")
    store = os.path.join(folder, "run") if case in ("lost", "resumed") else None
    if case == "lost" and index:
        Program.__call__ = lost_after_some_draws(Program.__call__, store)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "JAX finds no GPU")
        warnings.filterwarnings("error", "Two hosts")
        fit = ppl.sample(50, 30, model=model, backend="jax", split_rows=names, store=store, **OPTIONS)
    return fit and fit.posterior["slope"].values.tolist()


if __name__ == "__main__":
    _, port, index, folder, *cases = sys.argv
    address, segments.SEGMENT_SECONDS = f"127.0.0.1:{port}", 0.02
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, 2, int(index), coordinator_bind_address=address)
    for case in cases:
        try:
            found = outcome(case, int(index), folder)
        except Exception as error:
            found = f"{type(error).__name__}: {error}"
        print("outcome", json.dumps([case, found]), flush=True)
    if "lost" in cases:  # JAX would wait for the lost host to say goodbye.
        os._exit(0)
