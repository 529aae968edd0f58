"""Whether two fits are of one posterior, from summaries that are small enough to keep."""

import numpy as np

__all__ = ["Sketch", "disagreement", "sketch"]

Sketch = dict[str, np.ndarray]
"""For each variable, a column for each element: its percentiles from 0 to 100, and then its ESS."""


def sketch(draws: np.ndarray, ess: np.ndarray) -> np.ndarray:
    """The columns for one variable, whose draws have no ties and are shaped (chain, draw, element)."""
    pooled = draws.reshape(-1, draws.shape[2])
    return np.vstack([np.percentile(pooled, np.arange(101), axis=0), np.fmin(ess, len(pooled))])


def _share_below(percentiles: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    place, columns = np.clip((percentiles < threshold).sum(0), 1, 100), np.arange(len(threshold))
    low, high = percentiles[place - 1, columns], percentiles[place, columns]
    part = np.divide(threshold - low, high - low, out=1.0 * (threshold > low), where=high > low)
    return (place - 1 + part.clip(0, 1)) / 100


def disagreement(one: Sketch, other: Sketch) -> float:
    """The largest |z| between two fits' shares of draws below their 10%, 50% and 90% quantiles.

    It is over the variables that both record.
    """
    names = [name for name in one if name in other and one[name].shape == other[name].shape]
    if not names:
        return np.inf
    a, b = (np.hstack([each[name] for name in names]) for each in (one, other))
    varies, scores = np.ptp(np.vstack([a[:-1], b[:-1]]), axis=0) > 1e-12, []
    a, b = a[:, varies], b[:, varies]
    for percent in (10, 50, 90):
        threshold, share = (a[percent] + b[percent]) / 2, percent / 100
        gap = _share_below(a[:-1], threshold) - _share_below(b[:-1], threshold)
        scores.append(np.max(abs(gap) / np.sqrt(share * (1 - share) * (1 / a[-1] + 1 / b[-1])), initial=0))
    return float(max(scores))
