"""A model's arrays as labelled groups of a result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp import results
from ppl_logp.model.entries import DataEntry, Entry, Observed
from ppl_logp.model.registry import Registry
from ppl_logp.problem import DataValues

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["data_groups", "data_values", "draws_dataset"]


def _labels(registry: Registry) -> dict[str, np.ndarray | None]:
    return {name: dimension.labels for name, dimension in registry.dimensions.items()}


def draws_dataset(
    registry: Registry, arrays: Mapping[Entry, np.ndarray], leading: Mapping[str, Any]
) -> xr.Dataset:
    """A group of draws, whose first axes are those of `leading`."""
    return results.labelled(
        {entry.name: (entry.dims, x) for entry, x in arrays.items()}, _labels(registry), leading
    )


def data_values(registry: Registry) -> tuple[DataValues, ...]:
    """Every Data, and then every variable's observations. A Data that is a response is shown only as that."""
    observed, found = registry.of_kind(Observed), []
    responses = {entry.data for entry in observed}
    for x in registry.of_kind(DataEntry):
        group: Any = None if x.variable in responses else "constant_data"
        found.append(DataValues(x.name, x.variable.get_value(borrow=True), group, x.dims))
    for entry in observed:
        values = registry.observations(entry)
        # A dummy response may hold fractions where the variable counts.
        is_whole = values.dtype.kind != "f" or (np.isfinite(values) & (np.floor(values) == values)).all()
        dtype = entry.variable.dtype if is_whole else None
        found.append(DataValues(entry.name, values, "observed_data", entry.dims, dtype))
    return tuple(found)


def data_groups(registry: Registry) -> dict[str, xr.Dataset]:
    return results.data_groups(data_values(registry), _labels(registry))
