"""Zarr's access to a store's files. This module imports Zarr, so it is itself imported late."""

import asyncio
from functools import partial
from typing import Any

from zarr.storage import LocalStore

from ppl_logp.store.folder import Folder
from ppl_logp.store.sharing import when_free


class DurableStore(LocalStore):
    """Puts each file on the disk before going on, so that no checkpoint counts draws that are not there."""

    def set_sync(self, key: str, value: Any) -> None:
        Folder(self.root).replace(self.root / key, memoryview(value.as_numpy_array()))

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(self.set_sync, key, value)

    async def set_if_not_exists(self, key: str, value: Any) -> None:
        if not (self.root / key).exists():
            await self.set(key, value)


class StrictStore(LocalStore):
    """Raises for a chunk that is missing, where Zarr would quietly give NaN or zeros."""

    def _checked(self, key: str, value: Any) -> Any:
        if value is None and key.split("/")[2:3] == ["c"]:
            raise Folder(self.root).damaged(f"the chunk {key} is missing")
        return value

    def get_sync(self, key: str, **options: Any) -> Any:
        return self._checked(key, when_free(partial(super().get_sync, key, **options)))

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        return await asyncio.to_thread(self.get_sync, key, prototype=prototype, byte_range=byte_range)
