"""What to run next, so that a race which ends early has spent its time where it tells most."""

import math
import statistics
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from .entrants import ENGINES, OURS, SMALL, Key
from .records import Entry, Heat, most_ess
from .scoring import best_peer, score, speed

__all__ = ["DRAWS", "Job", "Plan"]

DRAWS, CHAINS = 1000, 4
_OUR_LIMIT = 300
_LEAST_LIMIT = 2.0
"""Stopping a peer ends its process, which to start again costs more than this."""
_OURS, _FIRST_PEER, _SECOND_PEER, _THE_REST, _FRESH_STARTS = range(5)


@dataclass(frozen=True)
class Job:
    model: str
    key: Key
    stage: int
    seed: int | None = None
    """None asks for no fit, but only for a start with empty caches."""
    chains: int = CHAINS
    limit: float = 0.0
    seconds: float = 0.0
    """A guess at the fit's length."""

    @property
    def order(self) -> tuple[int, float]:
        engine = ENGINES[self.key[0]]
        return self.stage, (engine.start_seconds + self.seconds) * (engine.odds if self.seed == 1 else 1)


def _guess(heat: Heat, setting: str) -> float:
    """A fit's seconds: as other engines' at that setting, or as any peer's, or in proportion to ours."""
    fits = [(key[1], fit.seconds) for key, entry in heat.peers.items() for fit in entry.fits.values()]
    if alike := [seconds for own, seconds in fits if own == setting]:
        return statistics.median(alike)
    if setting in ("dense", "low_rank") and heat.size > SMALL:
        return math.inf
    ours = [20 * fit.seconds for fit in heat.ours.finished]
    return 1.5 * statistics.median([seconds for _, seconds in fits] or ours or [math.inf])


@dataclass(frozen=True)
class Plan:
    engines: Collection[str]
    seeds: int
    limit: float
    peer_chains: int

    def next_job(self, heats: Collection[Heat]) -> Job | None:
        return min(
            (job for heat in heats for job in self.jobs(heat)), key=lambda job: job.order, default=None
        )

    def follower(self, heat: Heat, engine: str) -> Job | None:
        """Another fit for an engine that has the model compiled, if it costs little beside a new start."""
        own = [job for job in self.jobs(heat) if job.key[0] == engine and job.seed]
        cheap = [job for job in own if engine == OURS or job.seconds <= 2 * ENGINES[engine].start_seconds]
        return min(cheap, key=lambda job: job.seed or 0, default=None)

    def jobs(self, heat: Heat) -> Iterator[Job]:
        """Ours comes first, since it finds what kind of model this is."""
        if own := list(self._our_jobs(heat)):
            yield from own
            return
        peers = {key: x for key, x in heat.peers.items() if key[0] in self.engines and not x.failure}
        yield from self._screens(heat, peers)
        fastest = max((k for k in peers if speed(peers[k]) > 0), key=lambda k: speed(peers[k]), default=None)
        # The fastest may have been unhealthy on its one seed by chance.
        for key in dict.fromkeys(key for key in (best_peer(heat), fastest) if key in peers):
            first = peers[key].finished[0]
            chains, limit = first.draws // DRAWS, max(self.limit, 2 * first.seconds)
            for seed in self._missing(peers[key])[:1]:
                yield Job(heat.model, key, _THE_REST, seed, chains, limit, first.seconds)
        for key, entry in peers.items():
            if entry.finished and ENGINES[key[0]].has_cache and "fresh" not in entry.starts:
                yield Job(heat.model, key, _FRESH_STARTS)

    def _missing(self, entry: Entry) -> list[int]:
        return [seed for seed in range(1, self.seeds + 1) if seed not in entry.fits]

    def _our_jobs(self, heat: Heat) -> Iterator[Job]:
        if heat.ours.failure:
            return
        if missing := self._missing(heat.ours):
            yield Job(heat.model, (OURS, "default"), _OURS, missing[0], limit=max(self.limit, _OUR_LIMIT))
        elif "fresh" not in heat.ours.starts:
            yield Job(heat.model, (OURS, "default"), _OURS)

    def _screens(self, heat: Heat, peers: dict[Key, Entry]) -> Iterator[Job]:
        """Each setting's first seed, for as long as it could still beat the best so far."""
        limit, best = self.limit, max(map(score, heat.peers.values()), default=0)
        if best:
            limit = min(limit, max(most_ess(self.peer_chains * DRAWS) / best, _LEAST_LIMIT))
        tried = {key[0] for key, entry in heat.peers.items() if entry.fits}
        likeliest = next((key for key in peers if key[0] not in tried), None)
        for key, entry in peers.items():
            earlier = entry.fits.get(1)
            if earlier is None or (earlier.is_stopped and limit > 1.25 * earlier.seconds):
                is_second = len(tried) == 1 and ENGINES[key[0]].odds == 1
                stage = _FIRST_PEER if not tried else _SECOND_PEER if is_second else _THE_REST
                stage = stage if key == likeliest else _THE_REST
                yield Job(
                    heat.model, key, stage, 1, self.peer_chains, limit, min(_guess(heat, key[1]), limit)
                )
