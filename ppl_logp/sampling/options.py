"""PyMC's ways to spell the options of a fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ppl_logp.model.dimensions import read_labels
from ppl_logp.problem import Axis, Output, Problem

#: These tell PyMC how to compute a posterior, and do not change which. They are taken, and have no effect.
HOW = frozenset(("blas_cores", "init", "jitter_max_retries", "mp_ctx", "n_init", "nuts_sampler"))


def asked_in(idata_kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Without those that ask for nothing."""
    return {name: x for name, x in (idata_kwargs or {}).items() if hasattr(x, "shape") or x}


def as_asked(problem: Problem, idata_kwargs: Mapping[str, Any]) -> Problem:
    """With the `coords`, `dims` and `include_transformed` that `idata_kwargs` asks of the result."""
    coords, dims = idata_kwargs.get("coords") or {}, idata_kwargs.get("dims") or {}
    free = problem.density.free if idata_kwargs.get("include_transformed") else ()
    if not (coords or dims or free):
        return problem
    recorded = {x.name for x in problem.outputs}
    hidden = [x for x in free if x.name in recorded and x.value.name not in recorded]
    outputs = [*problem.outputs, *(Output(x.value.name, x.value, x.value_shape) for x in hidden)]
    labels = {name: read_labels(name, x) for name, x in coords.items()}
    axes = dict(problem.axes) | {name: Axis(len(x), x) for name, x in labels.items()}

    def named(item: Any, shape: tuple[int, ...]) -> Any:
        own = dims.get(item.name, item.dims)
        own = (own,) if isinstance(own, str) else tuple(own)
        if len(own) > len(shape) or any(
            x in labels and len(labels[x]) != n for x, n in zip(own, shape, strict=False)
        ):
            raise ValueError(f"in idata_kwargs, {own} does not fit {item.name!r}, of shape {shape}")
        return replace(item, dims=own + (None,) * (len(shape) - len(own)))

    return problem.rebuilt(
        outputs=tuple(named(x, x.shape) for x in outputs),
        data=tuple(named(x, x.values.shape) for x in problem.data),
        axes=tuple(axes.items()),
    )
