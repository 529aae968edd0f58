"""The native memory of particles on a path from a reference to a target, and the calls into its kernels."""

import ctypes
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl_logp.samplers.coordinates import Coordinates
from ppl_logp.samplers.engine import Engine, Interrupted
from ppl_logp.samplers.kernels import path as kernel
from ppl_logp.samplers.kernels.entry import address_of_kernel, entry_point
from ppl_logp.samplers.kernels.particles import move_particles
from ppl_logp.samplers.layout import (
    LANES,
    POINTS,
    Array,
    NativeChain,
    NativeFunction,
    NativeMetric,
    address_of,
    aligned_zeros,
    padded,
)
from ppl_logp.samplers.metric import Metric
from ppl_logp.samplers.normals import MOST_PARTS, Mixture
from ppl_logp.samplers.others import Others
from ppl_logp.samplers.settings import Settings
from ppl_logp.samplers.target import SolvingWorkspace, Target

UNLIMITED = 2**62


class Level(NamedTuple):
    """See `kernels.path.Rung`."""

    beta: float
    guide: Mixture
    leg: int
    max_depth: int
    target_accept: float
    glide_chance: float = 1.0
    jump_chance: float = 1.0


class _Functions:
    """The workspace of the tempered density, which calls the target's function and the prior's."""

    def __init__(self, native: kernel.NativePath, target: Target, prior: Target | None) -> None:
        self.address, self._workspaces = ctypes.addressof(native), []
        for name, function in (("target", target), ("prior", prior)):
            if function is not None:
                self._workspaces.append(workspace := function.new_workspace())
                setattr(native, name, NativeFunction(function.address, workspace.address))

    def stop_with(self, chain: NativeChain) -> None:
        """Make its stop flag end a long solve."""

        def check() -> None:
            if chain.stop:
                raise Interrupted

        for workspace in self._workspaces:
            if isinstance(workspace, SolvingWorkspace):
                workspace.watch(check)

    @property
    def failed_solves(self) -> int:
        return sum(x.failed_solves for x in self._workspaces if isinstance(x, SolvingWorkspace))

    def raise_if_failed(self) -> None:
        for workspace in self._workspaces:
            workspace.raise_if_failed()


