"""Labels in results that the first release made."""

import re
from typing import Any

import numpy as np

_MISSING = re.compile(r"^(None|<NA>|NaT)$")
_TYPED = re.compile(r"np\.\w+\(([^()]*)\)|^b'(.*)'$")


def are_former_spelling(stored: Any, labels: np.ndarray) -> bool:
    """Whether `stored` is `labels` as `str` gave them: with "None" for a gap, or the names of types."""
    if len(stored) != len(labels) or not all(isinstance(text, str) for text in stored):
        return False
    gap = "NaT" if labels.dtype.kind in "mM" else "nan"
    plain = np.array([_MISSING.sub(gap, _TYPED.sub(r"\1\2", text)) for text in stored], str)
    if labels.dtype.kind == "U":
        return np.array_equal(plain, labels)
    if labels.dtype.kind == "f":
        plain = np.array([{"True": "1", "False": "0"}.get(text, text) for text in plain], str)
    try:
        return labels.dtype.kind in "fM" and np.array_equal(
            plain.astype(labels.dtype), labels, equal_nan=True
        )
    except ValueError:
        return False
