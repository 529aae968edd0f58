"""Hard posteriors: whether our default fit is healthy on each seed, and its speed beside a peer's default.

The peer is nutpie, or for discrete unknowns PyMC's own samplers. With no peer, it checks health alone.
"""

import argparse
import json
import math
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks import suite
from benchmarks.suite.measures import disagreement

from .report import Fit, figure, is_sound, table
from .runner import Runner

GROUPS = {
    "hard": suite.HARD,
    "processes": suite.PROCESSES,
    "spellings": suite.SPELLINGS,
    "discrete": suite.DISCRETE,
}
HEAD = ["", "ESS/s", "least ESS", "R-hat", "divergences", "healthy"]
PEER_HEAD = ["peer: ESS/s", "R-hat", "divergences", "ratio", "z, peer"]


def is_healthy(fit: Fit) -> bool:
    return fit["bulk_ess"] >= 400 and fit["r_hat"] <= 1.02 and fit["divergences"] <= 4


def _speed(fits: list[Fit]) -> float:
    return statistics.median(fit["bulk_ess"] / fit["seconds"] for fit in fits) if fits else math.nan


def _own_cells(fits: list[Fit], seeds: int) -> list[str]:
    least, r_hat, divergences = (
        pick((fit[key] for fit in fits), default=math.nan)
        for pick, key in ((min, "bulk_ess"), (max, "r_hat"), (max, "divergences"))
    )
    healthy = f"{sum(map(is_healthy, fits))} of {seeds}"
    return [figure(_speed(fits)), figure(least), f"{r_hat:.3f}", figure(divergences), healthy]


def _peer_cells(name: str, rival: str, ours: list[Fit], peer: dict[str, Any], folder: Path) -> list[str]:
    if not (peer["fits"] and ours):
        return [peer.get("stopped", "–"), *"––––"]
    [fit], ratio = peer["fits"], _speed(ours) / _speed(peer["fits"])
    draws = (dict(np.load(folder / f"{name}-{engine}-1.npz")) for engine in ("ppl_logp", rival))
    z = disagreement(*draws) if is_sound(fit) else None
    own = figure(_speed([fit])), f"{fit['r_hat']:.3f}", figure(fit["divergences"])
    return [*own, figure(ratio, "×"), figure(z)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m race.hard", description=__doc__)
    parser.add_argument("models", nargs="*", default=["hard"], help=f"names, or the groups {list(GROUPS)}")
    parser.add_argument("--peer", help="a Python that has PyMC and nutpie; it fits one seed")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=600, help="seconds after which a fit is given up")
    parser.add_argument("--peer-chains", default="4", help="2 halves the peer's time, and keeps its ESS/s")
    parser.add_argument("--output", type=Path, default=Path("race-results"))
    args, rows, results = parser.parse_args(), [], {}
    args.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(args.peer, Path(scratch), args.limit)
        for name in (name for given in args.models for name in GROUPS.get(given, [given])):
            runs = results[name] = {"ppl_logp": runner.run("ppl_logp", [name, "--seeds", str(args.seeds)])}
            rows.append([name, *_own_cells(ours := runs["ppl_logp"]["fits"], args.seeds)])
            if args.peer:
                rival = "pymc" if name in suite.DISCRETE else "nutpie"
                runs[rival] = runner.run(rival, [name, "--seeds", "1", "--chains", args.peer_chains])
                rows[-1] += _peer_cells(name, rival, ours, runs[rival], Path(scratch))
            for path in Path(scratch).glob("*.npz"):
                path.unlink()
            print(" | ".join(rows[-1]), flush=True)
            (args.output / "hard.json").write_text(json.dumps(results, indent=1))
    (args.output / "hard.md").write_text(table(HEAD + PEER_HEAD * bool(args.peer), rows) + "\n")


if __name__ == "__main__":
    main()
