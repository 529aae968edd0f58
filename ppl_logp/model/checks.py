"""The checks of a model against its data. Each error names what the user wrote."""

from collections.abc import Mapping

import numpy as np

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.distributions.parameters import as_float
from ppl_logp.distributions.shapes import broadcast_shapes, fits_into
from ppl_logp.graph.walk import conjuncts
from ppl_logp.model.analysis import StaticAnalysis
from ppl_logp.model.dimensions import Dimension, Dims

__all__ = [
    "check_against_dims",
    "check_fits",
    "check_fixed_parameters",
    "check_observations",
    "check_parameter_shapes",
    "is_imputable",
    "left_out_message",
    "missing_events",
    "nested",
]

Lengths = tuple[int, ...]


def nested(dist: Distribution) -> list[Distribution]:
    """`dist` and every distribution that it is built from."""
    return [dist, *(inner for _, part in dist._components() for inner in nested(part))]


def check_against_dims(label: str, shape: Lengths, dims: Dims, dimensions: Mapping[str, Dimension]) -> None:
    if dims and len(dims) != len(shape):
        raise ValueError(f"{label} has shape {shape}, but dims={dims} names {len(dims)} axes")
    for name, length in zip(dims, shape, strict=False):
        if name is not None and name in dimensions and dimensions[name].size != length:
            raise ValueError(
                f"{label} has shape {shape}, but its dimension {name!r} has length {dimensions[name].size}"
            )


def check_fits(label: str, implied: Lengths, shape: Lengths, owner: str, note: str = "") -> None:
    """Refuse parameters whose broadcast shape, `implied`, does not fit `shape`, which `owner` gave."""
    if fits_into(implied, shape):
        return
    is_column = any(len(x) == 2 and x[1] == 1 for x in (implied, shape)) or implied == shape * 2
    hint = (
        "; an (n, 1) column against an (n,) vector makes an (n, n) table: use .ravel()" if is_column else ""
    )
    raise ValueError(
        f"{label}: its parameters have shape {implied}, which does not fit {shape}, the shape of {owner}"
        f"{note}{hint}"
    )


def check_fixed_parameters(analysis: StaticAnalysis, dist: Distribution, label: str) -> None:
    """Refuse invalid parameters that depend only on data."""
    if all(x.owner is None and not x.name or analysis.is_random(x, label) for x in dist.inputs):
        return  # A distribution checks plain constants by itself.
    for phrase, condition in (pair for part in nested(dist) for pair in part.conditions().items()):
        for test in conjuncts(condition):
            values = analysis.fixed_values([test], label)
            if values is not None and not values[0].all():
                raise ValueError(f"{label}: {phrase}, but is not at {describe_rows(~values[0])}")


def check_parameter_shapes(analysis: StaticAnalysis, dist: Distribution, label: str) -> None:
    """Refuse parameters whose present shapes disagree with each other, or with the variable's."""
    analysis.shapes(dist.inputs, label)
    # The compiled code checks a length that is not known until it runs.
    shapes = {
        name: analysis.known_lengths(shape, label) or () for name, shape in dist._batch_shapes().items()
    }
    try:
        implied = broadcast_shapes(shapes, label)
    except ValueError as error:
        raise ValueError(f"{error}{analysis.describe_data(dist.inputs)}") from None
    if dist.requested_shape is not None:
        batch = analysis.lengths(dist.batch_shape, label)
        if not fits_into(implied, batch):
            check_fits(label, implied, batch, "the variable", analysis.describe_data(dist.inputs))


def missing_events(dist: Distribution, values: np.ndarray, label: str) -> np.ndarray:
    """Which events are missing. One that is only partly so cannot be left out, and raises."""
    gaps = np.isnan(values)
    axes = tuple(range(-dist.event_ndim, 0))
    missing = gaps.any(axis=axes)
    if (partly := missing & ~gaps.all(axis=axes)).any():
        raise ValueError(f"the observations of {label} are only partly missing at {describe_rows(partly)}")
    return missing


def is_imputable(dist: Distribution) -> bool:
    """Whether a gap could be sampled, which takes a gradient."""
    return not (dist.is_discrete or dist.has_mass_at_lower)


def left_out_message(dist: Distribution, label: str, missing: np.ndarray) -> str:
    hint = ". Gaps are imputed in an array, but not in a Data or an expression" if is_imputable(dist) else ""
    return f"{label} is missing at {describe_rows(missing)}: those are left out of the likelihood{hint}"


def check_observations(analysis: StaticAnalysis, dist: Distribution, values: np.ndarray, label: str) -> None:
    """Refuse observations that no value of the parameters could explain. Missing ones pass."""

    def refuse(offending: np.ndarray, wanted: str) -> None:
        if offending.any():
            rows = describe_rows(offending, values if offending.shape == values.shape else None)
            raise ValueError(f"each observation of {label} must be {wanted}, but is not at {rows}")

    refuse(np.isinf(values), "finite")
    present = ~np.isnan(values)
    if dist.is_discrete and values.dtype.kind == "f":
        refuse(present & (values != np.floor(values)), "a whole number")
    complete = present.all(axis=tuple(range(-dist.event_ndim, 0)))
    for test in conjuncts(dist.in_support(as_float(values, label))):
        if (result := analysis.fixed_values([test], label)) is not None:
            refuse(~result[0] & complete, dist.support.description)
    for edge, name in dist.edge_powers:
        if (at_edge := values == edge).any():
            # A parameter that is sampled would pin the chains to the one value that gives a finite density.
            fixed = analysis.fixed_values([dist.fields[name]], label)
            refuse(
                at_edge if fixed is None else at_edge & (fixed[0] != 1),
                f"other than {edge:g}, where the density is zero or infinite unless {name} is fixed at 1",
            )
