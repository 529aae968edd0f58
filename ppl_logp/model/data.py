"""Declaring data, replacing it, and listing it for results."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp import results
from ppl_logp.distributions.arrays import as_array, describe_rows, library_of
from ppl_logp.distributions.timeseries.base import TimeSeries
from ppl_logp.graph.walk import among, ordered_nodes
from ppl_logp.messages import suggest
from ppl_logp.model.batches import counts_in
from ppl_logp.model.declaring import declaring
from ppl_logp.model.dimensions import Dimension, in_order_of, read_labels, same_labels, sealed
from ppl_logp.model.entries import Completed, DataEntry, Entry, Observed, Random, Response
from ppl_logp.model.predictors import warn_of_missing_codes
from ppl_logp.model.registry import Registry
from ppl_logp.model.validation import check_inputs, check_parameter_shapes, warn_of_gaps, warn_of_observations
from ppl_logp.model.variable import new_data_variable
from ppl_logp.problem import DataValues


def dimensions_from(registry: Registry, coords: Any) -> dict[str, Dimension]:
    """The dimensions that `coords` adds. One that exists already must have the same labels."""
    if not isinstance(coords, Mapping):
        raise TypeError(f"coords must be a dict from dimensions' names to labels, not {coords!r}")
    found = {}
    for name, given in coords.items():
        labels = read_labels(name, given)
        if name not in registry.dimensions:
            found[name] = Dimension.of(name, len(labels), labels)
        elif not same_labels(registry.dimensions[name].labels, labels):
            raise ValueError(f"the dimension {name!r} exists with other coords; set_data changes them")
    registry.check_new_names([], found)
    return found


def labels_of(value: Any, dims: Any) -> tuple[Any, dict[str, Any]]:
    """The dims and coords that a pandas or xarray container carries. Names in `dims` come first."""
    library = library_of(type(value))
    if library not in ("pandas", "xarray"):
        return dims, {}
    axes = value.axes if library == "pandas" else [value.get_index(name) for name in value.dims]
    own = [axis.name for axis in axes] if library == "pandas" else value.dims
    names = own if dims is None else [dims] if isinstance(dims, str) else dims
    return tuple(names), {name: axis for name, axis in zip(names, axes, strict=False) if name is not None}


def _read(value: Any, label: str) -> np.ndarray:
    if isinstance(value, Variable):
        raise TypeError(f"{label} must hold numbers, not an expression; Deterministic names an expression")
    return as_array(value, label)


def declare_data(registry: Registry, name: str, value: Any, dims: Any, coords: Any) -> DataEntry:
    label = f"Data {name!r}"
    with declaring(registry, name, label, dims) as draft:
        array = _read(in_order_of(draft.dims, value), label)
        draft.dimensions = dimensions_from(registry, coords)
        draft.fit_dims(array.shape)
        entry = DataEntry(name=name, variable=new_data_variable(name, array), dims=draft.dims)
        draft.entries.append(entry)
    return entry


def _conform(entry: Entry, value: Any) -> np.ndarray:
    """New values in the rank and type that the model's expressions were built for."""
    array, variable = _read(in_order_of(entry.dims, value), entry.label), entry.variable
    if array.ndim != variable.ndim:
        raise ValueError(
            f"{entry.label} has {variable.ndim} dimension(s), but its new values have shape {array.shape}"
        )
    with np.errstate(invalid="ignore"):
        converted = array.astype(variable.dtype, copy=False)
    if variable.dtype != "float64" and (lost := converted != array).any():
        held = "booleans" if variable.dtype == "bool" else "integers"
        raise TypeError(
            f"{entry.label} was declared with {held}, but its new values are not at "
            f"{describe_rows(lost, array)}; if they are meant, declare it with floats"
        )
    return converted


def _new_lengths(
    registry: Registry, arrays: Mapping[Entry, np.ndarray], labels: Mapping[str, Any]
) -> dict[str, int]:
    lengths = {name: (len(values), "its new coords have") for name, values in labels.items()}
    for entry, array in arrays.items():
        for name, length in zip(entry.dims, array.shape, strict=False):
            if name is None:
                continue
            dimension = registry.dimensions[name]
            if name not in lengths and dimension.labels is not None and dimension.size != length:
                raise ValueError(
                    f"{entry.label} now has {length} entries along {name!r}, which has {dimension.size} "
                    f"labels; pass the new ones, as in coords={{{name!r}: ...}}"
                )
            wanted, source = lengths.setdefault(name, (length, f"{entry.label} has"))
            if wanted != length:
                raise ValueError(f"{entry.label} has {length} entries along {name!r}, but {source} {wanted}")
    return {name: length for name, (length, _) in lengths.items()}


