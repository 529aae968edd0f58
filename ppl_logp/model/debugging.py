"""Finding the factor, the rows and the parameter values behind a density or gradient that is not finite."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppl_logp import compiler
from ppl_logp.distributions import Distribution
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.shapes import fits_into
from ppl_logp.graph.marks import fallible, first_failure, has_failed, is_pairwise
from ppl_logp.graph.walk import roots_of
from ppl_logp.messages import list_names
from ppl_logp.model.entries import Entry, Free, Observed, Part, Random
from ppl_logp.model.factors import factors_of
from ppl_logp.model.observations import rows_in_likelihood
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import Values, compute_at, flatten
from ppl_logp.ops.variadic import sum_factors

_ROWS_SHOWN = 5


def find_faults(registry: Registry, values: Values, densities: Mapping[Entry, np.ndarray]) -> list[str]:
    """A paragraph for each factor that is not finite at a point or, if all are, whose gradient is not."""
    faults = []
    for entry, density in densities.items():
        if (offending := ~np.isfinite(density)).any():
            kinds = " or ".join(map(str, np.unique(density[offending])))
            faults.append(_describe(registry, values, entry, offending, f"has a logp of {kinds}"))
    if faults or not values or any(x.dtype != "float64" for x in values):
        return faults
    return [
        _describe(registry, values, entry, offending, f"has no finite gradient in {list_names(names)}")
        for entry, offending, names in _gradient_faults(registry, values, densities)
    ]


def _gradient_faults(
    registry: Registry, values: Values, densities: Mapping[Entry, np.ndarray]
) -> Iterator[tuple[Entry, np.ndarray, list[str]]]:
    """Every row gets a weight. A weight of zero cancels even a NaN, so halving finds the rows at fault."""
    factors = factors_of(registry)
    weights = [pt.tensor(shape=x.shape, dtype="float64") for x in densities.values()]
    function = compiler.ValueGradFunction(
        sum_factors([w * factor for w, factor in zip(weights, factors.values(), strict=True)], "flat"),
        [*values, *weights],
        [x.shape for x in (*values.values(), *densities.values())],
    )
    q = flatten(values)
    owners = np.repeat([x.name for x in registry.of_kind(Free)], [x.size for x in values.values()])

    def gradient(start: int, stop: int) -> np.ndarray:
        point = np.concatenate([q, np.zeros(function.ndim - len(q))])
        point[len(q) + start : len(q) + stop] = 1
        return function(point)[1][: len(q)]

    def faulty_rows(start: int, stop: int) -> Iterator[int]:
        if start < stop and not np.isfinite(gradient(start, stop)).all():
            if stop - start == 1:
                yield start
            else:
                yield from faulty_rows(start, (start + stop) // 2)
                yield from faulty_rows((start + stop) // 2, stop)

    stop = 0
    for entry, density in densities.items():
        start, stop = stop, stop + density.size
        if names := list(dict.fromkeys(owners[~np.isfinite(gradient(start, stop))].tolist())):
            rows = list(islice(faulty_rows(start, stop), _ROWS_SHOWN))
            yield entry, np.isin(np.arange(start, stop), rows).reshape(density.shape), names


def _in_users_rows(registry: Registry, entry: Entry, offending: np.ndarray) -> np.ndarray:
    """A factor that skips missing rows counts differently from the user's array."""
    if isinstance(entry, Part) and not entry.whole.is_joint:
        rows, shape = entry.rows, registry.shape(entry.whole)
    elif isinstance(entry, Observed) and (present := rows_in_likelihood(registry, entry)) is not None:
        rows, shape = present, registry.shape(entry)[: entry.variable.ndim - entry.dist.event_ndim]
    else:
        return offending
    whole = np.zeros(shape, bool)
    whole.flat[rows] = offending
    return whole


def _show(array: np.ndarray, offending: np.ndarray | None = None, core_ndim: int = 0) -> str:
    """An array, or its entries at the first offending rows if it has such rows."""
    batch = array.shape[: array.ndim - core_ndim]
    if offending is not None and offending.ndim and batch and fits_into(batch, offending.shape):
        rows = tuple(index[:_ROWS_SHOWN] for index in np.nonzero(offending))
        array = np.broadcast_to(array, offending.shape + array.shape[len(batch) :])[rows]
    return " ".join(np.array2string(array, precision=6, threshold=12, edgeitems=2, separator=", ").split())


def _describe(registry: Registry, values: Values, entry: Entry, offending: np.ndarray, fault: str) -> str:
    def compute(expression: Variable) -> np.ndarray:
        return compute_at(registry, [expression], values)[0]

    offending = _in_users_rows(registry, entry, offending)
    where = f" at {describe_rows(offending)}" if offending.ndim and offending.any() else ""
    lines = [f"{entry.label} {fault}{where}"]
    results = fallible(entry.inputs)
    if failure := first_failure(results, map(compute, has_failed(results))):
        lines.append(failure)
    elif isinstance(entry, Random):
        dist = entry.dist
        whole = entry.whole if isinstance(entry, Part) else entry
        lines.append(f"value = {_show(compute(whole.variable), offending, dist.event_ndim)}")
        for name, tensor, core_ndim in _parameters(dist):
            if not is_pairwise(tensor):
                lines.append(f"{name} = {_show(compute(tensor), offending, core_ndim)}")
        for phrase, condition in (pair for part in dist._nested() for pair in part.conditions().items()):
            if isinstance(condition, Variable) and not compute(condition).all():
                lines.append(phrase)
        inside = dist.in_support(as_float(whole.variable))
        outside = ~compute(inside) if isinstance(inside, Variable) else np.False_
        if (outside & offending if outside.shape == offending.shape else outside).any():
            lines.append(f"the value must be {dist.support.description}")
    behind = [registry.by_variable.get(x) for x in roots_of(entry.inputs)]
    if free := [x for x in behind if isinstance(x, Free)][:_ROWS_SHOWN]:
        lines.append("where " + ", ".join(f"{x.name} = {_show(compute(x.variable))}" for x in free))
    return "\n    ".join(lines)


def _parameters(dist: Distribution, prefix: str = "") -> Iterator[tuple[str, Variable, int]]:
    """The name, tensor and number of core axes of each of the user's arguments, nested ones included."""
    core_ndim = {parameter.name: parameter.ndim for parameter, _ in dist._parameters()}
    for name, value in dist.arguments.items():
        if isinstance(value, Variable):
            yield prefix + name, value, core_ndim.get(name, 0)
        else:
            for part in value if isinstance(value, tuple) else [value]:
                if isinstance(part, Distribution):
                    yield from _parameters(part, f"{prefix}{part.name} ")
