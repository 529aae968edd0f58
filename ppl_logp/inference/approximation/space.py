"""The coordinates in which an approximation is normal: the model's own, or those of a transport map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl_logp.blas import single_threaded_blas
from ppl_logp.hierarchy.groups import groups_of
from ppl_logp.hierarchy.maps import Map, maps_of
from ppl_logp.inference.approximation.normal import LOG_ROOT_TWO_PI, Normal
from ppl_logp.inference.mcmc.others import others_in
from ppl_logp.messages import list_names
from ppl_logp.problem import Problem
from ppl_logp.problem.scheme import Scheme, all_summed
from ppl_logp.samplers import Target
from ppl_logp.samplers.coordinates import Coordinates
from ppl_logp.samplers.layout import Array
from ppl_logp.samplers.optimizer import Optimizer

# Operations that repay a thread's start, and those after which threads report back, so that Ctrl-C is heard.
_LEAST_SHARE, _LONGEST_SHARE = 1e6, 2e8
# Rounding moves the log density by less than this, in a map that is fit for use.
_MOST_GAP = 0.01
_MEMORY = 12


class Rows:
    """A native function on many rows, which the cores share. The results do not depend on their number."""

    def __init__(self, target: Target, width: int, cores: int) -> None:
        self._target, self._width, self._cores = target, width, cores
        self._idle: list[Optimizer] = []

    def _some(self, rows: Array, keeps: bool) -> tuple[Array, Array]:
        try:
            caller = self._idle.pop()
        except IndexError:
            caller = Optimizer(self._target, memory=1)
        result = caller.at_rows(rows, self._width, keeps)
        self._idle.append(caller)
        return result

    def __call__(self, rows: Array, keeps: bool = True) -> tuple[Array, Array]:
        """Each row's value and, with `keeps`, what the function writes."""
        work = len(rows) * self._target.cost
        if (threads := int(min(self._cores, len(rows), work / _LEAST_SHARE))) < 2:
            return self._some(rows, keeps)

        def share(part: Array) -> tuple[Array, Array]:
            with single_threaded_blas():
                return self._some(part, keeps)

        shares = min(len(rows), threads * (1 + int(work / _LONGEST_SHARE / threads)))
        with ThreadPoolExecutor(threads) as pool:
            values, written = zip(*pool.map(share, np.array_split(rows, shares)), strict=True)
        return np.concatenate(values), np.concatenate(written)


