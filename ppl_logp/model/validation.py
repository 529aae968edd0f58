"""The checks of an entry, at its declaration and when the data have changed. Each error names the entry."""

import numpy as np
from pytensor.graph.basic import Constant

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.distributions.shapes import broadcast_shapes, fits_into
from ppl_logp.graph.walk import conjuncts
from ppl_logp.messages import warn
from ppl_logp.model.analysis import Lengths, StaticAnalysis
from ppl_logp.model.entries import Entry, Observed, PotentialEntry, Random, Response, Seen
from ppl_logp.model.observations import find_bad_observations, warn_of_left_out
from ppl_logp.model.predictors import check_finite_data
from ppl_logp.model.registry import Registry


def check_fits(label: str, implied: Lengths, shape: Lengths, owner: str, note: str = "") -> None:
    """Refuse parameters whose broadcast shape, `implied`, does not fit `shape`, which `owner` gave."""
    if fits_into(implied, shape):
        return
    is_column = any(len(x) == 2 and x[1] == 1 for x in (implied, shape)) or implied == shape * 2
    if is_column:
        note += "; an (n, 1) column against an (n,) vector makes an (n, n) table: use .ravel()"
    misfit = f"its parameters have shape {implied}, which does not fit {shape}, the shape of {owner}"
    raise ValueError(f"{label}: {misfit}{note}")


def _check_fixed_parameters(analysis: StaticAnalysis, dist: Distribution, label: str) -> None:
    """Refuse invalid parameters that depend only on data."""
    if all(x.owner is None and not x.name or analysis.is_random(x, label) for x in dist.inputs):
        return  # A distribution checks plain constants by itself.
    for phrase, condition in (pair for part in dist._nested() for pair in part.conditions().items()):
        for test in conjuncts(condition):
            values = analysis.fixed_values([test], label)
            if values is not None and not values[0].all():
                raise ValueError(f"{label}: {phrase}, but is not at {describe_rows(~values[0])}")


def check_parameter_shapes(analysis: StaticAnalysis, dist: Distribution, label: str) -> None:
    """Refuse parameters whose present shapes disagree with each other, or with the variable's."""
    if id(dist) in analysis.fitting:
        return
    # The compiled code checks a length that is not known until it runs.
    shapes = {name: analysis.known_lengths(x, label) or () for name, x in analysis.batch_shapes(dist).items()}
    try:
        implied = broadcast_shapes(shapes, label)
    except ValueError as error:
        raise ValueError(f"{error}{analysis.describe_data(dist.inputs)}") from None
    if dist.requested_shape is not None:
        batch = analysis.lengths(dist.batch_shape, label)
        if not fits_into(implied, batch):
            check_fits(label, implied, batch, "the variable", analysis.describe_data(dist.inputs))
    analysis.fitting[id(dist)] = dist


def check_inputs(registry: Registry, entry: Entry) -> None:
    """Refuse data that makes a factor's parameters NaN, infinite or invalid."""
    if not isinstance(entry, Random | PotentialEntry):
        return
    registry.analysis.visit(entry.inputs, entry.label)
    if isinstance(entry, Random):
        declared = (pair for part in entry.dist._nested() for pair in part._parameters())
        unbounded = {x for parameter, x in declared if parameter.constraint.infinite_ok}
        check_finite_data(registry, entry.label, entry.inputs, unbounded)
        _check_fixed_parameters(registry.analysis, entry.dist, entry.label)
    else:
        check_finite_data(registry, entry.label, entry.inputs, entry.inputs)


def check_shape(registry: Registry, entry: Entry) -> tuple[int, ...]:
    """The present shape of `entry`, which must agree with its parameters and with its labels."""
    analysis, label = registry.analysis, entry.label
    analysis.shapes(entry.inputs, label)
    shape = registry.shape(entry)
    if None in shape and not isinstance(entry, PotentialEntry):
        raise ValueError(f"{label} cannot be stored, since its length changes with the values of variables")
    if isinstance(entry, Random):
        check_parameter_shapes(analysis, entry.dist, label)
    for name, length in zip(entry.dims, shape, strict=False):
        labels = registry.dimensions[name].labels if name in registry.dimensions else None
        if labels is not None and len(labels) != length:
            raise ValueError(
                f"{label} has shape {shape}, but its dimension {name!r} has {len(labels)} labels; "
                "give set_data the new labels in coords=, and every Data that lies along them"
            )
    return shape


def _fault_in(registry: Registry, dist: Distribution, values: np.ndarray, label: str) -> str | None:
    """New data are checked when they come, and again by a fit. The answer holds what its key names."""

    def find() -> tuple[str | None, object]:
        return find_bad_observations(registry, dist, values, label), (dist, values)

    return registry.cached(("bad observations", id(dist), id(values), label), find)[0]


def warn_of_observations(registry: Registry, dist: Distribution, values: np.ndarray, label: str) -> None:
    """Say early what a fit will refuse or leave out. A model that only simulates may hold any response."""
    # One value throughout is a filler, and needs no comment.
    is_filler = values.size == 0 or (values == values.flat[0]).all()
    fault = _fault_in(registry, dist, values, label)
    if fault is not None and not is_filler:
        if np.isinf(values).any():
            raise ValueError(fault)
        warn(f"{fault}. The model can simulate, but a fit will be refused")
    registry.is_checked &= fault is None


def warn_of_gaps(registry: Registry, entry: Observed) -> None:
    """Say which observations are left out, once for the present data."""
    values = registry.observations(entry)
    registry.cached(("gaps announced", entry), lambda: warn_of_left_out(entry.dist, values, entry.label))


def check_likelihood(registry: Registry) -> None:
    """Refuse data under which the joint density makes no sense."""
    analysis = registry.analysis
    if registry.is_checked:
        return
    for entry in registry.entries.values():
        if not isinstance(entry, Random | PotentialEntry) or isinstance(entry, Seen):
            continue
        shape = check_shape(registry, entry)
        if isinstance(entry, Response):
            values = registry.observations(entry)
            if values.shape != shape:
                raise ValueError(
                    f"{entry.label} now has shape {shape}, but its observations have shape {values.shape}"
                    f"{analysis.describe_data([*entry.inputs, entry.data])}"
                )
            if fault := _fault_in(registry, entry.dist, values, entry.label):
                raise ValueError(fault)
            if isinstance(entry, Observed) and not isinstance(entry.data, Constant):
                warn_of_gaps(registry, entry)
        check_inputs(registry, entry)
