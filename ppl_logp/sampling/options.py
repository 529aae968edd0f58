"""PyMC's ways to spell the options of a fit."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ppl_logp.messages import suggest
from ppl_logp.model.dimensions import read_labels
from ppl_logp.problem import Axis, Output, Problem
from ppl_logp.samplers.settings import HMC, NUTS

#: These tell PyMC how to compute a posterior, and do not change which. They are taken, and have no effect.
HOW = frozenset(("blas_cores", "init", "jitter_max_retries", "mp_ctx", "n_init", "nuts_sampler"))
#: The same, among the options of PyMC's NUTS and of the samplers that it hands over to.
HOW_OF_NUTS = frozenset(
    """adapt_step_size adaptation backend chain_method dense_mass early_max_treedepth gamma gradient_backend
    is_cov k low_rank_modified_mass_matrix potential scaling step_rand step_scale t0""".split()  # noqa: SIM905
)
NUTS_ARGUMENTS = ("nuts", "nuts_sampler_kwargs", "max_treedepth")
_SPELLINGS = {"maxdepth": "max_treedepth", "max_tree_depth": "max_treedepth"}
_PYMCS_LARGEST_ENERGY_ERROR = 1000


def read_step(step: Any, arguments: Mapping[str, Any]) -> NUTS | HMC:
    """The step that `step=` and the `NUTS_ARGUMENTS` among `arguments` describe."""
    options = {name: arguments[name] for name in arguments if name == "max_treedepth"}
    for key, value in (pair for name in NUTS_ARGUMENTS[:2] for pair in (arguments.get(name) or {}).items()):
        if (name := _SPELLINGS.get(key, key)) in options:
            raise TypeError(f"{name} is given twice")
        if name in (known := ("max_treedepth", "target_accept")):
            options[name] = value
        elif name not in HOW_OF_NUTS:
            raise TypeError(f"NUTS has no option {name!r}{suggest(name, known)}")
    [step] = step if isinstance(step, list | tuple) and len(step) == 1 else [step]
    pymc = sys.modules.get("pymc")
    if pymc and type(step) is pymc.NUTS and step.Emax == _PYMCS_LARGEST_ENERGY_ERROR:
        return NUTS(**{"max_treedepth": step.max_treedepth, "target_accept": step.target_accept} | options)
    if step is not None and options:
        raise TypeError(f"step= was given, so {next(iter(options))} belongs among its arguments")
    return NUTS(**options) if step is None else step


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
