"""Races ppl_logp against the best peer for each model. A second run goes on from the first."""

import argparse
import math
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from benchmarks import suite
from benchmarks.suite.downstream import NEEDS

from . import cmdstan, tables
from .chart import chart
from .engines import CORES
from .entrants import ENGINES, OURS, PEERS, program
from .ledger import Ledger
from .process import OutOfTime
from .records import Heat
from .runner import Runner
from .schedule import Plan

GROUPS = {
    "ten": suite.TEN,
    "hard": suite.HARD_SUITE,
    "downstream": suite.DOWNSTREAM,
    "extra": suite.EXTRA,
    "spellings": suite.SPELLINGS,
    "unseen": suite.UNSEEN,
    "odes": suite.ODES,
    "distributions": suite.FAMILIES,
}
_SECTIONS = {
    "Ten models from posteriordb": suite.TEN,
    "Hard and downstream models": suite.HARD_SUITE + suite.DOWNSTREAM,
    "Models in other styles": suite.EXTRA,
    "Other spellings": suite.SPELLINGS,
    "Models of applied work": suite.UNSEEN,
    "More differential equations": [name for name in suite.ODES if name not in suite.HARD_SUITE],
}


class Entered(NamedTuple):
    ledger: Ledger
    heats: list[Heat]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m race", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=list(GROUPS)[:3], help=f"names, or the groups {', '.join(GROUPS)}")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="with none, only ours runs")
    add("--cmdstan", type=Path, default=os.environ.get("CMDSTAN") or None, help="its folder; or set CMDSTAN")
    add("--seeds", type=int, default=3)
    add("--limit", type=float, default=120, help="seconds after which a peer's fit is stopped")
    add("--minutes", type=float, default=math.inf, help="after which the race ends and reports what it has")
    add("--peer-chains", type=int, choices=(2, 4), default=2, help="a fit of under a second always has 4")
    add("--redo", nargs="+", choices=ENGINES, default=[], help="forget these engines' results on the models")
    add("--report", action="store_true", help="run nothing, and write the tables again")
    add("--build", action="store_true", help="only build the Stan programs, which needs no quiet machine")
    add("--gradients", action="store_true", help="time gradients beside nutpie's, in place of fits")
    add("--output", type=Path, default=Path("race-results"))
    add("--chart", type=Path, help="where to write it, if not with the tables")
    args = parser.parse_args()
    args.models = list(dict.fromkeys(name for given in args.models for name in GROUPS.get(given, [given])))
    if unknown := set(args.models).difference(*GROUPS.values()):
        parser.error(f"no model is named {', '.join(sorted(unknown))}")
    if min(args.seeds, args.limit, args.minutes) <= 0:
        parser.error("--seeds, --limit and --minutes must be positive")
    if args.report and args.redo:
        parser.error("--report runs nothing, so it cannot --redo")
    if (args.cmdstan or args.build) and not (args.cmdstan and (args.cmdstan / "makefile").exists()):
        parser.error(
            f"--cmdstan or CMDSTAN must be CmdStan's folder, with its makefile, and is {args.cmdstan}"
        )
    args.output, args.cmdstan = args.output.resolve(), args.cmdstan and args.cmdstan.resolve()
    return args


def _is_installed(what: str, modules: tuple[str, ...]) -> bool:
    if missing := [module for module in modules if not find_spec(module)]:
        print(f"Skipping {what}: {' and '.join(missing)} cannot be imported.")
    return not missing


def _present_peers(args: argparse.Namespace) -> list[str]:
    peers = [peer for peer in args.peers if _is_installed(ENGINES[peer].title, ENGINES[peer].modules)]
    if "cmdstan" in peers and not args.cmdstan:
        print("Skipping CmdStan: neither --cmdstan nor CMDSTAN names its folder.")
        peers.remove("cmdstan")
    return peers


def _build(args: argparse.Namespace) -> None:
    def build(name: str) -> str:
        try:
            return f"{name}: {cmdstan.build(name, args.cmdstan, args.output / 'stan')[1]['seconds']:.0f} s"
        except RuntimeError as error:
            return str(error)

    cmdstan.install(args.cmdstan, args.output / "stan")
    with ThreadPoolExecutor(CORES) as pool:
        for line in pool.map(build, [name for name in args.models if program(name).exists()]):
            print(line, flush=True)


def _race(args: argparse.Namespace, fitted: Entered, timed: Entered) -> None:
    deadline, peers = time.monotonic() + 60 * args.minutes, _present_peers(args)
    plan = Plan(peers, args.seeds, args.limit, args.peer_chains)
    heats = {x.model: x for x in fitted.heats if _is_installed(x.model, NEEDS.get(x.model, ()))}
    for ledger, own in ((fitted.ledger, heats.values()), timed) if args.redo else ():
        for heat in own:
            ledger.forget(heat, args.redo)
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(fitted.ledger, plan, Path(scratch), deadline, args.cmdstan, args.output / "stan")
        try:
            while job := plan.next_job(heats.values()):
                runner.run(job, heats[job.model])
            runner.ledger = timed.ledger
            for heat in timed.heats:
                print(heat.model, flush=True)
                for engine in (OURS, *{"nutpie"}.intersection(peers)):
                    runner.time_gradient(heat, (engine, ENGINES[engine].settings[0]))
        except (OutOfTime, KeyboardInterrupt):
            print("The race ended early. The same command, without --redo, goes on from here.")


def _report(args: argparse.Namespace, fitted: list[Heat], timed: list[Heat]) -> None:
    groups = {label: [x for x in fitted if x.model in names] for label, names in _SECTIONS.items()}
    groups = {label: heats for label, heats in groups.items() if heats}
    parts = [f"On {suite.source()}. Versions: {tables.versions(fitted + timed) or 'none recorded'}."]
    for label, heats in groups.items():
        parts += [f"## {label}", tables.standings(heats), tables.peer_speeds(heats)]
    if fitted:
        parts += [tables.LEGEND, "## Method", tables.METHOD]
        (args.output / "race.md").write_text("\n\n".join(parts) + "\n", "utf-8")
        (args.output / "details.md").write_text(tables.details(fitted) + "\n", "utf-8")
        chart(groups, args.chart or args.output / "race.svg")
    if timed:
        parts.append(tables.gradients(timed))
        (args.output / "gradients.md").write_text(parts[-1] + "\n", "utf-8")
    print("", *parts, f"Written to {args.output}.", sep="\n\n")


def main() -> None:
    args = _arguments()
    if args.build:
        return _build(args)
    # Results on the two kinds of data must never meet in one table.
    folder = args.output / ("simulated" if "simulated" in suite.source() else "posteriordb")
    fitted, timed = Entered(Ledger(folder / "fits"), []), Entered(Ledger(folder / "gradients"), [])
    for name in args.models:
        entered = timed if args.gradients or name in suite.FAMILIES else fitted
        entered.heats.append(heat := entered.ledger.load(name))
        heat.has_equations, heat.is_discrete = name in suite.ODES, heat.is_discrete or name in suite.DISCRETE
    if not args.report:
        print(f"Racing on {suite.source()}.", flush=True)
        _race(args, fitted, timed)
    _report(args, fitted.heats, timed.heats)


if __name__ == "__main__":
    main()
