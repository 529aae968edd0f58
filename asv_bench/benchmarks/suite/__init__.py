"""The benchmark models, for any library with PyMC's API. Nothing here imports ppl_logp or a peer."""

from typing import Any

import numpy as np

from . import discrete, downstream, extra, families, hard, odes, spellings, ten, unseen
from .data import load_data, source

__all__ = [
    "DISCRETE",
    "DOWNSTREAM",
    "EXTRA",
    "FAMILIES",
    "HARD",
    "HARD_SUITE",
    "ODES",
    "POSTERIORS",
    "PROCESSES",
    "SPELLINGS",
    "TEN",
    "UNSEEN",
    "build",
    "data_of",
    "recorded",
    "source",
]

TEN, EXTRA, FAMILIES = list(ten.MODELS), list(extra.MODELS), list(families.MODELS)
HARD, PROCESSES, SPELLINGS = list(hard.MODELS), list(hard.PROCESSES), list(spellings.MODELS)
DISCRETE, ODES, UNSEEN = list(discrete.MODELS), list(odes.MODELS), list(unseen.MODELS)
POSTERIORS = discrete.MODELS | ten.MODELS | extra.MODELS | hard.MODELS | hard.PROCESSES | spellings.MODELS
"""Each model's builder, and any name in posteriordb, which is that of its data and that of its program."""
POSTERIORS |= odes.MODELS | unseen.MODELS
HARD_SUITE, DOWNSTREAM = [*HARD, *PROCESSES, *DISCRETE, "predator_prey"], list(downstream.MODELS)


def data_of(name: str) -> dict[str, Any]:
    """What the model's builder is given. It is empty where the builder simulates its own."""
    if simulate := (hard.DATA | discrete.DATA | downstream.DATA).get(name):
        return simulate(np.random.default_rng(0))
    posterior = POSTERIORS[name][1]
    return load_data(posterior.split("-")[0]) if posterior else {}


def recorded(name: str, model: Any) -> list[str] | None:
    """A fit's `var_names`. Libraries add deterministics for each row, which would be most of the work."""
    return [x.name for x in model.free_RVs] if name in DOWNSTREAM else None


def build(pm: Any, name: str, **options: Any) -> Any:
    """The model `name`, declared with the library `pm`. A downstream one is always PyMC's."""
    if name in DOWNSTREAM:
        return downstream.build(name)
    with pm.Model(**options) as model:
        if name in POSTERIORS:
            POSTERIORS[name][0](pm, data_of(name))
        else:
            families.declare(pm, name)
    return model
