"""A model's arrays as labelled groups of a result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp.model.entries import DataEntry, Entry, Observed
from ppl_logp.model.registry import Registry
from ppl_logp.results.groups import layout_for

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["data_groups", "draws_dataset"]


def draws_dataset(
    registry: Registry, arrays: Mapping[Entry, np.ndarray], leading: Mapping[str, Any]
) -> xr.Dataset:
    """A group of draws, whose first axes are those of `leading`."""
    variables = {entry.name: (entry.dims, x.shape[len(leading) :]) for entry, x in arrays.items()}
    return layout_for(registry, variables, leading).fill(list(arrays.values()))


def data_groups(registry: Registry) -> dict[str, xr.Dataset]:
    """`observed_data` and `constant_data`, as read-only views of the model's own arrays."""

    def group(arrays: Mapping[Entry, np.ndarray]) -> xr.Dataset:
        views = {entry: array.view() for entry, array in arrays.items()}
        for view in views.values():
            view.flags.writeable = False
        return draws_dataset(registry, views, {})

    def observations(entry: Observed) -> np.ndarray:
        values = registry.observations(entry)
        return values if np.isnan(values).any() else values.astype(entry.variable.dtype, copy=False)

    def build() -> dict[str, xr.Dataset]:
        observed = registry.of_kind(Observed)
        responses = {entry.data for entry in observed}
        constant = [entry for entry in registry.of_kind(DataEntry) if entry.variable not in responses]
        groups: dict[str, dict[Entry, np.ndarray]] = {
            "observed_data": {entry: observations(entry) for entry in observed},
            "constant_data": {entry: entry.variable.get_value(borrow=True) for entry in constant},
        }
        return {name: group(arrays) for name, arrays in groups.items() if arrays}

    return {name: dataset.copy() for name, dataset in registry.cached("data groups", build).items()}
