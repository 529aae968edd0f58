"""One chain's native memory, and the calls into the kernels."""

import contextlib
import ctypes
import functools
import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ppl_logp.samplers import layout
from ppl_logp.samplers.bends import STRAIGHT, Bends
from ppl_logp.samplers.coordinates import Coordinates
from ppl_logp.samplers.kernels.entry import entry_point
from ppl_logp.samplers.kernels.random import ZIGGURAT
from ppl_logp.samplers.layout import (
    DENSE,
    DIAGONAL,
    LOW_RANK,
    POINTS,
    Array,
    address_of,
    aligned_zeros,
    padded,
)
from ppl_logp.samplers.metric import Metric
from ppl_logp.samplers.others import Others, first_directions
from ppl_logp.samplers.settings import NUTS, Settings
from ppl_logp.samplers.target import HoldingWorkspace, SolvingWorkspace, Target, Workspace

# The vectors of a point, in the order of their rows in memory.
_POINT_VECTORS = ("position", "slope", "force")

#: Named plain arrays, free of addresses.
State = dict[str, NDArray[Any]]
_STRUCTURES = {"random": np.uint64, "tuner": np.float64, "counts": np.int64}


class Interrupted(Exception):
    """The stop flag cut a batch of evaluations short."""


def _leave_if_stopped(native: layout.NativeChain, may_leave: ctypes.c_bool) -> None:
    if native.stop and may_leave.value:
        raise Interrupted


