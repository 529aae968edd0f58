"""Prior and posterior predictive draws."""

from collections.abc import Mapping, Sequence
from typing import Any

from ppl_logp import results
from ppl_logp.messages import list_names, refuse_options, warn
from ppl_logp.model import Model, modelcontext
from ppl_logp.model.constrained import is_constrained
from ppl_logp.model.data import data_groups
from ppl_logp.model.entries import DeterministicEntry, Entry, Observed, Part, PotentialEntry, Random, Response
from ppl_logp.model.registry import Registry
from ppl_logp.predictive.forward import ancestry, draw_forward
from ppl_logp.predictive.layout import check_labels, relabelled
from ppl_logp.predictive.reuse import kept_values
from ppl_logp.predictive.traces import Trace
from ppl_logp.samplers.settings import checked_count
from ppl_logp.seeds import generator

_PRIOR_DRAWS = 500


def _responses(registry: Registry) -> list[Entry]:
    """The observed variables, and the Deterministics that depend on them."""
    found: dict[Entry, None] = {}
    for entry in registry.entries.values():
        follows = isinstance(entry, DeterministicEntry) and any(x in found for x in registry.parents(entry))
        if follows or isinstance(entry, Response):
            found[entry] = None
    return list(found)


def _is_outdated_part(registry: Registry, entry: Entry) -> bool:
    """The observed and missing parts of a variable mean nothing once it has other rows."""
    return isinstance(entry, Part) and registry.shape(entry.whole) != entry.whole.data.type.shape


def _choose(model: Model, names: Any, argument: str, default: Sequence[Entry] = ()) -> list[Entry]:
    registry = model.registry
    if names is None:
        return [entry for entry in default if not _is_outdated_part(registry, entry)]
    entries = registry.select(names, argument, model.name)
    for entry in entries:
        if isinstance(entry, Part) and _is_outdated_part(registry, entry):
            raise ValueError(f"{entry.name!r} refers to rows that have changed; ask for {entry.whole.name!r}")
    return entries


def _warn_of_potentials(registry: Registry, drawn: Sequence[Entry]) -> None:
    """Warn where a Potential would have changed the distribution of something in `drawn`."""
    random = {entry for entry in drawn if isinstance(entry, Random)}
    potentials = registry.of_kind(PotentialEntry)
    if ignored := [x.name for x in potentials if not random.isdisjoint(ancestry(registry, [x]))]:
        warn(f"These draws take no account of the Potential {list_names(ignored)}.")


def sample_prior_predictive(
    draws: int = _PRIOR_DRAWS,
    model: Model | None = None,
    var_names: Any = None,
    random_seed: Any = None,
    return_inferencedata: bool = True,
    idata_kwargs: Mapping[str, Any] | None = None,
    *,
    samples: int | None = None,
    **unsupported: Any,
) -> Any:
    """Draw from the priors and simulate the data, as the groups `prior` and `prior_predictive`.

    `samples` is PyMC 5's name for `draws`. `idata_kwargs` may give other `coords` and `dims`, and
    `return_inferencedata=False` gives a dict of arrays.
    """
    refuse_options(sample_prior_predictive, unsupported, {})
    if samples is not None and draws not in (_PRIOR_DRAWS, samples):
        raise TypeError(f"samples= is another name for draws=, but they are {samples} and {draws}")
    draws, labels = draws if samples is None else samples, check_labels(idata_kwargs)
    model = modelcontext(model, "sample_prior_predictive")
    registry = model.registry
    draws = checked_count("draws", draws, 1)
    everything = [x for x in registry.entries.values() if isinstance(x, Random | DeterministicEntry)]
    if not (wanted := _choose(model, var_names, "var_names", everything)):
        raise ValueError("there is nothing to draw: the model has no variables, or var_names is empty")
    needed = ancestry(registry, wanted)
    _warn_of_potentials(registry, list(needed))
    # A constraint shifts the prior of a variable's parents, whether or not the variable is asked for.
    random = {x for x in needed if isinstance(x, Random)}
    unseen = [x for x in everything if x not in needed and is_constrained(x)]
    unseen = [x for x in unseen if not random.isdisjoint(ancestry(registry, [x]))]
    drawn = draw_forward(registry, wanted + unseen, draws, generator(random_seed))
    if not return_inferencedata:
        return {entry.name: drawn[entry] for entry in wanted}

    unobserved = {x for x in wanted if not isinstance(x, Observed)}
    groups = {}
    for name, members in (("prior", unobserved), ("prior_predictive", set(_responses(registry)))):
        if arrays := {x.name: (x.dims, drawn[x][None]) for x in wanted if x in members}:
            groups[name] = results.labelled(arrays, registry.labels, results.sample_coords(1, draws))
    return results.container(relabelled(groups | data_groups(registry), **labels))


