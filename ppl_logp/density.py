"""`logp`, `logcdf` and `logccdf` of a distribution or of a model's variable, as expressions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from ppl_logp.compiler import function
from ppl_logp.distributions import Distribution
from ppl_logp.distributions.inputs import as_tensor

__all__ = ["logccdf", "logcdf", "logp"]


def logp(rv: Any, value: Any) -> TensorVariable:
    """The log density of `rv` at `value`: one number for each event, and -inf outside the support."""
    return _as_density(_distribution_of(rv, "logp").logp(as_tensor(value, "the value for logp")))


def logcdf(rv: Any, value: Any) -> TensorVariable:
    """log P(rv <= value), for a univariate distribution."""
    return _as_density(_distribution_of(rv, "logcdf").logcdf(as_tensor(value, "the value for logcdf")))


def logccdf(rv: Any, value: Any) -> TensorVariable:
    """log P(rv > value), for a univariate distribution."""
    return _as_density(_distribution_of(rv, "logccdf").logccdf(as_tensor(value, "the value for logccdf")))


def _inherited(name: str) -> Callable[..., Any]:
    """A tensor method whose result is a `Density` again."""

    def method(self: TensorVariable, *args: Any, **kwargs: Any) -> Any:
        result = getattr(TensorVariable, name)(self, *args, **kwargs)
        return _as_density(result) if isinstance(result, TensorVariable) else result

    return method


class Density(TensorVariable):
    """An ordinary tensor, except that `eval` runs our compiler. So are its sums, slices and arithmetic."""

    sum, mean, __getitem__, __neg__ = map(_inherited, ("sum", "mean", "__getitem__", "__neg__"))
    __add__, __sub__, __mul__, __truediv__ = map(_inherited, ("__add__", "__sub__", "__mul__", "__truediv__"))
    __radd__, __rsub__, __rmul__ = map(_inherited, ("__radd__", "__rsub__", "__rmul__"))

    def eval(self, inputs_to_values: Mapping[Any, Any] | None = None, **options: Any) -> np.ndarray:
        """The value, given one for each symbolic input; a key is a variable or its name.

        `options`, such as `mode`, are PyTensor's, and hand the work to it.
        """
        if options:
            return super().eval(inputs_to_values, **options)
        givens = {self._find(key): value for key, value in (inputs_to_values or {}).items()}
        return function(list(givens), self)(*givens.values())

    def _find(self, key: Any) -> Variable:
        if not isinstance(key, str):
            return key
        found = [x for x in ancestors([self]) if x.name == key]
        if len(found) != 1:
            raise ValueError(f"this expression has {len(found) or 'no'} variables named {key!r}")
        return found[0]


def _as_density(expression: TensorVariable) -> Density:
    # A node of its own, since the expression may be one that the user holds.
    result = pt.identity(expression)
    result.__class__ = Density
    return result


def _distribution_of(rv: Any, caller: str) -> Distribution:
    dist = getattr(rv.tag, "distribution", None) if isinstance(rv, Variable) else rv
    if not isinstance(dist, Distribution):
        raise TypeError(
            f"{caller} takes a distribution, such as Normal.dist(0, 1), or a random variable of a model, "
            f"but was given {rv!r}"
        )
    return dist
