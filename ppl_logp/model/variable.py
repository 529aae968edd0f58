"""The tensor that declaring a distribution gives."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import TensorType

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.arrays import as_array, describe_rows
from ppl_logp.distributions.shapes import Shape, static_shape

__all__ = ["RandomVariable", "new_random_variable"]


class RandomVariable(TensorVariable):
    """An ordinary root tensor, except that a bad index names it and `eval` draws from it."""

    def __getitem__(self, key: Any) -> TensorVariable:
        parts = key if isinstance(key, tuple) else (key,)
        return super().__getitem__(tuple(self._as_index(part) for part in parts))

    def _as_index(self, part: Any) -> Any:
        label = f"the index into {self.name!r}"
        if isinstance(part, Variable):
            if getattr(part.type, "dtype", "").startswith("float"):
                which = f", {part.name!r}," if part.name else ""
                raise IndexError(f"{label}{which} holds floats, but must hold integers")
            return part
        is_symbolic = isinstance(part, list) and any(isinstance(item, Variable) for item in part)
        if is_symbolic or not (isinstance(part, list | str) or np.ndim(part)):
            return part
        codes = as_array(part, label)
        if codes.dtype.kind == "f":
            if (unusable := ~np.isfinite(codes) | (codes != np.floor(codes))).any():
                raise IndexError(
                    f"{label} must hold integers, but does not at {describe_rows(unusable, codes)}"
                )
            codes = codes.astype(np.int64)
        return codes

    def eval(self, inputs_to_values: Any = None) -> np.ndarray:
        """One draw from the prior."""
        from ppl_logp.sampling.forward import draw

        if inputs_to_values:
            raise TypeError(f"{self.name!r} is a random variable: eval() draws from it, and takes no inputs")
        return draw(self)


def new_random_variable(name: str, dist: Distribution, shape: Shape) -> RandomVariable:
    variable = RandomVariable(TensorType(dist.dtype, static_shape(shape)), None, name=name)
    variable.tag.distribution = dist
    return variable
