"""`do` and `observe`: a new model, in which some variables are set by hand or have been seen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.distributions.derived.algebra.distribution import distribution_of
from ppl_logp.distributions.inputs import as_tensor
from ppl_logp.distributions.shapes import Shape, fits_into
from ppl_logp.graph.walk import among, substitute
from ppl_logp.messages import warn
from ppl_logp.model.copying import Copier, in_order, sources_of, tensors_of
from ppl_logp.model.core import Model, modelcontext
from ppl_logp.model.data import declare_data, replace_data
from ppl_logp.model.declaring import declare_expression, declare_random
from ppl_logp.model.dimensions import in_order_of
from ppl_logp.model.entries import (
    DataEntry,
    DeterministicEntry,
    Entry,
    Free,
    Part,
    PotentialEntry,
    Random,
    Response,
)
from ppl_logp.model.registry import Registry
from ppl_logp.model.validation import check_inputs


@dataclass
class _Change:
    """How to declare an entry anew: `declare(registry, *copies of arguments)`, which read `tensors`."""

    declare: Callable[..., TensorVariable]
    arguments: tuple[Any, ...]
    tensors: list[Variable]
    #: If the entry stays beside the new one, what stands for it in the arguments.
    former: Variable | None = None


def do(
    model: Model,
    vars_to_interventions: Mapping[Any, Any],
    *,
    make_interventions_shared: bool = True,
    prune_vars: bool = False,
) -> Model:
    """A copy of `model` in which each given variable is cut off from its causes and takes the given value.

    Args:
        model: It stays as it is, and shares no variable or Data with the copy.
        vars_to_interventions: For each variable or name: numbers, which become a Data; an expression of the
            model's variables, which becomes a Deterministic; or a `.dist()`, which becomes a free variable.
        make_interventions_shared: It has no effect: `set_data` can always replace the numbers.
        prune_vars: Keep only what the observed variables and the Potentials depend on.
    """
    model = modelcontext(model, "do")
    registry, given = model.registry, _read_targets(model, vars_to_interventions, "do")
    may_resize = any(isinstance(entry, DataEntry) for entry in given)
    changes = {entry: _intervention(registry, entry, value, may_resize) for entry, value in given.items()}
    return _changed(model, changes, "do", prune_vars)


def observe(model: Model, vars_to_observations: Mapping[Any, Any]) -> Model:
    """A copy of `model` with more observations, as if `observed=` had declared them.

    `vars_to_observations` maps each variable, or its name, to the data.
    """
    model = modelcontext(model, "observe")
    given = _read_targets(model, vars_to_observations, "observe")
    return _changed(model, {x: _observation(model.registry, x, data) for x, data in given.items()}, "observe")


def _read_targets(model: Model, given: Any, caller: str) -> dict[Entry, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{caller} takes a dict from variables or their names to values, not {given!r}")
    targets = {}
    for key, value in given.items():
        entry = model.registry.find(key, caller, model.name)
        if entry in targets:
            raise ValueError(f"{caller} is given {entry.label} twice")
        if isinstance(entry, Part):
            raise ValueError(
                f"{entry.name!r} is only a part of {entry.whole.name!r}: give {caller} all of it"
            )
        if isinstance(entry, PotentialEntry):
            raise TypeError(f"{caller} cannot take {entry.label}, which is a term of the density")
        if value is None:
            raise TypeError(f"{caller} needs a value for {entry.label}, but was given None")
        targets[entry] = in_order_of(entry.dims, value)
    return targets


def _observation(registry: Registry, entry: Entry, observed: Any) -> _Change:
    if not isinstance(entry, Random):
        advice = "use set_data" if isinstance(entry, DataEntry) else "observe the variables behind it"
        raise TypeError(f"observe cannot take {entry.label}, which has no distribution of its own: {advice}")
    data = as_tensor(observed, f"the observed array of {entry.label}")
    registry.analysis.visit([data], f"what observe is given for {entry.label}")
    # The transform keeps imputed gaps inside the support.
    free = [x for x in registry.of_kind(Free) if entry in (x, getattr(x, "whole", None))]
    transform = free[0].transform if free else entry.dist.default_transform()

    def declare(
        new: Registry, dist: Distribution, transform: Any, data: Any, total_size: Any
    ) -> TensorVariable:
        return declare_random(new, entry.name, dist, data, entry.dims, None, transform, total_size)

    tensors = [*entry.inputs, *entry.lengths, *(transform.inputs if transform else ()), data]
    tensors += [] if entry.weight is None else [entry.weight]
    return _Change(declare, (entry.dist, transform, data, getattr(entry, "total_size", None)), tensors)


def _intervention(registry: Registry, entry: Entry, value: Any, may_resize: bool) -> _Change:
    """The new variable is tagged `was_replaced`, so that predictions doubt the draws of what follows it."""
    label, present = f"the value that do gives {entry.label}", registry.shape(entry)
    if not isinstance(value := distribution_of(value, label), Distribution):
        value = _typed_for(entry, as_tensor(value, label), label)
    tensors = value.inputs if isinstance(value, Distribution) else [value]
    registry.analysis.visit(tensors, label)
    if isinstance(value, Distribution):
        lengths = () if value.needs_shape else registry.analysis.lengths(value.shape, label)
    else:
        (lengths,) = registry.analysis.shapes([value], label)
    stretches = lengths != present and fits_into(lengths, present)
    if lengths != present and not stretches and not (may_resize and len(lengths) == len(present)):
        raise ValueError(f"{label} has shape {lengths}, which does not fit the variable's shape {present}")
    if isinstance(value, Constant):
        return _to_numbers(entry, np.broadcast_to(value.data, present) if stretches else value.data)

    shape: Shape = entry.shape if isinstance(entry, Random) else present
    name, former = entry.name, None
    if among(tensors, {entry.variable}):
        scope, separator, last = name.rpartition("::")
        name, former = f"{scope}{separator}do_{last}", entry.variable.type()
        warn(f"{label} depends on that variable itself, which stays. What follows it now reads {name!r}")
        tensors = substitute(tensors, {entry.variable: former})
    if isinstance(value, Distribution):
        value = value.with_inputs(tensors).expand(shape if stretches else value.shape)
        tensors = [*tensors, *(n for n in value.shape if isinstance(n, Variable))]
    else:
        tensors = [value := pt.broadcast_to(tensors[0], shape) if stretches else tensors[0]]

    def declare(new: Registry, value: Any) -> TensorVariable:
        if isinstance(value, Distribution):
            variable = declare_random(new, name, value, None, entry.dims, None, value.default_transform())
        else:
            variable = declare_expression(new, DeterministicEntry, name, value, entry.dims).variable
        variable.tag.was_replaced = True
        return variable

    return _Change(declare, (value,), tensors, former)


def _typed_for(entry: Entry, value: TensorVariable, label: str) -> TensorVariable:
    """`value` in the type that the model's expressions were built for."""
    dtype = entry.variable.dtype
    if isinstance(value, Constant):
        if not isinstance(entry, DataEntry) and (gaps := np.isnan(value.data)).any():
            raise ValueError(f"{label} is missing at {describe_rows(gaps)}")
        with np.errstate(invalid="ignore"):
            converted = value.data.astype(dtype)
        if dtype != "float64" and (lost := converted != value.data).any():
            wanted = "0 or 1" if dtype == "bool" else "a whole number"
            raise ValueError(f"{label} must be {wanted}, but is not at {describe_rows(lost, value.data)}")
        return as_tensor(converted, label)
    if not np.can_cast(value.dtype, dtype):
        raise TypeError(f"{label} holds {value.dtype}, and the variable {dtype}: convert it with .astype()")
    return value.astype(dtype)


