"""From fits to speeds, the best peer and the ratio. Every doubt goes to the peer."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from .entrants import ENGINES, OURS, Key
from .records import FULL_DRAWS, Entry, Heat, most_ess

__all__ = [
    "KINDS",
    "Ratio",
    "best_peer",
    "ceiling",
    "first_fit",
    "least_peer",
    "mean",
    "our_score",
    "peak_bytes",
    "peer_speed",
    "ratio",
    "score",
    "speed",
]

KINDS = ("bulk", "tail")


def speed(entry: Entry, kind: str = "bulk") -> float:
    """The median ESS/s, whether or not the fits count."""
    return statistics.median_high([getattr(fit, kind) / fit.seconds for fit in entry.finished] or [math.nan])


def score(entry: Entry, kind: str = "bulk") -> float:
    """A peer's median ESS/s, where a fit that does not count has none."""
    return statistics.median_high(
        [getattr(x, kind) / x.seconds if x.counts else 0 for x in entry.finished] or [0]
    )


def our_score(heat: Heat, kind: str = "bulk") -> float:
    """Ours has none for a fit that was stopped either, and none at all after a failure."""
    if heat.ours.failure:
        return 0.0
    speeds = [getattr(fit, kind) / fit.seconds if fit.counts else 0 for fit in heat.ours.fits.values()]
    return statistics.median_low(speeds or [math.nan])


def ceiling(entry: Entry) -> float:
    """The most ESS/s that a peer could have reached had it not been stopped."""
    return max((most_ess(x.draws) / x.seconds for x in entry.fits.values() if x.is_stopped), default=math.nan)


def best_peer(heat: Heat, kind: str = "bulk") -> Key | None:
    """The one with the best score. If none scores, the fastest regardless, which keeps our ratio low."""
    finished = {key: entry for key, entry in heat.peers.items() if speed(entry, kind) > 0}
    return max(finished, key=lambda k: (score(finished[k], kind), speed(finished[k], kind)), default=None)


def peer_speed(heat: Heat, kind: str = "bulk") -> float:
    """The best peer's ESS/s; or, if none finished, the most that any of those stopped could have had."""
    if best := best_peer(heat, kind):
        return score(heat[best], kind) or speed(heat[best], kind)
    return max((x for entry in heat.peers.values() if (x := ceiling(entry)) > 0), default=math.nan)


@dataclass(frozen=True)
class Ratio:
    value: float
    is_floor: bool = False
    """No peer finished, so against those that ran the true ratio is higher."""
    is_open: bool = False
    """A peer that might be faster has not run, or was stopped too soon to tell."""


def ratio(heat: Heat, kind: str = "bulk") -> Ratio:
    to_beat = peer_speed(heat) * (1 + 1e-9)  # One that was stopped for being slower has just this ceiling.
    unfinished = [entry for entry in heat.peers.values() if not (entry.finished or entry.failure)]
    is_open = any(not ceiling(entry) <= to_beat for entry in unfinished)
    return Ratio(our_score(heat, kind) / peer_speed(heat, kind), best_peer(heat, kind) is None, is_open)


def mean(ratios: list[Ratio]) -> Ratio:
    """The geometric mean of those that are known. One model that scores nothing makes it zero."""
    known = [each for each in ratios if not math.isnan(each.value)]
    values = [each.value for each in known] or [math.nan]
    is_open = len(known) < len(ratios) or any(each.is_open for each in known)
    value = math.exp(statistics.fmean(map(math.log, values))) if all(values) else 0.0
    return Ratio(value, any(each.is_floor for each in known), is_open)


def first_fit(key: Key, entry: Entry, cache: str) -> float:
    """Seconds to the first 4,000 draws. A peer's are its start and its median fit, scaled to four chains."""
    start = entry.starts.get(cache if ENGINES[key[0]].has_cache else "warm", math.nan)
    if key[0] == OURS:
        return start
    return start + statistics.median_low(
        [x.waited * FULL_DRAWS / x.draws for x in entry.finished] or [math.nan]
    )


def peak_bytes(entry: Entry) -> float:
    """The least over the seeds, since a process's peak includes its earlier fits."""
    return min((fit.peak_bytes for fit in entry.finished), default=math.nan)


def least_peer(heat: Heat, cost: Callable[[Key, Entry], float]) -> tuple[Key | None, float]:
    """The peer of least cost and that cost: among those that score, if any does."""
    scores = any(map(score, heat.peers.values()))
    costs = {key: cost(key, entry) for key, entry in heat.peers.items() if score(entry) or not scores}
    known = [(key, value) for key, value in costs.items() if not math.isnan(value)]
    return min(known, key=lambda each: each[1], default=(None, math.nan))
