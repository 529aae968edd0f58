"""Other coordinates for a target, among which warm-up chooses. The sampler knows them only as functions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ppl_logp.samplers.layout import Array, Indices
from ppl_logp.samplers.target import Target


@dataclass(frozen=True, eq=False)
class Coordinates:
    """`target` is the density of a position. Without a `forward`, those are the model's own coordinates.

    `forward` and `inverse` are called as a target is. The first reads a position and then standard normals,
    writes the model's point, and returns the position's log density less the point's. The second reads a
    point and then standard normals, and writes a position. It may be just the elements to put before them.
    """

    target: Target
    forward: Target | None = None
    inverse: Target | Indices | None = None
    #: What they were made from.
    source: "Reparameterization | None" = None
    numbers: Array = field(default_factory=lambda: np.zeros(0))
    #: The coordinates that must follow when the held variables change, for the model's point to stay.
    following: range = range(0)


def is_rounding(errors: Array, logp: Array) -> np.ndarray:
    """Whether these errors in a log density are small enough for a map that is fit for use."""
    return np.abs(errors) < 0.01 + 1e-12 * np.abs(logp)


class Reparameterization(Protocol):
    """A family of coordinates, with a member for any `n_numbers` learned numbers. All of them are exact."""

    @property
    def n_numbers(self) -> int: ...

    @property
    def cost(self) -> float:
        """Of a gradient, roughly. Nothing is compiled to find it."""

    @property
    def handicap(self) -> float:
        """By how much its promise is doubted, for the funnels that it may leave."""

    @property
    def is_rowwise(self) -> bool:
        """Whether other variables give each row a design of its own. That costs far more than is counted."""

    def learn(self, draws: Array) -> Array | None:
        """The numbers that suit these points of the model, if any do."""

    def coordinates(self, numbers: Array) -> Coordinates: ...

    def data_shares(self, numbers: Array, point: Array) -> dict[str, Array]: ...


class Alternatives(Protocol):
    def __call__(self) -> Sequence[Reparameterization]:
        """The most thorough comes first."""
