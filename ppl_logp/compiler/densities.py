"""From a log density in the tensor IR to the code for its value and gradient."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ppl_logp.compiler.executable import Executable, SecondTry, native_argument
from ppl_logp.compiler.loops.table import Table
from ppl_logp.compiler.lowering import Check
from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.gradient import gradient
from ppl_logp.compiler.tensor.interpret import verify_graph
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.shaping import concatenate, reshape
from ppl_logp.compiler.tensor.views import full, row_major
from ppl_logp.compiler.verifying import is_verifying

__all__ = ["compile_density"]


def compile_density(
    density: Node, parts: Sequence[Node], checks: Sequence[Check], nan_rejects: bool, hopeful: bool = True
) -> Executable:
    """Code for `double f(q, gradient, workspace)`, where `q` holds the `parts` one after another.

    Hopeful code leaves out of its long loops the guards against 0 x inf that are seldom needed. Where one
    was needed the gradient has a NaN, and the call is repeated by code that has them all.
    """
    shares, is_guarded = gradient(density, parts, hopeful)
    value = select(f.isnan(density), -np.inf, density) if nan_rejects else density
    flat = concatenate([reshape(x, (x.size,)) for x in shares]) if shares else full((0,), 0.0)
    if is_verifying():
        verify_graph([value, flat], "differentiation")
    second_try = None
    if not is_guarded:
        has_nan = f.isnan(sum(map(sum_of, shares)))
        guarded = functools.partial(compile_density, density, parts, checks, nan_rejects, hopeful=False)
        second_try = SecondTry(has_nan & (abs(value) < np.inf), functools.cache(guarded))

    table, inputs = Table(), {}
    place = native_argument(table, flat, 0)
    for part in parts:
        inputs[part] = place._replace(strides=row_major(part.shape))
        place = place._replace(offset=place.offset + part.size)
    return Executable(table, inputs, [(flat, native_argument(table, flat, 1))], checks, value, second_try)
