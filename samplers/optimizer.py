"""Climbing a target by L-BFGS, and evaluating one at many points, with no Python between gradients."""

import ctypes
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ppl_logp.samplers.kernels import ascent as kernel
from ppl_logp.samplers.kernels.entry import entry_point
from ppl_logp.samplers.layout import Array, NativeFunction, address_of, aligned_zeros, padded
from ppl_logp.samplers.target import Target, Workspace

_VECTORS = "position slope variances direction trial trial_slope best best_slope".split()  # noqa: SIM905
_OUTCOMES = {
    kernel.CLIMBING: "unfinished",
    kernel.CONVERGED: "converged",
    kernel.STALLED: "stalled",
    kernel.OUTSIDE: "outside",
}
# One native call takes about this many operations, so that Ctrl-C is heard between two.
_PIECE, _UNLIMITED = 1e8, 2**62


class Path(NamedTuple):
    """A row for the start and for each step. `variances` is the diagonal guess of the inverse Hessian."""

    positions: Array
    slopes: Array
    variances: Array
    logps: Array


@dataclass(frozen=True, eq=False)
class Ascent:
    """Where a climb ended.

    The `outcome` is "converged"; "unfinished", at a limit; "stalled", where no step gains what the gradient
    promises, as at a kink or a wall; or "outside", if the start's density or gradient is not finite.
    """

    position: Array
    logp: float
    slope: Array
    variances: Array
    outcome: str
    steps: int
    gradients: int
    path: Path | None = None


class Optimizer:
    """One thread's memory for climbs of one target. `workspace` is by default a new one."""

    def __init__(self, target: Target, memory: int = 8, workspace: Workspace | None = None) -> None:
        self.target, self.workspace = target, workspace or target.new_workspace()
        self._run, stride = entry_point(kernel.ascend, kernel.NativeAscent), padded(target.ndim)
        self._native = native = kernel.NativeAscent(ndim=target.ndim, stride=stride, memory=memory)
        native.density = NativeFunction(target.address, self.workspace.address, target.ndim, target.ndim)
        self._rows, self._numbers = aligned_zeros(len(_VECTORS) + 2 * memory, stride), np.zeros((2, memory))
        first = address_of(self._rows)
        for row, name in enumerate([*_VECTORS, "moves"]):
            setattr(native, name, first + 8 * stride * row)
        native.changes = first + 8 * stride * (len(_VECTORS) + memory)
        native.curvatures, native.weights = map(address_of, self._numbers)
        self._state = self._rows[:3, : target.ndim]
        self._piece = max(1, int(_PIECE / (target.cost + 4 * memory * stride)))

    def climb(
        self,
        start: ArrayLike,
        *,
        tolerance: float = 1e-8,
        variances: ArrayLike = 1.0,
        max_steps: int = _UNLIMITED,
        max_gradients: int = 100_000,
        keeps_path: bool = False,
    ) -> Ascent:
        """Until three steps in a row gain, and promise, less than `tolerance` in the log density.

        `variances` guess the coordinates' squared scales. One of zero holds its coordinate still.
        """
        self._state[0], self._state[2], self._native.tolerance = start, variances, tolerance
        self._native.step_limit = 0
        self._run(ctypes.addressof(self._native), kernel.BEGIN)
        return self.go_on(max_steps=max_steps, max_gradients=max_gradients, keeps_path=keeps_path)

    def go_on(
        self, *, max_steps: int = _UNLIMITED, max_gradients: int = 100_000, keeps_path: bool = False
    ) -> Ascent:
        """Continue an unfinished climb. The limits count from its start, and the path from here."""
        native = self._native
        rows = [(*self._state.copy(), native.logp)] if keeps_path else []
        while (
            native.status == kernel.CLIMBING and native.steps < max_steps and native.gradients < max_gradients
        ):
            steps = native.steps
            native.step_limit = steps + 1 if keeps_path else max_steps
            native.gradient_limit = min(max_gradients, native.gradients + self._piece)
            self._run(ctypes.addressof(native), kernel.GO_ON)
            if keeps_path and native.steps > steps:
                rows.append((*self._state.copy(), native.logp))
        if native.met_nan:
            native.met_nan = False
            self.workspace.raise_if_failed()
        position, slope, variances = self._state.copy()
        path = Path(*map(np.array, zip(*rows, strict=True))) if keeps_path else None
        outcome = _OUTCOMES[native.status]
        return Ascent(position, native.logp, slope, variances, outcome, native.steps, native.gradients, path)

    def at_rows(self, points: ArrayLike, width: int | None = None, keeps: bool = True) -> tuple[Array, Array]:
        """The target's value at each row, and the `width` numbers that it writes: by default its gradient.

        Without `keeps`, only the last row of those is returned. A climb in progress is left as it is.
        """
        native, points = self._native, np.ascontiguousarray(points, np.float64)
        if points.ndim != 2 or points.shape[1] != self.target.ndim:
            raise ValueError(f"the points have shape {points.shape}, not (rows, {self.target.ndim})")
        width = self.target.ndim if width is None else width
        values, written = np.zeros(len(points)), np.zeros((len(points) if keeps else 1, width))
        native.points, native.slopes, native.values = map(address_of, (points, written, values))
        native.done, native.row_width = 0, width * keeps
        while native.done < len(points):
            native.n_rows = min(len(points), native.done + self._piece)
            self._run(ctypes.addressof(native), kernel.EVALUATE)
        if np.isnan(values).any():
            self.workspace.raise_if_failed()
        return values, written