def replace_data(
    registry: Registry, new_data: Any, coords: Any, sizes: Mapping[str, int] | None = None
) -> None:
    """Put in new values, labels and lengths, all or none."""
    if not isinstance(new_data, Mapping) or not isinstance(coords, Mapping):
        raise TypeError("set_data takes a dict from names to new values, and one of labels in coords=")
    arrays: dict[Entry, np.ndarray] = {}
    for key, value in new_data.items():
        if not isinstance(entry := registry.find(key, "set_data"), DataEntry):
            raise TypeError(f"set_data changes only what Data declared, and {entry.label} is not that")
        arrays[entry] = _conform(entry, value)
    for name in (*coords, *(sizes or ())):
        if name not in registry.dimensions:
            raise ValueError(f"the model has no dimension {name!r}{suggest(name, registry.dimensions)}")
    labels = {name: read_labels(name, values) for name, values in coords.items()}
    lengths = {**_new_lengths(registry, arrays, labels), **(sizes or {})}

    updates = {entry.variable: array for entry, array in arrays.items()}
    updates |= {registry.dimensions[name].length: np.asarray(n, np.int64) for name, n in lengths.items()}
    updates = {variable: sealed(array) for variable, array in updates.items()}
    earlier = {variable: variable.get_value(borrow=True) for variable in updates}
    earlier_labels = {name: registry.dimensions[name].labels for name in labels}
    try:
        _install(registry, updates, labels)
        _check_users(registry, set(updates))
    except BaseException:
        _install(registry, earlier, earlier_labels)
        raise
    for name, before in earlier_labels.items():
        registry.dimensions[name].was_relabelled |= not same_labels(before, labels[name])


def _install(registry: Registry, values: Mapping[Variable, np.ndarray], labels: Mapping[str, Any]) -> None:
    for variable, array in values.items():
        variable.container.value = array
    for name, items in labels.items():
        registry.dimensions[name].labels = items
    registry.forget()


def _check_users(registry: Registry, changed: set[Variable]) -> None:
    """Refuse what is wrong already. Lengths that disagree may yet be mended by another call, so they wait."""
    analysis = registry.analysis
    for entry in registry.entries.values():
        if among(entry.inputs + entry.lengths, changed):
            changed.add(entry.variable)
            try:
                analysis.shapes(entry.inputs, entry.label)
                if isinstance(entry, Random):
                    check_parameter_shapes(analysis, entry.dist, entry.label)
            except ValueError:
                continue
            warn_of_missing_codes(analysis, ordered_nodes(entry.inputs, registry.by_variable), entry.label)
            check_inputs(registry, entry)
        if isinstance(entry, Observed) and among([entry.data], changed) and not counts_in([entry.data]):
            _check_new_observations(registry, entry)


def _check_new_observations(registry: Registry, entry: Observed) -> None:
    try:
        values, shape = registry.observations(entry), registry.shape(entry)
    except ValueError:
        return
    # For predictions, people fill the response with zeros or NaN. A fit checks such a filler later.
    if values.shape != shape or len(np.unique(values)) <= 1:
        return
    if isinstance(entry.dist, TimeSeries) and np.isnan(values.take(-1, -entry.dist.event_ndim)).any():
        return  # Padded for a forecast.
    warn_of_observations(registry, entry.dist, values, entry.label)
    warn_of_gaps(registry, entry)


def data_values(registry: Registry) -> tuple[DataValues, ...]:
    """Every Data, and then every variable's observations. A Data that is a response is shown only as that."""
    observed, found = registry.of_kind(Observed), []
    responses = {entry.data for entry in observed}
    for x in registry.of_kind(DataEntry):
        group: Any = None if x.variable in responses else "constant_data"
        found.append(DataValues(x.name, x.variable.get_value(borrow=True), group, x.dims))
    shown: list[Response] = [*observed, *(x for x in registry.of_kind(Completed) if x.keeps_its_name)]
    for entry in shown:
        values = registry.observations(entry)
        # A dummy response may hold fractions where the variable counts.
        is_whole = values.dtype.kind != "f" or (np.isfinite(values) & (np.floor(values) == values)).all()
        dtype = entry.variable.dtype if is_whole else None
        found.append(DataValues(entry.name, values, "observed_data", entry.dims, dtype))
    return tuple(found)


def data_groups(registry: Registry) -> dict[str, Any]:
    return results.data_groups(data_values(registry), registry.labels)
