"""Noticing chains that differ only in the order of a mixture's components."""

import itertools
from collections.abc import Mapping

import numpy as np

from ppl_logp.results.convergence import rank_r_hat

_AGREED = 1.05
_MOST_COMPONENTS, _MOST_ELEMENTS, _MOST_DRAWS = 50, 200, 500


def switched_variable(draws: Mapping[str, np.ndarray]) -> str | None:
    """Of variables whose chains disagree, one by whose order of components all can be made to agree.

    Each array starts with the axes (chain, draw). Labels themselves follow, so they are not tried.
    """
    reals = {name: x[:, :: -(-x.shape[1] // _MOST_DRAWS)] for name, x in draws.items() if x.dtype.kind == "f"}
    # A vector whose components lie far apart is the one to order.
    for name in sorted(reals, key=lambda name: (reals[name].ndim, -_separation(reals[name]))):
        for axis in range(2, reals[name].ndim):
            if 1 < reals[name].shape[axis] <= _MOST_COMPONENTS:
                orders = _orders(reals[name], axis)
                if _reorders(reals[name], orders) and all(_agrees(x, orders) for x in reals.values()):
                    return name
    scalars = [name for name, x in reals.items() if x.ndim == 2]
    for names in (x for count in (2, 3, 4) for x in itertools.combinations(scalars[:8], count)):
        orders = _orders(together := np.stack([reals[name] for name in names], axis=2), 2)
        if _reorders(together, orders) and _agrees(together, orders):
            return names[0]
    return None


def _reorders(x: np.ndarray, orders: np.ndarray) -> bool:
    """Elements with similar means trade places by chance, in chains that nearly agree as they are."""
    return bool(np.ptp(orders, axis=0).any()) and not _is_mixed(x)


def _separation(x: np.ndarray) -> float:
    return float(np.nan_to_num(x.mean(axis=1).std(axis=0) / x.std(axis=1).mean(axis=0)).mean())


def _orders(x: np.ndarray, axis: int) -> np.ndarray:
    """For each chain, the order of its components that best matches the first chain's."""
    from scipy.optimize import linear_sum_assignment

    means = np.moveaxis(x.mean(axis=1), axis - 1, 1).reshape(len(x), x.shape[axis], -1)
    gaps = (np.nan_to_num(np.square(means[0][:, None] - own).sum(axis=2)) for own in means)
    return np.array([linear_sum_assignment(each)[1] for each in gaps])


def _agrees(x: np.ndarray, orders: np.ndarray) -> bool:
    """Whether the chains agree once some of the axes are put in these orders."""
    if x.ndim == 2 and orders.shape[1] == 2:  # One of two weights, or a scale that has nothing to do with it.
        return _is_mixed(np.where(orders[:, :1] == 1, 1 - x, x)) or _is_mixed(x)
    axes = [axis for axis in range(2, x.ndim) if x.shape[axis] == orders.shape[1]]
    for chosen in (each for count in range(len(axes) + 1) for each in itertools.combinations(axes, count)):
        chains = list(x)
        for axis in chosen:
            chains = [chain.take(order, axis - 1) for chain, order in zip(chains, orders, strict=True)]
        if _is_mixed(np.stack(chains)):
            return True
    return False


def _is_mixed(x: np.ndarray) -> bool:
    elements = np.moveaxis(x.reshape(*x.shape[:2], -1), 2, 0)
    return not (rank_r_hat(elements[:: -(-len(elements) // _MOST_ELEMENTS)]) > _AGREED).any()
