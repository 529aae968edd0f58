"""A proper density for a model with angles, whose own repeats every 2π without end.

Each angle's density is multiplied by a window, `sigmoid(k (x + π)) - sigmoid(k (x - π))`. Its shifts by 2π
sum to one, so the angle's law and the integral stay as they are on one turn.
"""

import math
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt

from ppl_logp.problem import Factor, JointDensity, Problem, Support

_STEEPNESS = 4.0


def is_angle(density: JointDensity) -> np.ndarray:
    """For each element of a flat point."""
    sizes = [at.stop - at.start for at in density.columns.values()]
    return np.repeat([x.support.kind == "angle" for x in density.free], sizes)


def unwound(problem: Problem, centre: np.ndarray | None = None) -> Problem:
    """With each angle on the real line, under a window around its place in the flat point `centre`."""
    density = problem.density
    if not is_angle(density).any():
        return problem

    def build() -> Problem:
        free, factors = list(density.free), list(density.factors)
        for k, (x, at) in enumerate(density.columns.items()):
            if x.support.kind == "angle":
                turn = x.value if centre is None else x.value - centre[at].reshape(x.value_shape)
                walls = sum(pt.softplus(_STEEPNESS * (side - math.pi)) for side in (turn, -turn))
                factors.append(Factor(f"the window of {x.name!r}", -walls, "jacobian"))
                free[k] = replace(x, support=Support("other"))
        return problem.rebuilt(density=JointDensity(tuple(free), tuple(factors), density.summation))

    return replace(problem.cached("unwound", build), starts=problem.starts) if centre is None else build()


def into_windows(
    density: JointDensity, points: np.ndarray, rng: np.random.Generator, centre: np.ndarray | None = None
) -> np.ndarray:
    """Draws of `density` as draws of its unwound form: each angle takes a turn with the window's chance."""
    points, angles = points.copy(), is_angle(density)
    offsets = points[:, angles] - (0 if centre is None else centre[angles])
    points[:, angles] -= math.tau * np.rint(
        (offsets + rng.logistic(0, 1 / _STEEPNESS, offsets.shape)) / math.tau
    )
    return points
