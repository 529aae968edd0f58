"""Labelled results, in the container of whichever ArviZ is installed.

xarray and ArviZ take most of a second to import, so they load with the first result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp.names import result_name

if TYPE_CHECKING:
    import xarray as xr

    from ppl_logp.model.dimensions import Dims
    from ppl_logp.model.registry import Registry

__all__ = ["Layout", "layout_for", "sample_coords"]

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
