"""PyMC's transforms as ours. Both have the same unconstrained coordinates, so points are PyMC's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms as theirs
from pymc.logprob import transforms as their_bases
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorType, TensorVariable

from ppl_logp.distributions import transforms as ours
from ppl_logp.distributions.constants import constant_value
from ppl_logp.from_pymc.graphs import Graphs, as_kind_of
from ppl_logp.graph.walk import roots_of, substitute

# By name, since `pymc.dims` has classes of its own for these and is slow to import.
_ELEMENTWISE = {
    "LogTransform": ours.log,
    "LogOddsTransform": ours.logodds,
    "CircularTransform": ours.circular,
    "LogExpM1": ours.log_exp_m1,
}


class PyMCTransform(ours.Transform):
    """Any other transform, as the graphs that its methods give for one variable."""

    def __init__(self, transform: Any, rv: Variable, value: Variable, shape: Any, graphs: Graphs) -> None:
        self.name, inputs = transform.name, rv.owner.inputs
        self._x, self._u = TensorType(rv.dtype, shape)(), TensorType(value.dtype, value.type.shape)()
        x, u = as_kind_of(rv, self._x), as_kind_of(value, self._u)
        forward, backward = transform.forward(x, *inputs), transform.backward(u, *inputs)
        if hasattr(rv.type, "dims"):
            forward, backward = forward.transpose(*value.type.dims), backward.transpose(*rv.type.dims)
        cut = graphs.cut([forward, backward, transform.log_jac_det(u, *inputs).sum()])
        graphs.shapes[self._x] = shape
        self._shape = graphs.shapes[self._u] = graphs.shape(cut[0])
        label = f"the transform of {rv.name!r}"
        self._forward, self._backward, self._log_jac_det = (graphs.native(each, label) for each in cut)

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return substitute([self._forward], {self._x: value})[0]

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return substitute([self._backward], {self._u: value})[0]

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return substitute([self._log_jac_det], {self._u: value})[0]

    def unconstrained_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._shape

    @property
    def inputs(self) -> list[TensorVariable]:
        return [x for x in roots_of([self._backward]) if hasattr(x.tag, "entry")]


def finite_bound(bound: TensorVariable | None) -> TensorVariable | None:
    """None for a bound that is known to be infinite throughout."""
    known = None if bound is None else constant_value(bound)
    return None if known is not None and np.isinf(known).all() else bound


def same_transform(
    transform: Any, rv: Variable, shape: tuple[int, ...], parameter: Callable[[Variable], TensorVariable]
) -> ours.Transform | None:
    """Ours, if we have the very same. `parameter` gives the native form of one of the model's graphs."""
    kind, dims = type(transform), getattr(rv.type, "dims", ())
    if not kind.__module__.startswith("pymc."):
        return None
    if kind.__name__ in _ELEMENTWISE:
        return _ELEMENTWISE[kind.__name__]
    if kind is theirs.ChainedTransform:
        steps = [same_transform(step, rv, shape, parameter) for step in transform.transform_list]
        return None if None in steps else ours.ChainedTransform([step for step in steps if step])
    if kind in (theirs.Interval, their_bases.IntervalTransform):
        given = transform.args_fn(*rv.owner.inputs)
        bounds = [None if x is None else finite_bound(parameter(pt.as_tensor(x))) for x in given]
        return None if bounds[0] is None and bounds[1] is None else ours.Interval(*bounds)
    if kind is their_bases.SimplexTransform:
        return ours.simplex
    if kind is theirs.Ordered:
        return ours.Ordered(transform.positive, transform.ascending)
    if kind is theirs.CholeskyCovPacked:
        return ours.CholeskyCovPacked(int(np.sqrt(2 * shape[-1])))
    if kind is theirs.CholeskyCovTransform:
        return ours.CholeskyCovTransform(shape[-1])
    if kind is theirs.CholeskyCorrTransform:
        return ours.CholeskyCorrTransform(shape[-1])
    if kind is theirs.ZeroSumTransform:
        return ours.ZeroSumTransform(axis % len(shape) - len(shape) for axis in transform.zerosum_axes)
    if dims and kind.__name__ == "ZeroSumTransform":
        return ours.ZeroSumTransform(dims.index(name) - len(dims) for name in transform.dims)
    if dims and kind.__name__ == "SimplexTransform" and transform.core_dim == dims[-1]:
        return ours.simplex
    return None
