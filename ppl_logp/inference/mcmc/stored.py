"""Runs that stream to a store, resume from one, and are read back."""

import math
import os
import time
from collections.abc import Collection
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from ppl_logp import results
from ppl_logp.inference.mcmc.former import reconciled
from ppl_logp.inference.mcmc.job import AnyChain, Job
from ppl_logp.inference.mcmc.posterior import Draws, draw_groups, largest_table, note_run
from ppl_logp.inference.mcmc.segments import Keeper, Segment, segment_rows
from ppl_logp.names import result_name
from ppl_logp.problem import Output
from ppl_logp.problem.scheme import Assignment
from ppl_logp.results.memory import allocate
from ppl_logp.samplers import STATS
from ppl_logp.store import Checkpoint, Folder, Identity, Reader, StoreError, Writer, model_digests
from ppl_logp.store.identity import RELEASES

# The convergence checks must not undo a store's bound on memory.
_EXCERPT_BYTES, _EXCERPT_DRAWS, _READ_BYTES = 2**25, 20_000, 2**23


def load(path: str | os.PathLike[str]) -> Any:
    """The draws that `sample(store=path)` has stored, in the installed ArviZ's container.

    The run may be finished, running or killed: `sample_stats.attrs["finished"]` is 1 or 0. Of an unfinished
    one, the result holds the largest full table of chains and draws. A group of over 32 MB stays on disk
    until it is used.
    """
    reader = Reader(Folder(path))
    return _result(reader, reader.draws, reader.draws)


def _result(reader: Reader, wanted: int, most: int) -> Any:
    counts = [min(saved.progress.draws, most) if saved else 0 for saved in reader.checkpoints]
    chains, draws = largest_table(counts)
    groups, settings = reader.groups(chains, draws), reader.identity.settings
    groups["sample_stats"].attrs["finished"] = int(min(counts) == wanted)
    if saved := [x for chain in chains if (x := reader.checkpoints[chain])]:
        note_run(groups, saved, settings["step"], settings["target_accept"], max(x.seconds for x in saved))
    return results.container(groups)


def stored_seeds(folder: Folder) -> list[np.random.SeedSequence]:
    """Each chain's seed, or none if the folder holds no run yet."""
    seeds = manifest["identity"]["seeds"] if (manifest := folder.read_manifest()) else []
    return [np.random.SeedSequence(int(entropy), spawn_key=key) for entropy, key in seeds]


def stored_parts(folder: Folder) -> list[str]:
    """The words that name each part of the run's model, or none if the folder holds no run yet."""
    return list(manifest["identity"]["model"]) if (manifest := folder.read_manifest()) else []


def sample_to_store(job: Job, folder: Folder, executor: Any, show: bool) -> tuple[Any, np.ndarray, bool]:
    """Start, resume or extend the run in `folder`.

    Gives the result, as rows any position just drawn, and whether Ctrl-C reached the chains.
    """
    last, draws, most, is_interrupted = np.empty((0, 0)), job.options.draws, job.options.draws, False
    with folder.locked():
        identity = _identity(job)
        if (manifest := folder.read_manifest()) and manifest.get("releases") != RELEASES:
            resume = partial(_resumed, job, folder)
            identity = reconciled(identity, Reader(folder), job, _empty_groups(job), resume)
        writer = Writer(folder, identity, lambda: _empty_groups(job), segment_rows(job))
        saved = Reader(folder).checkpoints
        if any(x is None or x.progress.draws < draws for x in saved):
            keeper = _InStore(job, folder, writer, max((x.seconds for x in saved if x), default=0.0))
            writer.make_room(draws)
            keeper.advance(executor, show)
            last, most, is_interrupted = keeper.last, keeper.wanted, keeper.is_interrupted
        reader = Reader(folder)
    if not most or not any(x and x.progress.draws for x in reader.checkpoints):
        raise KeyboardInterrupt(f"stopped during warm-up; the same call resumes from the store {folder}")
    return _result(reader, draws, most), last, is_interrupted


def _empty_groups(job: Job) -> dict[str, Any]:
    shape = (len(job.seeds), 0)
    return draw_groups(job.problem, Draws(allocate(job.recorder.shapes, shape, ""), np.empty(shape, STATS)))


