"""Turning a declaration into entries. The model changes only after every check has passed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import CustomDist, Distribution
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.distributions.derived.algebra.distribution import Derived
from ppl_logp.distributions.inputs import as_tensor
from ppl_logp.distributions.shapes import Shape, shape_of
from ppl_logp.distributions.transforms import Transform
from ppl_logp.messages import ImputationWarning, suggest, warn
from ppl_logp.model.analysis import Lengths, StaticAnalysis
from ppl_logp.model.batches import counts_in, set_total_size
from ppl_logp.model.dimensions import Dimension, in_order_of, read_dims
from ppl_logp.model.entries import Completed, DeterministicEntry, Entry, Free, Imputed, Observed, Random, Seen
from ppl_logp.model.observations import is_imputable, warn_of_left_out
from ppl_logp.model.predictors import warn_of_missing_codes
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import read_initval
from ppl_logp.model.validation import check_fits, check_inputs, check_parameter_shapes, warn_of_observations
from ppl_logp.model.variable import ModelVariable, new_random
from ppl_logp.names import result_name
from ppl_logp.problem.parts import Dims


@dataclass
class Draft:
    """What a declaration will add."""

    registry: Registry
    label: str
    dims: Dims
    entries: list[Entry] = field(default_factory=list)
    dimensions: dict[str, Dimension] = field(default_factory=dict)

    def fit_dims(self, shape: tuple[int, ...]) -> None:
        """Check `shape` against the dims, and take from it the length of each that the model lacks."""
        known, has_shape = self.registry.dimensions | self.dimensions, f"{self.label} has shape {shape}"
        if self.dims and len(self.dims) != len(shape):
            raise ValueError(f"{has_shape}, but dims={self.dims} names {len(self.dims)} axes")
        for name, length in zip(self.dims, shape, strict=False):
            if name is not None and name not in known:
                self.dimensions[name] = Dimension.of(name, length)
            elif name is not None and known[name].size != length:
                raise ValueError(f"{has_shape}, but its dimension {name!r} has length {known[name].size}")


@contextmanager
def declaring(
    registry: Registry, name: str, label: str, dims: Any, inputs: Sequence[Variable] = ()
) -> Iterator[Draft]:
    """A draft that the model takes in if the block ends without an error."""
    registry.check_new_names([name])
    draft = Draft(registry, label, read_dims(dims, label))
    analysis = registry.analysis
    for x in inputs:
        as_tensor(x, label)  # Gives the expression its own copies of the user's arrays.
    nodes = analysis.visit(inputs, label)
    try:
        analysis.shapes(inputs, label)
        yield draft
        names = [entry.name for entry in draft.entries]
        names += [entry.value.name for entry in draft.entries if isinstance(entry, Free)]
        registry.check_new_names(names, draft.dimensions)
        warn_of_missing_codes(analysis, nodes, label)
        if result_name(name) != name:
            warn(f"{label} is called {result_name(name)!r} in results, where a slash would mean a group")
    except BaseException:
        analysis.forget(nodes)
        raise
    registry.add(draft.entries, draft.dimensions)


def declare_expression(registry: Registry, kind: type[Entry], name: str, value: Any, dims: Any) -> Entry:
    """Add a Deterministic or a Potential."""
    label = f"{kind.__name__.removesuffix('Entry')} {name!r}"
    tensor = as_tensor(value, label)
    if kind is DeterministicEntry and registry.analysis.has_unnamed_draws(tensor):
        return _declare_derived(registry, name, tensor, dims, label)
    with declaring(registry, name, label, dims, [tensor]) as draft:
        # A node of its own, so that the name never lands on a tensor that has another.
        entry = kind(name=name, variable=ModelVariable.adopt(pt.identity(tensor)), dims=draft.dims)
        entry.variable.name = name
        if draft.dims:
            draft.fit_dims(registry.shape(entry))
        check_inputs(registry, entry)
        draft.entries.append(entry)
    return entry


def _declare_derived(registry: Registry, name: str, tensor: TensorVariable, dims: Any, label: str) -> Entry:
    """An expression of `.dist()` is a random variable of its own."""
    dist = Derived.of(tensor, label)
    declare_random(registry, name, dist, None, dims, None, dist.default_transform())
    return registry.entries[name]


def _refuse_shared_draws(registry: Registry, dist: Derived) -> None:
    """Two variables of one unnamed draw would be taken for independent."""
    for other in registry.of_kind(Random):
        if isinstance(other.dist, Derived) and dist.shares_draws(other.dist):
            raise ValueError(
                f"{dist.label} uses the same draw as {other.name!r}; declare that .dist() with a name, "
                "or make one for each"
            )


def declare_random(
    registry: Registry,
    name: str,
    dist: Distribution,
    observed: Any,
    dims: Any,
    initval: Any,
    transform: Transform | None,
    total_size: Any = None,
) -> TensorVariable:
    label = f"{dist.name} {name!r}"
    with declaring(registry, name, label, dims, dist.inputs) as draft:
        if isinstance(dist, Derived):
            _refuse_shared_draws(registry, dist)
        check_parameter_shapes(registry.analysis, dist, label)
        if observed is None:
            _add_free(draft, name, dist, transform, initval)
        elif initval is not None:
            raise ValueError(f"{label} is observed, so it cannot take an initval")
        else:
            data = as_tensor(in_order_of(draft.dims, observed), f"the observed array of {label}")
            _add_observed(draft, name, dist, transform, data)
        check_inputs(registry, draft.entries[0])
        if total_size is not None:
            set_total_size(registry, draft.entries[0], total_size)
    return registry.entries[name].variable


def _add_free(draft: Draft, name: str, dist: Distribution, transform: Transform | None, initval: Any) -> None:
    if draft.dims and dist.requested_shape is None:
        dist = dist.expand(_shape_from_dims(draft, dist))
    elif dist.needs_shape:
        raise ValueError(f"{draft.label} needs a length: pass shape= or dims=")
    lengths = draft.registry.analysis.lengths(dist.shape, draft.label)
    draft.fit_dims(lengths)
    if transform is not None and transform.ndim_supp > len(lengths):
        raise ValueError(
            f"{draft.label} has shape {lengths}, too few axes for the {transform.name} transform"
        )
    initval = read_initval(initval, lengths, draft.label)
    entry = new_random(Free, name, dist, dist.shape, dims=draft.dims, transform=transform, initval=initval)
    draft.entries.append(entry)


def _add_observed(
    draft: Draft, name: str, dist: Distribution, transform: Transform | None, data: TensorVariable
) -> None:
    analysis, label = draft.registry.analysis, draft.label
    analysis.shapes([data], label)
    if (fixed := analysis.fixed_values([data], label)) is None:
        raise TypeError(
            f"the observations of {label} depend on a random variable; "
            "to add such a term, write Potential(name, ppl.logp(distribution, value))"
        )
    (values,) = fixed
    draft.fit_dims(values.shape)
    shape = _shape_of_predictions(draft, dist, data, values.shape)
    if counts_in([data]):  # A fit reads all rows, and checks them then.
        shape = shape_of(data)
        draft.entries.append(
            new_random(Observed, name, dist.expand(shape), shape, dims=draft.dims, data=data)
        )
        return
    dist = dist.expand(shape)
    warn_of_observations(draft.registry, dist, values, label)
    gaps = np.flatnonzero(np.isnan(values))
    has_gaps = len(gaps) and isinstance(data, Constant)
    if has_gaps and is_imputable(draft.registry, dist, values, transform is not None):
        whole = new_random(Completed, name, dist, shape, dims=draft.dims, data=data, gaps=gaps)
        _add_parts(draft, whole, transform)
    else:
        warn_of_left_out(dist, values, label)
        draft.entries.append(new_random(Observed, name, dist, shape, dims=draft.dims, data=data))


def _add_parts(draft: Draft, whole: Completed, transform: Transform | None) -> None:
    name, dist, values = whole.name, whole.dist, whole.data.data
    where, rows = describe_rows(np.isnan(values)), np.flatnonzero(~np.isnan(values))
    if transform is not None and transform.ndim_supp:
        raise ValueError(f"{draft.label} is missing at {where}, and is too constrained to impute")
    gaps, data = whole.gaps, pt.constant(values.ravel()[rows])
    imputed = new_random(Imputed, f"{name}_unobserved", dist, gaps.shape, whole=whole, transform=transform)
    seen = new_random(Seen, f"{name}_observed", dist, rows.shape, whole=whole, data=data, rows=rows)
    draft.entries += [whole, imputed, seen]
    warn(f"{draft.label} is missing at {where}: those are imputed, as {imputed.name!r}", ImputationWarning)


def _shape_from_dims(draft: Draft, dist: Distribution) -> Shape:
    """The shape of a free variable that has `dims` and no `shape=`."""
    analysis, known, label, dims = draft.registry.analysis, draft.registry.dimensions, draft.label, draft.dims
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


def _shape_of_predictions(draft: Draft, dist: Distribution, data: TensorVariable, lengths: Lengths) -> Shape:
    """Each axis follows the parameters where they span it, else its dimension, else the observations."""
    analysis, label = draft.registry.analysis, draft.label
    if dist.requested_shape is not None:
        if (requested := analysis.lengths(dist.shape, label)) != lengths:
            raise ValueError(f"{label} has shape {requested}, but its observations have shape {lengths}")
        return dist.shape
    implied = _implied_shape(analysis, label, dist, lengths)
    present = analysis.known_lengths(implied, label) or ()
    if not dist.needs_shape:  # A series has its own words for parameters that do not fit.
        check_fits(label, present, lengths, "the observations")
    shape = list(shape_of(data))
    for axis, name in enumerate(draft.dims):
        if name is not None:
            shape[axis] = (draft.registry.dimensions | draft.dimensions)[name].length
    for axis in range(-min(len(present), len(lengths)), 0):
        if isinstance(implied[axis], Variable) and present[axis] == lengths[axis]:
            is_ambiguous = lengths[axis] == 1
            follows = implied[axis]
            shape[axis] = pt.switch(pt.eq(follows, 1), shape[axis], follows) if is_ambiguous else follows
    return tuple(shape)


def _implied_shape(analysis: StaticAnalysis, label: str, dist: Distribution, lengths: Lengths) -> Shape:
    """The shape that the parameters give. Where they leave that of one event open, the observations do."""
    if not dist.needs_shape:
        return dist.shape
    batch, event = lengths[: -dist.event_ndim], lengths[-dist.event_ndim :]
    if isinstance(dist, CustomDist) and not dist.declares_axes and batch and "random" in dist.functions:
        # Nothing says which axes of a parameter count events, but one shaped like the observations shows it.
        for x, shape in zip(dist.inputs, analysis.shapes(dist.inputs, label), strict=True):
            if shape in (lengths, batch) and None in x.type.shape:
                return shape_of(x)[: len(batch)] + event
    return dist.batch_shape + event
