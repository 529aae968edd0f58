"""From a finished run to the ArviZ result."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl_logp import results
from ppl_logp.names import result_name
from ppl_logp.problem import Output, Problem
from ppl_logp.problem.fingerprint import data_digest
from ppl_logp.problem.parts import Dims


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


def draw_groups(problem: Problem, draws: Draws, wrap: Callable[[dict[str, Any]], Any] = dict) -> Any:
    """The groups of a result, put together by `wrap`, with no attributes of the run yet."""
    stats = draws.stats
    tables: dict[str, dict[str, tuple[Dims, np.ndarray]]] = {
        "posterior": {x.name: (x.dims, array) for x, array in draws.variables.items()},
        "sample_stats": {key: ((), stats[key]) for key in stats.dtype.names or ()},
    }

    def hollow() -> results.Mould:
        leading, groups = results.sample_coords(*stats.shape), {}
        for name, arrays in tables.items():
            zeros = {k: (dims, np.broadcast_to(0.0, x.shape)) for k, (dims, x) in arrays.items()}
            groups[name] = results.labelled(zeros, problem.labels, leading)
        # They stay with the draws when the other groups do not.
        if digests := {x.name: data_digest(x.values) for x in problem.data if x.group != "observed_data"}:
            groups["posterior"].attrs["data_digests"] = json.dumps(digests)
        data = problem.cached("data groups", lambda: results.data_groups(problem.data, problem.labels))
        return results.Mould(wrap(groups | data))

    groups = problem.cached(("hollow result", wrap, stats.shape, stats.dtype), hollow).copy()
    for name, arrays in tables.items():
        variables = groups[name].variables
        for key, (_, array) in arrays.items():
            variables[result_name(key)].data = np.ascontiguousarray(array)
    return groups


def largest_table(counts: Sequence[int]) -> tuple[list[int], int]:
    """The chains, and the draws of each, that hold the most draws when chains have these `counts`."""
    length = max(counts, key=lambda n: (n * sum(other >= n for other in counts), -n))
    return [index for index, count in enumerate(counts) if count >= length], length
