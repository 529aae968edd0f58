"""A density that is given as a table."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.distributions.base import Continuous, Tails
from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.constraints import Constraint, interval
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.tails import ByTails


class Interpolated(ByTails, Continuous):
    """A density that runs in straight lines through (x_points, pdf_points), scaled to a mass of one."""

    def __init__(self, x_points: Any, pdf_points: Any) -> None:
        x, heights = self._read("x_points", x_points), self._read("pdf_points", pdf_points)
        if len(x) != len(heights):
            raise ValueError(f"{self.label} has {len(x)} x_points, but {len(heights)} pdf_points")
        if (offending := np.diff(x, prepend=-np.inf) <= 0).any():
            raise ValueError(
                f"x_points of {self.label} must rise, but do not at {describe_rows(offending, x)}"
            )
        if (heights < 0).any() or not heights.any():
            where = f"negative at {describe_rows(heights < 0, heights)}" if heights.any() else "all zero"
            raise ValueError(f"pdf_points of {self.label} are {where}")
        self.points, self.heights = x, heights / np.trapezoid(heights, x)

    def _read(self, name: str, value: Any) -> np.ndarray:
        label = f"{name} of {self.label}"
        if (known := constant_value(as_float(value, label))) is None:
            raise TypeError(f"{label} must be a fixed array, not a variable or Data")
        if known.ndim != 1 or len(known) < 2:
            raise ValueError(f"{label} must be a vector of two or more numbers, but has shape {known.shape}")
        if not np.isfinite(known).all():
            raise ValueError(f"{label} must be finite, but is not at {describe_rows(~np.isfinite(known))}")
        return known

    @property
    def arguments(self) -> dict[str, Any]:
        return {"x_points": pt.constant(self.points), "pdf_points": pt.constant(self.heights)}

    @property
    def support(self) -> Constraint:
        first, last = map(float, self.points[[0, -1]])
        return interval(first, last, f"between {first:g} and {last:g}")

    @property
    def singular_points(self) -> tuple[float, ...]:
        return tuple(self.points[self.heights == 0].tolist())

    @property
    def _masses(self) -> np.ndarray:
        return 0.5 * (self.heights[:-1] + self.heights[1:]) * np.diff(self.points)

    def _locate_piece(self, value: TensorVariable) -> tuple[Any, TensorVariable, TensorVariable, Any]:
        """The piece that holds each value, as a reader of tables; the distances to its ends; the density."""
        piece = pt.searchsorted(self.points[1:-1], value.ravel(), side="right").reshape(value.shape)
        piece = pt.specify_shape(piece, value.type.shape)

        def at(table: np.ndarray) -> TensorVariable:
            return pt.constant(table)[piece]

        since, until, widths = value - at(self.points[:-1]), at(self.points[1:]) - value, np.diff(self.points)
        return (
            at,
            since,
            until,
            until * at(self.heights[:-1] / widths) + since * at(self.heights[1:] / widths),
        )

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return pt.log(self._locate_piece(value)[-1])

    def _log_tails(self, value: TensorVariable) -> Tails:
        at, since, until, height = self._locate_piece(value)
        before, after = (np.r_[0, np.cumsum(x[:-1])] for x in (self._masses, self._masses[::-1]))
        below = at(before) + 0.5 * since * (at(self.heights[:-1]) + height)
        above = at(after[::-1]) + 0.5 * until * (at(self.heights[1:]) + height)
        return pt.log(below), pt.log(above)

    def _support_point(self) -> Any:
        """About the mean, unless that lies in a gap: then the middle of the heaviest piece."""
        centre, k = np.trapezoid(self.points * self.heights, self.points), self._masses.argmax()
        is_inside = self.points[0] < centre < self.points[-1] and np.interp(centre, self.points, self.heights)
        return np.array(centre if is_inside else self.points[k : k + 2].mean())

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        # The density is a mixture of triangles, two for each piece, each with its peak at one end.
        sides = np.stack([self.heights[:-1], self.heights[1:]]) * np.diff(self.points)
        side, piece = np.divmod(rng.choice(sides.size, shape, p=sides.ravel() / sides.sum()), sides.shape[1])
        foot, peak = self.points[piece + 1 - side], self.points[piece + side]
        return foot + (peak - foot) * np.sqrt(1 - rng.random(shape))
