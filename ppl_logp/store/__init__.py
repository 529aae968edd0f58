"""Runs on disk, in the format that docs/store-format.md describes. Zarr is imported when it is needed."""

from ppl_logp.store.checkpoint import Checkpoint
from ppl_logp.store.folder import Folder, StoreError
from ppl_logp.store.identity import Identity, model_digests
from ppl_logp.store.reader import Reader
from ppl_logp.store.writer import Writer

__all__ = ["Checkpoint", "Folder", "Identity", "Reader", "StoreError", "Writer", "model_digests"]
