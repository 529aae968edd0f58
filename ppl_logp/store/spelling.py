"""The names of variables as names of folders."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

# Paths, names that Zarr reserves, and what no file system takes.
_UNSAFE = re.compile(r"[\\\x00-\x1f]|^__|^\.+$|^zarr\.json$|^\.z")
# Windows drops a final dot or space, and takes these names for devices, whatever their extension.
_UNSAFE_ON_WINDOWS = re.compile(
    r'[<>:"|?*]|[. ]$|^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)|^zarr\.json$',
    re.IGNORECASE,
)
_LONGEST_NAME = 200  # File systems allow 255 bytes.
_LONGEST_ON_WINDOWS = 64  # A whole path may be limited to 260 characters.


def _folded(name: str) -> str:
    """macOS also ignores how an accented letter is composed."""
    return unicodedata.normalize("NFD", name).casefold()


def stand_ins(groups: Iterable[Iterable[str]], folds_case: bool) -> dict[str, str]:
    """A stand-in for each name that cannot be a folder's beside the others of its group.

    A disk that folds case may be Windows's, whichever system has mounted it, so it gets the same rules.
    """
    found = {}
    for names in groups:
        taken = set()
        for name in names:
            encoded = name.encode(errors="replace")
            is_unsafe = _UNSAFE.search(name) or len(encoded) > _LONGEST_NAME
            is_unsafe_here = folds_case and (
                _UNSAFE_ON_WINDOWS.search(name) or len(name) > _LONGEST_ON_WINDOWS or _folded(name) in taken
            )
            if is_unsafe or is_unsafe_here:
                readable = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40]
                found[name] = f"{readable}~{hashlib.sha256(encoded).hexdigest()[:8]}"
            taken.add(_folded(name))
    return found


def lookalikes(paths: Iterable[str]) -> tuple[str, str] | None:
    """Two paths that are one on a disk that folds case."""
    first: dict[str, str] = {}
    for path in paths:
        if first.setdefault(_folded(path), path) != path:
            return first[_folded(path)], path
    return None
