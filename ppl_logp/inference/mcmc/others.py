"""What the sampler is told of the variables that it does not move."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ppl_logp.compiler.native.executable import NativeFunction
from ppl_logp.problem.jumps import jumping_in_a_range
from ppl_logp.problem.scheme import Scheme
from ppl_logp.samplers import Target
from ppl_logp.samplers.layout import WALK
from ppl_logp.samplers.others import Others

if TYPE_CHECKING:
    from ppl_logp.compiler.marginal import Walked


def others_in(scheme: Scheme, threads: int) -> Others | None:
    if (marginal := scheme.marginal) is None:
        return None

    def target(function: NativeFunction) -> Target:
        code = function.executable
        return Target(function.size, code.code.address, partial(function.new_workspace, threads), code.cost)

    sweep = marginal.sweep()
    walks, tied = (
        np.concatenate([np.zeros(0, WALK), *map(_walks, x)]) for x in (marginal.walked(), marginal.tied())
    )
    value = target(marginal.value()) if marginal.n_sliced or len(walks) else None
    complete, n_held = target(marginal.completion()), len(marginal.held)
    columns = np.flatnonzero(jumping_in_a_range(scheme.density)[marginal.held])
    leaping = np.zeros(len(columns), WALK)
    leaping["column"] = columns
    width, gibbs = scheme.density.ndim, sweep and target(sweep)
    return Others(width, complete, n_held, gibbs, value, marginal.n_sliced, walks, tied, leaping)


def _walks(variable: "Walked") -> np.ndarray:
    start, shape, span, singly, in_pairs = variable
    table = np.zeros(len(span.lower), WALK)
    table["place"], table["row"] = np.arange(len(table)), shape[-1] if shape else 1
    table["column"], table["lower"], table["upper"] = start + table["place"], span.lower, span.upper
    table["singly"], table["n_partners"] = singly, in_pairs * len(table)
    table["log_reach"] = np.log(np.where(span.sizes < np.inf, span.sizes, 4 * span.typical + 64).max())
    return table
