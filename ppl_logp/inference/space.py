"""The coordinates in which a method sees a density: the model's own, or those of a transport map."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from ppl_logp.compiler.on_devices import placed_on
from ppl_logp.hierarchy.groups import groups_of
from ppl_logp.hierarchy.maps import Map, maps_of
from ppl_logp.problem.scheme import Scheme
from ppl_logp.samplers import Target
from ppl_logp.samplers.coordinates import Coordinates, is_rounding
from ppl_logp.samplers.optimizer import Optimizer

if TYPE_CHECKING:
    from ppl_logp.compiler.xla.lanes import Lanes


def _filled(rows: np.ndarray, width: int, rng: np.random.Generator | None) -> np.ndarray:
    shape = (len(rows), width - rows.shape[1])
    return np.hstack([rows, np.zeros(shape) if rng is None else rng.standard_normal(shape)])


@dataclass(frozen=True, eq=False)
class Space:
    """A *position* lies in these coordinates, and a *point* holds the scheme's moved variables.

    What a map has integrated out is drawn by `rng`, or without one put at its centre.
    """

    scheme: Scheme
    map: Map | None = None
    numbers: np.ndarray | None = None
    threads: int = 1
    lanes: "Lanes | None" = None

    @cached_property
    def plain(self) -> Target:
        density = placed_on(self.lanes, self.scheme.function)
        return Target(
            density.ndim, density.address, partial(density.new_workspace, self.threads), density.cost
        )

    @cached_property
    def coordinates(self) -> Coordinates:
        if self.map is None:
            return Coordinates(self.plain)
        numbers = np.zeros(0) if self.numbers is None else self.numbers
        return replace(self.map, lanes=self.lanes).coordinates(numbers)

    @property
    def target(self) -> Target:
        return self.coordinates.target

    @property
    def log_excess(self) -> float:
        """The log of the target's integral over the model's. Its standard normals lack their constants."""
        return 0.5 * self.scheme.has_spare * math.log(math.tau) + (self.map.log_volume if self.map else 0.0)

    @property
    def n_kept(self) -> int:
        """How many coordinates come before those that the map has made near standard normal."""
        if self.map is None:
            return int(self.scheme.moving.ndim if self.scheme.moving.free else 0)
        return self.map.transported.map.standardised.start

    @property
    def is_standard(self) -> np.ndarray:
        """Those later coordinates, and any before them that a warp has made so too."""
        flags = np.arange(self.target.ndim) >= self.n_kept
        if self.map is not None:
            transport = self.map.transported.map
            sizes = [x.size for x in transport.position[: len(transport.kept)]]
            flags[: self.n_kept] = np.repeat([x in transport.conjugates for x in transport.kept], sizes)
        return flags

    def points(self, positions: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        return self._forward(positions, rng)[1]

    def _forward(self, rows: np.ndarray, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
        if (forward := self.coordinates.forward) is None:
            return np.zeros(len(rows)), rows
        return Optimizer(forward, 1).at_rows(_filled(rows, forward.ndim, rng), self.plain.ndim)

    def positions(self, points: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        inverse, ndim = self.coordinates.inverse, self.target.ndim
        if isinstance(inverse, Target):
            return Optimizer(inverse, 1).at_rows(_filled(points, inverse.ndim, rng), ndim)[1]
        return points if inverse is None else _filled(points[:, inverse], ndim, rng)

    def is_sound(self, positions: np.ndarray) -> np.ndarray:
        """At which rows rounding leaves the map's density equal to the model's."""
        if self.map is None:
            return np.ones(len(positions), bool)
        gaps, points = self._forward(positions, None)
        mapped, plain = (
            Optimizer(x, 1).at_rows(rows, keeps=False)[0]
            for x, rows in ((self.target, positions), (self.plain, points))
        )
        return is_rounding(mapped - gaps - plain, plain)

    def columns(self, kind: str) -> np.ndarray:
        """Which elements of a point have this kind of support."""
        flags, moving = np.zeros(self.plain.ndim, bool), self.scheme.moving
        for x, at in moving.columns.items():
            flags[at] = x.support.kind == kind
        return flags

    def moved_in(self, wholes: np.ndarray) -> np.ndarray:
        """The points within rows of all the variables."""
        return self.scheme.moved_in(wholes)

    def wholes(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Rows of all the variables, with those that are summed out drawn back."""
        if (marginal := self.scheme.marginal) is None:
            return points
        complete = marginal.completion()
        rows = np.hstack([points, rng.random((len(points), complete.size - points.shape[1]))])
        target = Target(complete.size, complete.executable.code.address, complete.new_workspace, 1e4)
        return Optimizer(target, 1).at_rows(rows, self.scheme.density.ndim)[1]


def best_map(scheme: Scheme, threads: int = 1) -> Map | None:
    maps = maps_of(scheme.moving, threads) if groups_of(scheme.moving, threads) else []
    return maps[0] if maps else None


def fixed_space(
    scheme: Scheme, reparameterize: bool, threads: int = 1, lanes: "Lanes | None" = None
) -> Space:
    """Under the best map if it has nothing to learn, so that it suits every mode alike."""
    best = best_map(scheme, threads) if reparameterize else None
    return Space(scheme, None if best is None or best.n_numbers else best, None, threads, lanes)
