"""Choosing among the points: to sort them, or to integrate out those with no response."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc, Eye
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.shapes import shape_of
from ppl_logp.gp.cov import BaseCovariance
from ppl_logp.gp.inputs import Points, as_real, is_data, present_value

_MOST_UNSORTED = 300


def rising_order(kernel: BaseCovariance, X: Points) -> TensorVariable | None:
    """The order of many points along a kernel's one column. Only so is a Markov kernel's factor cheap."""
    active, points = list(getattr(kernel, "active_dims", [])), as_real(X, "X")
    if len(active) != 1 or (values := present_value(points)) is None or len(values) <= _MOST_UNSORTED:
        return None
    return pt.argsort(points[:, int(active[0])], kind="stable")


def observed_rows(y: TensorVariable) -> TensorVariable | None:
    """The positions in a vector of data that are not NaN, or None if that will always be all of them."""
    if y.ndim != 1 or not is_data(y):
        return None
    if isinstance(y, Constant):
        return pt.constant(np.flatnonzero(~np.isnan(y.data))) if np.isnan(y.data).any() else None
    return pt.flatnonzero(~pt.isnan(y))


def at_rows(tensor: TensorVariable, rows: TensorVariable | None, axes: tuple[int, ...]) -> TensorVariable:
    """`tensor` at `rows` along each of `axes`. A table of pairs is built again from those points."""
    if rows is None:
        return tensor
    done: dict[tuple[TensorVariable, tuple[int, ...]], TensorVariable] = {}
    (count,) = shape_of(rows)

    def take(x: TensorVariable, axes: tuple[int, ...]) -> TensorVariable:
        if (x, axes) not in done:
            done[x, axes] = rebuild(x, axes) if axes else x
        return done[x, axes]

    def rebuild(x: TensorVariable, axes: tuple[int, ...]) -> TensorVariable:
        op, inputs = (
            (x.owner.op, x.owner.inputs) if x.owner and x.ndim > 1 and x.type.shape != (1, 1) else (None, [])
        )
        if isinstance(op, Elemwise) and len(x.owner.outputs) == 1:
            return op(*(take(a, tuple(k for k in axes if a.type.shape[k] != 1)) for a in inputs))
        if isinstance(op, DimShuffle) and all(op.new_order[k] != "x" for k in axes):
            return op(take(inputs[0], tuple(sorted(op.new_order[k] for k in axes))))
        if isinstance(op, Eye) and len(axes) == 2 and constant_value(inputs[2]) == 0:
            return pt.eye(count, dtype=x.dtype)
        if isinstance(op, Alloc) and inputs[0].ndim == 0:
            return pt.alloc(inputs[0], *(count if k in axes else n for k, n in enumerate(inputs[1:])))
        for axis in axes:
            x = x[(slice(None),) * axis + (rows,)]
        return x

    return take(tensor, axes)
