"""The helpers of `pymc.pytensorf` that models use."""

from typing import Any

import numpy as np

__all__ = ["floatX", "intX"]


def _cast(x: Any, dtype: str) -> Any:
    """A container that can cast itself keeps its kind, and so its labels and its mask."""
    return x.astype(dtype) if hasattr(x, "astype") else np.asarray(x, dtype)


def floatX(X: Any) -> Any:
    """`X` in float64."""
    return _cast(X, "float64")


def intX(X: Any) -> Any:
    """`X` in int64, with fractions cut off."""
    return _cast(X, "int64")
