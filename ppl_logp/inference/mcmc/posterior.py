"""From a finished run to the ArviZ result."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl_logp import results
from ppl_logp.names import result_name
from ppl_logp.problem import Output, Problem
from ppl_logp.problem.fingerprint import data_digest
from ppl_logp.problem.parts import Dims

#: By group and by name, each array with its dims.
Tables = dict[str, dict[str, tuple[Dims, np.ndarray]]]


class Draws(NamedTuple):
    """The kept variables and the sampler's statistics. Every array starts with the axes (chain, draw)."""

    variables: dict[Output, np.ndarray]
    stats: np.ndarray
    #: What to add to a warning, if these are only a part of the draws.
    caveat: str = ""


def note_run(
    groups: Mapping[str, Any],
    chains: Sequence[Any],
    sampler: str,
    target_accept: float | None,
    seconds: float,
) -> None:
    """Add attributes from each chain's `progress` and `adaptation`, in types that netCDF can hold."""
    progress, adaptations = [x.progress for x in chains], [x.adaptation for x in chains]
    metrics = [adaptation.metric for adaptation in adaptations]
    attrs = {
        "sampler": sampler,
        "sampling_time": seconds,
        "tuning_steps": max(chain.warmup_draws for chain in progress),
        "warmup_gradients": sum(chain.warmup_gradients for chain in progress),
        "target_accept": target_accept,
        "metric": metrics[0] if len(set(metrics)) == 1 else ", ".join(metrics),
    }
    if (repeats := max(adaptation.transitions_per_draw for adaptation in adaptations)) > 1:
        attrs["transitions_per_draw"] = repeats
    failures = {
        name: sum(getattr(x, name) for x in progress) for name in ("failed_solves", "warmup_failed_solves")
    }
    attrs |= failures if any(failures.values()) else {}
    if "low_rank" in metrics:
        attrs["metric_rank"] = max(adaptation.rank for adaptation in adaptations)
    for name in dict.fromkeys(name for adaptation in adaptations for name in adaptation.centring):
        learned = [np.ravel(x.centring[name]) for x in adaptations if name in x.centring]
        attrs[f"centring_{result_name(name)}"] = sum(learned) / len(learned)
    for name in dict.fromkeys(name for adaptation in adaptations for name in adaptation.tempering):
        attrs[name] = np.array([adaptation.tempering.get(name, np.nan) for adaptation in adaptations])
    groups["posterior"].attrs.update(sampling_time=seconds, tuning_steps=attrs["tuning_steps"])
    groups["sample_stats"].attrs.update(attrs)


def tables_of(draws: Draws) -> Tables:
    stats = draws.stats
    return {
        "posterior": {x.name: (x.dims, np.ascontiguousarray(array)) for x, array in draws.variables.items()},
        "sample_stats": {key: ((), np.ascontiguousarray(stats[key])) for key in stats.dtype.names or ()},
    }


def notes_of_data(problem: Problem) -> dict[str, str]:
    """They stay with the draws when the other groups do not."""
    given = [x for x in problem.data if x.group != "observed_data"]
    digests = problem.cached("data digests", lambda: {x.name: data_digest(x.values) for x in given})
    return {"data_digests": json.dumps(digests)} if given else {}


def labelled_groups(problem: Problem, shape: tuple[int, ...], tables: Tables) -> dict[str, Any]:
    leading = results.sample_coords(*shape)
    groups = {name: results.labelled(arrays, problem.labels, leading) for name, arrays in tables.items()}
    groups["posterior"].attrs.update(notes_of_data(problem))
    return groups | problem.cached("data groups", lambda: results.data_groups(problem.data, problem.labels))


def draw_groups(problem: Problem, draws: Draws) -> dict[str, Any]:
    """The groups of a result, with no attributes of the run yet. Those of the data are shared."""
    return labelled_groups(problem, draws.stats.shape, tables_of(draws))


def largest_table(counts: Sequence[int]) -> tuple[list[int], int]:
    """The chains, and the draws of each, that hold the most draws when chains have these `counts`."""
    length = max(counts, key=lambda n: (n * sum(other >= n for other in counts), -n))
    return [index for index, count in enumerate(counts) if count >= length], length
