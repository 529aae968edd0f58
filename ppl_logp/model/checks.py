"""The checks of a model against its data. Each error names what the user wrote."""

from collections.abc import Mapping

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.distributions.shapes import broadcast_shapes, fits_into
from ppl_logp.graph.walk import conjuncts
from ppl_logp.model.analysis import StaticAnalysis
from ppl_logp.model.dimensions import Dimension, Dims

__all__ = [
    "check_against_dims",
    "check_fits",
    "check_fixed_parameters",
    "check_parameter_shapes",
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
