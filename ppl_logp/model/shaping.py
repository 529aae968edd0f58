"""A random variable's symbolic shape, from its parameters, its dimensions and its observations."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import CustomDist, Distribution
from ppl_logp.distributions.shapes import Shape, shape_of
from ppl_logp.messages import suggest
from ppl_logp.model.dimensions import Dimension, Dims
from ppl_logp.model.registry import Registry
from ppl_logp.model.validation import check_fits


def shape_from_dims(registry: Registry, label: str, dims: Dims, dist: Distribution) -> Shape:
    """The shape of a free variable that has `dims` and no `shape=`."""
    analysis, known = registry.analysis, registry.dimensions
    implied = () if dist.needs_shape else dist.shape
    if len(implied) > len(dims):
        raise ValueError(
            f"{label} has parameters of shape {analysis.lengths(implied, label)}, "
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
    if present := analysis.known_lengths(implied, label):
        check_fits(label, present, analysis.lengths(tuple(shape), label), f"dims={dims}")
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
    analysis = registry.analysis
    if dist.requested_shape is not None:
        if (requested := analysis.lengths(dist.shape, label)) != lengths:
            raise ValueError(f"{label} has shape {requested}, but its observations have shape {lengths}")
        return dist.shape
    implied = _implied_shape(registry, label, dist, lengths)
    present = analysis.known_lengths(implied, label) or ()
    if not dist.needs_shape:  # A series has its own words for parameters that do not fit.
        check_fits(label, present, lengths, "the observations")
    shape = list(shape_of(data))
    for axis, dimension in enumerate(along):
        if dimension is not None:
            shape[axis] = dimension.length
    for axis in range(-min(len(present), len(lengths)), 0):
        if isinstance(implied[axis], Variable) and present[axis] == lengths[axis]:
            is_ambiguous = lengths[axis] == 1
            follows = implied[axis]
            shape[axis] = pt.switch(pt.eq(follows, 1), shape[axis], follows) if is_ambiguous else follows
    return tuple(shape)


def _implied_shape(registry: Registry, label: str, dist: Distribution, lengths: tuple[int, ...]) -> Shape:
    """The shape that the parameters give. Where they leave that of one event open, the observations do."""
    if not dist.needs_shape:
        return dist.shape
    batch, event = lengths[: -dist.event_ndim], lengths[-dist.event_ndim :]
    if isinstance(dist, CustomDist) and not dist.declares_axes and batch and "random" in dist.functions:
        # Nothing says which axes of a parameter count events, but one shaped like the observations shows it.
        for x, shape in zip(dist.inputs, registry.analysis.shapes(dist.inputs, label), strict=True):
            if shape in (lengths, batch) and None in x.type.shape:
                return shape_of(x)[: len(batch)] + event
    return dist.batch_shape + event
