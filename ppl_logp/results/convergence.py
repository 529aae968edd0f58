"""R-hat and effective sample size, quickly enough to run after every fit.

A rough screen reads every element once. Those that it finds doubtful, or cannot judge, get the
rank-normalised statistics of Vehtari et al. (2021), which ArviZ has too, but is slow to import.
"""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

# Four chains then give 80 batch means, and an ESS good to about a sixth.
_BATCHES_PER_HALF = 10
# Mean absolute deviation over standard deviation: 0.80 for a normal, 0.74 for an exponential, 0.87 for a
# uniform. Outside this range, moments say little of ranks.
_NEAR_NORMAL = (0.7, 0.9)


def _halves(x: np.ndarray) -> np.ndarray:
    """(..., chains, draws) as twice the chains, of half the draws."""
    half = x.shape[-1] // 2
    if x.shape[-1] % 2:
        x = np.delete(x, half, axis=-1)
    return x.reshape(*x.shape[:-2], -1, half)


def screen(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split R-hat, of location and of spread, and batch-means ESS, of (elements, chains, draws).

    They are NaN for an element that is constant or far from normal.
    """
    x = _halves(x)
    batch = max(1, x.shape[-1] // _BATCHES_PER_HALF)
    length = x.shape[-1] // batch * batch
    centred = x[..., :length] - x[:, :, :length].mean(axis=(1, 2), keepdims=True)
    batch_means = np.einsum("...i->...", centred.reshape(*x.shape[:2], -1, batch)) / batch
    squares = np.einsum("...i,...i->...", centred, centred) / length
    distances = np.einsum("...i->...", np.abs(centred, out=centred)) / length
    means = np.stack([batch_means.mean(axis=-1), distances])
    within = (squares - means**2).mean(axis=-1) * length / (length - 1)
    r_hat = np.sqrt((length - 1) / length + means.var(axis=-1, ddof=1) / within)
    variance, halves = squares.mean(axis=-1), x.shape[1]
    by_batches = (batch_means[0].size - 1) * variance / (batch_means**2).mean(axis=(1, 2))
    # Chains that stay apart are correlated for longer than any batch. The 3 allows for this figure's noise.
    by_halves = 3 * (halves - 1) * variance / (means[0] ** 2).mean(axis=-1)
    shape = distances.mean(axis=-1) / np.sqrt(variance)
    mask = np.where((_NEAR_NORMAL[0] < shape) & (shape < _NEAR_NORMAL[1]), 1, np.nan)
    return mask * np.fmax(*r_hat), mask * np.minimum(by_batches, by_halves)


@lru_cache(maxsize=1)
def _scores_by_half_rank(size: int) -> np.ndarray:
    # Importing SciPy's quantile function would add a sixth to a first fit.
    lower = np.fromiter(map(NormalDist().inv_cdf, (np.arange(size) / 2 + 5 / 8) / (size + 1 / 4)), float)
    return np.concatenate([lower, -lower[-2::-1]])


def _normal_scores(x: np.ndarray) -> np.ndarray:
    """The normal quantiles of each element's ranks. Ties, which rejections make, share their mean."""
    flat, size = x.reshape(-1, x.shape[-2] * x.shape[-1]), x.shape[-2] * x.shape[-1]
    order = np.argsort(flat, axis=1)
    ordered = np.take_along_axis(flat, order, 1)
    is_first = np.ones(flat.shape, bool)
    is_first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    firsts = np.flatnonzero(is_first)
    ties = np.diff(firsts, append=flat.size)
    scores = np.empty(flat.shape)
    ordered_scores = _scores_by_half_rank(size)[2 * (firsts % size) + ties - 1].repeat(ties)
    np.put_along_axis(scores, order, ordered_scores.reshape(flat.shape), 1)
    scores[np.isnan(ordered[:, -1]) | (ordered[:, 0] == ordered[:, -1])] = np.nan
    return scores.reshape(x.shape)


def _r_hat(x: np.ndarray) -> np.ndarray:
    between, within = x.mean(axis=-1).var(axis=-1, ddof=1), x.var(axis=-1, ddof=1).mean(axis=-1)
    return np.sqrt((x.shape[-1] - 1) / x.shape[-1] + between / within)


def rank_r_hat(x: np.ndarray) -> np.ndarray:
    """The larger of the bulk and the folded R-hat of (..., chains, draws). It is NaN for a constant."""
    x = _halves(x)
    folded = np.abs(x - np.median(x, axis=(-2, -1), keepdims=True))
    return np.fmax(_r_hat(_normal_scores(x)), _r_hat(_normal_scores(folded)))


def bulk_ess(x: np.ndarray) -> np.ndarray:
    """The bulk effective sample size of (..., chains, draws)."""
    return _geyer_ess(_normal_scores(_halves(x)))


def mean_ess(x: np.ndarray) -> np.ndarray:
    """That of the mean, which a chain's stays in a long tail lower."""
    return _geyer_ess(_halves(x))


def _geyer_ess(z: np.ndarray) -> np.ndarray:
    """By the initial monotone sequence."""
    size, length, means = z.shape[-2] * z.shape[-1], z.shape[-1], z.mean(axis=-1, keepdims=True)
    power = np.abs(np.fft.rfft(z - means, 2 * length)) ** 2
    covariance = np.fft.irfft(power.mean(axis=-2))[..., :length] / length
    variance, between = covariance[..., :1], means.var(axis=-2, ddof=1)
    correlation = 1 - (variance * length / (length - 1) - covariance) / (variance + between)
    correlation[..., 0] = 1
    n_pairs = (length - 3) // 2
    pairs = correlation[..., : 2 * n_pairs].reshape(*z.shape[:-2], n_pairs, 2).sum(axis=-1)
    counts = np.logical_and.accumulate(pairs > 0, axis=-1)
    following = np.take_along_axis(correlation, 2 * counts.sum(axis=-1, keepdims=True), -1)[..., 0]
    time = 2 * (np.minimum.accumulate(pairs, axis=-1) * counts).sum(axis=-1) - 1 + np.maximum(following, 0)
    return size / np.maximum(time, 1 / np.log10(size))
