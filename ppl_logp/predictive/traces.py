"""Reading earlier draws back, and lining them up with a model that may have changed since."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp import results
from ppl_logp.graph.walk import data_of
from ppl_logp.messages import warn
from ppl_logp.model.data import data_groups
from ppl_logp.model.dimensions import SAMPLE_DIMS, label_codes, same_labels
from ppl_logp.model.entries import DataEntry, Entry, Observed
from ppl_logp.model.registry import Registry
from ppl_logp.names import result_name
from ppl_logp.problem.fingerprint import data_digest

if TYPE_CHECKING:
    import xarray as xr

REDRAW = "Name it in sample_vars= to draw all of it afresh."


def _from_points(points: Sequence[Mapping[str, Any]]) -> xr.Dataset:
    import xarray as xr

    variables = {}
    for key in points[0]:
        name, draws = result_name(key), np.array([[point[key] for point in points]])
        variables[name] = (*SAMPLE_DIMS, *(f"{name}_dim_{axis}" for axis in range(draws.ndim - 2))), draws
    return xr.Dataset(variables)


class Trace:
    """The draws in a result, a Dataset, or a list of points such as `find_MAP` gives."""

    def __init__(self, registry: Registry, source: Any, sample_dims: Any = None) -> None:
        import xarray as xr

        self._registry = registry
        self._groups = {name: results.group_of(source, name) for name in ("constant_data", "observed_data")}
        if isinstance(source, dict):
            source = [source]
        if (dataset := results.group_of(source, "posterior")) is not None:
            self.dataset = dataset
        elif isinstance(source, xr.Dataset):
            self.dataset = source
        elif isinstance(source, xr.DataTree) and source.data_vars:
            self.dataset = source.to_dataset()
        elif isinstance(source, list | tuple) and source and all(isinstance(x, Mapping) for x in source):
            self.dataset = _from_points(source)
        else:
            raise TypeError(
                "the draws must be a result with a posterior group, a Dataset or a list of points, "
                f"but are a {type(source).__name__} without them"
            )
        names = SAMPLE_DIMS if sample_dims is None else sample_dims
        names = [names] if isinstance(names, str) else names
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

    @cached_property
    def observations(self) -> Trace:
        """Those of the fit, as one draw."""
        import xarray as xr

        return Trace(self._registry, self._groups["observed_data"] or xr.Dataset(), sample_dims=())

    def labels_along(self, entry: Entry, axis: int) -> Any:
        """Those that the draws have, if they have that axis of the entry under its present name."""
        array = self._array(entry)
        keys, key = array.dims[len(self.shape) :], result_name(entry.dims[axis] or "")
        return array.get_index(key) if len(keys) == len(entry.dims) and keys[axis] == key else None

    def moved_labels(self, entry: Entry) -> dict[int, np.ndarray]:
        """For each of the entry's axes that has other labels now, where its draws have each, or -1."""
        array, moved = self._array(entry), {}
        for axis, (dim, key) in enumerate(zip(entry.dims, array.dims[len(self.shape) :], strict=False)):
            if dim is None or (labels := self._registry.dimensions[dim].labels) is None:
                continue
            if key == result_name(dim) and key in array.indexes:
                before, now = label_codes(array.indexes[key], labels)
                if not np.array_equal(before, now):
                    places = np.full(len(before) + len(now) + 1, -1)
                    if len(np.unique(before)) == len(before):  # A repeated label does not say which is meant.
                        places[before] = np.arange(len(before))
                    moved[axis] = places[now]
            elif self._registry.dimensions[dim].was_relabelled and array.sizes[key] == len(labels):
                warn(
                    f"The labels of {dim!r} have changed, and the draws of {entry.label} carry none, "
                    "so they are matched by position."
                )
        return moved

    def fits(self, entry: Entry) -> bool:
        """Whether there are draws of `entry` with its present shape and labels."""
        if entry not in self:
            return False
        return self.shape_of(entry) == self._registry.shape(entry) and not self.moved_labels(entry)

    def shape_of(self, entry: Entry) -> tuple[int, ...]:
        """That of one draw."""
        return self._array(entry).shape[len(self.shape) :]

    def values(self, entry: Entry) -> np.ndarray:
        """The draws of an entry that `fits`, along one leading axis."""
        return self._flat(self._array(entry)).astype(entry.variable.dtype, copy=False)

    def values_by_label(self, entry: Entry, but: int | None = None) -> np.ndarray | None:
        """The draws moved to the present labels, with NaN at new ones; None if labels cannot line them up.

        The axis `but` stays as it was drawn.
        """
        values, shape = self._flat(self._array(entry)), list(self._registry.shape(entry))
        if but is not None:
            shape[but] = values.shape[but + 1]
        for axis, places in self.moved_labels(entry).items():
            if axis == but:
                continue
            if len(places) and places.max() < 0:
                return None
            is_new = np.expand_dims(places < 0, tuple(range(1, values.ndim - axis - 1)))
            values = np.where(is_new, np.nan, values.take(places, axis + 1))
        return values if values.shape[1:] == tuple(shape) else None

    def _flat(self, array: xr.DataArray) -> np.ndarray:
        return array.to_numpy().reshape(self.count, *array.shape[len(self.shape) :])

    def has_same_data(self, entry: Entry) -> bool | None:
        """Whether the fit had the entry's present values, or None if the result does not record them."""
        now = self._registry.observations(entry) if isinstance(entry, Observed) else data_of(entry.variable)
        # The digests stay with the draws, while a later prediction may overwrite the groups.
        if digest := json.loads(self.dataset.attrs.get("data_digests", "{}")).get(entry.name):
            return digest == data_digest(now)
        readers = [x for x in self._registry.of_kind(Observed) if x.data is entry.variable]
        for x in (entry, *readers):
            group = self._groups["constant_data" if isinstance(x, DataEntry) else "observed_data"]
            if group is not None and (name := result_name(x.name)) in group.data_vars:
                return np.array_equal(group[name], now, equal_nan=True)
        return None

    def has_same_dimension(self, name: str) -> bool | None:
        """Whether the fit had the present length and labels, or None if the result does not record them."""
        dimension, key = self._registry.dimensions[name], result_name(name)
        for group in (self.dataset, *self._groups.values()):
            if group is not None and key in group.indexes:
                labels = np.arange(dimension.size) if dimension.labels is None else dimension.labels
                return same_labels(group.indexes[key], labels)
        return None

    @cached_property
    def is_of_present_model(self) -> bool:
        """Whether the result holds this model's very observations, which new data of any kind replace."""
        theirs = self._groups["observed_data"] or {}
        ours = data_groups(self._registry).get("observed_data", {})
        return any(np.may_share_memory(theirs[name], ours[name]) for name in ours if name in theirs)

    def as_group(self, arrays: Mapping[Entry, np.ndarray]) -> xr.Dataset:
        """Arrays with one row for each draw, labelled as these draws are."""
        shaped = {x.name: (x.dims, rows.reshape(self.shape + rows.shape[1:])) for x, rows in arrays.items()}
        return results.labelled(shaped, self._registry.labels, self.leading)
