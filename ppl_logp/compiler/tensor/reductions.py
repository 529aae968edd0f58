"""Sums and other reductions along axes, and the compensated total of the factors."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.tensor.elementwise import cast, f, name_of, select
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, INT, ChainRule, Node, Op, Shape
from ppl_logp.compiler.tensor.shaping import concatenate
from ppl_logp.compiler.tensor.views import View, broadcast_to, constant, full, make, subscript, transpose

_UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
IDENTITIES: dict[str, dict[str, float]] = {
    FLOAT: {"add": -0.0, "mul": 1.0, "max": -math.inf, "min": math.inf},
    INT: {"add": 0, "mul": 1, "max": -(2**63), "min": 2**63 - 1},
}


@dataclass(frozen=True)
class Reduce(Op):
    """Combines along `axes` with the elementwise function `name`. The axes stay, with length 1."""

    name: str
    axes: tuple[int, ...]
    compensated: bool = False
    """Sum in blocks and compensate across them, so that the error does not grow with the length."""
    logarithm: str = ""
    """Sum this function of the elements instead. Only the last pass, `log_sums`, asks for that."""

    def build(self, node: Node) -> Node:
        assert not self.logarithm
        return reduce(self.name, node, self.axes, keepdims=True, compensated=self.compensated)

    def evaluate(self, array: np.ndarray) -> np.ndarray:
        if self.logarithm:
            array = np.log(array) if self.logarithm == "log" else np.log1p(array)
        return _UFUNCS[self.name].reduce(array, self.axes, keepdims=True)

    def pullback(self, node: Node, cotangent: Node, wanted: Sequence[bool], chain: ChainRule) -> list[Node]:
        (x,) = node.args
        if self.name == "add":
            return [broadcast_to(cotangent, x.shape)]
        if self.name != "mul":
            # Ties share it: where they are copies of one value, that value must get it once.
            is_chosen = f.eq(x, node)
            ties = sum_of(cast(is_chosen, FLOAT), self.axes, keepdims=True)
            return [select(is_chosen, cotangent / ties, 0.0)]
        # The product of the others, which dividing by a zero would not give.
        is_zero = f.eq(x, 0)
        nonzero = select(is_zero, 1.0, x)
        zeros_elsewhere = sum_of(cast(is_zero, FLOAT), self.axes, keepdims=True) - is_zero
        others = select(zeros_elsewhere > 0, 0.0, self.build(nonzero) / nonzero)
        smooth = constant(1.0)
        for axis in self.axes:
            smooth, x = smooth * _product_of_others(x, axis), reduce("mul", x, [axis], keepdims=True)
        return [chain.times(cotangent, f.surrogate(others, smooth))]


def _product_of_others(node: Node, axis: int) -> Node:
    """By multiplying halves, which is slower than dividing but has no special case at zero."""
    length, before = node.shape[axis], [slice(None)] * axis
    if length == 1:
        return full(node.shape, 1.0)
    half = (length + 1) // 2
    padded = concatenate([node, full(subscript(node, *before, slice(length % 2)).shape, 1.0)], axis)
    left, right = subscript(padded, *before, slice(half)), subscript(padded, *before, slice(half, None))
    rest = _product_of_others(left * right, axis)
    return subscript(concatenate([rest * right, rest * left], axis), *before, slice(length))


def reduce(
    name: str,
    node: Node,
    axes: Iterable[int] | None = None,
    *,
    keepdims: bool = False,
    compensated: bool = False,
) -> Node:
    if node.kind == BOOL:
        result = reduce(name, cast(node, INT), axes, keepdims=keepdims)
        return result if name == "add" else cast(result, BOOL)
    chosen = set(range(node.ndim)) if axes is None else {axis % node.ndim for axis in axes}
    result = _reduce(name, node, tuple(sorted(axis for axis in chosen if node.shape[axis] != 1)), compensated)
    kept = [axis for axis in range(node.ndim) if axis not in chosen]
    return result if keepdims else transpose(result, kept)


def _reduce(name: str, node: Node, axes: tuple[int, ...], compensated: bool) -> Node:
    if not axes:
        return node
    shape = tuple([1 if axis in axes else n for axis, n in enumerate(node.shape)])
    if not node.size:
        if name in ("max", "min") and any(node.shape[axis] == 0 for axis in axes):
            raise ValueError(f"an empty array has no {name}imum")
        return full(shape, int(name == "mul"), node.kind)
    if name == "add" and name_of(node) == "neg":
        return -_reduce(name, node.args[0], axes, compensated)
    if isinstance(node.op, View) and name != "mul" and (repeated := node.op.repeated_axes):
        once = subscript(node, *[slice(1) if axis in repeated else slice(None) for axis in range(node.ndim)])
        result = reduce(name, once, axes, keepdims=True, compensated=compensated)
        times = math.prod(node.shape[axis] for axis in axes if axis in repeated)
        return broadcast_to(result * times if name == "add" else result, shape)
    return make(Reduce(name, axes, compensated and node.kind == FLOAT), [node], shape, node.kind)


def sum_of(
    node: Node, axes: Iterable[int] | None = None, *, keepdims: bool = False, compensated: bool = False
) -> Node:
    return reduce("add", node, axes, keepdims=keepdims, compensated=compensated)


def all_of(node: Node, axes: Iterable[int] | None = None) -> Node:
    return f.eq(sum_of(cast(~cast(node, BOOL), FLOAT), axes), 0)


def sum_to(node: Node, shape: Shape) -> Node:
    """The sum over the axes along which `shape` broadcasts to the node's shape."""
    if node.shape == shape:
        return node
    lead = node.ndim - len(shape)
    axes = [axis for axis in range(node.ndim) if axis < lead or shape[axis - lead] == 1]
    return transpose(sum_of(node, axes, keepdims=True), range(lead, node.ndim))


def logsumexp(node: Node, axes: Iterable[int] | None = None, *, keepdims: bool = False) -> Node:
    node = cast(node, FLOAT)
    axes = tuple(range(node.ndim)) if axes is None else tuple(axis % node.ndim for axis in axes)
    count = math.prod(node.shape[axis] for axis in axes)
    if count == 0:
        return sum_of(node, axes, keepdims=keepdims) - np.inf
    if count == 1:
        result = node
    elif count == 2:
        before = [slice(None)] * next(axis for axis in axes if node.shape[axis] == 2)
        result = f.logaddexp(subscript(node, *before, slice(1)), subscript(node, *before, slice(1, 2)))
    else:
        largest = f.stop_gradient(reduce("max", node, axes, keepdims=True))
        shift = select(f.isinf(largest), 0.0, largest)
        result = f.log(sum_of(f.exp(node - shift), axes, keepdims=True)) + shift
    return sum_of(result, axes, keepdims=keepdims)


@dataclass(frozen=True)
class Total(Op):
    """The compensated sum of any number of scalars."""

    def build(self, *args: Node) -> Node:
        return total(args)

    def evaluate(self, *arrays: np.ndarray) -> Any:
        plain = np.sum(arrays)
        try:
            return math.fsum(map(float, arrays)) if np.isfinite(plain) else plain
        except OverflowError:
            return plain

    def pullback(self, node: Node, cotangent: Node, wanted: Sequence[bool], chain: ChainRule) -> list[Node]:
        return [cotangent] * len(node.args)


def total(terms: Sequence[Node]) -> Node:
    terms = [cast(term, FLOAT) for term in terms]
    if len(terms) <= 2:  # One rounding is already the best there is.
        return sum(terms, constant(0.0))
    return make(Total(), terms, (), FLOAT)
