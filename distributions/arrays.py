"""Turn what users hold (lists, NumPy, pandas, polars, xarray) into float64, int64 or bool arrays."""

import numbers
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

_ROWS_SHOWN = 5
_MISSING = ("NoneType", "MaskedConstant", "NAType", "NaTType")
_INT64 = np.iinfo(np.int64)


def library_of(kind: type) -> str:
    """The top-level package that defines a class, found without importing anything."""
    return kind.__module__.partition(".")[0]


def describe_rows(offending: np.ndarray, values: np.ndarray | None = None) -> str:
    """Say where a mask is true, as in "rows 1, 4 (values 2.6, 0.4)". Rows count from zero."""
    offending = np.asarray(offending)
    if values is not None:
        offending, values = np.broadcast_arrays(offending, values)
    if offending.ndim == 0:
        return "its only value" if values is None else f"its only value ({_show(values[()])})"
    flat = np.flatnonzero(offending)
    places = list(zip(*np.unravel_index(flat[:_ROWS_SHOWN], offending.shape), strict=True))
    plural = "s" if len(flat) > 1 else ""
    shown = (str(p[0]) if len(p) == 1 else str([int(i) for i in p]) for p in places)
    text = f"row{plural} {', '.join(shown)}"
    if len(flat) > len(places):
        text += f" and {len(flat) - len(places):,} more"
    if values is not None:
        text += f" (value{plural} {', '.join(_show(values[p]) for p in places)})"
    return text


def _show(value: Any) -> str:
    if isinstance(value, float | np.floating):
        # Rounding must not make an offending 3.0000000001 look like an innocent 3.
        short = f"{value:.8g}"
        looks_round = float(short) == float(f"{value:.5g}")
        return repr(float(value)) if looks_round and float(short) != value else short
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 30 else f"{text[:27]}..."


def as_array(value: Any, label: str) -> np.ndarray:
    """A new C-ordered float64, int64 or bool array. Missing values of every kind become NaN.

    `label` names the argument in errors.
    """
    if isinstance(value, np.ma.MaskedArray):
        missing = np.ma.getmaskarray(value)
        if not missing.any():
            return as_array(value.data, label)
        known = as_array(value.data[~missing], label)
        filled = np.full(value.shape, np.nan)
        filled[~missing] = known
        return filled
    if isinstance(value, list | tuple) and _has_masks(value):  # NumPy would drop them.
        value = [None if item is None else as_array(item, label).tolist() for item in value]
    array = _unwrap(value, label)
    match array.dtype.kind:
        case "b":
            return np.array(array, order="C")
        case "u" if array.size and array.max() > _INT64.max:
            return np.array(array, dtype=np.float64, order="C")
        case "i" | "u":
            return np.array(array, dtype=np.int64, order="C")
        case "f":
            return np.array(array, dtype=np.float64, order="C")
        case "O":
            return _from_objects(array, label)
        case "U" | "S" | "T":
            # NumPy turns a whole list into text for one string's sake, so look at the list itself.
            return _from_objects(np.asarray(value if isinstance(value, Sequence) else array, object), label)
        case "M" | "m":
            raise TypeError(f"{label} holds dates or durations; convert them to numbers, such as days.")
    raise TypeError(f"{label} must hold real numbers, not {array.dtype}.")


def _has_masks(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return True
    return bool(kinds & {list, tuple}) and any(_has_masks(x) for x in items if type(x) in (list, tuple))


def _unwrap(value: Any, label: str) -> np.ndarray:
    if library_of(type(value)) == "polars" and hasattr(value, "to_numpy"):
        value = value.to_numpy()
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"{label} has rows of unequal length.") from None
    except TypeError as error:
        raise TypeError(f"{label} must be an array: {error}") from None


def _from_objects(array: np.ndarray, label: str) -> np.ndarray:
    items = array.ravel().tolist()
    real = (numbers.Real, np.bool_, Decimal)
    if array.ndim == 0 and not isinstance(items[0], (*real, str)):
        raise TypeError(f"{label} must be a number, an array or a tensor, not {type(items[0]).__name__}.")
    kinds = set(map(type, items))  # Judging each class once is much quicker than judging each item.
    missing = {kind for kind in kinds if kind.__name__ in _MISSING}
    if foreign := {kind for kind in kinds - missing if not issubclass(kind, real)}:
        offending = [type(item) in foreign for item in items]
        where = describe_rows(np.reshape(offending, array.shape), array)
        if isinstance(items[offending.index(True)], str | bytes):
            raise TypeError(
                f"{label} holds text where numbers belong, at {where}. "
                "Turn labels into integer codes first, with pandas.factorize or .cat.codes."
            )
        raise TypeError(f"{label} must hold numbers, but does not at {where}.")
    if items and kinds <= {bool, np.bool_}:
        return np.array(array, dtype=bool, order="C")
    is_whole = items and all(issubclass(kind, numbers.Integral) for kind in kinds)
    if is_whole and _INT64.min <= min(items) and max(items) <= _INT64.max:
        return np.array(array, dtype=np.int64, order="C")
    floats = [np.nan if type(item) in missing else float(item) for item in items]
    return np.array(floats, dtype=np.float64).reshape(array.shape)
