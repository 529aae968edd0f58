"""The benchmark models, for any library with PyMC's API. Nothing here imports ppl_logp or a peer."""

from typing import Any

from . import discrete, extra, families, hard, odes, spellings, ten, unseen
from .data import load_data, source

__all__ = [
    "DISCRETE",
    "EXTRA",
    "FAMILIES",
    "HARD",
    "ODES",
    "POSTERIORS",
    "PROCESSES",
    "SPELLINGS",
    "TEN",
    "UNSEEN",
    "build",
    "source",
]

TEN, EXTRA, FAMILIES = list(ten.MODELS), list(extra.MODELS), list(families.MODELS)
HARD, PROCESSES, SPELLINGS = list(hard.MODELS), list(hard.PROCESSES), list(spellings.MODELS)
DISCRETE, ODES, UNSEEN = list(discrete.MODELS), list(odes.MODELS), list(unseen.MODELS)
POSTERIORS = discrete.MODELS | ten.MODELS | extra.MODELS | hard.MODELS | hard.PROCESSES | spellings.MODELS
"""Each model's builder, and any name in posteriordb, which is that of its data and that of its program."""
POSTERIORS |= odes.MODELS | unseen.MODELS


def build(pm: Any, name: str, **options: Any) -> Any:
    """The model `name`, declared with the library `pm`."""
    with pm.Model(**options) as model:
        if name in POSTERIORS:
            builder, posterior = POSTERIORS[name]
            builder(pm, load_data(posterior.split("-")[0]) if posterior else {})
        else:
            families.declare(pm, name)
    return model
