"""The benchmark models, for any library with PyMC's API. Nothing here imports ppl_logp or a peer."""

from typing import Any

from . import extra, families, ten
from .data import load_data, source

__all__ = ["EXTRA", "FAMILIES", "POSTERIORS", "TEN", "build", "source"]

TEN, EXTRA, FAMILIES = list(ten.MODELS), list(extra.MODELS), list(families.MODELS)
POSTERIORS = ten.MODELS | extra.MODELS
"""Each model's builder, and its name in posteriordb, which is that of its data and that of its program."""


def build(pm: Any, name: str, **options: Any) -> Any:
    """The model `name`, declared with the library `pm`."""
    with pm.Model(**options) as model:
        if name in POSTERIORS:
            builder, posterior = POSTERIORS[name]
            builder(pm, load_data(posterior.split("-")[0]))
        else:
            families.declare(pm, name)
    return model
