"""Counts that a chain leaves to their family's generator. It marks them with a fraction, the seed."""

from collections.abc import Container
from functools import partial

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp import compiler
from ppl_logp.compiler.functions import call_padded
from ppl_logp.problem import JointDensity


def unflattened(
    density: JointDensity, points: np.ndarray, block: int = 1, wanted: Container[Variable] | None = None
) -> dict[Variable, np.ndarray]:
    """Each variable at up to `block` points. Those that are not `wanted` may be left undrawn."""
    values = density.unflatten(points)
    for x, at in density.columns.items():
        if x.simulation is None or at.start == at.stop or not (wanted is None or x.value in wanted):
            continue
        if not len(rows := np.flatnonzero((seeds := points[:, at.start]) % 1)):
            continue
        build = partial(compiler.batched_function, list(values), x.simulation.inputs)
        inputs = call_padded(density.cached(("simulation", x), build), list(values.values()), block)
        for row in rows:
            rng = np.random.default_rng(seeds[row].view(np.uint64))
            values[x.value][row] = x.simulation.draw(rng, [each[row] for each in inputs]).reshape(x.shape)
    return values
