"""A random variable's symbolic shape, from its parameters, its dimensions and its observations."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.shapes import Shape, shape_of
from ppl_logp.messages import suggest
from ppl_logp.model.checks import check_fits
from ppl_logp.model.dimensions import Dimension, Dims
from ppl_logp.model.registry import Registry

__all__ = ["shape_from_dims", "shape_of_predictions"]


def shape_from_dims(registry: Registry, label: str, dims: Dims, dist: Distribution) -> Shape:
    """The shape of a free variable that has `dims` and no `shape=`."""
    survey, known = registry.survey, registry.dimensions
    implied = () if dist.needs_shape else dist.shape
    if len(implied) > len(dims):
        raise ValueError(
            f"{label} has parameters of shape {survey.lengths(implied, label)}, "
            f"but dims={dims} names only {len(dims)} axes"
        )
    shape = []
    for name, length in zip(dims, (None,) * (len(dims) - len(implied)) + implied, strict=True):
        if name is not None and name not in known:
            raise ValueError(
                f"{label} has the dimension {name!r}, which is not in the model's coords"
                f"{suggest(name, known)}"
            )
        if name is None and length is None:
            raise ValueError(f"{label} has an unnamed axis in dims={dims}, so it needs shape=")
        shape.append(length if name is None else known[name].length)
    if present := survey.known_lengths(implied, label):
        check_fits(label, present, survey.lengths(tuple(shape), label), f"dims={dims}")
    return tuple(shape)


def shape_of_predictions(
    registry: Registry,
    label: str,
    along: Sequence[Dimension | None],
    dist: Distribution,
    data: TensorVariable,
    lengths: tuple[int, ...],
) -> Shape:
    """Each axis follows the parameters where they span it, else its dimension, else the observations."""
    survey = registry.survey
    if dist.requested_shape is not None:
        if (requested := survey.lengths(dist.shape, label)) != lengths:
            raise ValueError(f"{label} has shape {requested}, but its observations have shape {lengths}")
        return dist.shape
    implied = () if dist.needs_shape else dist.shape
    present = survey.known_lengths(implied, label) or ()
    check_fits(label, present, lengths, "the observations")
    shape = list(shape_of(data))
    for axis, dimension in enumerate(along):
        if dimension is not None:
            shape[axis] = dimension.length
    for axis in range(-len(present), 0):
        if isinstance(implied[axis], Variable) and present[axis] == lengths[axis]:
            is_ambiguous = lengths[axis] == 1
            follows = implied[axis]
            shape[axis] = pt.switch(pt.eq(follows, 1), shape[axis], follows) if is_ambiguous else follows
    return tuple(shape)
