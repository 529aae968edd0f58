"""The form of a row in a table of distributions, and the exact values that follow from one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import mpmath as mp
import numpy as np


class Case:
    """Parameters, and points inside the support at which values and gradients are checked.

    At `edges`, such as the ends of the support or a corner, only the log density's value is.
    """

    def __init__(self, values: Sequence[float], edges: Sequence[float] = (), **parameters: Any) -> None:
        self.values, self.edges, self.parameters = list(values), list(edges), parameters


@dataclass(frozen=True)
class Row:
    """One parameterisation of one family. Its first case is ordinary; the rest may be extreme."""

    name: str
    build: Callable[..., Any]
    """(**parameters) -> the distribution, as `Family.dist` does."""
    logp: Callable[..., Any]
    """(x, **parameters) -> the log density in mpmath. A vector parameter arrives as a list."""
    tails: Callable[..., tuple[Any, Any]] | None
    """(x, **parameters) -> P(X <= x) and P(X > x) in mpmath."""
    cases: Sequence[Case]
    scipy: Callable[..., Any] | None = None
    """(**parameters) -> SciPy's frozen equivalent, which vouches for the parameters' meaning."""
    counts: Sequence[str] = ()
    """The parameters that are whole numbers, and so have no gradient."""
    digits: int = 70

    def __str__(self) -> str:
        return self.name

    @property
    def ordinary(self) -> Case:
        return self.cases[0]

    @cached_property
    def dist(self) -> Any:
        return self.build(**self.ordinary.parameters)

    @property
    def differentiable(self) -> list[str]:
        names = [name for name in self.ordinary.parameters if name not in self.counts]
        return names if self.dist.is_discrete else ["x", *names]

    def columns(self, edges: bool = False) -> dict[str, np.ndarray]:
        """The points of every case, as one array for "x" and one for each parameter."""
        points = [{"x": x, **c.parameters} for c in self.cases for x in c.values + c.edges * edges]
        return {name: np.array([point[name] for point in points], dtype=float) for name in points[0]}

    def exact(self, method: str, point: dict[str, Any]) -> float:
        with mp.workdps(self.digits):
            return float(self._evaluate(method, {name: _to_mp(x) for name, x in point.items()}))

    def exact_slope(self, method: str, point: dict[str, Any], name: str) -> np.ndarray:
        """The derivative in one argument, by a finite difference in many digits."""
        slope = np.zeros(np.shape(point[name]))
        # A step from zero must be small beside x.
        unit = min(1, np.abs(point["x"]).max() or 1) if np.any(np.equal(point[name], 0)) else 1
        with mp.workdps(self.digits + 20 * int(-np.log10(unit) // 20)):
            start = {key: _to_mp(x) for key, x in point.items()}
            height = self._evaluate(method, start)
            for index in np.ndindex(slope.shape):
                moved = np.array(start[name], dtype=object)
                step = (abs(moved[index]) or unit) * mp.mpf(10) ** -min(self.digits // 2, 25)
                moved[index] += step
                slope[index] = (self._evaluate(method, {**start, name: moved.tolist()}) - height) / step
        return slope

    def _evaluate(self, method: str, point: dict[str, Any]) -> Any:
        key = (method == "logp", repr(point))
        if key not in self._known:
            self._known[key] = (self.logp if method == "logp" else self.tails)(**point)
        if method == "logp":
            return self._known[key]
        own, other = self._known[key][:: 1 if method == "logcdf" else -1]
        if other < own * mp.eps:
            return -other / own
        return -mp.log1p(other / own) if own else -mp.inf

    @cached_property
    def _known(self) -> dict[Any, Any]:
        return {}


def _to_mp(value: Any) -> Any:
    return [_to_mp(x) for x in value] if np.ndim(value) else mp.mpf(float(value))
