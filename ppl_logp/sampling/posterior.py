"""From a finished run to the ArviZ result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp import results
from ppl_logp.model.registry import Registry
from ppl_logp.names import result_name
from ppl_logp.sampling.runs import Run

if TYPE_CHECKING:
    from ppl_logp.samplers import Settings

__all__ = ["posterior_result"]


def _run_attrs(run: Run, settings: Settings, seconds: float) -> dict[str, Any]:
    """Only numbers, text and flat arrays, so that netCDF can hold them."""
    metrics = [adaptation.metric for adaptation in run.adaptations]
    attrs = {
        "sampler": type(settings.step).__name__,
        "sampling_time": seconds,
        "tuning_steps": max(progress.warmup_draws for progress in run.progress),
        "warmup_gradients": sum(progress.warmup_gradients for progress in run.progress),
        "target_accept": settings.target_accept,
        "metric": metrics[0] if len(set(metrics)) == 1 else ", ".join(metrics),
    }
    if "low_rank" in metrics:
        attrs["metric_rank"] = max(adaptation.rank for adaptation in run.adaptations)
    for name in run.adaptations[0].centring:
        total = sum(np.ravel(adaptation.centring[name]) for adaptation in run.adaptations)
        attrs[f"centring_{result_name(name)}"] = total / len(run.adaptations)
    return attrs


def posterior_result(registry: Registry, run: Run, settings: Settings, seconds: float) -> Any:
    variables, stats = run.draws.variables, run.draws.stats
    names = stats.dtype.names or ()

    def layouts() -> tuple[results.Layout, results.Layout]:
        leading = results.sample_coords(*stats.shape)
        described = {entry.name: (entry.dims, x.shape[2:]) for entry, x in variables.items()}
        return (
            results.layout_for(registry, described, leading),
            results.layout_for(registry, dict.fromkeys(names, ((), ())), leading),
        )

    of_variables, of_stats = registry.cached(("layouts", stats.shape, *variables), layouts)
    attrs = _run_attrs(run, settings, seconds)
    groups = {
        "posterior": of_variables.fill(
            list(variables.values()), {key: attrs[key] for key in ("sampling_time", "tuning_steps")}
        ),
        "sample_stats": of_stats.fill([np.ascontiguousarray(stats[name]) for name in names], attrs),
    }
    return results.container(groups | results.data_groups(registry))
