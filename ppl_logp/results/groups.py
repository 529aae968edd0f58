"""Labelled groups of a result. xarray takes most of a second to import, so it loads with the first one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp.names import result_name
from ppl_logp.problem.parts import DataValues, Dims

if TYPE_CHECKING:
    import xarray as xr


#: Each dimension's labels, or None where it has only a length.
Labels = Mapping[str, np.ndarray | None]


def sample_coords(chains: int, draws: int) -> dict[str, Any]:
    return {"chain": np.arange(chains), "draw": np.arange(draws)}


def labelled(
    arrays: Mapping[str, tuple[Dims, np.ndarray]], known: Labels, leading: Mapping[str, Any]
) -> xr.Dataset:
    """A group of named arrays, each with its dims, whose first axes are those labelled in `leading`."""
    import xarray as xr

    labels, variables = dict(leading), {}
    for name, (dims, array) in arrays.items():
        axes = list(leading)
        for axis, length in enumerate(array.shape[len(leading) :]):
            dim = dims[axis] if dims else None
            given = None if dim is None else known.get(dim)
            key = None if dim is None else result_name(dim)
            # Data that set_data left at its old length cannot share the dimension any more.
            if key is None or len(labels.get(key, range(length) if given is None else given)) != length:
                key, given = f"{result_name(name)}_dim_{axis}", None
            labels.setdefault(key, np.arange(length) if given is None else given)
            axes.append(key)
        variables[result_name(name)] = xr.Variable(axes, array)

    coords, indexes = {}, {}
    for key, values in labels.items():
        if hasattr(values, "levels"):
            index = xr.indexes.PandasMultiIndex(values, key)
        else:
            index = xr.indexes.PandasIndex(values, key, values.dtype if values.dtype.kind == "U" else None)
        coords.update(made := index.create_variables())
        indexes.update(dict.fromkeys(made, index))
    return xr.Dataset(variables, xr.Coordinates(coords, indexes), {"inference_library": "ppl_logp"})


def data_groups(data: Iterable[DataValues], known: Labels) -> dict[str, xr.Dataset]:
    """`observed_data` and `constant_data`, as read-only views of the arrays."""
    groups: dict[str, dict[str, tuple[Dims, np.ndarray]]] = {"observed_data": {}, "constant_data": {}}
    for item in data:
        if item.group is not None:
            view = item.values.astype(item.dtype or item.values.dtype, copy=False).view()
            view.flags.writeable = False
            groups[item.group][item.name] = item.dims, view
    return {name: labelled(arrays, known, {}) for name, arrays in groups.items() if arrays}
