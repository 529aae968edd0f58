"""Reading earlier draws back, and lining them up with a model that may have changed since."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp import results
from ppl_logp.model.dimensions import SAMPLE_DIMS
from ppl_logp.model.entries import DataEntry, Entry
from ppl_logp.model.groups import draws_dataset
from ppl_logp.model.registry import Registry
from ppl_logp.names import result_name

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["Trace"]


def _from_points(points: Sequence[Mapping[str, Any]]) -> xr.Dataset:
    import xarray as xr

    arrays = {result_name(name): np.array([[point[name] for point in points]]) for name in points[0]}
    return xr.Dataset(
        {
            name: ((*SAMPLE_DIMS, *(f"{name}_dim_{axis}" for axis in range(x.ndim - 2))), x)
            for name, x in arrays.items()
        }
    )


class Trace:
    """The draws in a result, a Dataset, or a list of points such as `find_MAP` gives."""

    def __init__(
        self, registry: Registry, source: Any, sample_dims: Any = None, group: str = "posterior"
    ) -> None:
        import xarray as xr

        self._registry = registry
        self._constants = results.group_of(source, "constant_data")
        if isinstance(source, dict):
            source = [source]
        if (dataset := results.group_of(source, group)) is not None:
            self.dataset = dataset
        elif isinstance(source, xr.Dataset):
            self.dataset = source
        elif isinstance(source, xr.DataTree) and source.data_vars:
            self.dataset = source.to_dataset()
        elif isinstance(source, list | tuple) and source and all(isinstance(x, Mapping) for x in source):
            self.dataset = _from_points(source)
        else:
            raise TypeError(
                f"the draws must be a result with a {group} group, a Dataset or a list of points, "
                f"but are a {type(source).__name__} without them"
            )
        names = (
            SAMPLE_DIMS
            if sample_dims is None
            else [sample_dims]
            if isinstance(sample_dims, str)
            else sample_dims
        )
        if absent := [name for name in names if name not in self.dataset.dims]:
            raise ValueError(
                f"the draws have no dimension {absent[0]!r}; name those that count draws in sample_dims="
            )
        #: The labels of the axes that count draws.
        self.leading = {name: self.dataset.get_index(name) for name in names}
        self.shape = tuple(map(len, self.leading.values()))
        self.count = math.prod(self.shape)

    def __contains__(self, entry: Entry) -> bool:
        return result_name(entry.name) in self.dataset.data_vars

    def _array(self, entry: Entry) -> xr.DataArray:
        array = self.dataset[result_name(entry.name)]
        dims = [result_name(dim) for dim in entry.dims if dim is not None]
        in_order = dims if set(array.dims) == {*self.leading, *dims} else [...]
        return array.transpose(*self.leading, *in_order)

    def new_labels(self, entry: Entry) -> dict[str, Any]:
        """The present labels of each of the entry's dimensions that had others when it was drawn."""
        array, changed = self._array(entry), {}
        for dim in filter(None, entry.dims):
            dimension, key = self._registry.dimensions[dim], result_name(dim)
            if dimension.labels is not None and key in array.indexes:
                now = dimension.labels
                if len(now) != array.sizes[key] or not (array.indexes[key] == now).all():
                    changed[key] = now
        return changed

    def fits(self, entry: Entry) -> bool:
        """Whether there are draws of `entry` with its present shape and labels."""
        if entry not in self:
            return False
        shape = self._array(entry).shape[len(self.shape) :]
        return shape == self._registry.shape(entry) and not self.new_labels(entry)

    def values(self, entry: Entry) -> np.ndarray:
        """The draws of an entry that `fits`, along one leading axis."""
        return self._flat(self._array(entry)).astype(entry.variable.dtype, copy=False)

    def values_by_label(self, entry: Entry) -> np.ndarray | None:
        """The draws moved to the present labels, with NaN at new ones; None if labels cannot line them up."""
        array, labels = self._array(entry), self.new_labels(entry)
        if not labels or not all(array.indexes[key].is_unique for key in labels):
            return None
        values = self._flat(array.reindex(labels))
        return values if values.shape[1:] == self._registry.shape(entry) else None

    def _flat(self, array: xr.DataArray) -> np.ndarray:
        return array.to_numpy().reshape(self.count, *array.shape[len(self.shape) :])

    def has_other_data(self, entry: DataEntry) -> bool:
        """Whether the result records another value for this Data than it has now."""
        if self._constants is None or (name := result_name(entry.name)) not in self._constants:
            return False
        return not np.array_equal(
            self._constants[name], entry.variable.get_value(borrow=True), equal_nan=True
        )

    def as_group(self, arrays: Mapping[Entry, np.ndarray]) -> xr.Dataset:
        """Arrays with one row for each draw, labelled as these draws are."""
        shaped = {entry: x.reshape(self.shape + x.shape[1:]) for entry, x in arrays.items()}
        return draws_dataset(self._registry, shaped, self.leading)
