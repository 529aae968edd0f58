"""The helpers of `pymc.pytensorf` that models use."""

from typing import Any

import numpy as np

__all__ = ["collect_default_updates", "floatX", "intX"]


def _cast(x: Any, dtype: str) -> Any:
    """A container that can cast itself keeps its kind, and so its labels and its mask."""
    return x.astype(dtype) if hasattr(x, "astype") else np.asarray(x, dtype)


def floatX(X: Any) -> Any:
    """`X` in float64."""
    return _cast(X, "float64")


def intX(X: Any) -> Any:
    """`X` in int64, with fractions cut off."""
    return _cast(X, "int64")


def collect_default_updates(
    outputs: Any, *, inputs: Any = None, must_be_shared: bool = True
) -> dict[Any, Any]:
    """What a scan's step returns beside its draws in PyMC. Ours keep no state, so there are no updates."""
    return {}
