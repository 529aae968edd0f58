"""Runs that stream to a store, resume from one, and are read back."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp import results
from ppl_logp.inference.mcmc.job import Job
from ppl_logp.inference.mcmc.pieces import Piece, piece_rows
from ppl_logp.inference.mcmc.piecewise import run_on_executor, run_on_threads
from ppl_logp.inference.mcmc.posterior import POSTERIOR_ATTRS, draw_groups, run_attrs
from ppl_logp.inference.mcmc.runs import Draws, largest_table
from ppl_logp.model.entries import Entry, Free
from ppl_logp.model.groups import data_groups
from ppl_logp.names import result_name
from ppl_logp.samplers import STATS, Chain
from ppl_logp.store import Checkpoint, Folder, Identity, Reader, StoreError, Writer, model_digests

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["excerpt", "load", "sample_to_store"]

_EXCERPT_BYTES, _EXCERPT_DRAWS, _READ_BYTES = 2**25, 20_000, 2**23


def load(path: str | os.PathLike[str]) -> Any:
    """The draws that `sample(store=path)` has stored, in the installed ArviZ's container.

    The run may be finished, running or killed: `sample_stats.attrs["finished"]` is 1 or 0. Of an unfinished
    one, the result holds the largest full table of chains and draws. A group of over 32 MB stays on disk
    until it is used.
    """
    reader = Reader(Folder(path))
    return _result(reader, reader.draws)


def _result(reader: Reader, wanted: int) -> Any:
    counts = [min(saved.progress.draws, wanted) if saved else 0 for saved in reader.checkpoints]
    chains, draws = largest_table(counts)
    groups, settings = reader.groups(chains, draws), reader.identity.settings
    attrs: dict[str, Any] = {"finished": int(min(counts) == wanted)}
    if saved := [x for chain in chains if (x := reader.checkpoints[chain])]:
        attrs |= run_attrs(
            [x.progress for x in saved],
            [x.adaptation for x in saved],
            settings["step"],
            settings["target_accept"],
            max(x.seconds for x in saved),
        )
        groups["posterior"].attrs.update({key: attrs[key] for key in POSTERIOR_ATTRS})
    groups["sample_stats"].attrs.update(attrs)
    return results.container(groups)


def sample_to_store(
    job: Job, folder: Folder, draws: int, is_seeded: bool, executor: Any, cores: int, show: bool
) -> Any:
    """Start, resume or extend the run in `folder`. A call without a seed takes the stored run's."""
    job.model.value_and_grad()  # A model that does not compile should leave no folder behind.
    if folder.read_manifest() is None:
        job.start(0)
    with folder.locked():
        if not is_seeded and (manifest := folder.read_manifest()):
            seeds = [
                np.random.SeedSequence(int(n), spawn_key=key) for n, key in manifest["identity"]["seeds"]
            ]
            job = replace(job, seeds=seeds) if len(seeds) == len(job.seeds) else job
        rows = piece_rows(job.recorder, draws)
        writer = Writer(folder, _identity(job), lambda: _empty_groups(job), rows)
        saved = Reader(folder).checkpoints
        if any(x is None or x.progress.draws < draws for x in saved):
            chains = [_resumed(job, folder, index) for index in range(len(saved))]
            writer.make_room(draws)
            keeper = _InStore(folder, writer, max((x.seconds for x in saved if x), default=0.0))
            if executor is None:
                run_on_threads(job, chains, draws, keeper, cores, show)
            else:
                run_on_executor(job, chains, draws, keeper, executor, show)
        reader = Reader(folder)
    if not any(x and x.progress.draws for x in reader.checkpoints):
        raise KeyboardInterrupt(f"stopped during warm-up; the same call resumes from the store {folder}")
    return _result(reader, draws)


def _identity(job: Job) -> Identity:
    step, density = job.settings.step, job.model.value_and_grad()
    settings = {
        "chains": len(job.seeds),
        "tune": job.settings.tune,
        "step": type(step).__name__,
        **asdict(step),
        "target_accept": job.settings.target_accept,
        "metric": job.settings.metric,
        "reparameterize": job.reparameterize,
        "summation": job.model.summation,
        "var_names": sorted(entry.name for entry in job.recorder.shapes),
    }
    weights, starts = np.cos(np.arange(density.ndim)), map(job.start, range(len(job.seeds)))
    return Identity(
        settings,
        [[_entropy(seed), list(map(int, seed.spawn_key))] for seed in job.seeds],
        model_digests(job.model.registry),
        [[float((weights * start).sum()), density(start)[0]] for start in starts],
    )


def _entropy(seed: np.random.SeedSequence) -> str:
    """As text, since most readers of JSON round large integers. NumPy reads a list as 32-bit words."""
    total, shift = 0, 0
    for part in map(int, np.array(seed.entropy, dtype=object).ravel()):
        total, shift = total | part << shift, shift + 32 * max(1, math.ceil(part.bit_length() / 32))
    return str(total)


def _empty_groups(job: Job) -> dict[str, xr.Dataset]:
    registry = job.model.registry
    return draw_groups(registry, Draws.empty(job.recorder, len(job.seeds), 0)) | data_groups(registry)


def _resumed(job: Job, folder: Folder, index: int) -> Chain:
    if (saved := Checkpoint.read(folder, index, with_state=True)) is None:
        return job.chain(index)
    try:
        return job.restore(saved.state)
    except ValueError as error:
        raise StoreError(
            f"the run in the store {folder} cannot go on, probably because another release of ppl_logp "
            f"began it: {error}. ppl.load still reads its draws"
        ) from error


class _InStore:
    def __init__(self, folder: Folder, writer: Writer, earlier_seconds: float) -> None:
        self.rows, self._folder, self._writer = writer.rows, folder, writer
        self._began = time.perf_counter() - earlier_seconds

    def keep(self, index: int, piece: Piece) -> None:
        """The draws go first, so a kill in between costs only this piece."""
        self._writer.write(index, piece.start, piece.variables, piece.stats)
        seconds = time.perf_counter() - self._began
        Checkpoint(piece.progress, piece.adaptation, seconds, piece.state).write(self._folder, index)


def excerpt(result: Any, entries: Collection[Entry]) -> Draws:
    """Variables and statistics to check convergence on, in bounded memory.

    They are all of a small run's. Of a large one they are the latest draws, of evenly spaced elements.
    """
    posterior, sample_stats = (
        result[name].isel(draw=slice(-_EXCERPT_DRAWS, None)) for name in ("posterior", "sample_stats")
    )
    stats = np.empty(sample_stats["lp"].shape, STATS)
    for name in STATS.names or ():
        stats[name] = sample_stats[name].values
    entries = [entry for entry in entries if isinstance(entry, Free)] or entries
    sizes = {entry: math.prod(posterior[result_name(entry.name)].shape[2:]) for entry in entries}
    stride = max(1, math.ceil(8 * stats.size * sum(sizes.values()) / _EXCERPT_BYTES))
    variables = {}
    for entry, size in sizes.items():
        source, rows = posterior[result_name(entry.name)].variable, max(1, _READ_BYTES // (8 * size + 1))
        variables[entry] = kept = np.empty((*stats.shape, math.ceil(size / stride)), source.dtype)
        for chain in range(len(kept)):
            for first in range(0, kept.shape[1], rows):
                block = source[chain, first : first + rows].values
                kept[chain, first : first + rows] = block.reshape(len(block), size)[:, ::stride]
    return Draws(variables, stats)
