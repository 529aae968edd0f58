"""R-hat and effective sample size, quickly enough to run after every fit.

A rough screen reads every element once. Only the few that it finds doubtful get the rank-normalised
statistics of Vehtari et al. (2021), which ArviZ reports too, but takes seconds to import.
"""

from typing import NamedTuple

import numpy as np

__all__ = ["Screen", "bulk_ess", "rank_r_hat", "screen"]

_BATCHES_PER_HALF = 10


class Screen(NamedTuple):
    """Rough figures for each element. Those of a constant element are NaN."""

    r_hat: np.ndarray
    ess: np.ndarray


def _halves(x: np.ndarray) -> np.ndarray:
    """(..., chains, draws) as twice the chains, of half the draws."""
    half = x.shape[-1] // 2
    if x.shape[-1] % 2:
        x = np.delete(x, half, axis=-1)
    return x.reshape(*x.shape[:-2], -1, half)


def screen(x: np.ndarray) -> Screen:
    """Split R-hat, of location and of spread, and batch-means ESS. `x` is (elements, chains, draws)."""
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
    return Screen(np.fmax(*r_hat), np.minimum(by_batches, by_halves))


def _normal_scores(x: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    _, group, counts = np.unique(x, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return ndtri((ranks - 3 / 8) / (x.size + 1 / 4))[group].reshape(x.shape)


def _r_hat(x: np.ndarray) -> float:
    length = x.shape[1]
    return float(np.sqrt((length - 1) / length + x.mean(axis=1).var(ddof=1) / x.var(axis=1, ddof=1).mean()))


def rank_r_hat(x: np.ndarray) -> float:
    """The larger of the bulk and the folded R-hat of (chains, draws)."""
    x = _halves(x)
    return float(np.fmax(_r_hat(_normal_scores(x)), _r_hat(_normal_scores(np.abs(x - np.median(x))))))


def bulk_ess(x: np.ndarray) -> float:
    """The bulk effective sample size of (chains, draws), by Geyer's initial monotone sequence."""
    z = _normal_scores(_halves(x))
    length, means = z.shape[1], z.mean(axis=1, keepdims=True)
    power = np.abs(np.fft.rfft(z - means, 2 * length)) ** 2
    covariance = np.fft.irfft(power.mean(axis=0))[:length] / length
    correlation = 1 - (covariance[0] * length / (length - 1) - covariance) / (
        covariance[0] + means.var(ddof=1)
    )
    correlation[0] = 1
    pairs = correlation[: (length - 3) // 2 * 2].reshape(-1, 2).sum(axis=1)
    positive = np.argmin(np.append(pairs, 0) > 0)
    time = 2 * np.minimum.accumulate(pairs[:positive]).sum() - 1 + max(correlation[2 * positive], 0)
    return float(z.size / max(time, 1 / np.log10(z.size)))
