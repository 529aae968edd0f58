"""The race's tables."""

import functools
import math
from collections.abc import Callable

from .entrants import ENGINES, OURS, PEERS, Key, title
from .records import Entry, Heat
from .report import figure, table
from .scoring import (
    KINDS,
    Ratio,
    best_peer,
    ceiling,
    first_fit,
    least_peer,
    mean,
    our_score,
    peak_bytes,
    peer_speed,
    ratio,
    score,
    speed,
)

__all__ = ["LEGEND", "METHOD", "details", "gradients", "marked", "peer_speeds", "standings", "versions"]

METHOD = """\
ESS/s is the least ESS of any continuous element over the seconds of warm-up and sampling, on two cores, with
each engine's default warm-up. It is the median over the seeds. Compilation is never counted. For CmdStan and
PyMC the seconds are by their own clocks, so that starting CmdStan and reading its files are free; for the
others they are of the whole call. We run 4 chains of 1,000 draws, and a peer 2 unless that takes under a
second. Each setting runs one seed, and the best the rest. The tail's ratio is to the best peer by tail.

A fit is healthy if its bulk ESS is at least 400, R-hat is at most 1.02 and at most 4 draws diverge; with 2
chains the limits are 200, 1.028 and 2. It agrees if its moments are within 4.5 standard errors of any
reference, and its quantiles within 5.5 of those of at least half the other engines that were healthy.

The first fit runs from the start of Python to 4,000 draws, but for a downstream model from the built model.
"Fresh" has every cache empty, and "warm" follows the fit of another model. A peer's is its start and
compilation plus its median fit, doubled if that had 2 chains. CmdStan's build counts by its processor time,
with the header precompiled. Memory is the peak of the process and its children, the C++ compiler among them.

nutpie, NumPyro and PyMC run the PyMC model. CmdStan (`--O1`, no range checks) and stanli (`fast_math`) run a
vectorised Stan program with the same parameters and rows, which sums out discrete unknowns and then draws
them. `selection` has none. On differential equations only Stan runs, from a start inside the posterior."""

LEGEND = """\
- Brackets: the fits were unhealthy or disagreed. If no peer counts, the ratio is to the fastest.
- "< x": the peer was stopped, and could not have passed x ESS/s. "> x": all were, so the ratio is a floor.
- †: a peer that might be faster was not run, or was stopped at the limit.
- Pairs are ours / the least of any peer that counts, which is named. Bold is a peer's win.
- "Healthy" counts the seeds that were healthy and agreed: ours, then the best peer's.
- A blank: the engine cannot run the model, or has too many unknowns for a dense metric."""

Cost = Callable[[Key, Entry], float]
_COSTS: dict[str, Cost] = {
    "first fit, s: fresh": functools.partial(first_fit, cache="fresh"),
    "warm": functools.partial(first_fit, cache="warm"),
    "peak MB": lambda key, entry: peak_bytes(entry) / 1e6,
}


def marked(each: Ratio) -> str:
    if math.isnan(each.value):
        return "–"
    text = "> " * (each.is_floor and not each.is_open and each.value > 0) + figure(each.value, "×")
    return (f"**{text}**" if each.value < 1 and not each.is_floor else text) + " †" * each.is_open


def _speed(entry: Entry, points: float, kind: str = "bulk") -> str:
    if points > 0:
        return figure(points)
    if entry.finished:
        return f"({figure(speed(entry, kind))})"
    return f"< {figure(ceiling(entry))}" if entry.fits else "failed" if entry.failure else "not run"


def _healthy(entry: Entry) -> str:
    return f"{sum(fit.counts for fit in entry.fits.values())} of {len(entry.fits)}" if entry.fits else "–"


def _pair(heat: Heat, cost: Cost) -> str:
    ours, (key, theirs) = cost((OURS, "default"), heat.ours), least_peer(heat, cost)
    peer = f"{figure(theirs)} {ENGINES[key[0]].title}" if key else "–"
    return f"{figure(ours)} / " + (f"**{peer}**" if theirs < ours else peer)


