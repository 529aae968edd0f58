"""The sines and cosines that approximate a process, and which length scales they can represent.

The method is Solin and Särkkä's (arXiv 1401.5508). The rules for its settings are those of Riutort-Mayol,
Bürkner, Andersen, Solin and Vehtari (arXiv 2004.11408).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.arrays import as_array
from ppl_logp.gp.inputs import as_real
from ppl_logp.messages import suggest
from ppl_logp.model.variable import ModelVariable


class Rule(NamedTuple):
    """m functions on (-L, L) represent length scales from `resolution * L / m` to `L / margin`."""

    margin: float
    resolution: float


RULES = {"expquad": Rule(3.2, 1.75), "matern52": Rule(4.1, 2.65), "matern32": Rule(4.5, 3.42)}
#: The harmonics that a Periodic kernel needs, times its length scale.
HARMONICS = 1.86
LEAST_C = 1.2

#: For the conditions at the lower and the upper end: the first function's half waves, and its phase.
_BOUNDARIES = {
    "dirichlet": (1.0, pt.sin),
    "neumann": (0.0, pt.cos),
    "dirichlet-neumann": (0.5, pt.sin),
    "neumann-dirichlet": (0.5, pt.cos),
}


def read_boundaries(boundary: str | Sequence[str], columns: int) -> list[str]:
    names = [boundary] * columns if isinstance(boundary, str) else list(boundary)
    if len(names) != columns:
        raise ValueError(f"boundary lists {len(names)} conditions, for {columns} active column(s)")
    for name in names:
        if name not in _BOUNDARIES:
            raise ValueError(f"boundary is {name!r}{suggest(name, _BOUNDARIES)}")
    return names


def set_boundary(X: Any, c: Any) -> np.ndarray:
    """L: for each column, `c` times half its range."""
    return c * np.ptp(as_array(X, "X"), axis=0) / 2


def calc_eigenvalues(L: Any, m: Sequence[int], boundary: str | Sequence[str] = "dirichlet") -> np.ndarray:
    """The squared frequencies: a row for each function, with those of the first column varying fastest."""
    first = np.array([_BOUNDARIES[name][0] for name in read_boundaries(boundary, len(m))])
    half_waves = first + np.column_stack(np.unravel_index(np.arange(math.prod(m)), m, order="F"))
    return (np.pi * half_waves / (2 * L)) ** 2


def calc_eigenvectors(
    Xs: Any, L: Any, eigvals: Any, m: Sequence[int], boundary: str | Sequence[str] = "dirichlet"
) -> TensorVariable:
    """The functions, in columns, at the centred points `Xs`. Each has a square that integrates to 1."""
    Xs, L, frequencies = as_real(Xs, "Xs"), as_real(L, "L"), pt.sqrt(as_real(eigvals, "eigvals"))
    basis: Any = 1.0
    for k, name in enumerate(read_boundaries(boundary, len(m))):
        wave = _BOUNDARIES[name][1]((Xs[:, k] + L[k])[:, None] * frequencies[:, k])
        basis = basis * wave / pt.sqrt(L[k] * pt.switch(frequencies[:, k] > 0, 1.0, 2.0))
    return ModelVariable.adopt(basis)


def _as_range(values: Any, label: str) -> tuple[float, float]:
    pair = as_array(values, label).ravel()
    if pair.shape != (2,) or not -np.inf < pair[0] <= pair[1] < np.inf:
        raise ValueError(f"{label} must be a lower and then an upper bound, but is {values!r}")
    return float(pair[0]), float(pair[1])


def approx_hsgp_hyperparams(x_range: Any, lengthscale_range: Any, cov_func: str) -> tuple[int, float]:
    """The least `m` and `c` for an HSGP on one input. `x_range` should include the points to predict at.

    `cov_func` is "expquad", "matern52" or "matern32". `lengthscale_range` has the shortest and the longest
    length scale.
    """
    (lower, upper), scales = _as_range(x_range, "x_range"), _as_range(lengthscale_range, "lengthscale_range")
    if lower == upper or scales[0] <= 0:
        raise ValueError("x_range must have a width, and lengthscale_range must be positive")
    if (rule := RULES.get(str(cov_func).lower())) is None:
        raise ValueError(f"cov_func is {cov_func!r}{suggest(cov_func, RULES)}")
    shortest, longest = (scale / ((upper - lower) / 2) for scale in scales)
    c = max(rule.margin * longest, LEAST_C)
    return int(rule.resolution * c / shortest), c


def approx_hsgp_periodic_m(lengthscale_min: float) -> int:
    """The least `m` for an HSGPPeriodic whose length scale may be as short as `lengthscale_min`."""
    if not 0 < lengthscale_min < math.inf:
        raise ValueError(f"lengthscale_min must be positive, but is {lengthscale_min!r}")
    return math.ceil(HARMONICS / lengthscale_min) + 1
