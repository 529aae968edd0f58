"""The pointwise densities that a fit may ask for. PyMC computes them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pymc

from ppl_logp.messages import suggest

_DENSITIES = {"log_likelihood": pymc.compute_log_likelihood, "log_prior": pymc.stats.compute_log_prior}


def wanted_densities(model: Any, idata_kwargs: Mapping[str, Any]) -> dict[str, list[str]]:
    """The variables of each group of pointwise densities that is asked for."""
    found = {}
    for group, variables in zip(_DENSITIES, (model.observed_RVs, model.free_RVs), strict=True):
        known, wanted = [rv.name for rv in variables], idata_kwargs.get(group, [])
        found[group] = known if wanted is True else [wanted] if isinstance(wanted, str) else list(wanted)
        for name in set(found[group]).difference(known):
            raise ValueError(f"{group} cannot hold {name!r}{suggest(name, known)}")
    return {group: names for group, names in found.items() if names}


def add_densities(model: Any, densities: Mapping[str, Sequence[str]], show: bool, result: Any) -> None:
    for group, names in densities.items():
        _DENSITIES[group](result, var_names=names, model=model, progressbar=show)
