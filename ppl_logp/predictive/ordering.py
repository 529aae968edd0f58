"""Prior draws of a variable that `transform=ordered` confines to sorted vectors."""

from collections.abc import Sequence

import numpy as np

from ppl_logp.distributions.transforms import Interval, Ordered
from ppl_logp.model.entries import Free, Random

__all__ = ["draw_ordered", "ordering_of"]

_MOST_TRIES = 2000


def ordering_of(entry: Random) -> Ordered | None:
    """The ordering that the entry's own values obey, if any."""
    if not isinstance(entry, Free) or entry.transform is None:
        return None
    *before, last = getattr(entry.transform, "transform_list", [entry.transform])
    if not isinstance(last, Ordered) or any(step.ndim_supp for step in before):
        return None
    # log(upper - x) falls as x rises.
    reversals = sum(isinstance(step, Interval) and step.lower is None for step in before)
    return Ordered(last.positive and not before, last.ascending != bool(reversals % 2))


def draw_ordered(
    entry: Random,
    ordering: Ordered,
    rng: np.random.Generator,
    values: Sequence[np.ndarray],
    shape: tuple[int, ...],
) -> np.ndarray:
    """Draws conditional on being in order: by sorting if the elements are exchangeable, else by rejection."""
    dist, direction = entry.dist, 1 if ordering.ascending else -1
    is_plain = not dist._components() and not any(parameter.ndim for parameter, _ in dist._parameters())
    can_sort = (
        is_plain and not dist.event_ndim and all(x.ndim == 1 or (x == x[..., :1]).all() for x in values)
    )
    result, pending = np.empty(shape), np.ones(shape[:-1], bool)
    for _ in range(_MOST_TRIES):
        rows = np.flatnonzero(pending.reshape(len(pending), -1).any(axis=1))
        if not len(rows):
            return result
        drawn = dist.random(rng, [x[rows] if len(x) > 1 else x for x in values], (len(rows), *shape[1:]))
        if can_sort:
            drawn = np.sort(drawn, axis=-1)[..., ::direction]
        accepted = pending[rows] & (np.diff(drawn) * direction >= 0).all(axis=-1)
        if ordering.positive:
            accepted &= (drawn > 0).all(axis=-1)
        result[rows] = np.where(accepted[..., None], drawn, result[rows])
        pending[rows] &= ~accepted
    raise ValueError(
        f"cannot draw from {entry.label}: its distribution almost never gives the order that its transform "
        "demands; give its elements the same parameters, or locations that are in order and further apart"
    )
