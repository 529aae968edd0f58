"""Differential equations beside CmdStan and PyMC, at our default tolerances.

Stan's gradient is timed by its own profiler, at the point where ours is, and the two gradients are compared.
Its chains, and PyMC's, start at that point too, since from their defaults some stay in a poor mode.
"""

import argparse
import csv
import io
import json
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks import suite
from benchmarks.suite.measures import FIT, gradient_seconds, least_seconds, quality, worst_z
from benchmarks.suite.odes import problem

from .hard import is_healthy
from .report import figure, table

RACED = "predator_prey"


class Stan:
    """One program, which is built in `folder` unless it is there already."""

    def __init__(self, name: str, cmdstan: Path, folder: Path) -> None:
        from ppl_logp.compiler.ode.draft import ATOL
        from ppl_logp.ode.solving import RTOL

        self.folder, self.program = folder, folder / name
        if not self.program.exists():
            shutil.copy(Path(__file__).with_name("stan") / f"{name}.stan", folder)
            options = "STAN_NO_RANGE_CHECKS=true", "STANCFLAGS=--O1"
            subprocess.run(["make", "-C", cmdstan, *options, self.program], check=True)
        data, point, _ = problem(name)
        for label, values in (("data", data | {"rtol": RTOL, "atol": ATOL}), ("point", point)):
            (folder / f"{label}.json").write_text(
                json.dumps({k: np.array(x).tolist() for k, x in values.items()})
            )

    def run(self, method: str, label: str = "run") -> dict[str, np.ndarray]:
        files = f"data file=data.json output file={label}.csv profile_file={label}-profile.csv sig_figs=12"
        command = [self.program, *method.split(), *files.split()]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        head, *rows = (x for x in (self.folder / f"{label}.csv").read_text().splitlines() if x[:1] != "#")
        return dict(
            zip(
                head.split(","),
                np.loadtxt(io.StringIO("\n".join(rows)), delimiter=",", ndmin=2).T,
                strict=True,
            )
        )

    def gradient(self) -> np.ndarray:
        return np.concatenate(list(self.run("log_prob constrained_params=point.json").values())[1:])

    def gradient_seconds(self) -> float:
        """The best of five runs, whose steps are too short to leave the point."""

        def once() -> float:
            still = "algorithm=hmc engine=static int_time=1e-8 stepsize=1e-9"
            self.run(f"sample num_warmup=0 num_samples=10 adapt engaged=0 {still} init=point.json")
            [row] = csv.DictReader((self.folder / "run-profile.csv").read_text().splitlines())
            return float(row["total_time"]) / int(row["autodiff_calls"])

        return min(once() for _ in range(5))

    def fit(self, seed: int) -> tuple[float, float]:
        """The least bulk ESS for each second, and the worst R-hat."""
        import arviz

        def chain(k: int) -> dict[str, np.ndarray]:
            return self.run(f"sample id={k + 1} random seed={seed} init=point.json", f"chain{k}")

        start = time.perf_counter()
        with ThreadPoolExecutor(FIT["cores"]) as pool:
            chains = list(pool.map(chain, range(FIT["chains"])))
        seconds, names = time.perf_counter() - start, [x for x in chains[0] if not x.endswith("__")]
        draws = [np.array([x[name] for x in chains]) for name in names]
        return float(min(map(arviz.ess, draws))) / seconds, float(max(map(arviz.rhat, draws)))


def gradients(stans: Any) -> str:
    import ppl_logp as ppl

    rows = []
    for name in suite.ODES:
        function, q, stan = suite.build(ppl, name).value_and_grad(), problem(name)[2], stans(name)
        ours, theirs, slope = gradient_seconds(function, at=q), stan.gradient_seconds(), function(q)[1]
        gap = abs(slope - stan.gradient()).max() / abs(slope).max()
        rows.append(
            [name, figure(1e6 * ours), figure(1e6 * theirs), figure(theirs / ours, "×"), f"{gap:.0e}"]
        )
    return table(["", "gradient, µs", "Stan", "ratio", "difference"], rows)


def fits(stan: Stan, seeds: int) -> str:
    import ppl_logp as ppl

    model, runs = suite.build(ppl, RACED), []
    for seed in range(seeds + 1):
        start = time.perf_counter()
        fit = ppl.sample(
            model=model, random_seed=seed, progressbar=False, compute_convergence_checks=False, **FIT
        )
        seconds, draws = time.perf_counter() - start, {k: x.values for k, x in fit.posterior.items()}
        runs.append(quality(fit) | {"seconds": seconds, "z": worst_z(suite.POSTERIORS[RACED][1], draws)})
    del runs[0]  # It compiled.
    ours = statistics.median(x["bulk_ess"] / x["seconds"] for x in runs)
    peer = [stan.fit(seed) for seed in (1, 2)]
    print("Stan's ESS/s and R-hat, of which the best counts:", np.round(peer, 3).tolist())
    theirs = max(speed for speed, _ in peer)
    worst = max((x["z"] for x in runs if x["z"] is not None), default=None)
    cells = (
        figure(ours),
        figure(theirs),
        figure(ours / theirs, "×"),
        f"{sum(map(is_healthy, runs))} of {seeds}",
    )
    return table(["", "ESS/s", "Stan", "ratio", "healthy", "worst z"], [[RACED, *cells, figure(worst)]])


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
    parser.add_argument("--cmdstan", type=Path, help="CmdStan's folder")
    parser.add_argument("--pymc", type=int, metavar="DRAWS", help="time PyMC, which this Python must have")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--output", type=Path, default=Path("race-results"))
    args = parser.parse_args()
    if not (args.cmdstan or args.pymc):
        parser.error("give a peer: --cmdstan or --pymc")
    print(f"On {suite.source()}.")
    if args.cmdstan:
        args.output.mkdir(parents=True, exist_ok=True)
        folders = args.cmdstan, args.output.resolve()
        print(gradients(lambda name: Stan(name, *folders)), flush=True)
        print(fits(Stan(RACED, *folders), args.seeds), flush=True)
    if args.pymc:
        print(in_pymc(args.pymc))


if __name__ == "__main__":
    main()
