"""Named dimensions: their lengths and labels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.type import TensorType

from ppl_logp.distributions.arrays import library_of

__all__ = [
    "SAMPLE_DIMS",
    "Dimension",
    "Dims",
    "check_dimension_name",
    "in_order_of",
    "read_dims",
    "read_labels",
]

Dims = tuple[str | None, ...]
SAMPLE_DIMS = ("chain", "draw")


@dataclass(eq=False)
class Dimension:
    """`length` is shared, so that shapes follow it. `labels` is None where the user gave only a length."""

    length: TensorSharedVariable
    labels: np.ndarray | None = None

    @classmethod
    def of(cls, name: str, length: Any, labels: Any = None) -> "Dimension":
        if isinstance(length, bool) or not isinstance(length, Integral) or int(length) < 0:
            raise ValueError(f"the length of dimension {name!r} must be a whole number, not {length!r}")
        kind, value = TensorType("int64", ()), np.asarray(length, dtype=np.int64)
        return cls(TensorSharedVariable(type=kind, value=value, strict=False, name=name), labels)

    @property
    def size(self) -> int:
        return int(self.length.get_value(borrow=True))

    def has_labels(self, labels: Any) -> bool:
        return self.labels is not None and list(self.labels) == list(labels)


def check_dimension_name(name: Any) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError(f"a dimension's name must be a string, not {name!r}")
    if name in SAMPLE_DIMS:
        raise ValueError(f"{name!r} cannot name a dimension: results use it for their own axes")


def read_labels(name: str, labels: Any) -> np.ndarray:
    """A dimension's own copy of its labels, in a type that netCDF can hold: numbers, UTC times or text."""
    if (
        isinstance(labels, str | bytes | Integral)
        or not hasattr(labels, "__iter__")
        or not getattr(labels, "ndim", 1)
    ):
        raise TypeError(f"the coords of {name!r} must be a sequence of labels, not {labels!r}")
    if isinstance(labels, set | frozenset):
        raise TypeError(f"the coords of {name!r} are a set, which has no order; sort them first")
    if getattr(labels, "ndim", 1) != 1:
        raise ValueError(f"the coords of {name!r} must be one-dimensional, but have shape {labels.shape}")
    array = np.array(labels) if hasattr(labels, "__array__") else None
    if array is not None and array.dtype != object:
        return array
    items = list(labels) if array is None else array.tolist()
    if all(isinstance(item, str) for item in items):
        return np.array(items, dtype=str)
    if all(isinstance(item, int | float | np.number | np.datetime64) for item in items):
        return np.array(items)
    import pandas as pd

    index = pd.Index(items, tupleize_cols=False)
    if index.inferred_type in ("date", "datetime", "datetime64"):
        return pd.to_datetime(index, utc=True).tz_convert(None).to_numpy()
    return index.to_numpy() if index.dtype.kind in "biufm" else np.array(list(map(str, items)), dtype=str)


def in_order_of(dims: Dims, value: Any) -> Any:
    """An xarray value whose axes have the names in `dims`, in that order. Any other value as it is."""
    has_names = library_of(type(value)) == "xarray" and set(value.dims) == set(dims)
    return value.transpose(*dims) if has_names else value


def read_dims(dims: Any, label: str) -> Dims:
    """A user's `dims=`: nothing, a name, or a sequence of names in which None leaves an axis unnamed."""
    if dims is None or isinstance(dims, str):
        dims = () if dims is None else (dims,)
    is_sequence = isinstance(dims, Collection) and not isinstance(dims, set | Mapping)
    if not is_sequence or not all(name is None or isinstance(name, str) for name in dims):
        raise TypeError(f"dims of {label} must be names of dimensions, not {dims!r}; lengths go in shape=")
    named = [name for name in dims if name is not None]
    for name in named:
        check_dimension_name(name)
        if named.count(name) > 1:
            raise ValueError(
                f"{label} uses the dimension {name!r} twice; give each axis its own, with the same coords"
            )
    return tuple(None if name is None else str(name) for name in dims)
