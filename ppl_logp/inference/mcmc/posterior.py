"""From a finished run to the ArviZ result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp import results
from ppl_logp.inference.mcmc.runs import Draws, Run
from ppl_logp.model.groups import data_groups
from ppl_logp.model.registry import Registry
from ppl_logp.names import result_name

if TYPE_CHECKING:
    import xarray as xr

    from ppl_logp.samplers import Adaptation, Progress, Settings

__all__ = ["POSTERIOR_ATTRS", "draw_groups", "posterior_groups", "run_attrs"]

#: The attributes of `sample_stats` that `posterior` repeats.
POSTERIOR_ATTRS = ("sampling_time", "tuning_steps")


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


def draw_groups(registry: Registry, draws: Draws) -> dict[str, xr.Dataset]:
    variables, stats = draws.variables, draws.stats
    names = stats.dtype.names or ()

    def layouts() -> tuple[results.Layout, results.Layout]:
        leading = results.sample_coords(*stats.shape)
        described = {entry.name: (entry.dims, x.shape[2:]) for entry, x in variables.items()}
        return (
            results.layout_for(registry, described, leading),
            results.layout_for(registry, dict.fromkeys(names, ((), ())), leading),
        )

    of_variables, of_stats = registry.cached(("layouts", stats.shape, *variables), layouts)
    return {
        "posterior": of_variables.fill(list(variables.values())),
        "sample_stats": of_stats.fill([np.ascontiguousarray(stats[name]) for name in names]),
    }


def posterior_groups(
    registry: Registry, run: Run, settings: Settings, seconds: float
) -> dict[str, xr.Dataset]:
    groups, sampler = draw_groups(registry, run.draws), type(settings.step).__name__
    attrs = run_attrs(run.progress, run.adaptations, sampler, settings.target_accept, seconds)
    groups["posterior"].attrs.update({key: attrs[key] for key in POSTERIOR_ATTRS})
    groups["sample_stats"].attrs.update(attrs)
    return groups | data_groups(registry)