class Path:
    """Particles in `coordinates`. The `engine` glides them, and makes draws of the `plain` target."""

    def __init__(
        self,
        plain: Target,
        coordinates: Coordinates,
        settings: Settings,
        others: Others | None = None,
        prior: Target | None = None,
    ) -> None:
        self.ndim, self._stride = coordinates.target.ndim, padded(coordinates.target.ndim)
        self.native = native = kernel.NativePath(width=3 * self._stride + LANES, run_length=1, repeats=1)
        self._functions = functions = _Functions(native, coordinates.target, prior)
        address = address_of_kernel(kernel.tempered, ctypes.c_double, ctypes.c_double, kernel.NativePath)
        self.engine, self._run = (
            Engine(plain, settings, others),
            entry_point(move_particles, kernel.NativePath),
        )
        tempered = Target(self.ndim, address, lambda: functions, coordinates.target.cost)
        self.engine.set_coordinates(replace(coordinates, target=tempered))
        self.chain, native.chain = self.engine.native, ctypes.addressof(self.engine.native)
        functions.stop_with(self.chain)
        self.chain.refines, self.max_depth = True, self.chain.max_depth
        names = ("moving", "proposed", "offset", "white", "pull", "trials")
        self._scratch, self._terms = self.rows(len(names) + POINTS), np.zeros(MOST_PARTS)
        for name, row in zip(names, self._scratch, strict=False):
            setattr(native, name, address_of(row))
        #: Round trips from each leg's reference.
        self.trips = np.zeros(2)
        native.terms, native.trips = address_of(self._terms), address_of(self.trips)

    # ---- particles

    def rows(self, count: int) -> Array:
        return aligned_zeros(count, self.native.width)

    def set_particles(self, rows: Array) -> None:
        self.particles = self.rows(len(rows))
        self.particles[:, : rows.shape[1]] = rows
        self.native.particles = address_of(self.particles)

    def positions(self, rows: Array) -> Array:
        return rows[:, : self.ndim]

    def slopes(self, rows: Array, beta: float) -> Array:
        of_reference, of_target = (rows[:, k * self._stride :][:, : self.ndim] for k in (1, 2))
        return (1 - beta) * of_reference + beta * of_target

    def notes(self, rows: Array) -> Array:
        """A view, whose first index is `LOG_REFERENCE` or the like."""
        return rows[:, 3 * self._stride :].T

    # ---- densities

    def set_levels(self, levels: Sequence[Level], steps: Array, references: Sequence[Mixture] = ()) -> None:
        """`steps` has a row for each level, which broadcasts over its parts. The tallies start again."""
        self._memory: list[Any] = []
        self.steps = np.broadcast_to(steps, (len(levels), MOST_PARTS)).copy()
        self.tallies = np.zeros((len(levels), kernel.N_TALLIES))
        self.tallies[:, [kernel.FROM_HOT, kernel.FROM_COLD]] = -np.inf
        made = {x: self._mixture(x) for x in dict.fromkeys([*references, *(level.guide for level in levels)])}
        self._rungs = (kernel.Rung * len(levels))()
        for k, level in enumerate(levels):
            self._rungs[k] = kernel.Rung(
                **level._replace(max_depth=min(level.max_depth, self.max_depth))._asdict()
                | {"guide": made[level.guide]},
                steps=address_of(self.steps[k]),
                tallies=address_of(self.tallies[k]),
            )
        self._references = (kernel.NativeMixture * len(references))(*(made[x] for x in references))
        self.native.n_rungs, self.native.rungs = len(levels), ctypes.addressof(self._rungs)
        self.native.references = ctypes.addressof(self._references)

    def _mixture(self, mixture: Mixture) -> kernel.NativeMixture:
        if len(mixture.parts) > MOST_PARTS:
            raise ValueError(f"a mixture has at most {MOST_PARTS} parts")
        parts = (kernel.NativeNormal * len(mixture.parts))()
        for native, part, log_weight in zip(parts, mixture.parts, mixture.log_weights, strict=True):
            native.mean, native.weight = self._stored(part.mean[None]), math.exp(log_weight)
            native.log_height = log_weight + part.log_peak
            native.metric, native.inverse = self._metric(part.metric), self._metric(part.inverse)
        self._memory.append(parts)
        return kernel.NativeMixture(len(parts), ctypes.addressof(parts))

    def _metric(self, metric: Metric) -> NativeMetric:
        head = np.zeros((3, self.ndim))
        head[0], head[1, : len(metric.stretch)] = metric.scale, metric.stretch
        first, row = self._stored(np.vstack([head, metric.basis])), 8 * self._stride
        places = zip(
            ("scale", "stretch", "coefficients", "basis"), range(first, first + 4 * row, row), strict=True
        )
        return NativeMetric(metric.kind, len(metric.basis), metric.frequency, **dict(places))

    def _stored(self, rows: Array) -> int:
        self._memory.append(memory := aligned_zeros(len(rows), self._stride))
        memory[:, : self.ndim] = rows
        return address_of(memory)

    # ---- work

    def work(self, command: int, wanted: int, stats: NDArray[Any], gradient_limit: int = UNLIMITED) -> bool:
        """Go on until `native.done` is `wanted`, and say whether it got there."""
        native, chain = self.native, self.chain
        native.wanted, chain.gradient_limit, chain.output.stats = wanted, gradient_limit, address_of(stats)
        while native.done < wanted and not chain.stop and chain.counts.gradients < gradient_limit:
            chain.met_nan = False
            self._run(ctypes.addressof(native), command)
            if chain.met_nan:
                with suppress(Interrupted):
                    self._functions.raise_if_failed()
        return bool(native.done == wanted)
