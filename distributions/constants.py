"""What can be read from an expression at declaration: its value, its size, or the function that made it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.special import Softmax
from pytensor.tensor.subtensor import Subtensor

from ppl_logp.graph.evaluation import evaluate

_CHEAP_OPS = (Alloc, CAReduce, DimShuffle, Elemwise, Join, MakeVector, Subtensor)
# Enough for any change of parameterisation, while a declaration's cost stays independent of the model's size.
_MOST_NODES = 24
_noted: ContextVar[list[Callable[[], bool]] | None] = ContextVar("noted sizes", default=None)


def constant_value(tensor: TensorVariable) -> np.ndarray | None:
    """The value of a constant or of a short expression in constants, else None."""
    if isinstance(tensor, Constant):
        return np.asarray(tensor.data)
    pending, count = [tensor], 0
    while pending:
        variable = pending.pop()
        if isinstance(variable, Constant):
            continue
        node = variable.owner
        if node is None or not isinstance(node.op, _CHEAP_OPS) or count + len(pending) > _MOST_NODES:
            return None
        count += 1
        pending.extend(node.inputs)
    return evaluate([tensor])[0]


@contextmanager
def noting_sizes() -> Iterator[list[Callable[[], bool]]]:
    """Collects a test for each answer that `has_at_least` gives, which tells whether it still holds."""
    tests: list[Callable[[], bool]] = []
    token = _noted.set(tests)
    try:
        yield tests
    finally:
        _noted.reset(token)


def has_at_least(tensor: TensorVariable, count: int) -> bool:
    """Whether the tensor is known to have `count` elements or more, under the present data."""
    answer = _known_size(tensor) >= count
    if (tests := _noted.get()) is not None:
        tests.append(lambda: (_known_size(tensor) >= count) == answer)
    return answer


def _known_size(tensor: TensorVariable) -> int:
    """A lower bound on the number of elements: from `tag.lengths`, fixed lengths, or the data behind it."""
    if lengths := getattr(tensor.tag, "lengths", None):
        current = (int(n.get_value()) if isinstance(n, SharedVariable) else n for n in lengths)
        return math.prod(n for n in current if isinstance(n, int))
    while (node := tensor.owner) is not None and isinstance(node.op, Elemwise) and len(node.inputs) == 1:
        tensor = node.inputs[0]
    if isinstance(tensor, SharedVariable):
        return tensor.get_value(borrow=True).size
    return math.prod(n or 1 for n in tensor.type.shape)


def argument_of(tensor: TensorVariable, scalar_op: Any) -> TensorVariable | None:
    """x, if `tensor` is f(x) or a named copy of it, where f is an instance of `scalar_op`."""
    node = _origin(tensor).owner
    if node is None or not isinstance(node.op, Elemwise) or not isinstance(node.op.scalar_op, scalar_op):
        return None
    return node.inputs[0] if node.inputs[0].dtype == "float64" else None


def softmax_behind(p: TensorVariable) -> TensorVariable | None:
    """x, if `p` is the softmax of x along the last axis, or a named copy of it."""
    node = _origin(p).owner
    if node is None or not isinstance(node.op, Softmax) or node.inputs[0].dtype != "float64":
        return None
    axes = range(p.ndim) if node.op.axis is None else np.atleast_1d(node.op.axis)
    return node.inputs[0] if [axis % p.ndim for axis in axes] == [p.ndim - 1] else None


def _origin(tensor: TensorVariable) -> TensorVariable:
    while tensor.owner is not None and isinstance(getattr(tensor.owner.op, "scalar_op", None), ps.Identity):
        tensor = tensor.owner.inputs[0]
    return tensor
