"""The JAX back end beside NumPyro, in float64 on JAX's default device. It prints a line of JSON for each run.

`fit` times whole fits, compilation and warm-up included, each in a process of its own. NumPyro's chains run
vectorised or in sequence, whichever has the quicker gradient. `gradient` times a gradient of all the chains,
with the native back end too, and gives the rate at which the data are read. `designs` compares our sampler on
the host with BlackJAX's whole trajectories on the device, both on our density.
"""

import argparse
import functools
import json
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import arviz
import jax
import numpy as np
from benchmarks.suite import large
from benchmarks.suite.measures import QUIET, gradient_seconds, least_seconds

import ppl_logp as ppl
from ppl_logp.compiler.xla.data import local_devices
from ppl_logp.compiler.xla.program import Program

Line = dict[str, Any]


def _for_numpyro(name: str, data: large.Data) -> tuple[Callable[..., None], Any]:
    """Its data are on the device already, and work on data alone is done once, as ours is."""
    if name == "process":
        data = data | {"distances": np.square(data["x"][:, None] - data["x"]).sum(axis=-1)}
    return functools.partial(large.in_numpyro, name), jax.device_put(data)


def _seconds(call: Callable[[], Any]) -> float:
    return least_seconds(lambda count: [jax.block_until_ready(call()) for _ in range(count)], repeats=3)


def _numpyro_gradients(name: str, data: large.Data, chains: int) -> dict[str, float]:
    """Seconds for a gradient of all the chains, by chain method."""
    from numpyro.infer.util import initialize_model

    model, given = _for_numpyro(name, data)
    found = initialize_model(jax.random.key(0), model, dynamic_args=True, model_args=(given,))
    one = jax.value_and_grad(lambda point, given: found.potential_fn(given)(point))
    point = jax.tree.map(lambda x: 0 * x + 0.1, found.param_info.z)
    batch = jax.tree.map(lambda x: jax.numpy.stack([x] * chains), point)
    together, alone = jax.jit(jax.vmap(one, (0, None))), jax.jit(one)
    return {
        "vectorized": _seconds(lambda: together(batch, given)),
        "sequential": chains * _seconds(lambda: alone(point, given)),
    }


def _quality(draws: dict[str, np.ndarray], seconds: float) -> Line:
    series = [x for each in draws.values() for x in np.moveaxis(each.reshape(*each.shape[:2], -1), 2, 0)]
    least = min(float(arviz.ess(x)) for x in series)
    figures = {"seconds": seconds, "least_ess": least, "ess_per_second": least / seconds}
    # R-hat needs two chains, so a lone one gives its halves.
    halves = [x if len(x) > 1 else x[0, x.size % 2 :].reshape(2, -1) for x in series]
    means = {name: float(x.mean()) for name, x in draws.items() if x.ndim == 2}
    return figures | {"r_hat": max(float(arviz.rhat(x)) for x in halves)} | means


def _fit_numpyro(name: str, data: large.Data, args: argparse.Namespace) -> Line:
    from numpyro.infer import MCMC, NUTS

    times = _numpyro_gradients(name, data, args.chains) if args.chains > 1 else {"sequential": 0.0}
    method, start = min(times, key=times.__getitem__), time.perf_counter()
    model, given = _for_numpyro(name, data)
    counts = {"num_warmup": args.tune or args.draws, "num_samples": args.draws, "num_chains": args.chains}
    run = MCMC(NUTS(model), **counts, chain_method=method, progress_bar=False, jit_model_args=True)
    run.run(jax.random.key(args.seed), given, extra_fields=["num_steps", "diverging"])
    draws = {k: np.asarray(x) for k, x in run.get_samples(group_by_chain=True).items()}
    seconds, stats = time.perf_counter() - start, run.get_extra_fields()
    line = {"chain_method": method, "tune": counts["num_warmup"], "steps": float(stats["num_steps"].mean())}
    return line | {"divergences": int(stats["diverging"].sum())} | _quality(draws, seconds)


def _fit_ours(name: str, data: large.Data, args: argparse.Namespace, backend: str) -> Line:
    start, options = time.perf_counter(), {"tune": args.tune, "chains": args.chains, "random_seed": args.seed}
    result = ppl.sample(args.draws, model=large.build(ppl, name, data), backend=backend, **options, **QUIET)
    seconds, stats = time.perf_counter() - start, result.sample_stats
    line = {"tune": int(stats.attrs["tuning_steps"]), "steps": float(stats["n_steps"].mean())}
    line |= {"divergences": int(stats["diverging"].sum())}
    line |= {"warmup_gradients": int(stats.attrs["warmup_gradients"])}
    line |= {"seconds_in_chains": float(stats.attrs["sampling_time"])}
    return line | _quality({k: x.values for k, x in result.posterior.data_vars.items()}, seconds)


def _one_fit(name: str, rows: int, args: argparse.Namespace, engine: str) -> Line:
    _configure()
    data = large.simulate(name, rows)
    return _fit_numpyro(name, data, args) if engine == "numpyro" else _fit_ours(name, data, args, engine)


