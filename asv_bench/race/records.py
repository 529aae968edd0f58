"""What has been measured, and what makes one fit count."""

import math
from dataclasses import dataclass, field

from .entrants import OURS, Key, entrants

__all__ = ["FULL_DRAWS", "Entry", "Fit", "Heat", "most_ess"]

FULL_DRAWS = 4000
MAX_Z = 4.5
MAX_DISAGREEMENT = 5.5
"""It is the largest of up to ten thousand z-scores, so it needs more room than a few moments do."""


def most_ess(draws: int) -> float:
    """ArviZ estimates no more than this, however antithetic the draws."""
    return draws * math.log10(draws)


@dataclass
class Fit:
    draws: int
    seconds: float
    """Of warm-up and sampling; or, if it `is_stopped`, how long it was given."""
    is_stopped: bool = False
    waited: float = math.nan
    """`seconds`, and whatever else stands between the call and its draws."""
    bulk: float = math.nan
    tail: float = math.nan
    r_hat: float = math.nan
    divergences: int = 0
    size: int = 0
    peak_bytes: float = math.nan
    z_reference: float | None = None
    z_engines: float | None = None

    @property
    def is_healthy(self) -> bool:
        """With fewer chains, ESS and divergences fall in proportion, and R-hat's chance excess rises."""
        share = self.draws / FULL_DRAWS
        is_mixed = self.bulk >= 400 * share and self.r_hat <= 1 + 0.02 / math.sqrt(share)
        return is_mixed and self.divergences <= 4 * share

    @property
    def agrees(self) -> bool:
        return (self.z_reference or 0) < MAX_Z and (self.z_engines or 0) < MAX_DISAGREEMENT

    @property
    def counts(self) -> bool:
        return self.is_healthy and self.agrees


@dataclass
class Entry:
    """One engine at one setting on one model."""

    fits: dict[int, Fit] = field(default_factory=dict)
    starts: dict[str, float] = field(default_factory=dict)
    """With "fresh" or "warm" caches, the seconds until a peer can sample, or until our first fit ends."""
    gradient_seconds: float | None = None
    failure: str | None = None
    version: str = ""

    @property
    def finished(self) -> list[Fit]:
        return [fit for fit in self.fits.values() if not fit.is_stopped]


@dataclass
class Heat:
    """Every entry for one model."""

    model: str
    has_equations: bool = False
    is_discrete: bool = False
    entries: dict[Key, Entry] = field(default_factory=dict)

    def __getitem__(self, key: Key) -> Entry:
        return self.entries.setdefault(key, Entry())

    @property
    def ours(self) -> Entry:
        return self[OURS, "default"]

    @property
    def size(self) -> int:
        """Its continuous elements, once any fit has counted them."""
        return min((fit.size for entry in self.entries.values() for fit in entry.finished), default=0)

    @property
    def peers(self) -> dict[Key, Entry]:
        """All that could run the model, whether or not they have."""
        return {k: self[k] for k in entrants(self.model, self.size, self.is_discrete, self.has_equations)}
