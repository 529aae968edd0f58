"""The command line: `demo` fits a hierarchical regression, and `run` runs a PyMC script on ppl_logp."""
# Calling a distribution gives a tensor, which mypy cannot be told.
# mypy: disable-error-code="call-arg, index, operator"

import argparse
import runpy
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import ppl_logp as ppl

_GROUPS, _ROWS = 40, 2000
_TRUTH = {"mu": 1.5, "tau": 0.6, "slope": -0.7, "sigma": 0.8}


def _simulated_model(rng: np.random.Generator) -> ppl.Model:
    group = rng.integers(_GROUPS, size=_ROWS)
    x = rng.normal(size=_ROWS)
    effects = rng.normal(_TRUTH["mu"], _TRUTH["tau"], _GROUPS)
    y = rng.normal(effects[group] + _TRUTH["slope"] * x, _TRUTH["sigma"])
    with ppl.Model(coords={"group": range(_GROUPS)}) as model:
        intercept = ppl.Normal("intercept", ppl.Normal("mu", 0, 5), ppl.HalfNormal("tau", 2), dims="group")
        slope = ppl.Normal("slope", 0, 5)
        ppl.Normal("y", intercept[group] + slope * x, ppl.HalfNormal("sigma", 2), observed=y)
    return model


def run_demo(seed: int) -> None:
    """Fit the model twice, and print its summary beside the true values, its diagnostics and its speed."""
    model = _simulated_model(np.random.default_rng(seed))
    print(f"A regression on {_ROWS:,} simulated rows, with an intercept for each of {_GROUPS} groups:\n")
    print(model, end="\n\n", flush=True)
    seconds = []
    for is_first in (True, False):
        began = time.perf_counter()
        fit = ppl.sample(model=model, random_seed=seed, progressbar=is_first)
        seconds.append(time.perf_counter() - began)

    import arviz as az

    ess, r_hat = az.ess(fit), az.rhat(fit)
    print(f"\n{'':6}{'true':>7}{'mean':>8}{'sd':>7}{'90% interval':>18}{'ess_bulk':>10}{'r_hat':>7}")
    for name, truth in _TRUTH.items():
        draws = fit.posterior[name].values
        interval = "[{:.3f}, {:.3f}]".format(*np.quantile(draws, [0.05, 0.95]))
        print(
            f"{name:6}{truth:7.2f}{draws.mean():8.3f}{draws.std():7.3f}{interval:>18}"
            f"{float(ess[name]):10.0f}{float(r_hat[name]):7.3f}"
        )
    least_ess = min(float(x.min()) for x in ess.data_vars.values())
    stats = fit.sample_stats
    print(
        f"\nDivergences: {int(stats['diverging'].sum())}. "
        f"Largest R-hat: {max(float(x.max()) for x in r_hat.data_vars.values()):.3f}. "
        f"Smallest bulk ESS: {least_ess:,.0f}. Metric: {stats.attrs['metric']}.\n"
        f"First fit, with compilation: {seconds[0]:.2f} s. Second fit: {seconds[1]:.3f} s, "
        f"or {least_ess / seconds[1]:,.0f} ESS/s."
    )


def run_script(script: str, arguments: list[str]) -> None:
    """As `python script arguments` would, but with `pymc.sample` on ppl_logp."""
    sys.argv[:] = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)
    with ppl.patch_pymc():
        runpy.run_path(script, run_name="__main__")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ppl_logp", description="Probabilistic models, compiled.")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="fit a hierarchical regression to simulated data")
    demo.add_argument("--seed", type=int, default=1, help="seeds the data and the sampler (default: 1)")
    run = commands.add_parser("run", help="run a script, with pymc.sample on ppl_logp")
    run.add_argument("script")
    run.add_argument("args", nargs=argparse.REMAINDER, help="passed to the script")
    arguments = parser.parse_args()
    if arguments.command == "demo":
        if arguments.seed < 0:
            parser.error("--seed cannot be negative")
        run_demo(arguments.seed)
    elif not Path(arguments.script).is_file():
        parser.error(f"there is no file {arguments.script!r}")
    elif find_spec("pymc") is None:
        parser.error("run needs PyMC: pip install 'ppl_logp[pymc]'")
    else:  # argparse would drop a leading "--" from the script's own arguments.
        run_script(arguments.script, sys.argv[sys.argv.index(arguments.script, 2) + 1 :])


if __name__ == "__main__":
    main()
