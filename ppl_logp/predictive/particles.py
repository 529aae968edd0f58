"""Exact draws of a model's prior, for a method that starts from them."""

import numpy as np

from ppl_logp.model.entries import Completed, Entry, Free, Observed
from ppl_logp.model.registry import Registry
from ppl_logp.predictive.forward import ancestry, draw_forward


def draw_free(registry: Registry, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Every free variable, by name. One whose prior reads an observed variable is drawn given the data."""
    free = registry.of_kind(Free)
    given: dict[Entry, np.ndarray] = {}
    partly_given: dict[Entry, np.ndarray] = {}
    for entry in ancestry(registry, free):
        if isinstance(entry, Completed | Observed) and not hasattr(entry, "whole"):
            [data] = registry.analysis.fixed_values([entry.data], entry.label) or [np.array(np.nan)]
            rows = np.broadcast_to(data, (count, *registry.shape(entry)))
            (partly_given if np.isnan(data).any() else given)[entry] = rows
    drawn = draw_forward(registry, free, count, rng, given, partly_given)
    return {entry.name: drawn[entry] for entry in free}
