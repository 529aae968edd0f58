"""A normal stand-in for the terms that read a predictor, from their slopes around some draws."""

from collections.abc import Callable, Sequence

import numpy as np

from ppl_logp.compiler.transport.precision import Normal

#: From a draw and a shift of each predictor, to the unshifted predictors and the slopes after the shifts.
Probe = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_DRAWS = 16
"""They give a curvature to within a tenth or so, and a rough one costs little speed."""
# Where each parameter has this many rows, their errors cancel, and fewer draws do.
_MANY_ROWS, _FEW_DRAWS = 32, 6


def learn_normals(draws: np.ndarray, sizes: Sequence[int], probe: Probe) -> list[Normal] | None:
    """None if no slope is finite.

    The curvature is that of a chord as long as the predictor's spread, which suits a kink too. All rows move
    at once, in random directions, so what ties one to another averages out.
    """
    count = _FEW_DRAWS if sum(sizes) > _MANY_ROWS * draws.shape[1] else _DRAWS
    picked = draws[np.unique(np.linspace(0, len(draws) - 1, count).astype(int))]
    values, slopes = map(np.array, zip(*(probe(x, np.zeros(sum(sizes))) for x in picked), strict=True))
    usable = np.isfinite(slopes).all(axis=1) & np.isfinite(values).all(axis=1)
    if not usable.any():
        return None
    picked, values, slopes = picked[usable], values[usable], slopes[usable]
    spread = np.maximum(values.std(axis=0), 1e-8 * (1 + np.abs(values[0])))
    shifts = np.random.default_rng(0).choice([-1.0, 1.0], values.shape) * spread
    shifts[1::2] = -shifts[: len(shifts) - 1 : 2]
    chords = (slopes - [probe(x, shift)[1] for x, shift in zip(picked, shifts, strict=True)]) / shifts
    is_finite = np.isfinite(chords)
    curvature = np.where(is_finite, chords, 0.0).sum(axis=0) / np.maximum(is_finite.sum(axis=0), 1)
    # A heavy tail curves the wrong way. At equilibrium, the slope's variance is a lower bound.
    floor = 0.5 * np.minimum(slopes.var(axis=0), spread**-2) + 1e-7 / (1 + spread**2)
    curvature = np.maximum(curvature, floor)
    pull = slopes.mean(axis=0) + curvature * values.mean(axis=0)
    ends = np.cumsum(sizes)[:-1]
    return list(map(Normal, np.split(curvature, ends), np.split(pull, ends)))