def _identity(job: Job) -> Identity:
    step, density, asked = job.options.settings.step, job.scheme, job.options.asked
    settings = {
        "chains": len(job.seeds),
        "tune": job.options.settings.tune,
        "step": type(step).__name__,
        **asdict(step),
        "target_accept": job.options.settings.target_accept,
        "metric": job.options.settings.metric,
        "reparameterize": bool(job.options.reparameterize),
        "summation": job.problem.density.summation,
        "var_names": sorted(output.name for output in job.problem.outputs),
    }
    settings |= {name: repr(x) for name, x in asdict(asked).items() if x != getattr(Assignment, name)}
    settings |= {"tempering": True} if job.options.tempering else {}
    weights = np.cos(np.arange(job.problem.density.ndim))
    return Identity(
        settings,
        [[_entropy(seed), list(map(int, seed.spawn_key))] for seed in job.seeds],
        model_digests(job.problem),
        [[float((weights * start).sum()), density(start)[0]] for start in job.positions],
    )


def _entropy(seed: np.random.SeedSequence) -> str:
    """As text, since most readers of JSON round large integers. NumPy reads a list as 32-bit words."""
    total, shift = 0, 0
    for part in map(int, np.array(seed.entropy, dtype=object).ravel()):
        total, shift = total | part << shift, shift + 32 * max(1, math.ceil(part.bit_length() / 32))
    return str(total)


def _resumed(job: Job, folder: Folder, index: int) -> AnyChain:
    if (saved := Checkpoint.read(folder, index, with_state=True)) is None:
        return job.chain(index)
    try:
        return job.restore(saved.state)
    except ValueError as error:
        raise StoreError(
            f"the run in the store {folder} cannot go on, probably because another release of ppl_logp "
            f"began it: {error}. ppl.load still reads its draws"
        ) from error


class _InStore(Keeper):
    def __init__(self, job: Job, folder: Folder, writer: Writer, earlier_seconds: float) -> None:
        super().__init__(job, [_resumed(job, folder, index) for index in range(len(job.seeds))], writer.rows)
        self._folder, self._writer = folder, writer
        self._began -= earlier_seconds

    def keep(self, index: int, segment: Segment) -> None:
        """The draws go first, so a kill in between costs only this segment."""
        if not segment.tuning:
            self._writer.write(index, segment.start, segment.variables, segment.stats)
        seconds = time.perf_counter() - self._began
        Checkpoint(segment.progress, segment.adaptation, seconds, segment.state).write(self._folder, index)


def excerpt(result: Any, outputs: Collection[Output]) -> Draws:
    """Variables and statistics to check convergence on, in bounded memory.

    They are all of a small run's. Of a large one they are the latest draws, of evenly spaced elements.
    """
    posterior, sample_stats = (
        result[name].isel(draw=slice(-_EXCERPT_DRAWS, None)) for name in ("posterior", "sample_stats")
    )
    stats = np.zeros(sample_stats["lp"].shape, STATS)
    for name in sample_stats.data_vars:  # The first release stored fewer.
        stats[name] = sample_stats[name].values
    outputs = [output for output in outputs if output.is_free] or outputs
    sizes = {output: math.prod(posterior[result_name(output.name)].shape[2:]) for output in outputs}
    stride = max(1, math.ceil(8 * stats.size * sum(sizes.values()) / _EXCERPT_BYTES))
    variables = {}
    for output, size in sizes.items():
        source, rows = posterior[result_name(output.name)].variable, max(1, _READ_BYTES // (8 * size + 1))
        variables[output] = kept = np.empty((*stats.shape, math.ceil(size / stride)), source.dtype)
        for chain in range(len(kept)):
            for first in range(0, kept.shape[1], rows):
                block = source[chain, first : first + rows].values
                kept[chain, first : first + rows] = block.reshape(len(block), size)[:, ::stride]
    is_whole = stride == 1 and stats.shape == result["sample_stats"]["lp"].shape
    caveat = f" This covers the last {stats.shape[1]:,} draws, and one element in {stride:,}."
    return Draws(variables, stats, "" if is_whole else caveat)
