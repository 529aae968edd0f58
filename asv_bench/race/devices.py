"""The JAX back end beside NumPyro, in float64 on JAX's default device. It prints a line of JSON for each run.

`fit` times whole fits, compilation and warm-up included. `gradient` times a gradient of all the chains, with
the native back end too, and gives the rate at which the data are read. `designs` compares our sampler on the
host with BlackJAX's whole trajectories on the device, both on our density.
"""

import argparse
import functools
import json
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import arviz
import jax
import numpy as np
from benchmarks.suite import large
from benchmarks.suite.measures import gradient_seconds, least_seconds

import ppl_logp as ppl
from ppl_logp.compiler.xla.data import local_devices
from ppl_logp.compiler.xla.program import program_for

CHAINS = 4
QUIET = {"progressbar": False, "compute_convergence_checks": False}

Line = dict[str, Any]


def _for_numpyro(name: str, data: large.Data) -> tuple[Callable[..., None], Any]:
    """Its data are on the device already, and work on data alone is done once, as ours is."""
    if name == "process":
        data = data | {"distances": np.square(data["x"][:, None] - data["x"]).sum(axis=-1)}
    return functools.partial(large.in_numpyro, name), jax.device_put(data)


def _quality(draws: dict[str, np.ndarray], seconds: float) -> Line:
    series = [x for each in draws.values() for x in np.moveaxis(each.reshape(*each.shape[:2], -1), 2, 0)]
    least = min(float(arviz.ess(x)) for x in series)
    figures = {"seconds": seconds, "least_ess": least, "ess_per_second": least / seconds}
    means = {name: float(x.mean()) for name, x in draws.items() if x.ndim == 2}
    return figures | {"r_hat": max(float(arviz.rhat(x)) for x in series)} | means


def fit(name: str, data: large.Data, args: argparse.Namespace) -> Iterator[Line]:
    for engine in args.engines:
        start = time.perf_counter()
        if engine.startswith("numpyro"):
            from numpyro.infer import MCMC, NUTS

            model, given = _for_numpyro(name, data)
            counts = {"num_warmup": args.draws, "num_samples": args.draws, "num_chains": CHAINS}
            method = "sequential" if engine.endswith("sequential") else "vectorized"
            run = MCMC(NUTS(model), **counts, chain_method=method, progress_bar=False, jit_model_args=True)
            run.run(jax.random.key(1), given, extra_fields=["num_steps"])
            draws = {k: np.asarray(x) for k, x in run.get_samples(group_by_chain=True).items()}
            steps = run.get_extra_fields()["num_steps"].mean()
        else:
            model = large.build(ppl, name, data)
            result = ppl.sample(
                args.draws, chains=CHAINS, model=model, backend=engine, random_seed=1, **QUIET
            )
            draws = {k: x.values for k, x in result.posterior.data_vars.items()}
            steps = result.sample_stats["n_steps"].mean()
        yield {"engine": engine, "steps": float(steps)} | _quality(draws, time.perf_counter() - start)


def _seconds(call: Callable[[], Any]) -> float:
    return least_seconds(lambda count: [jax.block_until_ready(call()) for _ in range(count)], repeats=3)


def _program(name: str, data: large.Data) -> tuple[Any, Any]:
    native = large.build(ppl, name, data).value_and_grad()
    return native, program_for(native.bound().executable, local_devices(), CHAINS)


def gradient(name: str, data: large.Data, args: argparse.Namespace) -> Iterator[Line]:
    from numpyro.infer.util import initialize_model

    native, program = _program(name, data)
    points = dict.fromkeys(range(CHAINS), np.full(native.ndim, 0.1))
    seconds = _seconds(lambda: program(points, {}))
    # The matrix of the logistic regression is read twice: for the predictor, and for the gradient.
    read = {"gb_per_second": 2 * data["x"].nbytes / seconds / 1e9} if name == "logistic" else {}
    yield {"engine": "jax", "seconds": seconds} | read
    yield {"engine": "llvm", "seconds": CHAINS * gradient_seconds(native, 2)}

    model, given = _for_numpyro(name, data)
    found = initialize_model(jax.random.key(0), model, dynamic_args=True, model_args=(given,))
    one = jax.value_and_grad(lambda point, given: found.potential_fn(given)(point))
    point = jax.tree.map(lambda x: 0 * x + 0.1, found.param_info.z)
    batch = jax.tree.map(lambda x: jax.numpy.stack([x] * CHAINS), point)
    together, alone = jax.jit(jax.vmap(one, (0, None))), jax.jit(one)
    yield {"engine": "numpyro", "seconds": _seconds(lambda: together(batch, given))}
    yield {"engine": "numpyro-sequential", "seconds": CHAINS * _seconds(lambda: alone(point, given))}


