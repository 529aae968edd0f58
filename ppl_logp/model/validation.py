"""Which checks apply to an entry, at its declaration and again when the data have changed."""

import numpy as np
from pytensor.graph.basic import Constant, Variable

from ppl_logp.distributions import Distribution
from ppl_logp.messages import ImputationWarning, warn
from ppl_logp.model import checks
from ppl_logp.model.entries import (
    Completed,
    DataEntry,
    DeterministicEntry,
    Entry,
    Observed,
    PotentialEntry,
    Random,
    Seen,
)
from ppl_logp.model.missing import left_out_message
from ppl_logp.model.observations import find_bad_observations
from ppl_logp.model.predictors import check_finite_data
from ppl_logp.model.registry import Registry

__all__ = ["check_inputs", "check_likelihood", "check_shape", "warn_of_gaps", "warn_of_observations"]


def _unbounded_parameters(dist: Distribution) -> set[Variable]:
    """The parameters that may be infinite, such as a bound or a logit."""
    declared = (pair for part in checks.nested(dist) for pair in part._parameters())
    return {x for parameter, x in declared if parameter.constraint.infinite_ok}


def check_inputs(registry: Registry, entry: Entry) -> None:
    """Refuse data that makes a factor's parameters NaN, infinite or invalid."""
    if not isinstance(entry, Random | PotentialEntry):
        return
    analysis, label = registry.analysis, entry.label

    def infinity_ok(expression: Variable) -> bool:
        return not isinstance(entry, Random) or expression in _unbounded_parameters(entry.dist)

    analysis.visit(entry.inputs, label)
    check_finite_data(registry, label, entry.inputs, infinity_ok)
    if isinstance(entry, Random):
        checks.check_fixed_parameters(analysis, entry.dist, label)


def check_shape(registry: Registry, entry: Entry) -> tuple[int, ...]:
    """The present shape of `entry`, which must agree with its parameters and with its labels."""
    analysis, label = registry.analysis, entry.label
    analysis.shapes(entry.inputs, label)
    shape = registry.shape(entry)
    if None in shape and not isinstance(entry, PotentialEntry):
        raise ValueError(f"{label} cannot be stored, since its length changes with the values of variables")
    if isinstance(entry, Random):
        checks.check_parameter_shapes(analysis, entry.dist, label)
    for name, length in zip(entry.dims, shape, strict=False):
        labels = registry.dimensions[name].labels if name in registry.dimensions else None
        if labels is not None and len(labels) != length:
            raise ValueError(
                f"{label} has shape {shape}, but its dimension {name!r} has {len(labels)} labels; "
                "give set_data the new labels in coords=, and every Data that lies along them"
            )
    return shape


def warn_of_observations(registry: Registry, dist: Distribution, values: np.ndarray, label: str) -> None:
    """Say early what a fit will refuse or leave out. A model that only simulates may hold any response."""
    # One value throughout is a filler, and needs no comment.
    is_filler = values.size == 0 or (values == values.flat[0]).all()
    fault = find_bad_observations(registry, dist, values, label)
    if fault is not None and not is_filler:
        if np.isinf(values).any():
            raise ValueError(fault)
        warn(f"{fault}. The model can simulate, but a fit will be refused")
    registry.is_checked &= fault is None


def warn_of_gaps(registry: Registry, entry: Observed) -> None:
    """Say which observations are left out, once for the present data."""

    def announce() -> None:
        if message := left_out_message(entry.dist, registry.observations(entry), entry.label):
            warn(message, ImputationWarning)

    registry.cached(("gaps announced", entry), announce)


def check_likelihood(registry: Registry) -> None:
    """Refuse data under which the joint density makes no sense."""
    analysis = registry.analysis
    if registry.is_checked:
        return
    for entry in registry.entries.values():
        if isinstance(entry, DataEntry | DeterministicEntry | Seen):
            continue
        shape = check_shape(registry, entry)
        if isinstance(entry, Observed | Completed):
            values = registry.observations(entry)
            if values.shape != shape:
                raise ValueError(
                    f"{entry.label} now has shape {shape}, but its observations have shape {values.shape}"
                    f"{analysis.describe_data([*entry.inputs, entry.data])}"
                )
            if fault := find_bad_observations(registry, entry.dist, values, entry.label):
                raise ValueError(fault)
            if isinstance(entry, Observed) and not isinstance(entry.data, Constant):
                warn_of_gaps(registry, entry)
        check_inputs(registry, entry)
