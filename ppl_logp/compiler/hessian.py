"""The second derivatives of a log density, from native code for their product with a direction."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp.compiler.arguments import as_point, checked_options, with_root_inputs
from ppl_logp.compiler.pipeline import compile_arrays, lowered_density
from ppl_logp.compiler.tensor.gradient import directional_gradient
from ppl_logp.compiler.tensor.node import Shape, placeholder
from ppl_logp.compiler.tensor.shaping import concatenate, reshape
from ppl_logp.compiler.tensor.views import full

__all__ = ["HessianFunction"]

_MAX_ORDER = 30_000
"""A dense Hessian of this order takes 7 GB."""


class HessianFunction:
    """`f(q)` gives the Hessian of the log density, and `f(q, indices)` its block for those coordinates.

    `q` holds the variables, flattened, one after another. Each row costs a few gradients. The result is NaN
    where the density is not finite. The data is that of the moment when it was made. Threads may share it.
    """

    def __init__(
        self,
        logp: Variable,
        variables: Sequence[Variable],
        shapes: Sequence[Shape],
        *,
        exclude: str | Iterable[str] = (),
    ):
        if logp.type.ndim:
            raise ValueError(f"The log density must be a scalar, but {logp} has {logp.type.ndim} axes.")
        variables, [logp] = with_root_inputs(variables, [logp])
        shapes = [tuple(map(int, shape)) for shape in shapes]
        with lowered_density(logp, variables, shapes, checked_options("llvm", exclude)) as lowered:
            (density, parts, checks, _), self._provenance = lowered
            steps = [placeholder(part.shape) for part in parts]
            shares = directional_gradient(density, parts, steps)
        product = concatenate([full((0,), 0.0), *(reshape(x, (x.size,)) for x in shares)])
        self.ndim: int = product.size
        self._ends = np.cumsum([part.size for part in parts], dtype=int)
        self._product = compile_arrays([*parts, *steps], [density, product], checks)

    def __call__(self, q: Any, indices: Any = None) -> np.ndarray:
        point, direction = as_point(q, self.ndim), np.zeros(self.ndim)
        chosen = np.arange(self.ndim)[slice(None) if indices is None else indices]
        if chosen.ndim != 1:
            raise ValueError(f"indices must be a sequence of coordinates, not {indices!r}.")
        if chosen.size > _MAX_ORDER:
            raise ValueError(
                f"A dense Hessian may have {_MAX_ORDER:,} rows, not {chosen.size:,}. Ask for fewer variables."
            )
        # These are views, so they follow the direction as it changes.
        arrays = [x for flat in (point, direction) for x in np.split(flat, self._ends)[:-1]]
        hessian = np.empty((chosen.size, chosen.size))
        for k, coordinate in enumerate(chosen):
            direction[coordinate] = 1.0
            logp, row = self._product(arrays)
            direction[coordinate] = 0.0
            hessian[k] = row[chosen] if math.isfinite(logp) else np.nan
            hessian[:k, k] = hessian[k, :k]  # Rounding would leave it not quite symmetric.
        return hessian

    def is_current(self) -> bool:
        """Whether every shared variable still holds the array that it held when this was compiled."""
        return self._provenance.is_current()