def designs(name: str, data: large.Data, args: argparse.Namespace) -> Iterator[Line]:
    """Seconds for each gradient that a chain uses, after warm-up, in the model's own coordinates."""
    import blackjax

    options = {
        "chains": CHAINS,
        "backend": "jax",
        "reparameterize": False,
        "metric": "diag",
        "random_seed": 1,
    }
    model = large.build(ppl, name, data)
    kept = ppl.sample(args.draws, model=model, idata_kwargs={"include_transformed": True}, **options, **QUIET)
    stats = kept.sample_stats
    gradients = int(stats["n_steps"].sum()) + int(np.sum(stats.attrs["warmup_gradients"]))
    seconds = ppl.sample(args.draws, model=model, **options, **QUIET).sample_stats.attrs["sampling_time"]
    yield {"engine": "sampler on the host", "seconds": seconds / gradients}

    free, native = model.to_problem().density.free, model.value_and_grad()
    points = np.concatenate(
        [kept.posterior[x.value.name].values.reshape(CHAINS, args.draws, -1) for x in free], 2
    )
    program = program_for(native.bound().executable, local_devices(), 1)

    def trajectories(given: Any, key: Any, start: Any) -> Any:
        @jax.custom_jvp
        def logp(q: Any) -> Any:
            return program.traced(given, jax.numpy.append(0.0, q)[None])[0, 1]

        @logp.defjvp
        def slope(primals: Any, tangents: Any) -> Any:
            [row] = program.traced(given, jax.numpy.append(0.0, primals[0])[None])
            return row[1], row[2:] @ tangents[0]

        nuts = blackjax.nuts(logp, 1.3 / native.ndim**0.25 * args.step_share, points.var(axis=(0, 1)))

        def step(state: Any, key: Any) -> Any:
            state, info = nuts.step(key, state)
            return state, info.num_integration_steps

        return jax.lax.scan(step, nuts.init(start), jax.random.split(key, args.draws))[1].sum()

    given = program.data, jax.random.split(jax.random.key(0), CHAINS), points[:, -1]
    run, start = jax.jit(jax.vmap(trajectories, (None, 0, 0))).lower(*given).compile(), time.perf_counter()
    gradients = int(run(*given).sum())
    yield {"engine": "trajectories on the device", "seconds": (time.perf_counter() - start) / gradients}


if __name__ == "__main__":
    measures = {"fit": fit, "gradient": gradient, "designs": designs}
    engines = ["jax", "llvm", "numpyro", "numpyro-sequential"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("models", nargs="*", default=list(large.ROWS), help="NAME, or NAME:ROWS")
    parser.add_argument("--engines", nargs="+", choices=engines, default=engines)
    parser.add_argument("--draws", type=int, default=1000, help="NumPyro warms up for as many")
    parser.add_argument("--step-share", type=float, default=1.0, help="shortens BlackJAX's steps")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.filterwarnings("ignore", "JAX finds no GPU")
    for case in args.models:
        name, _, rows = case.partition(":")
        head = {
            "model": name,
            "rows": int(rows or large.ROWS[name]),
            "device": local_devices()[0].device_kind,
        }
        for line in measures[args.measure](name, large.simulate(name, head["rows"]), args):
            rounded = {k: float(f"{x:.4g}") if isinstance(x, float) else x for k, x in line.items()}
            print(json.dumps(head | rounded), flush=True)
