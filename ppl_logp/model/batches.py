"""`Minibatch` and `total_size`: data of which the model reads some rows, and counts them as all.

A batch is the data at an index whose length is a shared variable, the *count*. While that is the batch size,
the model is an ordinary one on one fixed batch. A fit takes a copy in which it is zero, for every row.
"""

from numbers import Integral
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.sharedvar import TensorSharedVariable

from ppl_logp.distributions.inputs import as_tensor
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.graph.walk import among, ordered_nodes, roots_of
from ppl_logp.messages import list_names, warn
from ppl_logp.model.copying import tensors_of
from ppl_logp.model.entries import Entry, Free, Observed, Random
from ppl_logp.model.factors import factors_of
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import start_values
from ppl_logp.model.variable import ModelVariable
from ppl_logp.problem import Batch

_LARGEST_BATCH = 10**8
_GOLDEN = (5**0.5 - 1) / 2


class _Count(TensorSharedVariable):
    """The rows in a batch, or zero for all."""


def Minibatch(variable: Any, *variables: Any, batch_size: int) -> Any:
    """The same `batch_size` rows of `variable` and of each further array.

    One array gives a tensor, and several give a list. Give the likelihood `total_size=`, the number of all
    rows. Only `fit` takes such a model.
    """
    if isinstance(batch_size, bool) or not isinstance(batch_size, Integral):
        raise TypeError(f"batch_size must be an integer, not {batch_size!r}")
    if not 1 <= batch_size <= _LARGEST_BATCH:
        raise ValueError(f"batch_size must be from 1 to {_LARGEST_BATCH:,}, not {batch_size}")
    arrays = [as_tensor(x, f"array {k} of a Minibatch") for k, x in enumerate((variable, *variables))]
    for k, array in enumerate(arrays):
        roots = roots_of([array])
        if any(isinstance(getattr(x.tag, "entry", None), Random) or isinstance(x, _Count) for x in roots):
            raise ValueError(f"array {k} of a Minibatch must be data, but depends on a variable or a batch")
        if not array.ndim:
            raise ValueError(f"array {k} of a Minibatch is one number, which has no rows")
    batches = batches_of(arrays, int(batch_size))
    return batches if variables else batches[0]


def batches_of(arrays: list[TensorVariable], size: int) -> list[TensorVariable]:
    """The rows are spread evenly, with irregular offsets, so that no order or period biases them."""
    count = _Count(type=pt.lscalar, value=np.asarray(size, np.int64), strict=False)
    lengths = pt.stack([x.shape[0] for x in arrays])
    _common_length(length := lengths[lengths.argmin()])
    rows = pt.switch(count > 0, count, length)
    steps = pt.arange(rows, dtype="int64")
    offsets = pt.floor((steps + 1) * _GOLDEN % 1 * length).astype("int64")
    index = (steps * length + offsets) // rows
    return [ModelVariable.adopt(x[index]) for x in arrays]


def _common_length(least: Variable) -> int:
    """`least` is picked from the lengths of all arrays, unless PyMC has folded it to a constant."""
    lengths = np.ravel(evaluate(least.owner.inputs[:1] if least.owner else [least])[0]).tolist()
    if len(set(lengths)) > 1 or not lengths[0]:
        raise ValueError(f"the arrays of a Minibatch need one length above zero, but have {lengths} rows")
    return lengths[0]


def counts_in(graphs: list[Variable]) -> list[Variable]:
    """Those of the batches that are not whole."""
    return [x for x in roots_of(graphs) if isinstance(x, _Count) and x.get_value()]


def batch_counts(registry: Registry) -> dict[Variable, Apply]:
    """Each count, and the node of `batches_of` that gives the number of rows from it."""

    def find() -> dict[Variable, Apply]:
        graphs = [x for entry in registry.entries.values() for x in tensors_of(entry)]
        counts = counts_in(graphs)
        return {x: node for x in counts for node in ordered_nodes(graphs) if x in node.inputs[1:2]}

    return registry.cached("batch counts", find)


def refuse_batches(registry: Registry) -> None:
    if batch_counts(registry):
        names = list_names(x.name for x in registry.entries.values() if counts_in(tensors_of(x)))
        raise ValueError(
            f"the model reads a Minibatch, in {names}, and an exact method needs all rows. Use fit(), or "
            "pass the whole arrays, as remove_minibatched_nodes(model) does"
        )


