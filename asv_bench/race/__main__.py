"""Races ppl_logp against PyMC with nutpie, checks that they agree, and writes tables and a chart."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks import suite
from benchmarks.suite.measures import disagreement

from .engine import ENGINES
from .report import chart, first_fit_table, gradient_table, is_sound, race_tables
from .runner import Runner

GROUPS = {"ten": suite.TEN, "extra": suite.EXTRA, "distributions": suite.FAMILIES}


def _compare_draws(name: str, runs: dict[str, Any], folder: Path) -> None:
    """Give each of our fits its disagreement with the peer's best-mixed fit."""
    peers = [(engine, fit) for engine in ENGINES[1:] for fit in runs[engine]["fits"] if is_sound(fit)]
    if peers:
        engine, best = max(peers, key=lambda each: each[1]["bulk_ess"])
        theirs = dict(np.load(folder / f"{name}-{engine}-{best['seed']}.npz"))
        for fit in runs["ppl_logp"]["fits"]:
            ours = dict(np.load(folder / f"{name}-ppl_logp-{fit['seed']}.npz"))
            fit["disagreement"] = disagreement(ours, theirs)
    for path in folder.glob(f"{name}-*.npz"):
        path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m race", description=__doc__)
    parser.add_argument("models", nargs="*", default=["ten"], help=f"names, or the groups {list(GROUPS)}")
    parser.add_argument("--peer", required=True, help="a Python that has PyMC and nutpie")
    parser.add_argument("--seeds", type=int, default=3, help="0 times only the first fits")
    parser.add_argument("--limit", type=float, default=95, help="seconds after which a fit is given up")
    parser.add_argument("--output", type=Path, default=Path("race-results"))
    args = parser.parse_args()
    names = [name for given in args.models for name in GROUPS.get(given, [given])]
    if unknown := set(names).difference(*GROUPS.values()):
        parser.error(f"no model is named {', '.join(sorted(unknown))}")

    print(f"Racing on {suite.source()}.", flush=True)
    args.output.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {"data": suite.source(), "models": {}, "distributions": {}}
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(args.peer, Path(scratch), args.limit)
        for engine in ENGINES[:2]:
            runner.warm(engine)
        for name in names:
            print(name, flush=True)
            if name in suite.FAMILIES:
                runs = {engine: runner.run(engine, [name, "--gradient-only"]) for engine in ENGINES[:2]}
                results["distributions"][name] = runs
            else:
                engines = ENGINES if args.seeds else ENGINES[:2]
                runs = {engine: runner.run(engine, [name, "--seeds", str(args.seeds)]) for engine in engines}
                for engine in ENGINES[:2]:
                    runs[engine]["fresh_fit_s"] = runner.fresh_fit_seconds(engine, name)
                if args.seeds:
                    _compare_draws(name, runs, Path(scratch))
                results["models"][name] = runs
            (args.output / "race.json").write_text(json.dumps(results, indent=1))

    tables = [gradient_table(results["distributions"])] if results["distributions"] else []
    if results["models"]:
        tables.append(first_fit_table(results["models"]))
    if results["models"] and args.seeds:
        tables.insert(0, race_tables(results))
        chart(results["models"], args.output / "race.svg")
    (args.output / "race.md").write_text("\n\n".join(tables) + "\n")
    print("", *tables, f"Written to {args.output}.", sep="\n\n")


main()
