"""Differential equations at our default tolerances: gradients beside CmdStan's, and a short chain of PyMC's.

Stan's gradient is timed by its own profiler, at the point where ours is, and the two gradients are compared.
PyMC's chain starts at that point too. The main race has the whole fits.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
from benchmarks import suite
from benchmarks.suite.measures import FIT, gradient_seconds, least_seconds
from benchmarks.suite.odes import problem

from . import stan_data
from .cmdstan import Stan, build
from .report import figure, table

RACED = "predator_prey"


def _gradient(stan: Stan) -> np.ndarray:
    stan.run("log_prob constrained_params=start.json", figures=12)
    return np.array(list(stan.columns().values()))[1:, 0]


def _gradient_seconds(stan: Stan) -> float:
    """The best of five runs, whose steps are too short to leave the point."""

    def once() -> float:
        still = "algorithm=hmc engine=static int_time=1e-8 stepsize=1e-9"
        stan.run(f"sample num_warmup=0 num_samples=10 adapt engaged=0 {still} {stan.init}")
        [row] = csv.DictReader((stan.folder / "run-profile.csv").read_text().splitlines())
        return float(row["total_time"]) / int(row["autodiff_calls"])

    return min(once() for _ in range(5))


def gradients(names: list[str], cmdstan: Path, store: Path) -> str:
    import ppl_logp as ppl

    rows = []
    for name in names:
        function, q = suite.build(ppl, name).value_and_grad(), problem(name)[2]
        with tempfile.TemporaryDirectory() as folder:
            stan = Stan(build(name, cmdstan, store)[0], stan_data.inputs(name), Path(folder))
            ours, theirs, slope = gradient_seconds(function, at=q), _gradient_seconds(stan), function(q)[1]
            gap = abs(slope - _gradient(stan)).max() / abs(slope).max()
        rows.append(
            [name, figure(1e6 * ours), figure(1e6 * theirs), figure(theirs / ours, "×"), f"{gap:.0e}"]
        )
    return table(["", "gradient, µs", "Stan", "ratio", "difference"], rows)


def in_pymc(draws: int) -> str:
    """One short chain, since a whole fit is too slow. Its ESS/s is doubled, for the second core."""
    import arviz
    import pymc

    model, (_, point, q) = suite.build(pymc, RACED), problem(RACED)
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    seconds = least_seconds(lambda count: [function(q) for _ in range(count)])
    options = {"initvals": point, "init": "adapt_diag", "nuts_sampler": "pymc", "progressbar": False}
    fit = pymc.sample(draws, tune=draws, chains=1, model=model, random_seed=1, **options)
    least = min(float(x.min()) for x in arviz.ess(fit).data_vars.values())
    speed = FIT["cores"] * least / fit.sample_stats.attrs["sampling_time"]
    return table(["PyMC", "gradient, µs", "ESS/s"], [[RACED, figure(1e6 * seconds), figure(speed)]])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m race.odes", description=__doc__)
    parser.add_argument("models", nargs="*", default=suite.ODES)
    parser.add_argument("--cmdstan", type=Path, help="CmdStan's folder")
    parser.add_argument("--pymc", type=int, metavar="DRAWS", help="time PyMC, which this Python must have")
    parser.add_argument("--output", type=Path, default=Path("race-results"))
    args = parser.parse_args()
    if not (args.cmdstan or args.pymc):
        parser.error("give a peer: --cmdstan or --pymc")
    print(f"On {suite.source()}.")
    if args.cmdstan:
        print(gradients(args.models, args.cmdstan.resolve(), args.output.resolve() / "stan"), flush=True)
    if args.pymc:
        print(in_pymc(args.pymc))


if __name__ == "__main__":
    main()
