"""One chain's native memory, and the calls into the kernels."""

import ctypes
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl_logp.samplers import layout
from ppl_logp.samplers.arrangement import arrange
from ppl_logp.samplers.centring import Centring
from ppl_logp.samplers.kernels.entry import entry_point
from ppl_logp.samplers.kernels.random import ZIGGURAT
from ppl_logp.samplers.layout import (
    DENSE,
    DIAGONAL,
    LANES,
    LOW_RANK,
    POINTS,
    Array,
    address_of,
    aligned_zeros,
    padded,
)
from ppl_logp.samplers.metric import Metric
from ppl_logp.samplers.native_map import NativeMap
from ppl_logp.samplers.settings import NUTS, Settings
from ppl_logp.samplers.target import Target

# The vectors of a point, in the order of their rows in memory.
_POINT_VECTORS = ("position", "slope", "force", "x", "gradient")

#: Named plain arrays, free of addresses.
State = dict[str, NDArray[Any]]
_VERSION = 2
_STRUCTURES = {"random": np.uint64, "tuner": np.float64, "counts": np.int64}


class Interrupted(Exception):
    """The stop flag cut a batch of evaluations short."""


class Engine:
    """`native` is the structure that the kernels work on. Its plain numbers may be read and set directly."""

    def __init__(self, target: Target, settings: Settings) -> None:
        self.target, self.ndim = target, target.ndim
        self.arrangement = arrange(settings.hierarchy, self.ndim, target.cost) if settings.hierarchy else None
        self.centring: Centring | None = None
        self._run, self._workspace = entry_point(), target.new_workspace()
        self.native = native = layout.NativeChain()
        native.function, native.workspace = target.address, self._workspace.address
        native.ndim, native.stride = self.ndim, padded(self.ndim)
        native.ziggurat = address_of(ZIGGURAT)
        if isinstance(settings.step, NUTS):
            native.uses_nuts, native.max_depth = True, settings.step.max_treedepth
        else:
            native.path_length, native.max_steps = settings.step.path_length, settings.step.max_steps

        levels = native.max_depth + 1
        sizes = {"momentum": 1, "ends": 2, "velocities": 2 * levels, "sums": levels, "mixed": 1, "scaled": 1}
        self._vectors = aligned_zeros(sum(sizes.values()), native.stride)
        address = address_of(self._vectors)
        for name, rows in sizes.items():
            setattr(native, name, address)
            address += 8 * rows * native.stride
        #: Running moments for the diagonal metric that the kernels adapt at first.
        self.moments = aligned_zeros(8, native.stride)
        native.moments = address_of(self.moments)
        # The map works on stretches that start anywhere, so it needs spare lanes after each vector.
        self._point_vectors = aligned_zeros(POINTS, len(_POINT_VECTORS), native.stride + LANES)
        self._points = (layout.Point * POINTS)()
        native.points = ctypes.addressof(self._points)
        self._aim_points(mapped=False)
        self._map = None if self.arrangement is None else NativeMap(self.arrangement, native.centring)
        self.set_metric(Metric.diagonal(np.ones(self.ndim)))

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
        return bool(np.isfinite(self.point.potential) and np.isfinite(self.vectors[2]).all())

    # ---- geometry: after changing either part, call `move_to`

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
        self.metric = replace(metric, scale=rows[0, : self.ndim], basis=rows[3:, : self.ndim])

    def set_centring(self, centring: Centring | None) -> None:
        if centring is self.centring:
            return
        assert self._map is not None
        if (centring is None) != (self.centring is None):
            self._aim_points(mapped=centring is not None)
        self._map.load(centring)
        self.centring = centring

    def _aim_points(self, mapped: bool) -> None:
        address, row = address_of(self._point_vectors), self._point_vectors.strides[1]
        for point in self._points:
            point.position, point.slope, point.force = address, address + row, address + 2 * row
            point.x = address + 3 * row * mapped
            point.gradient = address + row + 3 * row * mapped
            address += len(_POINT_VECTORS) * row

    # ---- work

    def transitions(
        self,
        positions: Array,
        stats: NDArray[Any],
        written: int,
        gradients: Array | None = None,
        thinning: int = 1,
    ) -> int:
        """Go on filling the buffers from transition `written`, and return how many they hold now."""
        output = self.native.output
        output.written, output.wanted, output.thinning = written, len(stats), thinning
        output.positions, output.stats = address_of(positions), address_of(stats)
        output.keeps_gradients = gradients is not None
        output.gradients = 0 if gradients is None else address_of(gradients)
        self._call(layout.TRANSITIONS)
        return output.written

    def slopes_at(self, centring: Centring | None, positions: Array) -> Array:
        """Evaluate the target through a map, which stays set. A density that is not finite gives a NaN."""
        self.set_centring(centring)
        slopes = np.zeros_like(positions, order="C")
        self._batch(layout.EVALUATE, np.ascontiguousarray(positions), slopes)
        return slopes

    def pull_back(self, centring: Centring | None, x: Array, gradients: Array) -> tuple[Array, Array]:
        """The target's points and gradients as a map, which stays set, sees them."""
        self.set_centring(centring)
        if centring is not None:
            x, gradients = x.copy(), gradients.copy()
            self._batch(layout.PULL_BACK, x, gradients)
        return x, gradients

    def _batch(self, command: int, positions: Array, gradients: Array) -> None:
        output = self.native.output
        output.written, output.wanted = 0, len(positions)
        output.positions, output.gradients = address_of(positions), address_of(gradients)
        self._call(command)
        if output.written < output.wanted:
            raise Interrupted

    def _call(self, command: int) -> None:
        self.native.met_nan = False
        self._run(ctypes.addressof(self.native), command)
        if self.native.met_nan:
            self._workspace.raise_if_failed()

    # ---- saving

    def state(self) -> State:
        metric, point = self.metric, self.point
        state = {
            "version": np.array([_VERSION]),
            "point": self.vectors.copy(),
            "density": np.array([point.logp, point.potential]),
            "metric": np.array([metric.kind, metric.frequency]),
            "metric_scale": metric.scale.copy(),
            "metric_basis": metric.basis.copy(),
            "metric_stretch": metric.stretch.copy(),
        }
        for name, dtype in _STRUCTURES.items():
            structure = getattr(self.native, name)
            state[name] = np.array([getattr(structure, field) for field, _ in structure._fields_], dtype)
        if self.centring is not None:
            state |= {f"centring_{f.name}": getattr(self.centring, f.name).copy() for f in fields(Centring)}
        return state

    def restore(self, state: State) -> None:
        """Raises KeyError or ValueError if the state does not fit the engine."""
        if state["version"].tolist() != [_VERSION]:
            raise ValueError(f"it has version {state['version']}, and this release reads version {_VERSION}")
        ndim, (kind, frequency) = self.ndim, state["metric"].tolist()
        rank = {DIAGONAL: 0, LOW_RANK: min(len(state["metric_basis"]), ndim), DENSE: ndim}[kind]
        basis = _array(state, "metric_basis", (rank, ndim))
        stretch = _array(state, "metric_stretch", (rank * (kind == LOW_RANK),))
        self.set_metric(Metric(int(kind), _array(state, "metric_scale", (ndim,)), basis, stretch, frequency))
        if any(name.startswith("centring_") for name in state):
            if self.arrangement is None:
                raise ValueError("it has a learned centring, but the settings have no hierarchy")
            like = vars(Centring.non_centred(self.arrangement))
            saved = {name: _array(state, f"centring_{name}", x.shape) for name, x in like.items()}
            self.set_centring(Centring(**saved))
        self.vectors[:] = _array(state, "point", self.vectors.shape)
        self.point.logp, self.point.potential = state["density"].tolist()
        for name in _STRUCTURES:
            structure = getattr(self.native, name)
            for (field, ctype), value in zip(structure._fields_, state[name].tolist(), strict=True):
                setattr(structure, field, value if ctype is ctypes.c_double else int(value))


def _array(state: State, name: str, shape: tuple[int, ...]) -> NDArray[np.float64]:
    if state[name].shape != shape:
        raise ValueError(f"its {name} has shape {state[name].shape}, not {shape}")
    return state[name].astype(np.float64)