def sample_posterior_predictive(
    trace: Any,
    model: Model | None = None,
    var_names: Any = None,
    *,
    sample_vars: Any = None,
    freeze_vars: Any = None,
    sample_dims: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
    extend_inferencedata: bool = False,
    predictions: bool = False,
    return_inferencedata: bool = True,
    idata_kwargs: Mapping[str, Any] | None = None,
    **unsupported: Any,
) -> Any:
    """Simulate the observed variables once for each posterior draw, under the present data.

    Args:
        trace: The result of `sample`, a Dataset of draws, or a list of points. Variables match by name.
        model: By default, the open one. It need not be the model that was fitted.
        var_names: What to return; by default `sample_vars`, or the observed variables and what follows them.
        sample_vars: Variables to draw afresh from their distributions, though `trace` holds them.
        freeze_vars: Variables to keep as they are in `trace`, or as observed.
        sample_dims: The dimensions of `trace` that count draws; by default, chain and draw.
        random_seed: An integer or a NumPy Generator.
        progressbar: Whether a long computation shows its progress.
        extend_inferencedata: Add the groups to `trace` and return that.
        predictions: Name the groups `predictions` and `predictions_constant_data`.
        return_inferencedata: False gives a dict of arrays.
        idata_kwargs: Other `coords` and `dims` for the new groups.
    """
    reasons = {"samples": "thin the draws with .isel(draw=...)"}
    refuse_options(sample_posterior_predictive, unsupported, reasons)
    labels = check_labels(idata_kwargs)
    if extend_inferencedata and not return_inferencedata:
        raise ValueError("extend_inferencedata=True needs return_inferencedata=True")
    model = modelcontext(model, "sample_posterior_predictive")
    registry = model.registry
    draws = Trace(registry, trace, sample_dims)
    redrawn = _choose(model, sample_vars, "sample_vars")
    frozen = _choose(model, freeze_vars, "freeze_vars")
    if both := [entry.name for entry in redrawn if entry in frozen]:
        raise ValueError(f"{list_names(both)} cannot be in both sample_vars and freeze_vars")
    if not (wanted := _choose(model, var_names, "var_names", redrawn or _responses(registry))):
        raise ValueError("there is nothing to predict: the model has no observed variable, so pass var_names")

    given, partly_given = kept_values(registry, draws, wanted, redrawn, frozen)
    _warn_of_potentials(registry, [x for x in ancestry(registry, wanted, given) if x not in given])
    rng = generator(random_seed)
    arrays = draw_forward(registry, wanted, draws.count, rng, given, partly_given, progressbar)
    if not return_inferencedata:
        return {entry.name: x.reshape(draws.shape + x.shape[1:]) for entry, x in arrays.items()}

    data = data_groups(registry)
    if predictions:
        data = {f"predictions_{name}": group for name, group in data.items() if name == "constant_data"}
    elif extend_inferencedata:
        data = {name: group for name, group in data.items() if results.group_of(trace, name) is None}
    groups = {"predictions" if predictions else "posterior_predictive": draws.as_group(arrays), **data}
    groups = relabelled(groups, leading=draws.leading, **labels)
    if not extend_inferencedata:
        return results.container(groups)
    results.add_groups(trace, groups)
    return trace
