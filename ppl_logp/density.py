"""`logp`, `logcdf` and `logccdf` of a distribution or of a model's variable, as expressions.

Each takes PyMC's `warn_rvs`, which has no effect: a model's variables stay in the result as they are.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp.compiler import function
from ppl_logp.distributions import Distribution
from ppl_logp.distributions.derived.algebra.distribution import distribution_of
from ppl_logp.distributions.inputs import as_tensor
from ppl_logp.distributions.shapes import broadcast_shapes, shape_of
from ppl_logp.expression import Expression
from ppl_logp.graph.walk import roots_of, substitute


def logp(rv: Any, value: Any, warn_rvs: bool = True) -> TensorVariable:
    """The log density of `rv` at `value`: one number for each event, and -inf outside the support."""
    return _density("logp", rv, value)


def logcdf(rv: Any, value: Any, warn_rvs: bool = True) -> TensorVariable:
    """log P(rv <= value), for a univariate distribution."""
    return _density("logcdf", rv, value)


def logccdf(rv: Any, value: Any, warn_rvs: bool = True) -> TensorVariable:
    """log P(rv > value), for a univariate distribution."""
    return _density("logccdf", rv, value)


def icdf(rv: Any, value: Any, warn_rvs: bool = True) -> TensorVariable:
    """The quantile of a univariate distribution: the least x with P(rv <= x) >= value."""
    return _density("icdf", rv, value)


class Density(Expression):
    """An ordinary tensor, except that `eval` runs our compiler. So are its sums, slices and arithmetic."""

    def eval(self, inputs_to_values: Mapping[Any, Any] | None = None, **options: Any) -> np.ndarray:
        """The value, given one for each symbolic input; a key is a variable or its name.

        `options`, such as `mode`, are PyTensor's, and hand the work to it.
        """
        if options:
            return super().eval(inputs_to_values, **options)
        givens = self._givens(inputs_to_values)
        return function(list(givens), self)(*givens.values())


def _of_variable(x: Variable) -> Distribution | None:
    """The distribution of a model's variable, or of an expression of just one, given that one's parents."""
    random = [root for root in roots_of([x]) if hasattr(root.tag, "distribution")]
    if len(random) != 1:
        return None
    (root,), dist = random, random[0].tag.distribution
    if root is x:
        return dist
    draw = root.type.filter_variable(dist.replace().as_draw())
    return distribution_of(substitute([x], {root: draw})[0])


def _density(method: str, rv: Any, value: Any) -> Density:
    dist = distribution_of(rv)
    dist = _of_variable(dist) if isinstance(dist, Variable) else dist
    if not isinstance(dist, Distribution):
        raise TypeError(
            f"{method} takes a distribution, such as Normal.dist(0, 1), an expression of some, "
            f"or one random variable of a model, but was given {rv!r}"
        )
    tensor = as_tensor(value, f"the value for {method}")
    try:
        expression = getattr(dist, method)(tensor)
    except ValueError:
        # If the shapes are at fault, this says so in the user's terms.
        batch = shape_of(tensor)[: max(tensor.ndim - dist.event_ndim, 0)]
        broadcast_shapes({dist.label: dist.batch_shape, "the value": batch}, method)
        raise
    # A node of its own, since the expression may be one that the user holds.
    return Density.adopt(pt.identity(expression))
