"""Reading a store, while it is being written or after."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ppl_logp.store.checkpoint import Checkpoint
from ppl_logp.store.folder import DRAW_GROUPS, Folder, StoreError
from ppl_logp.store.identity import Identity
from ppl_logp.store.writer import renamed

if TYPE_CHECKING:
    import xarray as xr


_LOADED_BYTES = 2**25  # A group this small is read at once, so that it outlives its folder.


class Reader:
    """The store at one moment. It takes no lock: draws that a checkpoint has counted never change."""

    def __init__(self, folder: Folder) -> None:
        if not folder.path.exists():
            raise FileNotFoundError(f"there is no store at {folder}")
        if (manifest := folder.read_manifest()) is None:
            raise StoreError(f"{folder} holds no run yet")
        self._folder, self._manifest = folder, manifest
        self.identity = Identity(**manifest["identity"])
        #: The most draws that any call has asked of each chain.
        self.draws: int = manifest["draws"]
        self.checkpoints = [Checkpoint.read(folder, chain) for chain in range(len(self.identity.seeds))]

    def groups(self, chains: Sequence[int], draws: int) -> dict[str, xr.Dataset]:
        """The first `draws` of `chains`, and the data. A large group stays on disk until it is used."""
        import xarray as xr

        from ppl_logp.store.backend import StrictStore

        store, groups = StrictStore(self._folder.path, read_only=True), {}
        true_names = {safe: name for name, safe in self._manifest["names"].items()}
        for group, variables in self._manifest["variables"].items():
            try:
                # xarray would read a label for every draw that was asked for, made or not.
                dataset = xr.open_zarr(
                    store, group=group, chunks=None, consolidated=True, drop_variables="draw"
                )
                # Older versions of xarray read every chunk in `drop_encoding`.
                for item in (dataset, *dataset.variables.values()):
                    item.encoding = {}
                dataset = renamed(dataset, true_names)
                texts = {k: x.values.tolist() for k, x in dataset.coords.items() if x.dtype.kind in "OT"}
                dataset = dataset.assign_coords(texts)[variables]
                if group in DRAW_GROUPS:
                    dataset = dataset.isel(chain=list(chains), draw=slice(draws))
                    dataset = dataset.assign_coords(draw=np.arange(draws))
                groups[group] = dataset.load() if dataset.nbytes <= _LOADED_BYTES else dataset
            except StoreError:
                raise
            except (LookupError, RuntimeError, ValueError) as error:
                raise self._folder.damaged(f"its {group} cannot be read ({error})") from error
        return groups
