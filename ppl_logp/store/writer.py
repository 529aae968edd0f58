"""Creating a store, or checking that one holds this run, and writing draws to it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp.store.folder import DRAW_GROUPS, FORMAT, MANIFEST_KEY, Folder, StoreError
from ppl_logp.store.identity import RELEASES, Identity
from ppl_logp.store.spelling import stand_ins

if TYPE_CHECKING:
    import xarray as xr


_LABELS_PER_CHUNK = 2**18  # Few files for a long run, and 2 MB to rewrite when it is extended.


class Writer:
    """The one writer of a locked folder. Threads may write different chains at once.

    For a new store, `describe` gives the result with no draws yet, and `rows` is the draws in a chunk.
    """

    def __init__(
        self, folder: Folder, identity: Identity, describe: Callable[[], Mapping[str, xr.Dataset]], rows: int
    ) -> None:
        import zarr

        from ppl_logp.store.backend import DurableStore

        self._folder, self._store = folder, DurableStore(folder.path)
        if (manifest := folder.read_manifest()) is None:
            groups = describe()
            manifest = {"format": FORMAT, "draws": 0, "rows": rows, "identity": asdict(identity)}
            names = [map(str, (*dataset.coords, *dataset.data_vars)) for dataset in groups.values()]
            manifest["names"] = stand_ins(names, folder.folds_case())
            manifest["releases"] = RELEASES
            manifest["variables"] = {name: list(dataset.data_vars) for name, dataset in groups.items()}
            with folder.writing():
                self._create(groups, manifest)
        elif reason := identity.difference(Identity(**manifest["identity"])):
            if manifest.get("releases") != RELEASES and not reason.startswith("different settings"):
                reason += ". If you changed neither, the release that began it computed the model otherwise"
            raise StoreError(
                f"the store {folder} holds a run of {reason}. It is left as it is; give this run another path"
            )
        self._root: Any = zarr.open_group(self._store, mode="r+", use_consolidated=False)
        self._manifest = manifest
        self._arrays = {
            group: {name: self._open_array(group, name) for name in manifest["variables"][group]}
            for group in DRAW_GROUPS
        }
        #: The draws in a chunk. Writing whole chunks saves reading them first.
        self.rows: int = manifest["rows"]

    def _open_array(self, group: str, name: str) -> Any:
        """Zarr would leave out a chunk of zeros, and a reader could not tell that from a lost one."""
        path = f"{group}/{self._manifest['names'].get(name, name)}"
        return self._root[path].with_config({"write_empty_chunks": True})

    def make_room(self, draws: int) -> None:
        """Readers see the old lengths until the last step, and after a kill every step can be repeated."""
        if draws <= self._manifest["draws"]:
            return
        with self._folder.writing():
            for group, arrays in self._arrays.items():
                for array in arrays.values():
                    array.resize((array.shape[0], draws, *array.shape[2:]))
                labels = self._open_array(group, "draw")
                labels.resize((draws,))
                for start in range(0, draws, _LABELS_PER_CHUNK):
                    stop = min(start + _LABELS_PER_CHUNK, draws)
                    labels[start:stop] = np.arange(start, stop)
            self._manifest |= {"draws": draws}
            self._publish(self._manifest)

    def _create(self, groups: Mapping[str, xr.Dataset], manifest: dict[str, Any]) -> None:
        import zarr

        self._folder.clear_unfinished()
        root = zarr.create_group(self._store, zarr_format=3)
        for group, dataset in groups.items():
            dataset = renamed(dataset, manifest["names"])
            drawn = dict(dataset.data_vars) if group in DRAW_GROUPS else {}
            fixed = dataset.drop_vars([*drawn, "draw"] if drawn else [])
            # Zarr specifies text of any length, but not NumPy's of a fixed one.
            texts = {key: x.astype(object) for key, x in fixed.coords.items() if x.dtype.kind == "U"}
            fixed.assign_coords(texts).to_zarr(
                self._store, group=group, mode="a", consolidated=False, zarr_format=3, write_empty_chunks=True
            )
            for name, x in drawn.items():
                chunks = (1, manifest["rows"], *(max(n, 1) for n in x.shape[2:]))
                _create_array(root[group], str(name), x.dims, x.shape, x.dtype, chunks)
            if drawn:
                _create_array(root[group], "draw", ("draw",), (0,), np.dtype(np.int64), (_LABELS_PER_CHUNK,))
        self._publish(manifest)

    def _publish(self, manifest: dict[str, Any]) -> None:
        import zarr

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata|Object at _ppl_logp")
            zarr.consolidate_metadata(self._store).update_attributes({MANIFEST_KEY: manifest})

    def write(self, chain: int, start: int, variables: Mapping[str, np.ndarray], stats: np.ndarray) -> None:
        """Store a chain's draws from number `start` on. They count once a checkpoint says so."""
        with self._folder.writing():
            sources: tuple[Any, Any] = (variables, stats)
            for source, arrays in zip(sources, self._arrays.values(), strict=True):
                for name, array in arrays.items():
                    if (values := source[name]).size:
                        self._write_rows(array, chain, start, np.ascontiguousarray(values))

    def _write_rows(self, array: Any, chain: int, start: int, values: np.ndarray) -> None:
        """Going on within a chunk reads what it holds, and a lost one would silently be filled in."""
        if start % self.rows:
            place = (chain, start // self.rows, *[0] * (array.ndim - 2))
            if not (self._folder.path / array.path / "c").joinpath(*map(str, place)).exists():
                raise self._folder.damaged(f"a chunk of {array.path} is missing")
        try:
            array[chain, start : start + len(values)] = values
        except RuntimeError as error:
            raise self._folder.damaged(f"a chunk of {array.path} cannot be read ({error})") from error


def _create_array(
    group: Any, name: str, dims: Any, shape: tuple[int, ...], dtype: np.dtype, chunks: tuple[int, ...]
) -> None:
    from zarr.codecs import ZstdCodec

    group.create_array(
        name,
        shape=shape,
        dtype=dtype,
        chunks=chunks,
        dimension_names=dims,
        fill_value=np.nan if dtype.kind == "f" else dtype.type(0),
        compressors=ZstdCodec(level=1, checksum=True),
    )


def renamed(dataset: xr.Dataset, names: Mapping[str, str]) -> xr.Dataset:
    return dataset.rename({old: new for old, new in names.items() if old in dataset.variables})
