"""Object code on disk, so that a later process need not compile it again.

Nothing is locked: an entry appears by an atomic rename, and a reader trusts only one whose checksum holds.
Whatever goes wrong with the disk costs a recompile and nothing else.
"""

import contextlib
import functools
import hashlib
import os
import pkgutil
import re
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from platformdirs import user_cache_dir

from ppl_logp.assembler import jit, passes
from ppl_logp.assembler.cpu import Cpu

_FORMAT = "ppl_logp object code, format 2: the checksum, then the code"
_DEFAULT_MEGABYTES = 64
_FEW_ENTRIES, _MAX_ENTRIES = 100, 2000
_OUR_FILES = re.compile(r"[0-9a-f]{64}\.(bin|\w+\.tmp)")
_DIGEST_SIZE = hashlib.sha256().digest_size


def object_code(source: str, cpu: Cpu, assembly: Callable[[], str] | None = None) -> bytes:
    """The object code for a source: read from the cache, or else compiled and then kept there.

    The source is LLVM assembly, or else all that decides what `assembly` writes.
    """
    limit = _size_limit()
    folder = _private_folder() if limit else None
    key = _key(source, cpu)
    code = _read(folder, key, limit) if folder else None
    if code is None:
        code = jit.compile_module(assembly() if assembly else source, cpu)
        if folder:
            with contextlib.suppress(OSError):
                _write(folder, key, code, limit)
    return code


def _size_limit() -> int:
    text = os.environ.get("PPL_LOGP_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", text):
        raise ValueError(
            f"PPL_LOGP_CACHE_MB is {text!r}, but must be a number of megabytes, or 0 for no cache."
        )
    return int(float(text) * 2**20)


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user can have written it. Windows has no such bits, but keeps users' caches apart."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _private_folder() -> Path | None:
    """A folder of our own inside the chosen one, which may be shared or hold other things."""
    try:
        chosen = os.environ.get("PPL_LOGP_CACHE_DIR")
        folder = Path(os.path.expanduser(chosen or user_cache_dir("ppl_logp", appauthor=False)), "code")
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder if _is_private(folder.stat()) else None
    except (OSError, RuntimeError):  # The second is for an account with no home.
        return None


@functools.cache
def _toolchain() -> str:
    """The versions of LLVM, and our own modules that drive it, since they pick its passes and options."""
    sources = (pkgutil.get_data(__package__, Path(x.__file__ or "").name) for x in (jit, passes))
    driver = hashlib.sha256(b"".join(filter(None, sources))).hexdigest()
    return f"{llvmlite.__version__} {llvm.llvm_version_info} {llvm.get_process_triple()} {driver}"


def _key(text: str, cpu: Cpu) -> str:
    """Every choice of the compiler's is in the text. Data and foreign functions are bound after loading."""
    return hashlib.sha256(f"{_FORMAT}\n{_toolchain()}\n{cpu!r}\n{text}".encode()).hexdigest()


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _read(folder: Path, key: str, limit: int) -> bytes | None:
    path, nonblocking = folder / f"{key}.bin", getattr(os, "O_NONBLOCK", 0)
    try:
        # The open file is what is checked, so that nobody can swap it in between. A pipe must not block.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | nonblocking)) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
                return None
            checksum = file.read(_DIGEST_SIZE)
            code = file.read(min(status.st_size, limit))  # `read` reserves all that it is asked for.
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return code if checksum == _checksum(key, code) else None


def _write(folder: Path, key: str, code: bytes, limit: int) -> None:
    entry = _checksum(key, code) + code
    if len(entry) > limit:
        return
    _make_room(folder, key, len(entry), limit)
    descriptor, draft = tempfile.mkstemp(".tmp", f"{key}.", folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(entry)
        os.replace(draft, folder / f"{key}.bin")
    finally:
        Path(draft).unlink(missing_ok=True)


def _make_room(folder: Path, key: str, size: int, limit: int) -> None:
    """Remove the entries that were used longest ago, and with them the drafts of writers that were killed."""
    names = os.listdir(folder)
    # Looking at every entry of a full folder costs as much as compiling, so few small writes do it.
    if len(names) > _FEW_ENTRIES and size * _MAX_ENTRIES < 4 * limit and not key.startswith("0"):
        return
    entries = []
    for path in (folder / name for name in names if _OUR_FILES.fullmatch(name)):
        with contextlib.suppress(OSError):  # Another process may be tidying too.
            status = path.lstat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    for count, (_, own, path) in enumerate(sorted(entries, reverse=True), 1):
        size += own
        if size > limit or count >= _MAX_ENTRIES:
            with contextlib.suppress(OSError):
                path.unlink()