@dataclass(frozen=True, eq=False)
class Space:
    """`choice` counts among the Problem's maps, and None is no map. Discrete variables are summed out."""

    problem: Problem
    cores: int
    choice: int | None = None
    numbers: Array = field(default_factory=lambda: np.zeros(0))

    def __reduce__(self) -> tuple[Any, ...]:
        return Space, tuple(getattr(self, x.name) for x in fields(self))

    @cached_property
    def scheme(self) -> Scheme:
        return all_summed(self.problem.density, "fit")

    @cached_property
    def maps(self) -> Sequence[Map]:
        return maps_of(self.scheme.moving) if groups_of(self.scheme.moving, 1) else ()

    @property
    def source(self) -> Map | None:
        return None if self.choice is None else self.maps[self.choice]

    @cached_property
    def plain(self) -> Space:
        return self if self.choice is None else Space(self.problem, self.cores)

    @cached_property
    def _coordinates(self) -> Coordinates:
        if self.source:
            return self.source.coordinates(self.numbers)
        f = self.scheme.function
        return Coordinates(Target(f.ndim, f.address, f.new_workspace, f.cost))

    @property
    def target(self) -> Target:
        return self._coordinates.target

    @property
    def ndim(self) -> int:
        return self.target.ndim

    def affordable(self, work: float, fewest: int, most: int) -> int:
        """How many draws so many operations can make and evaluate, within these bounds."""
        return int(np.clip(work / (self.target.cost + 50 * self.ndim + 200), fewest, most))

    @cached_property
    def offset(self) -> float:
        """What the target lacks of a density whose integral is the evidence."""
        if self.source:
            return -self.source.log_volume
        return (self.scheme.moving.ndim - self.ndim if self.scheme.moving.free else -1) * LOG_ROOT_TWO_PI

    @cached_property
    def optimizer(self) -> Optimizer:
        return Optimizer(self.target, _MEMORY)

    @cached_property
    def _density(self) -> Rows:
        return Rows(self.target, self.ndim, self.cores)

    def logps(self, positions: Array) -> Array:
        """Minus infinity wherever it is not finite."""
        values = self._density(positions, keeps=False)[0]
        return np.where(np.isfinite(values), values + self.offset, -np.inf)

    def around(self, centre: Array, offsets: Array) -> tuple[Array, Array, Array]:
        """At the centre plus and minus each row: the mean log density, mean slope, and half the slope's rise.

        A pair with anything that is not finite has a log density of minus infinity, and slopes of zero.
        """
        count = len(offsets)
        values, slopes = self._density(np.concatenate([centre + offsets, centre - offsets]))
        logps = 0.5 * (values[:count] + values[count:]) + self.offset
        even, odd = 0.5 * (slopes[:count] + slopes[count:]), 0.5 * (slopes[:count] - slopes[count:])
        if (is_lost := ~np.isfinite(logps + even.sum(axis=1))).any():
            logps[is_lost], even[is_lost], odd[is_lost] = -np.inf, 0.0, 0.0
        return logps, even, odd

    def elbo(self, normal: Normal, standard: Array) -> float:
        """Over these draws and their mirror images. The normal is cut off where the density is zero."""
        offsets = normal.colour(standard)
        logps = self.logps(np.concatenate([normal.mean + offsets, normal.mean - offsets]))
        ratios = logps + np.tile(0.5 * np.square(standard).sum(axis=1), 2) + normal.log_volume
        inside = np.isfinite(ratios)
        return float(ratios[inside].mean() + np.log(inside.mean())) if inside.any() else -np.inf

    # ---- to the model and back

    @cached_property
    def _forward(self) -> Rows:
        assert self._coordinates.forward
        return Rows(self._coordinates.forward, self.plain.ndim, self.cores)

    def _mapped(self, positions: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        if (forward := self._coordinates.forward) is None:
            return np.zeros(len(positions)), positions
        return self._forward(_filled(positions, forward.ndim, rng))

    def to_model(self, positions: Array, rng: np.random.Generator) -> Array:
        """The continuous variables. Those that the map integrates out are drawn."""
        return self._mapped(positions, rng)[1]

    def from_model(self, points: Array, rng: np.random.Generator) -> Array:
        if isinstance(inverse := self._coordinates.inverse, Target):
            return Rows(inverse, self.ndim, 1)(_filled(points, inverse.ndim, rng))[1]
        return points if inverse is None else _filled(points[:, inverse], self.ndim, rng)

    @cached_property
    def _completion(self) -> tuple[Rows, int] | None:
        others = others_in(self.scheme, 1)
        return (Rows(others.complete, others.width, self.cores), others.complete.ndim) if others else None

    def completed(self, points: Array, rng: np.random.Generator) -> Array:
        """Whole points, with the discrete variables drawn."""
        if self._completion is None:
            return points
        complete, length = self._completion
        return complete(np.hstack([points, rng.random((len(points), length - points.shape[1]))]))[1]

    def is_sound(self, position: Array, rng: np.random.Generator) -> bool:
        """Whether rounding leaves the position's density equal to that of the model's point."""
        [gap], points = self._mapped(position[None], rng)
        [own], [expected] = self.logps(position[None]) - self.offset, self.plain.logps(points)
        return bool(abs(own - gap - expected) < _MOST_GAP + 1e-12 * abs(expected))

    def learned(self, choice: int, points: Array) -> Space | None:
        """The map's coordinates that suit these points of the model, if any do."""
        if (numbers := self.maps[choice].learn(points)) is None:
            return None
        new = replace(self, choice=choice, numbers=numbers)
        vars(new)["plain"] = self.plain
        return new

    def blamed(self, sizes: Array) -> str:
        """The variables behind the largest of these numbers, one for each coordinate."""
        moving, sizes = self.scheme.moving, np.nan_to_num(np.abs(sizes), nan=np.inf)
        owners = self.source.owners if self.source else [([x], math.prod(x.value_shape)) for x in moving.free]
        parts = np.split(sizes >= 0.3 * sizes.max(), np.cumsum([size for _, size in owners]))
        return list_names(
            x.name for (own, _), part in zip(owners, parts, strict=False) if part.any() for x in own
        )


def _filled(rows: Array, length: int, rng: np.random.Generator) -> Array:
    return np.hstack([rows, rng.standard_normal((len(rows), length - rows.shape[1]))])