def fit(name: str, rows: int, args: argparse.Namespace) -> Iterator[Line]:
    rates = {}
    for engine in args.engines:
        head = {"engine": engine, "chains": args.chains, "draws": args.draws}
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                line = pool.apply_async(_one_fit, (name, rows, args, engine)).get(args.limit)
                rates[engine] = line["ess_per_second"]
            except multiprocessing.TimeoutError:
                line = {"unfinished_after": args.limit}
        yield head | line
    if "numpyro" in rates and len(rates) > 1:
        yield {f"{k}_over_numpyro": x / rates["numpyro"] for k, x in rates.items() if k != "numpyro"}


def gradient(name: str, rows: int, args: argparse.Namespace) -> Iterator[Line]:
    native = large.build(ppl, name, data := large.simulate(name, rows)).value_and_grad()
    program = Program(native.bound().executable.source, local_devices(), args.chains)
    points = dict.fromkeys(range(args.chains), np.full(native.ndim, 0.1))
    seconds = _seconds(lambda: program(points, {}))
    # Unless it is taken in blocks, the matrix is read twice: for the predictor, and for the gradient.
    read = data["x"].nbytes * (1 if len(program.steps) > 1 else 2)
    rate = {"gb_per_second": read / seconds / 1e9} if name == "logistic" else {}
    yield {"engine": "jax", "seconds": seconds} | rate
    yield {"engine": "llvm", "seconds": args.chains * gradient_seconds(native, 2)}
    for method, seconds in _numpyro_gradients(name, data, args.chains).items():
        yield {"engine": "numpyro", "chain_method": method, "seconds": seconds}


def designs(name: str, rows: int, args: argparse.Namespace) -> Iterator[Line]:
    """Seconds for each gradient that a chain uses, after warm-up, in the model's own coordinates."""
    import blackjax

    options = {
        "chains": args.chains,
        "backend": "jax",
        "reparameterize": False,
        "metric": "diag",
        "random_seed": 1,
    }
    model = large.build(ppl, name, large.simulate(name, rows))
    kept = ppl.sample(args.draws, model=model, idata_kwargs={"include_transformed": True}, **options, **QUIET)
    stats = kept.sample_stats
    gradients = int(stats["n_steps"].sum()) + int(np.sum(stats.attrs["warmup_gradients"]))
    seconds = ppl.sample(args.draws, model=model, **options, **QUIET).sample_stats.attrs["sampling_time"]
    yield {"engine": "sampler on the host", "seconds": seconds / gradients}

    free, native = model.to_problem().density.free, model.value_and_grad()
    points = np.concatenate(
        [kept.posterior[x.value.name].values.reshape(args.chains, args.draws, -1) for x in free], 2
    )
    program = Program(native.bound().executable.source, local_devices(), 1, in_blocks=False)

    def trajectories(given: Any, key: Any, start: Any) -> Any:
        def row_at(q: Any) -> Any:
            return program.traced(program.steps[0], given, np.zeros(1, int), 0, q[None])[0][0]

        @jax.custom_jvp
        def logp(q: Any) -> Any:
            return row_at(q)[1]

        @logp.defjvp
        def slope(primals: Any, tangents: Any) -> Any:
            row = row_at(primals[0])
            return row[1], row[2:] @ tangents[0]

        nuts = blackjax.nuts(logp, 1.3 / native.ndim**0.25 * args.step_share, points.var(axis=(0, 1)))

        def step(state: Any, key: Any) -> Any:
            state, info = nuts.step(key, state)
            return state, info.num_integration_steps

        return jax.lax.scan(step, nuts.init(start), jax.random.split(key, args.draws))[1].sum()

    given = program.data, jax.random.split(jax.random.key(0), args.chains), points[:, -1]
    run, start = jax.jit(jax.vmap(trajectories, (None, 0, 0))).lower(*given).compile(), time.perf_counter()
    gradients = int(run(*given).sum())
    yield {"engine": "trajectories on the device", "seconds": (time.perf_counter() - start) / gradients}


def _configure() -> None:
    jax.config.update("jax_enable_x64", True)
    warnings.filterwarnings("ignore", "JAX finds no GPU")


if __name__ == "__main__":
    measures = {"fit": fit, "gradient": gradient, "designs": designs}
    engines = ["jax", "llvm", "numpyro"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("models", nargs="*", default=list(large.ROWS), help="NAME, or NAME:ROWS")
    parser.add_argument("--engines", nargs="+", choices=engines, default=engines)
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--tune", type=int, help="for both; by default ours adapts, and NumPyro's is --draws")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--limit", type=float, help="seconds after which a fit's process is stopped")
    parser.add_argument("--step-share", type=float, default=1.0, help="shortens BlackJAX's steps")
    args = parser.parse_args()
    _configure()
    for case in args.models:
        name, _, rows = case.partition(":")
        head = {
            "model": name,
            "rows": int(rows or large.ROWS[name]),
            "device": local_devices()[0].device_kind,
        }
        for line in measures[args.measure](name, head["rows"], args):
            rounded = {k: float(f"{x:.4g}") if isinstance(x, float) else x for k, x in line.items()}
            print(json.dumps(head | rounded), flush=True)
