"""The second derivatives of a log density, from native code for their product with a direction."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp.compiler.arguments import with_root_inputs
from ppl_logp.compiler.pipeline import compile_arrays, lowered_density
from ppl_logp.compiler.tensor.gradient import directional_gradient
from ppl_logp.compiler.tensor.node import Shape, placeholder
from ppl_logp.compiler.tensor.shaping import flattened
from ppl_logp.compiler.value_grad import DensityFunction

_MAX_ORDER = 30_000
"""A dense Hessian of this order takes 7 GB."""


class HessianFunction(DensityFunction):
    """`f(q)` gives the Hessian of the log density, and `f(q, indices)` its block for those coordinates.

    Each row costs a few gradients. The result is NaN where the density is not finite.
    """

    def __init__(self, logp: Variable, variables: Sequence[Variable], shapes: Sequence[Shape]):
        super().__init__(logp, shapes)
        variables, [logp] = with_root_inputs(variables, [logp])
        with lowered_density(logp, variables, self._shapes, frozenset()) as lowered:
            (density, parts, checks, *_), self._provenance = lowered
            steps = [placeholder(part.shape) for part in parts]
            shares = directional_gradient(density, parts, steps)
        product = flattened(shares)
        self._product = compile_arrays([*parts, *steps], [density, product], checks)

    def __call__(self, q: Any, indices: Any = None) -> np.ndarray:
        point, direction = self._as_point(q), np.zeros(self.ndim)
        chosen = np.arange(self.ndim)[slice(None) if indices is None else indices]
        if chosen.ndim != 1:
            raise ValueError(f"indices must be a sequence of coordinates, not {indices!r}.")
        if chosen.size > _MAX_ORDER:
            raise ValueError(
                f"A dense Hessian may have {_MAX_ORDER:,} rows, not {chosen.size:,}. Ask for fewer variables."
            )
        arrays = self._split(point) + self._split(direction)  # Views, which follow the direction.
        hessian = np.empty((chosen.size, chosen.size))
        for k, coordinate in enumerate(chosen):
            direction[coordinate] = 1.0
            logp, row = self._product(arrays)
            direction[coordinate] = 0.0
            hessian[k] = row[chosen] if math.isfinite(logp) else np.nan
            hessian[:k, k] = hessian[k, :k]  # Rounding would leave it not quite symmetric.
        return hessian
