"""A result's labelled groups, and their container. xarray and ArviZ are slow to import, so they load late."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp.names import result_name
from ppl_logp.problem.parts import DataValues, Dims
from ppl_logp.results.multitrace import MultiTrace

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

        return arviz.InferenceData(**{name: dataset.copy() for name, dataset in groups.items()})
    import xarray as xr

    tree = xr.DataTree()  # Its constructor would copy each child once more.
    tree.children = {name: xr.DataTree(dataset) for name, dataset in groups.items()}
    return tree


class Mould:
    """Makes copies of a result that share only its arrays and its indexes.

    xarray's own ways check and align everything again, which takes as long as sampling a small model.
    Each copy gets arrays of its own in place of the `blanks`.
    """

    def __init__(self, original: Any, blanks: Sequence[np.ndarray]) -> None:
        pickler = _Pickler(file := io.BytesIO())
        pickler.dump(original)
        self._pickled, self._shared = file.getvalue(), pickler.shared
        self._blanks = list(map(id, blanks))
        assert self._shared.keys() >= set(self._blanks), "the container copied an array"

    def copy(self, arrays: Sequence[np.ndarray]) -> Any:
        return _Unpickler(self._pickled, self._shared | dict(zip(self._blanks, arrays, strict=True))).load()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.shared, self._kinds = dict[int, Any](), (np.ndarray, import_module("pandas").Index)

    def persistent_id(self, part: Any) -> int | None:
        if not isinstance(part, self._kinds):
            return None
        self.shared[id(part)] = part
        return id(part)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, shared: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._shared = shared

    def persistent_load(self, index: Any) -> Any:
        return self._shared[index]


def group_of(result: Any, name: str) -> xr.Dataset | None:
    """A group of either container, or None if `result` has none of that name."""
    if isinstance(result, MultiTrace):
        return result.labelled.get(name)
    if hasattr(result, "children"):
        return result.children[name].to_dataset() if name in result.children else None
    return result[name] if hasattr(result, "add_groups") and name in result.groups() else None


def groups_in(result: Any) -> dict[str, xr.Dataset]:
    """Every group of either container."""
    return {name: group_of(result, name) for name in getattr(result, "children", result)}


def replace_groups(result: Any, groups: Mapping[str, xr.Dataset]) -> None:
    """Quicker than `add_groups`, where a new result has groups of these names already."""
    for name, dataset in groups.items():
        if hasattr(result, "children"):
            result.children[name].dataset = dataset
        else:
            setattr(result, name, dataset)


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