def set_total_size(registry: Registry, entry: Entry, total_size: Any) -> None:
    """`total_size` is the length of the first axis, or a list with a length, None or `...` for each."""
    label = f"total_size of {entry.label}"
    if type(entry) is not Observed:
        raise ValueError(f"{label} needs observations, and none that are imputed")
    sizes = list(total_size) if isinstance(total_size, list | tuple) else [total_size]
    ndim, gaps = max(entry.data.ndim, 1), [k for k, x in enumerate(sizes) if x is Ellipsis]
    if len(gaps) > 1 or len(sizes) - len(gaps) > ndim:
        raise ValueError(f"{label} is {total_size!r}, but the observations have {entry.data.ndim} axes")
    for k in gaps:
        sizes[k : k + 1] = [None] * (ndim - len(sizes) + 1)
    weight = pt.constant(np.float64(1))
    for axis, size in enumerate(sizes):
        if size is not None:
            total = as_tensor(size, label)
            fixed = registry.analysis.fixed_values([total], label)
            if (
                fixed is None
                or total.ndim
                or total.dtype == "bool"
                or not 0 < fixed[0] < np.inf
                or fixed[0] % 1
            ):
                raise ValueError(f"{label} must be a positive whole number, not {size!r}")
            weight *= total.astype("float64") / (entry.data.shape[axis] if entry.data.ndim else 1)
    entry.weight, entry.total_size = weight, total_size


def read_all_rows(registry: Registry) -> tuple[Batch, ...]:
    """Change the registry, so that its density is the mean of what it was over all batches."""
    nodes = batch_counts(registry)
    batches = tuple(Batch(x, int(x.get_value()), _common_length(node.inputs[2])) for x, node in nodes.items())
    shapes = {
        entry: registry.shape(entry)
        for entry in registry.entries.values()
        if entry.dims or isinstance(entry, Free)
    }
    for batch in batches:
        batch.count.set_value(np.asarray(0, np.int64))
    registry.forget()
    try:
        for entry, shape in shapes.items():
            if isinstance(entry, Free) and registry.shape(entry) != shape:
                raise ValueError(
                    f"{entry.label} has an element for each row of a batch. Give it one for each row of "
                    "the data, and index it with a batch of the rows' numbers"
                )
            axes = zip(entry.dims, shape, registry.shape(entry), strict=False)
            entry.dims = tuple(dim if before == after else None for dim, before, after in axes)
        readers = _readers(registry, batches)
    except ValueError as error:
        raise ValueError(f"with all rows in place of the Minibatch: {error}") from None
    for entry, batch in readers.items():
        _warn_of_stale_total(entry, batch)
    for entry, batch in [pair for pair in readers.items() if _is_sum(registry, *pair)]:
        rows = nodes[batch.count].outputs[0]
        entry.weight = np.float64(batch.size) / rows * (1.0 if entry.weight is None else entry.weight)
        if entry.role == "likelihood" and batch.size != batch.length:
            warn(
                f"{entry.label} reads a Minibatch and has no total_size, so it counts as {batch.size:,} "
                f"rows. For the posterior of all the data, pass total_size={batch.length}"
            )
    registry.is_checked = True
    registry.note_change()
    return batches


def _readers(registry: Registry, batches: tuple[Batch, ...]) -> dict[Entry, Batch]:
    by_count, found = {x.count: x for x in batches}, dict[Entry, Batch]()
    for entry, factor in factors_of(registry).items():
        if len(counts := among([factor], by_count)) > 1:
            raise ValueError(
                f"{entry.label} reads batches from {len(counts)} calls of Minibatch, whose rows are not "
                "aligned. Pass all its arrays to one call"
            )
        if counts:
            found[entry] = by_count[counts[0]]
    return found


def _warn_of_stale_total(entry: Entry, batch: Batch) -> None:
    """A number in `total_size` does not follow `set_data`. The batch is whole by now."""
    if isinstance(entry, Observed) and entry.weight is not None and among([entry.data], [batch.count]):
        [weight] = evaluate([entry.weight])
        if not np.isclose(weight, 1, rtol=1e-12, atol=0):
            warn(
                f"total_size of {entry.label} is not the size of its data, which have {batch.length:,} rows, "
                f"so each row counts {float(weight):.6g} times. For Data that change, pass data.shape[0]"
            )


def _is_sum(registry: Registry, entry: Entry, batch: Batch) -> bool:
    """Whether the factor doubles when each row comes twice. A mean, or one with a `total_size`, does not."""
    if isinstance(entry, Observed) and among([entry.data], [batch.count]):
        if entry.weight is None:
            return True
        factor, start = entry.weight * entry.data.size, {}
    else:
        factor, start = factors_of(registry)[entry].sum(), start_values(registry, random_seed=0)
    rng = np.random.default_rng(0)
    for width in (0.5, 0.1, 0.0, 2.0, 2.0, 2.0):
        point = {
            x: value + rng.uniform(-width, width, value.shape) if x.dtype == "float64" else value
            for x, value in start.items()
        }
        once, twice = (
            evaluate([factor], point | {batch.count: np.int64(k * batch.length)})[0] for k in (1, 2)
        )
        for ratio in (1, 2) if 0 < abs(once) < np.inf else ():
            if np.isclose(twice, ratio * once, rtol=1e-7, atol=0):
                return ratio == 2
    raise ValueError(f"{entry.label} reads a Minibatch, but is neither a finite sum nor a mean over its rows")
