"""`conditional_probabilities`: the law of each discrete unknown at each draw."""

import math
from typing import Any

import numpy as np

from ppl_logp import results
from ppl_logp.messages import suggest
from ppl_logp.problem import FreeVariable, Output
from ppl_logp.problem.scheme import ALL_MOVED, scheme_of
from ppl_logp.results.memory import check_room
from ppl_logp.sampling.draws import draws_of, posterior_in
from ppl_logp.sampling.front_ends import front_end_for

_MOST_VALUES = 1000
"""Of a variable with more, or with no bound, only those from its least draw to its greatest are given."""


def conditional_probabilities(idata: Any, var_names: Any = None, *, model: Any = None) -> Any:
    """For each draw in `idata`, the probability of each value of each element of the discrete unknowns.

    The result is a Dataset in which a variable `z` has a last dimension `z_value`. Its mean over the draws is
    the posterior probability, with less noise than a count of the drawn values has. A variable that is summed
    out needs no draws of its own, so after `set_data` this classifies new rows. Of a variable with more than
    1,000 values, it covers those from the least draw to the greatest.
    """
    front_end = front_end_for(model, "conditional_probabilities")
    problem = front_end.problem(None, [None], [0], jacobian=True)
    density, posterior = problem.density, posterior_in(idata)
    chosen, marginal = _chosen(density.free, var_names), scheme_of(density, ALL_MOVED).marginal
    assert marginal is not None
    leading = {name: posterior.get_index(name) for name in ("chain", "draw")}
    shape, unneeded = tuple(map(len, leading.values())), marginal.unneeded_for([x.name for x in chosen])
    draws = {x.name: draws_of(posterior, x, math.prod(shape), x.name in unneeded) for x in density.free}
    points, arrays, labels = front_end.points(draws), {}, dict(problem.labels)
    for x in chosen:
        span, position = marginal.range_of(density.free.index(x)), density.free.index(x)
        low, high = span.lower.min(), span.upper.max()
        if high - low >= _MOST_VALUES:
            low, high = (own := draws_of(posterior, x, len(points))).min(), own.max()
        values, dim = range(int(low), int(high) + 1), f"{x.name}_value"
        output = Output(x.name, x.value.astype("float64"), (*x.shape, len(values)))
        check_room({output: output.shape}, len(points), "Pass var_names=[...], or fewer draws.")
        table = marginal.probabilities(position, values).on_rows(points, math.prod(output.shape))[1]
        dims = (*(x.dims or (None,) * len(x.shape)), dim)
        arrays[x.name], labels[dim] = (dims, table.reshape(shape + output.shape)), np.array(values)
    return results.labelled(arrays, labels, leading)


def _chosen(free: tuple[FreeVariable, ...], var_names: Any) -> list[FreeVariable]:
    known = {x.name: x for x in free if x.is_discrete and all(x.shape)}
    if not known:
        raise ValueError("the model has no free discrete variable")
    items = known if var_names is None else var_names if isinstance(var_names, list | tuple) else [var_names]
    for name in (names := [getattr(item, "name", item) for item in items]):
        if name not in known:
            raise ValueError(
                f"var_names holds {name!r}, which is not a free discrete variable{suggest(name, known)}"
            )
    return [known[name] for name in dict.fromkeys(names)]
