"""A store's folder: telling it from any other, locking it, and replacing its files safely."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ppl_logp.store.sharing import when_free
from ppl_logp.store.spelling import lookalikes

FORMAT = 1
MANIFEST_KEY = "ppl_logp"
DRAW_GROUPS, DATA_GROUPS = ("posterior", "sample_stats"), ("observed_data", "constant_data")
_ROOT, _PRIVATE = "zarr.json", "_ppl_logp"


class StoreError(ValueError):
    """A folder that cannot be read, or cannot take this run."""


class Folder:
    """Making one touches nothing on disk."""

    def __init__(self, path: Any) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"a store is given as the path of a folder, not as a {type(path).__name__}")
        if not (text := os.fsdecode(path)) or "://" in text:
            raise StoreError(f"a store must be a folder on a local or mounted disk, not {text!r}")
        if find_spec("zarr") is None:
            raise ImportError("stored runs need the zarr package: pip install 'ppl_logp[zarr]'")
        self.path = Path(text).expanduser().absolute()
        self._private = self.path / _PRIVATE
        self._drafts = self._private / "drafts"

    def __str__(self) -> str:
        return repr(str(self.path))

    def checkpoint_path(self, chain: int) -> Path:
        """Where that chain's checkpoint lies, once it has one."""
        return self._private / f"chain-{chain}.npz"

    def damaged(self, reason: object) -> StoreError:
        """The error to raise for a store that cannot be read."""
        return StoreError(f"the store {self} is damaged: {reason}")

    def read_manifest(self) -> dict[str, Any] | None:
        """None if there is no run here yet, so that one may be started. Any other folder raises."""
        if not self.path.exists():
            return None
        if not self.path.is_dir():
            raise StoreError(f"{self} is a file, not a ppl_logp store")
        # Listed first, since a writer makes the manifest before any checkpoint.
        has_run = any(self._private.glob("chain-*"))
        try:
            root = json.loads(when_free((self.path / _ROOT).read_bytes))
            manifest = root["attributes"][MANIFEST_KEY]
            version = manifest["format"]
        except (FileNotFoundError, IsADirectoryError, ValueError, LookupError, TypeError):
            if has_run:
                raise self.damaged(f"its {_ROOT} is missing or unreadable") from None
            names = set(os.listdir(self.path))
            ours = {_ROOT, _PRIVATE, *DRAW_GROUPS, *DATA_GROUPS} if _PRIVATE in names else set()
            if foreign := sorted(names - ours):
                raise StoreError(
                    f"{self} is not a ppl_logp store, and is not empty: it holds {foreign[0]!r}"
                ) from None
            return None
        if version != FORMAT:
            raise StoreError(
                f"the store {self} has format version {version!r}, and this release reads version {FORMAT}; "
                "upgrade ppl_logp"
            )
        paths = (root.get("consolidated_metadata") or {}).get("metadata", ())
        if self.folds_case() and (pair := lookalikes(paths)):
            raise self.damaged(
                f"this disk cannot tell {pair[0]!r} from {pair[1]!r}, so copying the store here merged them. "
                "Open the original, or copy it to a disk that tells upper from lower case"
            )
        return manifest

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The operating system lifts the lock when the process ends, however it does."""
        from filelock import FileLock, Timeout

        self.read_manifest()  # A stranger's folder must not get so much as a lock file.
        with self.writing():
            self._drafts.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self._private / "lock", thread_local=False)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                raise StoreError(
                    f"another run is writing to the store {self}; ppl.load can read it meanwhile"
                ) from None
        try:
            for draft in self._drafts.iterdir():
                draft.unlink()
            yield
        finally:
            lock.release()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Say what a failure of the disk means for the run."""
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write to the store {self}: {error.strerror or error}. What it holds is intact: "
                "once the disk can take more, the same call resumes the run",
            ) from error

    def clear_unfinished(self) -> None:
        """Remove what a writer made before it was killed, short of the manifest."""
        for name in (*DRAW_GROUPS, *DATA_GROUPS):
            shutil.rmtree(self.path / name, ignore_errors=True)
        (self.path / _ROOT).unlink(missing_ok=True)

    def folds_case(self) -> bool:
        """Whether its disk takes upper and lower case for the same."""
        return (self.path / _PRIVATE.upper()).exists()

    def replace(self, path: Path, contents: bytes | memoryview) -> None:
        """After a kill or a power cut, `path` holds all of the old contents or all of the new."""
        draft = self._drafts / uuid.uuid4().hex
        try:
            with open(draft, "xb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
            path.parent.mkdir(parents=True, exist_ok=True)
            when_free(lambda: os.replace(draft, path))
        finally:
            draft.unlink(missing_ok=True)
        if os.name == "posix":
            descriptor = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