class Engine:
    """`native` is the structure that the kernels work on. Its plain numbers may be read and set directly."""

    def __init__(self, target: Target, settings: Settings, others: Others | None = None) -> None:
        self._run, self._workspaces = entry_point(), dict[Target, Workspace]()
        self.native = native = layout.NativeChain()
        #: Those of earlier workspaces, or of an earlier process.
        self._failed_solves = 0
        #: Whether the present command can be left inside a solve, and taken up again without a trace.
        self._may_leave = ctypes.c_bool()
        self.others, self.held = others, np.zeros(others.n_held if others else 0)
        self._always = [x for x in (others.complete, others.sweep, others.value) if x] if others else []
        # After the point there is room for the random numbers that any function reads with it.
        self._drawn = np.zeros(max([2 * target.ndim + 16 * bool(others), *(x.ndim for x in self._always)]))
        #: The model's own coordinates, and the point in them that the last kept draw was mapped to.
        self.plain, self.drawn = Coordinates(target), self._drawn[: target.ndim]
        #: That of a kept draw.
        self.width = others.width if others else target.ndim
        native.ziggurat, native.drawn, native.n_drawn = (
            address_of(ZIGGURAT),
            address_of(self.drawn),
            target.ndim,
        )
        self.directions = first_directions(others.n_sliced if others else 0)
        if others:
            self._set_others(others)
        if isinstance(settings.step, NUTS):
            native.uses_nuts, native.max_depth = True, settings.step.max_treedepth
        else:
            native.path_length, native.max_steps = settings.step.path_length, settings.step.max_steps
        self._levels = native.max_depth + 1
        self._points = (layout.Point * POINTS)()
        native.points = ctypes.addressof(self._points)
        self.set_coordinates(self.plain)

    def _set_others(self, others: Others) -> None:
        native, self._spare = self.native.others, np.zeros((3, others.n_held))
        native.n_held, native.n_sliced, native.span = others.n_held, *self.directions.shape
        native.held, native.directions = address_of(self.held), address_of(self.directions)
        native.before, native.proposed, native.origin = map(address_of, self._spare)
        native.n_walks, native.walks = len(others.walks), address_of(others.walks)
        native.n_tied, native.tied = len(others.tied), address_of(others.tied)
        native.n_leaping, native.leaping = len(others.leaping), address_of(others.leaping)
        native.complete = self._function(others.complete, others.width)
        native.sweep, native.value = (
            self._function(others.sweep, others.n_held),
            self._function(others.value, 0),
        )

    def seed(self, seed: int | np.random.SeedSequence) -> None:
        random = self.native.random
        random.a, random.b, random.c, random.counter = np.random.SFC64(seed).state["state"]["state"].tolist()

    @property
    def failed_solves(self) -> int:
        """How many points were rejected since a differential equation could not be solved there."""
        counts = [getattr(x, "failed_solves", 0) for x in list(self._workspaces.values())]
        return self._failed_solves + sum(counts)

    # ---- the current point

    @property
    def point(self) -> layout.Point:
        return self._points[self.native.current]

    @property
    def vectors(self) -> Array:
        """A view of the current point's vectors."""
        return self._point_vectors[self.native.current, :, : self.ndim]

    def move_to(self, position: Array) -> bool:
        """Make this the current point, and say whether the density and its gradient are finite there."""
        self.vectors[0] = position
        self._call(layout.REFRESH)
        return math.isfinite(self.point.potential) and bool(np.isfinite(self.vectors[2]).all())

    # ---- geometry: after changing any part, call `move_to`

    def set_coordinates(self, coordinates: Coordinates) -> None:
        """It forgets the point, the bends and the metric."""
        native, forward = self.native, coordinates.forward
        self.coordinates, self.ndim = coordinates, coordinates.target.ndim
        inverse = coordinates.inverse if isinstance(coordinates.inverse, Target) and len(self.held) else None
        needed = (coordinates.target, forward, inverse, *self._always)
        for target in [x for x in self._workspaces if x not in needed]:
            self._failed_solves += getattr(self._workspaces.pop(target), "failed_solves", 0)
        if inverse and inverse.ndim > len(self._drawn):
            raise ValueError("its map reads more numbers than a chain has room for")
        native.others.inverse = self._function(inverse, self.ndim)
        native.others.first_following, native.others.last_following = (
            coordinates.following.start,
            coordinates.following.stop,
        )
        native.ndim, native.stride = self.ndim, padded(self.ndim)
        native.density = self._function(coordinates.target, self.ndim)
        native.forward = self._function(forward, len(self.drawn))
        sizes = dict.fromkeys(("carried", "momentum", "mixed", "scaled", "retraced"), 1)
        sizes |= {"ends": 2, "velocities": 2 * self._levels, "sums": self._levels}
        self._vectors = aligned_zeros(sum(sizes.values()), native.stride)
        #: The velocity that the last direct path left.
        self.carried, address = self._vectors[0, : self.ndim], address_of(self._vectors)
        for name, rows in sizes.items():
            setattr(native, name, address)
            address += 8 * rows * native.stride
        #: Running moments for the diagonal metric that the kernels adapt at first.
        self.moments = aligned_zeros(8, native.stride)
        # What the map reads, which is a position and noise, and then the noise's velocity.
        self._lifted = np.zeros(2 * native.forward.n_read - self.ndim if forward else 0)
        native.moments, native.lifted = address_of(self.moments), address_of(self._lifted)
        self._point_vectors = aligned_zeros(POINTS, len(_POINT_VECTORS), native.stride)
        address, row = address_of(self._point_vectors), 8 * native.stride
        for point in self._points:
            point.position, point.slope, point.force = address, address + row, address + 2 * row
            address += len(_POINT_VECTORS) * row
        self.set_bends(STRAIGHT)
        self.set_metric(Metric.diagonal(np.ones(self.ndim)))

    def set_bends(self, bends: Bends) -> None:
        """Only a map's coordinates may be bent."""
        if count := len(bends.table):
            columns = bends.table["column"].tolist()
            if self.coordinates is self.plain or min(columns) < 0 or max(columns) >= self.ndim:
                raise ValueError("its bends do not fit its coordinates")
            self.native.bends = address_of(bends.table)
        self.bends, self.native.n_bends = bends, count

    def _function(self, target: Target | None, n_written: int) -> layout.NativeFunction:
        if target is None:
            return layout.NativeFunction()
        if target not in self._workspaces:
            workspace = self._workspaces[target] = target.new_workspace()
            if isinstance(workspace, SolvingWorkspace) and target not in self._always:
                workspace.watch(functools.partial(_leave_if_stopped, self.native, self._may_leave))
            if len(self.held):
                cast(HoldingWorkspace, self._workspaces[target]).hold(self.held)
        return layout.NativeFunction(target.address, self._workspaces[target].address, target.ndim, n_written)

    def set_metric(self, metric: Metric) -> None:
        native, rank = self.native.metric, len(metric.basis)
        rows = aligned_zeros(rank + 3, self.native.stride)
        rows[0, : self.ndim] = metric.scale
        rows[1, : len(metric.stretch)] = metric.stretch
        rows[3:, : self.ndim] = metric.basis
        native.kind, native.rank, native.frequency = metric.kind, rank, metric.frequency
        address, row = address_of(rows), 8 * self.native.stride
        native.scale, native.stretch, native.coefficients, native.basis = range(
            address, address + 4 * row, row
        )
        self._metric_rows = rows
        #: Its scale is a view, which follows the kernels' own adaptation.
        self.metric = Metric(
            metric.kind, rows[0, : self.ndim], rows[3:, : self.ndim], metric.stretch, metric.frequency
        )

    # ---- work

    def transitions(
        self,
        positions: Array,
        stats: NDArray[Any],
        written: int,
        gradients: Array | None = None,
        thinning: int = 1,
        held: Array | None = None,
    ) -> int:
        """Go on filling the buffers from transition `written`, and return how many they hold now.

        With `gradients`, both are in the chain's coordinates, and `held` gets those variables. Without, the
        positions are the model's.
        """
        output = self.native.output
        output.written, output.wanted, output.thinning = written, len(stats), thinning
        output.positions, output.stats = address_of(positions), address_of(stats)
        output.keeps_gradients = gradients is not None
        output.gradients = 0 if gradients is None else address_of(gradients)
        if gradients is not None and len(self.held):
            assert held is not None and held.shape == (len(positions), len(self.held))
            output.held = address_of(held)
        with contextlib.suppress(Interrupted):
            self._call(layout.TRANSITIONS)
        return output.written

    def slopes_at(self, target: Target, positions: Array, held: Array | None = None) -> tuple[Array, Array]:
        """The gradient and the log density at each row. A density that is not finite gives NaNs.

        Here and below, `held` has those variables for each row; by default they are as they are now.
        """
        slopes, values = self._apply(target, positions, target.ndim, held)
        self.native.counts.gradients += len(positions)
        slopes[~np.isfinite(values)] = np.nan
        return slopes, values

    def to_model(
        self, coordinates: Coordinates, positions: Array, held: Array | None = None
    ) -> tuple[Array, Array]:
        """The model's point for each row, and how much lower its log density is."""
        if coordinates.forward is None:
            return positions, np.zeros(len(positions))
        return self._apply(coordinates.forward, positions, len(self.drawn), held)

    def model_point(self) -> tuple[Array, float]:
        """The current point as a draw, and its log density. The chain is left as it is."""
        point, logp = self.vectors[:1], -self.point.potential
        if self.coordinates is not self.plain:
            point, _ = self.to_model(self.coordinates, self.bends.straighten(point, self.vectors[1:2])[0])
            [logp] = self._apply(self.plain.target, point, len(self.drawn))[1]
        if self.others:
            complete, noise = self.others.complete, self._own_noise()
            row = np.append(point, noise.random(complete.ndim - point.size))
            point, [lacking] = self._apply(complete, row[None], self.width)
            logp += lacking
        return point[0], logp

    def from_model(self, coordinates: Coordinates, points: Array, held: Array | None = None) -> Array:
        if isinstance(inverse := coordinates.inverse, Target):
            return self._apply(inverse, points, coordinates.target.ndim, held)[0]
        return points if inverse is None else self._filled(points[:, inverse], coordinates.target.ndim)

    def _own_noise(self) -> np.random.Generator:
        """It follows from the chain's state, and leaves that alone. Seeding would take ten times as long."""
        random, bits = self.native.random, self._noise.bit_generator
        bits.state = {**bits.state, "state": {"state": [random.c, random.a, random.b, random.counter]}}
        return self._noise

    @functools.cached_property
    def _noise(self) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(0))

    def _filled(self, rows: Array, length: int) -> Array:
        """What the rows lack is filled with standard normals, which leave the chain's own stream alone."""
        if rows.shape[1] == length:
            return np.ascontiguousarray(rows)
        filled, given = np.empty((len(rows), length)), rows.shape[1]
        filled[:, :given] = rows
        filled[:, given:] = self._own_noise().standard_normal((len(rows), length - given))
        return filled

    def _apply(
        self, target: Target, rows: Array, n_written: int, held: Array | None = None
    ) -> tuple[Array, Array]:
        native, read = self.native, self._filled(rows, target.ndim)
        written, values, output = np.zeros((len(rows), n_written)), np.zeros(len(rows)), native.output
        native.applied, output.written, output.wanted = self._function(target, n_written), 0, len(rows)
        output.positions, output.gradients, output.values = map(address_of, (read, written, values))
        output.has_held, present = held is not None and held.size > 0, self.held.copy()
        if held is not None and held.size:
            assert held.flags.c_contiguous and held.shape == (len(rows), len(present))
            output.held = address_of(held)
        self._may_leave.value = True
        self._run(ctypes.addressof(native), layout.APPLY)
        self.held[:] = present
        self._workspaces[target].raise_if_failed()
        if output.written < output.wanted:
            raise Interrupted
        return written, values

    def _call(self, command: int) -> None:
        self.native.met_nan = False
        self._may_leave.value = command == layout.TRANSITIONS and not len(self.held)
        self._run(ctypes.addressof(self.native), command)
        if self.native.met_nan:
            for target in (self.coordinates.target, *self._always):
                self._workspaces[target].raise_if_failed()

    # ---- saving

    def state(self) -> State:
        metric = self.metric
        state = {
            "point": self.vectors.copy(),
            "density": np.array([self.point.potential]),
            "bends": np.array(self.bends.table.tolist()),
            "metric": np.array([metric.kind, metric.frequency]),
            "metric_scale": metric.scale.copy(),
            "metric_basis": metric.basis.copy(),
            "metric_stretch": metric.stretch.copy(),
        }
        if self.native.direct_steps:
            state["direct"] = np.array([self.native.direct_steps, self.native.tree_every])
        if self.native.persistence:
            state["carried"] = np.append(self.carried, self.native.persistence)
        if len(self.held):
            state |= {"held": self.held.copy(), "directions": self.directions.copy()}
        elif len(noise := self._lifted[self.ndim :]):
            state["noise"] = noise.copy()
        if self.failed_solves:
            state["failed_solves"] = np.array([self.failed_solves])
        for name, dtype in _STRUCTURES.items():
            structure = getattr(self.native, name)
            state[name] = np.array([getattr(structure, field) for field, _ in structure._fields_], dtype)
        return state

    def restore_counters(self, state: State) -> None:
        """And the held variables."""
        [self._failed_solves] = map(int, state.get("failed_solves", [0]))
        for name in ("held", "directions") if len(self.held) else ():
            getattr(self, name)[:] = saved_array(state, name, getattr(self, name).shape)
        for name in _STRUCTURES:
            structure = getattr(self.native, name)
            for (field, ctype), value in zip(structure._fields_, state[name].tolist(), strict=True):
                setattr(structure, field, value if ctype is ctypes.c_double else int(value))

    def restore_geometry(self, state: State) -> None:
        """In the present coordinates. Raises KeyError or ValueError if the state does not fit them."""
        ndim, (kind, frequency) = self.ndim, state["metric"].tolist()
        rank = {DIAGONAL: 0, LOW_RANK: min(len(state["metric_basis"]), ndim), DENSE: ndim}[kind]
        basis = saved_array(state, "metric_basis", (rank, ndim))
        stretch = saved_array(state, "metric_stretch", (rank * (kind == LOW_RANK),))
        self.set_metric(
            Metric(int(kind), saved_array(state, "metric_scale", (ndim,)), basis, stretch, frequency)
        )
        self.native.direct_steps, self.native.tree_every = map(int, state.get("direct", [0, 0]))
        self.vectors[:] = saved_array(state, "point", self.vectors.shape)
        if "carried" in state:
            *self.carried[:], self.native.persistence = saved_array(state, "carried", (ndim + 1,)).tolist()
        [self.point.potential] = saved_array(state, "density", (1,)).tolist()
        self.restore_noise(state)

    def restore_noise(self, state: State) -> None:
        """That of the last draw of what the map has integrated out, on which the next depends."""
        if "noise" in state:
            noise = self._lifted[self.ndim :]
            if 2 * len(state["noise"]) == len(noise):  # An earlier release kept no velocity.
                noise = noise[: len(noise) // 2]
            noise[:] = saved_array(state, "noise", noise.shape)


def saved_array(state: State, name: str, shape: tuple[int, ...]) -> Array:
    if state[name].shape != shape:
        raise ValueError(f"its {name} has shape {state[name].shape}, not {shape}")
    return state[name].astype(np.float64)
