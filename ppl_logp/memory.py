"""How much memory is free."""

import math
from contextlib import suppress
from pathlib import Path

ALWAYS_FITS = 2**26
"""Fewer bytes are not worth the millisecond that asking the system takes."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    import psutil

    limits = [psutil.virtual_memory().available + psutil.swap_memory().free]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    with suppress(ImportError):  # Windows has no such limits.
        import resource

        limits += [
            x for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA) if (x := resource.getrlimit(kind)[0]) > 0
        ]
    return min(limits)


def format_bytes(count: float) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 5)
    return f"{count / 1000**power:,.1f} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"