def _standing(heat: Heat) -> list[str]:
    if best := best_peer(heat):
        peer = [title(best), _speed(heat[best], score(heat[best]))]
    else:
        peer = ["none finished", f"< {figure(most)}"] if (most := peer_speed(heat)) > 0 else ["–", "–"]
    return [
        *(heat.model, _speed(heat.ours, our_score(heat)), *peer),
        *(marked(ratio(heat, kind)) for kind in KINDS),
        *(_pair(heat, cost) for cost in _COSTS.values()),
        f"{_healthy(heat.ours)} / {_healthy(heat[best]) if best else '–'}",
    ]


def _mean_saving(heats: list[Heat], cost: Cost) -> str:
    each = [least_peer(heat, cost)[1] / cost((OURS, "default"), heat.ours) for heat in heats]
    return marked(mean([Ratio(value) for value in each]))


def standings(heats: list[Heat]) -> str:
    """A row for each model. Under the first fits and the memory, the mean is of the peer's over ours."""
    ratios = [[ratio(heat, kind) for heat in heats] for kind in KINDS]
    known = [[each for each in column if not math.isnan(each.value)] for column in ratios]
    worst = (min(column, key=lambda each: each.value, default=Ratio(math.nan)) for column in known)
    label = "**geometric mean**" + (f" of {len(known[0])}" if len(known[0]) < len(heats) else "")
    savings = (_mean_saving(heats, cost) for cost in _COSTS.values())
    rows = [
        *map(_standing, heats),
        [label, "", "", "", *(marked(mean(column)) for column in ratios), *savings, ""],
        ["**worst**", "", "", "", *map(marked, worst), "", "", "", ""],
    ]
    return table(["", "ESS/s", "best peer", "its ESS/s", "ratio: bulk", "tail", *_COSTS, "healthy"], rows)


def peer_speeds(heats: list[Heat]) -> str:
    """Every peer's bulk ESS/s at each setting."""
    keys = [(engine, setting) for engine in PEERS for setting in ENGINES[engine].settings]
    keys = [key for key in keys if any(key in heat.peers for heat in heats)]
    rows = [
        [heat.model, *(_speed(heat[key], score(heat[key])) if key in heat.peers else "" for key in keys)]
        for heat in heats
    ]
    return table(["ESS/s", *map(title, keys)], rows)


def _detail(heat: Heat, key: Key, entry: Entry) -> list[str]:
    def worst(pick: Callable[..., float], name: str) -> float:
        return pick((x for fit in entry.finished if (x := getattr(fit, name)) is not None), default=math.nan)

    points = [our_score(heat, kind) if key[0] == OURS else score(entry, kind) for kind in KINDS]
    return [
        *(heat.model, title(key), *(_speed(entry, *each) for each in zip(points, KINDS, strict=True))),
        *(figure(cost(key, entry)) for cost in _COSTS.values()),
        *(_healthy(entry), figure(worst(min, "draws")), figure(worst(min, "bulk"))),
        f"{worst(max, 'r_hat'):.3f}" if entry.finished else "–",
        *(figure(worst(max, name)) for name in ("divergences", "z_reference", "z_engines")),
        (entry.failure or "").replace("|", "\\|"),
    ]


def details(heats: list[Heat]) -> str:
    """A row for each model and setting that has run. From "draws" on, a cell is the worst over the seeds."""
    rows = [
        _detail(heat, key, entry)
        for heat in heats
        for key, entry in ({(OURS, "default"): heat.ours} | heat.peers).items()
        if entry.fits or entry.failure
    ]
    checks = ["draws", "least ESS", "R-hat", "divergences", "z, reference", "z, engines", "failure"]
    return table(["", "engine", "ESS/s: bulk", "tail", *_COSTS, "healthy", *checks], rows)


def gradients(heats: list[Heat]) -> str:
    rows, ratios = [], []
    for heat in heats:
        ours, theirs = (1e6 * (x.gradient_seconds or math.nan) for x in (heat.ours, heat["nutpie", "diag"]))
        ratios.append(Ratio(theirs / ours))
        rows.append([heat.model, figure(ours), figure(theirs), marked(ratios[-1])])
    head = ["", "gradient, µs: ppl_logp", "nutpie", "ratio"]
    return table(head, [*rows, ["**geometric mean**", "", "", marked(mean(ratios))]])


def versions(heats: list[Heat]) -> str:
    known = {(key[0], x.version) for heat in heats for key, x in heat.entries.items() if x.version}
    return ", ".join(f"{ENGINES[engine].title} {version}" for engine, version in sorted(known))
