"""The coordinates in which an approximation is normal, with the density at many points in them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ppl_logp.blas import single_threaded_blas
from ppl_logp.hierarchy.groups import groups_of
from ppl_logp.hierarchy.maps import Map, maps_of
from ppl_logp.inference.approximation.normal import Normal
from ppl_logp.inference.space import Space
from ppl_logp.messages import list_names
from ppl_logp.problem import Problem
from ppl_logp.problem.scheme import all_summed
from ppl_logp.samplers import Target
from ppl_logp.samplers.layout import Array
from ppl_logp.samplers.optimizer import Optimizer

# Operations that repay a thread's start, and those after which threads report back, so that Ctrl-C is heard.
_LEAST_SHARE, _LONGEST_SHARE = 1e6, 2e8
_MEMORY = 12


class Rows:
    """A density at many rows, which the cores share. The results do not depend on their number."""

    def __init__(self, target: Target, cores: int) -> None:
        self._target, self._cores = target, cores
        self._idle: list[Optimizer] = []

    def _some(self, rows: Array, keeps: bool) -> tuple[Array, Array]:
        try:
            caller = self._idle.pop()
        except IndexError:
            caller = Optimizer(self._target, memory=1)
        result = caller.at_rows(rows, keeps=keeps)
        self._idle.append(caller)
        return result

    def __call__(self, rows: Array, keeps: bool = True) -> tuple[Array, Array]:
        """Each row's value and, with `keeps`, its gradient."""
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


@dataclass(frozen=True, eq=False, kw_only=True)
class FitSpace(Space):
    """Discrete variables are summed out. `choice` counts among the Problem's maps, and None is no map."""

    problem: Problem
    cores: int
    choice: int | None

    @classmethod
    def of(
        cls, problem: Problem, cores: int, choice: int | None = None, numbers: Array | None = None
    ) -> Self:
        scheme = all_summed(problem.density, "fit")
        source = None if choice is None else maps_of(scheme.moving)[choice]
        return cls(scheme, source, numbers, problem=problem, cores=cores, choice=choice)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (self.problem, self.cores, self.choice, self.numbers)

    @cached_property
    def maps(self) -> Sequence[Map]:
        return maps_of(self.scheme.moving) if groups_of(self.scheme.moving, 1) else ()

    @cached_property
    def unmapped(self) -> FitSpace:
        return self if self.map is None else self.of(self.problem, self.cores)

    @property
    def ndim(self) -> int:
        return self.target.ndim

    def affordable(self, work: float, fewest: int, most: int) -> int:
        """How many draws so many operations can make and evaluate, within these bounds."""
        return int(np.clip(work / (self.target.cost + 50 * self.ndim + 200), fewest, most))

    @cached_property
    def optimizer(self) -> Optimizer:
        return Optimizer(self.target, _MEMORY)

    @cached_property
    def _density(self) -> Rows:
        return Rows(self.target, self.cores)

    def logps(self, positions: Array) -> Array:
        """Minus infinity wherever it is not finite."""
        values = self._density(positions, keeps=False)[0]
        return np.where(np.isfinite(values), values - self.log_excess, -np.inf)

    def around(self, centre: Array, offsets: Array) -> tuple[Array, Array, Array]:
        """At the centre plus and minus each row: the mean log density, mean slope, and half the slope's rise.

        A pair with anything that is not finite has a log density of minus infinity, and slopes of zero.
        """
        count = len(offsets)
        values, slopes = self._density(np.concatenate([centre + offsets, centre - offsets]))
        logps = 0.5 * (values[:count] + values[count:]) - self.log_excess
        even, odd = 0.5 * (slopes[:count] + slopes[count:]), 0.5 * (slopes[:count] - slopes[count:])
        if (is_lost := ~np.isfinite(logps + even.sum(axis=1))).any():
            logps[is_lost], even[is_lost], odd[is_lost] = -np.inf, 0.0, 0.0
        return logps, even, odd

    def elbo(self, normal: Normal, standard: Array) -> float:
        """Over these draws and their mirror images. The normal is cut off where the density is zero.

        Its mean must not lie there, or a far tail could pass for the best fit.
        """
        offsets = normal.colour(standard)
        logps = self.logps(np.vstack([normal.mean, normal.mean + offsets, normal.mean - offsets]))
        if logps[0] == -np.inf:
            return -np.inf
        ratios = logps[1:] + np.tile(0.5 * np.square(standard).sum(axis=1), 2) + normal.log_volume
        inside = np.isfinite(ratios)
        return float(ratios[inside].mean() + np.log(inside.mean())) if inside.any() else -np.inf

    def learned(self, choice: int, points: Array) -> FitSpace | None:
        """The map's coordinates that suit these points of the model, if any do."""
        numbers = self.maps[choice].learn(points, for_a_normal=True)
        return None if numbers is None else self.of(self.problem, self.cores, choice, numbers)

    def blamed(self, sizes: Array) -> str:
        """The variables behind the largest of these numbers, one for each coordinate."""
        moving, sizes = self.scheme.moving, np.nan_to_num(np.abs(sizes), nan=np.inf)
        owners = self.map.owners if self.map else [([x], math.prod(x.value_shape)) for x in moving.free]
        parts = np.split(sizes >= 0.3 * sizes.max(), np.cumsum([size for _, size in owners]))
        return list_names(
            x.name for (own, _), part in zip(owners, parts, strict=False) if part.any() for x in own
        )
