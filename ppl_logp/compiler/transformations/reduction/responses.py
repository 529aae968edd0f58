"""QR for several responses at once, as in a multivariate normal, where a matrix mixes each row's values.

If every row of Z is the same linear function of that row of [1, data], then Z's sum of squares is unchanged
when [1, data] gives way to its triangle R. The graph keeps its matrix products, and only its rows are fewer.
"""

import itertools

import numpy as np

from ppl_logp.compiler.tensor.elementwise import apply, f, name_of
from ppl_logp.compiler.tensor.node import FLOAT, Node
from ppl_logp.compiler.tensor.products import MatMul, matmul
from ppl_logp.compiler.tensor.reductions import Reduce, sum_of
from ppl_logp.compiler.tensor.shaping import Reshape
from ppl_logp.compiler.tensor.views import (
    Step,
    View,
    broadcast_to,
    constant,
    is_data,
    number_of,
    subscript,
    view,
)
from ppl_logp.compiler.transformations.algebra import linear_arguments
from ppl_logp.compiler.transformations.reduction.linear import origins_of
from ppl_logp.compiler.transformations.reduction.rows import array_of
from ppl_logp.compiler.transformations.reduction.squares import with_overflow
from ppl_logp.compiler.transformations.reduction.triangles import triangulate

_MAX_STEPS = 200  # Shared nodes are read once for each use, which could take exponential time.
_MAX_WIDTH = 1000  # QR takes rows x width^2.


def rearranges(node: Node) -> bool:
    """Whether a node has the same total as its argument: a partial sum, or a change of shape or order."""
    op = node.op
    if isinstance(op, View):
        return not op.repeated_axes and node.size == node.args[0].size
    return isinstance(op, Reshape) or (isinstance(op, Reduce) and op.name == "add" and node.kind == FLOAT)


def reduce_responses(summand: Node) -> tuple[Node, list[str]]:
    """A tensor with the same total, in which such squares give way to their mean; and a note for each."""
    notes: list[str] = []
    steps = itertools.count(1)

    def visit(node: Node) -> Node:
        step = next(steps)
        if name_of(node) == "square" and node.ndim > 1:
            return _as_mean(node, notes)
        positions = _summed_arguments(node) if step < _MAX_STEPS else ()
        return node.with_args(tuple([visit(x) if k in positions else x for k, x in enumerate(node.args)]))

    return visit(summand), notes


def _summed_arguments(node: Node) -> tuple[int, ...]:
    """The arguments whose elements all count alike towards the node's total."""
    if name_of(node) == "select":
        return (1,) if number_of(node.args[2]) == -np.inf else ()
    return (0,) if rearranges(node) else linear_arguments(node)


def _as_mean(square: Node, notes: list[str]) -> Node:
    (residuals,) = square.args
    for axis in sorted(range(residuals.ndim), key=lambda axis: -residuals.shape[axis]):
        if found := _sum_of_squares(residuals, axis):
            notes.append(f"{residuals.shape[axis]:,} rows of several responses to a triangle of {found[1]}")
            return broadcast_to(found[0] / square.size, square.shape)
    return square


