"""Windows refuses to replace a file that is open, and to open one that is being replaced.

Readers, the writer and virus scanners each hold a file only for a moment, so the cure is to wait.
"""

import contextlib
import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

#: Seconds between tries, about ten in all. Elsewhere a refusal is final.
_PAUSES = [min(0.001 * 2**k, 0.05) for k in range(200)] if os.name == "nt" else []


def when_free(action: Callable[[], T]) -> T:
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()