def _to_numbers(entry: Entry, values: np.ndarray) -> _Change:
    def declare(new: Registry, copy: Entry | None) -> TensorVariable:
        if copy is None:
            copy = declare_data(new, entry.name, values, entry.dims, {})
        else:  # As under set_data, a dimension without labels follows the new length.
            new.add([copy], {})
            replace_data(new, {entry.name: values}, {})
        copy.variable.tag.was_replaced = True
        return copy.variable

    return _Change(declare, (entry if isinstance(entry, DataEntry) else None,), [])


def _changed(model: Model, changes: Mapping[Entry, _Change], caller: str, prune: bool = False) -> Model:
    old, result = model.registry, Model(model.name, summation=model.summation, model=None)
    new, copier = result.registry, Copier(old)
    new.add([], copier(old.dimensions))
    gone = {entry for entry, change in changes.items() if change.former is None}
    sources: dict[Entry, list[Entry]] = {}
    for entry in old.entries.values():
        if isinstance(entry, Part) and entry.whole in gone:
            continue
        sources[entry] = [] if entry in gone else sources_of(old, entry)
        if entry in changes:
            sources[entry] += [old.by_variable[x] for x in among(changes[entry].tensors, old.by_variable)]
        for part in (x for x in sources[entry] if isinstance(x, Part) and x.whole in gone):
            raise ValueError(f"{caller} removes {part.name!r}, which {entry.label} reads")
    order = in_order(sources, caller)
    for entry in _needed(order, sources, gone) if prune else order:
        if entry not in gone:
            new.add([copy := copier(entry, tensors_of(entry))], {})
            if not changes.keys().isdisjoint(sources[entry]):
                check_inputs(new, copy)
        if (change := changes.get(entry)) is not None:
            if change.former is not None:
                copier.replacements[change.former] = _standing_in(entry, copy.variable, caller)
            variable = change.declare(new, *copier(change.arguments, change.tensors))
            copier.replacements[entry.variable] = _standing_in(entry, variable, caller)
    new.is_checked = False
    return result


def _needed(order: list[Entry], sources: Mapping[Entry, list[Entry]], gone: set[Entry]) -> list[Entry]:
    """The evidence that remains, and all that it depends on."""
    needed = set(filter(lambda x: isinstance(x, Response | PotentialEntry | Part), order)) - gone
    for entry in reversed(order):
        if entry in needed:
            needed.update(sources[entry])
    return [entry for entry in order if entry in needed]


def _standing_in(entry: Entry, variable: TensorVariable, caller: str) -> Callable[[], Variable]:
    """What gives `variable` in the type of the entry's, for the expressions that read that."""

    @cache
    def convert() -> Variable:
        kind = entry.variable.type
        try:
            return kind.filter_variable(variable.astype(kind.dtype) if kind.dtype == "float64" else variable)
        except TypeError:
            raise ValueError(
                f"{caller} gives {entry.label} values of type {variable.type}, but other variables "
                f"depend on it, and need {kind}"
            ) from None

    return convert
