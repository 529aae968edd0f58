"""Named dimensions: their lengths and labels."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.type import TensorType

from ppl_logp.distributions.arrays import library_of
from ppl_logp.problem.labels import are_former_spelling
from ppl_logp.problem.parts import Dims

SAMPLE_DIMS = ("chain", "draw")


@dataclass(eq=False)
class Dimension:
    """`length` is shared, so that shapes follow it. `labels` is None where the user gave only a length."""

    length: TensorSharedVariable
    labels: np.ndarray | None = None
    #: Whether it has had other labels, to which draws that carry none might belong.
    was_relabelled: bool = False

    @classmethod
    def of(cls, name: str, length: Any, labels: Any = None) -> "Dimension":
        if isinstance(length, bool) or not isinstance(length, Integral) or int(length) < 0:
            raise ValueError(f"the length of dimension {name!r} must be a whole number, not {length!r}")
        kind, value = TensorType("int64", ()), sealed(np.array(length, dtype=np.int64))
        return cls(TensorSharedVariable(type=kind, value=value, strict=False, name=name), labels)

    @property
    def size(self) -> int:
        return int(self.length.get_value(borrow=True))


def sealed(array: np.ndarray) -> np.ndarray:
    """Take over `array`. The result is a view, on which NumPy lets nobody turn writing back on."""
    array.flags.writeable = False
    return array.view()


def check_dimension_name(name: Any) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError(f"a dimension's name must be a string, not {name!r}")
    if name in SAMPLE_DIMS:
        raise ValueError(f"{name!r} cannot name a dimension: results use it for their own axes")


def read_labels(name: str, labels: Any) -> np.ndarray:
    """A dimension's own copy of its labels, in a type that netCDF can hold: numbers, UTC times or text."""
    check_dimension_name(name)
    is_single = isinstance(labels, str | bytes | Integral) or not getattr(labels, "ndim", 1)
    if is_single or not hasattr(labels, "__iter__"):
        raise TypeError(f"the coords of {name!r} must be a sequence of labels, not {labels!r}")
    if isinstance(labels, set | frozenset):
        raise TypeError(f"the coords of {name!r} are a set, which has no order; sort them first")
    if getattr(labels, "ndim", 1) != 1:
        raise ValueError(f"the coords of {name!r} must be one-dimensional, but have shape {labels.shape}")
    return sealed(_plain_labels(labels))


def _plain_labels(labels: Any) -> np.ndarray:
    """Every kind of missing value becomes NaN, NaT or the text "nan", to suit the other labels."""
    if np.ma.is_masked(labels):
        labels = [None if item is np.ma.masked else item for item in labels]
    array = np.array(labels) if hasattr(labels, "__array__") else None
    if array is not None and array.dtype.kind == "f" and (abs(array) >= 2**53).any():
        array = np.array(list(labels), object)  # Integers with a gap among them would have been rounded.
    if array is not None and array.dtype.kind not in "OT":
        return array
    items = list(labels) if array is None else array.tolist()
    items = [float(x) if isinstance(x, Decimal | Fraction) else x for x in items]
    if all(isinstance(item, str) for item in items):
        return np.array(items, dtype=str)
    native = (int | float | np.number, np.datetime64)
    if any(all(isinstance(item, kind) for item in items) for kind in native):
        return np.array(items)
    import pandas as pd

    if (missing := pd.Index(items, dtype=object, tupleize_cols=False).isna()).any():
        known = _plain_labels([item for item, absent in zip(items, missing, strict=True) if not absent])
        if known.dtype.kind in "iu" and (abs(known) >= 2**53).any():
            known = known.astype(str)
        gap: dict[str, Any] = {"U": "nan", "M": np.datetime64("NaT", "D"), "m": np.timedelta64("NaT", "D")}
        filled = np.append(known, gap.get(known.dtype.kind, np.nan))
        return filled[np.where(missing, -1, np.cumsum(~missing) - 1)]
    index = pd.Index(items, tupleize_cols=False)
    if index.inferred_type in ("date", "datetime", "datetime64"):
        return pd.to_datetime(index, utc=True).tz_convert(None).to_numpy()
    return index.to_numpy() if index.dtype.kind in "biufm" else np.array(list(map(_text, items)), dtype=str)


def _text(label: Any) -> str:
    if isinstance(label, tuple):  # NumPy's scalars would print with the names of their types.
        label = tuple(x.item() if isinstance(x, np.number | np.str_ | np.bool_) else x for x in label)
    return label.decode() if isinstance(label, bytes) else str(label)


def _value_of(text: str, has_numbers: bool) -> Any:
    """What a label stood for before it became text. In a tuple or an interval, 1.0 is 1."""
    for kind in (int, float) if has_numbers else ():
        with suppress(ValueError):
            if str(kind(text)) == text:
                return kind(text)
    if text.startswith(("(", "[")):
        return re.sub(r"(?<=\d)\.0(?=[,)\]])", "", text)
    return np.nan if text == "nan" else text


def label_codes(first: Any, second: Any) -> tuple[np.ndarray, np.ndarray]:
    """An integer for each label of two sequences. Labels of equal value share one, and so do missing ones."""
    import pandas as pd

    arrays = [_plain_labels(first), _plain_labels(second)]
    if are_former_spelling(*arrays):
        arrays[0] = arrays[1]
    types = {x.dtype.char for x in arrays}

    def comparable(labels: np.ndarray) -> Any:
        if labels.dtype.kind == "f" and "f" in types:  # 0.1 in single precision is still 0.1.
            return labels.astype(np.float32)
        if labels.dtype.kind not in "US":
            return labels.astype(np.int64) if labels.dtype == bool else labels
        text = np.char.decode(labels) if labels.dtype.kind == "S" else labels
        with suppress(ValueError):
            if "M" in types:
                return np.where(text == "nan", "NaT", text).astype("datetime64[us]")
        # Numbers among other labels are held as text, which a subset of them is not.
        is_mixed = not types <= {"U", "S"} and not all(re.fullmatch(r"[-\d.]+", x) for x in text)
        return np.array([_value_of(x, is_mixed) for x in text.tolist()], object)

    before, after = (pd.Index(comparable(x)) for x in arrays)
    if before.dtype != after.dtype:
        before, after = before.astype(object), after.astype(object)
    codes, _ = pd.factorize(np.concatenate([before, after]))
    return codes[: len(before)], codes[len(before) :]


def same_labels(first: Any, second: Any) -> bool:
    """Whether both are the same labels in the same order. `first` may be None."""
    return first is not None and len(first) == len(second) and np.array_equal(*label_codes(first, second))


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
