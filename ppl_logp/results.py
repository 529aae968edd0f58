"""Labelled results, in the container of whichever ArviZ is installed.

xarray and ArviZ take most of a second to import, so they load with the first result.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp.model.dimensions import Dims
from ppl_logp.model.entries import DataEntry, Entry, Observed
from ppl_logp.model.registry import Registry
from ppl_logp.names import result_name

if TYPE_CHECKING:
    import xarray as xr

__all__ = [
    "Layout",
    "add_groups",
    "container",
    "data_groups",
    "draws_dataset",
    "group_of",
    "import_container",
    "layout_for",
    "sample_coords",
]

_ATTRS = {"inference_library": "ppl_logp"}


@cache
def _has_shortcuts() -> bool:
    """Whether xarray is a release whose checks of alignment we know how to skip.

    Ours are aligned by construction, and the checks would take a tenth of a small fit's time.
    """
    import xarray as xr

    return hasattr(xr.Dataset, "_construct_direct") and {"_children", "_parent"} <= set(dir(xr.DataTree()))


@dataclass(frozen=True)
class Layout:
    """The names and labels of a group. Working them out costs more than a small fit, so they are reused."""

    dims: dict[str, tuple[str, ...]]
    coords: xr.Coordinates

    def fill(self, arrays: Sequence[np.ndarray], attrs: Mapping[str, Any] | None = None) -> xr.Dataset:
        import xarray as xr

        pairs = zip(self.dims.items(), arrays, strict=True)
        variables = {name: xr.Variable(dims, array, fastpath=True) for (name, dims), array in pairs}
        attrs = {**_ATTRS, **(attrs or {})}
        if not _has_shortcuts():
            return xr.Dataset(variables, self.coords, attrs)
        variables |= {name: labels.copy(deep=False) for name, labels in self.coords.variables.items()}
        names, indexes = set(self.coords), dict(self.coords.xindexes)
        return xr.Dataset._construct_direct(variables, names, attrs=attrs, indexes=indexes)


def sample_coords(chains: int, draws: int) -> dict[str, Any]:
    return {"chain": np.arange(chains), "draw": np.arange(draws)}


def layout_for(
    registry: Registry, variables: Mapping[str, tuple[Dims, tuple[int, ...]]], leading: Mapping[str, Any]
) -> Layout:
    """The layout of `variables`, each with its dims and shape, behind the axes labelled in `leading`."""
    import xarray as xr

    labels = dict(leading)
    all_dims = {}
    for name, (dims, shape) in variables.items():
        axes = list(leading)
        for axis, length in enumerate(shape):
            dim = dims[axis] if dims else None
            given = None if dim is None else registry.dimensions[dim].labels
            key = None if dim is None else result_name(dim)
            # Data that set_data left at its old length cannot share the dimension any more.
            if key is None or len(labels.get(key, range(length) if given is None else given)) != length:
                key, given = f"{result_name(name)}_dim_{axis}", None
            labels.setdefault(key, np.arange(length) if given is None else given)
            axes.append(key)
        all_dims[result_name(name)] = tuple(axes)

    coords, indexes = {}, {}
    for key, values in labels.items():
        is_stacked = hasattr(values, "levels")
        index = (
            xr.indexes.PandasMultiIndex(values, key) if is_stacked else xr.indexes.PandasIndex(values, key)
        )
        if not is_stacked and values.dtype.kind == "U":
            index.coord_dtype = values.dtype
        coords.update(made := index.create_variables())
        indexes.update(dict.fromkeys(made, index))
    return Layout(all_dims, xr.Coordinates(coords, indexes))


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


@cache
def _arviz_takes_trees() -> bool:
    """ArviZ 1 works on plain xarray trees, so its results need not wait for ArviZ itself to import."""
    from importlib.metadata import version

    return not (getattr(sys.modules.get("arviz"), "__version__", None) or version("arviz")).startswith("0.")


def import_container() -> None:
    """Load the result's libraries ahead of a run, so that after Ctrl-C the draws come back at once."""
    import_module("xarray" if _arviz_takes_trees() else "arviz")


def container(groups: Mapping[str, xr.Dataset]) -> Any:
    """An `xarray.DataTree` for ArviZ 1, and an `arviz.InferenceData` before that."""
    if not _arviz_takes_trees():
        import arviz

        return arviz.InferenceData(**groups)
    import xarray as xr

    tree = xr.DataTree()
    children = {name: xr.DataTree(dataset, name=name) for name, dataset in groups.items()}
    if not _has_shortcuts():
        tree.children = children
        return tree
    tree._children = children
    for child in children.values():
        child._parent = tree
    return tree


def group_of(result: Any, name: str) -> xr.Dataset | None:
    """A group of either container, or None if `result` has none of that name."""
    if hasattr(result, "children"):
        return result.children[name].to_dataset() if name in result.children else None
    return result[name] if hasattr(result, "add_groups") and name in result.groups() else None


def add_groups(result: Any, groups: Mapping[str, xr.Dataset]) -> None:
    """Put `groups` into either container, in place of any of the same name."""
    if hasattr(result, "children"):
        for name, dataset in groups.items():
            result[name] = type(result)(dataset)
    elif hasattr(result, "add_groups"):
        result.extend(container(groups), join="right")
    else:
        raise TypeError(
            f"only the result of sample can be extended, not a {type(result).__name__}; "
            "pass extend_inferencedata=False"
        )
