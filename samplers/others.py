"""The variables that Hamiltonian steps leave alone. The sampler knows them only as functions and a vector.

Some are *held*: the target reads them from an array that the chain owns, and they are updated after each
transition. Others are summed out of the target, and only appear in the draws.
"""

from dataclasses import dataclass, field

import numpy as np

from ppl_logp.samplers.layout import WALK, Array
from ppl_logp.samplers.target import Target

_WIDTH = 3.0
"""Of a slice's first interval, in standard deviations."""
_MOST_ROTATED = 200


@dataclass(frozen=True, eq=False)
class Others:
    """Each function is called as a target is. It reads the target's point, and then uniform numbers.

    `complete` writes a draw, of `width` numbers, and returns what to add to its log density. `sweep` writes
    the held vector after a Gibbs update. `value` is the log density alone, for the slices of the first
    `n_sliced` held elements and for the `walks`, which have the dtype `WALK`. So have the `tied`
    labels, which shift or scale what a transport map standardises. Each of the sliced elements in `leaping`
    also gets a slice through a wide window, as suits the log odds of a place in a range.
    """

    width: int
    complete: Target
    n_held: int = 0
    sweep: Target | None = None
    value: Target | None = None
    n_sliced: int = 0
    walks: np.ndarray = field(default_factory=lambda: np.zeros(0, WALK))
    tied: np.ndarray = field(default_factory=lambda: np.zeros(0, WALK))
    leaping: np.ndarray = field(default_factory=lambda: np.zeros(0, WALK))


def first_directions(count: int) -> Array:
    """A row for each slice: its first interval, in all the sliced elements or else in its own."""
    return _WIDTH * (np.eye(count) if count <= _MOST_ROTATED else np.ones((count, 1)))


def fitted_directions(draws: Array, old: Array) -> Array:
    """Along the principal axes of the draws' correlations, where there are enough draws to find those."""
    count, size = draws.shape
    if not size or not ((spread := draws.std(axis=0)) > 0).all() or not np.isfinite(spread).all():
        return old
    if old.shape[1] == 1 or count < 3 * size:
        return _WIDTH * (spread[:, None] if old.shape[1] == 1 else np.diag(spread))
    variances, axes = np.linalg.eigh(np.corrcoef(draws, rowvar=False))
    return _WIDTH * np.sqrt(np.maximum(variances, 1e-12))[:, None] * axes.T * spread