def _sum_of_squares(residuals: Node, axis: int) -> tuple[Node, int] | None:
    """The sum and the size of its triangle, if the residuals are linear along this axis."""
    count = residuals.shape[axis]
    first_pass = _RowSubstitution({}, constant(np.broadcast_to(1.0, count)))
    try:
        first_pass.rebuilt(residuals, axis)
    except _NotLinearError:
        return None
    columns = {node: array_of(node).reshape(count, -1) for node in first_pass.data}
    width = 1 + sum(block.shape[1] for block in columns.values())
    if not first_pass.has_matrix_product or width > min(count // 2, _MAX_WIDTH):
        return None
    blocks = [np.broadcast_to(1.0, (count, 1)), *columns.values()]
    alike = np.zeros(count, np.int8)
    triangles = triangulate(lambda span: np.vstack([x[span].T for x in blocks]), width, 0, alike, alike[:1])
    if triangles is None:
        return None
    ones, *parts = np.split(triangles.tails[..., 0], np.cumsum([x.shape[1] for x in blocks])[:-1], axis=1)
    new = {node: constant(x.reshape(width, *node.shape[1:])) for node, x in zip(columns, parts, strict=True)}
    total = sum_of(f.square(_RowSubstitution(new, constant(ones[:, 0])).rebuilt(residuals, axis)))
    return -with_overflow(constant(-1.0), total, first_pass.coefficients), width


class _NotLinearError(Exception):
    """The rows are not one linear function of their data."""


class _RowSubstitution:
    """Rebuilds a tensor on other rows. `data` maps old data, rows first, to new, and collects any other."""

    def __init__(self, data: dict[Node, Node], ones: Node):
        self.data, self.ones = data, ones
        self.coefficients: list[Node] = []
        self.has_matrix_product = False
        self.steps = 0

    def rebuilt(self, node: Node, axis: int) -> Node:
        """`axis` runs over the rows. It is negative, or has length 1, if the node is broadcast along them."""
        op, name = node.op, name_of(node)
        self.steps += 1
        if self.steps > _MAX_STEPS or node.kind != FLOAT:
            raise _NotLinearError
        if not _has_rows(node, axis):
            once = subscript(node, *[slice(None)] * axis, slice(1)) if axis >= 0 else node
            return self._uniform(once) * subscript(self.ones, slice(None), *[None] * (node.ndim - 1 - axis))
        if is_data(node):
            old = constant(np.moveaxis(array_of(node), axis, 0))
            return constant(np.moveaxis(array_of(self.data.setdefault(old, old)), 0, axis))
        if name in ("add", "sub", "neg", "mul", "div"):
            return self._elementwise(name, node.args, axis - node.ndim)
        if isinstance(op, MatMul):
            self.has_matrix_product |= node.ndim == 2
            a, b = node.args
            if axis == 0:
                return matmul(self.rebuilt(a, 0), self._uniform(b))
            return matmul(self._uniform(a), self.rebuilt(b, 1))
        if isinstance(op, Reduce) and op.name == "add":
            return op.build(self.rebuilt(node.args[0], axis))
        if isinstance(op, View):
            driven = [k for k, step in enumerate(op.index) if step.axis == axis]
            base = node.args[0]
            if [(op.index[k], base.shape[k]) for k in driven] == [(Step(0, axis, 1), node.shape[axis])]:
                shape = (*node.shape[:axis], self.ones.size, *node.shape[axis + 1 :])
                return view(self.rebuilt(base, driven[0]), shape, op.index)
        raise _NotLinearError

    def _uniform(self, node: Node) -> Node:
        self.coefficients.append(node)
        return node

    def _elementwise(self, name: str, args: tuple[Node, ...], from_end: int) -> Node:
        varies = [_has_rows(arg, arg.ndim + from_end) for arg in args]
        if name in ("mul", "div"):
            if all(varies) or (name == "div" and varies[1]):
                raise _NotLinearError
            pairs = zip(args, varies, strict=True)
            new = [self.rebuilt(x, x.ndim + from_end) if own else self._uniform(x) for x, own in pairs]
            return apply(name, *new)
        if name == "sub" and varies == [True, False] and is_data(args[0]):
            origin = np.expand_dims(origins_of(np.moveaxis(array_of(args[0]), from_end, 0)), from_end)
            args = (args[0] - origin, args[1] - origin)
        return apply(name, *[self.rebuilt(arg, arg.ndim + from_end) for arg in args])


def _has_rows(node: Node, axis: int) -> bool:
    is_broadcast = isinstance(node.op, View) and axis in node.op.repeated_axes
    return axis >= 0 and node.shape[axis] > 1 and not is_broadcast
