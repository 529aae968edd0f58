"""From a finished run to the ArviZ result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp import results
from ppl_logp.inference.mcmc.runs import Draws, Run
from ppl_logp.names import result_name
from ppl_logp.problem import Problem

if TYPE_CHECKING:
    import xarray as xr

    from ppl_logp.samplers import Adaptation, Progress, Settings

__all__ = ["draw_groups", "note_run", "posterior_groups", "run_attrs"]


def run_attrs(
    progress: Sequence[Progress],
    adaptations: Sequence[Adaptation],
    sampler: str,
    target_accept: float | None,
    seconds: float,
) -> dict[str, Any]:
    """Only numbers, text and flat arrays, so that netCDF can hold them."""
    metrics = [adaptation.metric for adaptation in adaptations]
    attrs = {
        "sampler": sampler,
        "sampling_time": seconds,
        "tuning_steps": max(chain.warmup_draws for chain in progress),
        "warmup_gradients": sum(chain.warmup_gradients for chain in progress),
        "target_accept": target_accept,
        "metric": metrics[0] if len(set(metrics)) == 1 else ", ".join(metrics),
    }
    if "low_rank" in metrics:
        attrs["metric_rank"] = max(adaptation.rank for adaptation in adaptations)
    for name in dict.fromkeys(name for adaptation in adaptations for name in adaptation.centring):
        learned = [np.ravel(x.centring[name]) for x in adaptations if name in x.centring]
        attrs[f"centring_{result_name(name)}"] = sum(learned) / len(learned)
    return attrs


def draw_groups(problem: Problem, draws: Draws) -> dict[str, xr.Dataset]:
    """The groups of a result, with no attributes of the run yet."""
    stats, leading = draws.stats, results.sample_coords(*draws.stats.shape)
    drawn = {
        "posterior": {output.name: (output.dims, x) for output, x in draws.variables.items()},
        "sample_stats": {name: ((), np.ascontiguousarray(stats[name])) for name in stats.dtype.names or ()},
    }

    def labelled(name: str, arrays: Mapping[str, tuple[Any, np.ndarray]]) -> xr.Dataset:
        # Labelling takes as long as a small fit, so later fits put their arrays into a hollow copy.
        hollow = {
            k: (dims, np.broadcast_to(np.zeros((), x.dtype), x.shape)) for k, (dims, x) in arrays.items()
        }
        template = problem.cached(
            (name, stats.shape), lambda: results.labelled(hollow, problem.labels, leading)
        )
        return template.copy(data={result_name(k): x for k, (_, x) in arrays.items()})

    data = problem.cached("data groups", lambda: results.data_groups(problem.data, problem.labels))
    return {name: labelled(name, x) for name, x in drawn.items()} | {
        name: x.copy() for name, x in data.items()
    }


def posterior_groups(problem: Problem, run: Run, settings: Settings, seconds: float) -> dict[str, xr.Dataset]:
    groups, sampler = draw_groups(problem, run.draws), type(settings.step).__name__
    note_run(groups, run_attrs(run.progress, run.adaptations, sampler, settings.target_accept, seconds))
    return groups


def note_run(groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any]) -> None:
    groups["posterior"].attrs.update(
        {key: attrs[key] for key in ("sampling_time", "tuning_steps") if key in attrs}
    )
    groups["sample_stats"].attrs.update(attrs)
