"""Replaces the ops that loops do not know by ones that they do, and moves uniform work out of loops."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from ppl_logp.compiler.emitters.linalg.product import matrix_product
from ppl_logp.compiler.linalg.matrices import TINY
from ppl_logp.compiler.loops.tiling import tiled
from ppl_logp.compiler.tensor import views
from ppl_logp.compiler.tensor.arithmetic import rounding_error
from ppl_logp.compiler.tensor.broadcasts import is_unfolded_data, streamed
from ppl_logp.compiler.tensor.elementwise import name_of, select
from ppl_logp.compiler.tensor.gradient import CustomDerivative
from ppl_logp.compiler.tensor.indexing import Scatter, has_long_runs, scatter
from ppl_logp.compiler.tensor.node import FLOAT, Node, rebuild
from ppl_logp.compiler.tensor.products import MatMul, matmul_by_elements
from ppl_logp.compiler.tensor.reductions import Reduce, Total, sum_of
from ppl_logp.compiler.tensor.scan import Scan
from ppl_logp.compiler.tensor.shaping import Assemble, reshape, stack
from ppl_logp.compiler.tensor.views import constant, data_of, number_of, subscript, transpose

_ALL = slice(None)
_MIN_SCATTERED = 256
"""Fewer rows do not repay adding up copies of their target."""
_MAX_COLUMNS = 32
"""A product with this many columns, or rows, is written out, so that it fuses with the loop around it."""


def expand(outputs: Sequence[Node]) -> list[Node]:
    return rebuild(outputs, visit=lambda node, args: _expanded(streamed(node.with_args(args))))


def _expanded(node: Node) -> Node:
    op = node.op
    if isinstance(op, Total):
        return _compensated(node.args)
    if isinstance(op, CustomDerivative) or name_of(node) == "surrogate":
        return views.broadcast_to(node.args[0], node.shape)
    if isinstance(op, MatMul):
        return _product(*node.args) if node.ndim == 1 else _matrix_product(*node.args)
    if isinstance(op, Scan):
        return _scan(node, op)
    if isinstance(op, Assemble):
        return tiled(node)
    if isinstance(op, Scatter):
        return _scatter(node)
    if isinstance(op, Reduce) and op.name == "add":
        return _sum(node, op)
    return node


def _scan(node: Node, op: Scan) -> Node:
    """A large broadcast of data moves into the body, where it needs no memory."""
    initial, sequences, values = op.split(node.args)
    fixed = dict(zip(op.fixed, values, strict=True))
    moved = {x: fixed.pop(x) for x, value in list(fixed.items()) if is_unfolded_data(value)}
    body, count = expand(rebuild([*op.updates, *op.outputs], moved)), len(op.updates)
    op = dataclasses.replace(op, fixed=tuple(fixed), updates=tuple(body[:count]), outputs=tuple(body[count:]))
    return op.build(*initial, *sequences, *fixed.values())


def _compensated(terms: Sequence[Node]) -> Node:
    """Adds the terms in turn, and their rounding errors at the end."""
    known = [number for term in terms if (number := number_of(term)) is not None]
    head = float(Total().evaluate(*known))
    error = constant(math.fsum([*known, -head]) if math.isfinite(head) else 0.0)
    running = constant(head)
    for term in terms:
        if number_of(running) == 0 and number_of(term) is None:
            running = term
        elif number_of(term) is None:
            before, running = running, running + term
            error = error + rounding_error(before, term, running)
    return select(abs(error) < np.inf, running + error, running)


def _sum(node: Node, op: Reduce) -> Node:
    """A sum of rows that one flag rejects together is rejected once."""
    (rows,) = node.args
    if name_of(rows) == "select" and rows.args[0].size == 1 and rows.kind == FLOAT:
        flag, *branches = rows.args
        for kept, other in ((0, 1), (1, 0)):
            if number_of(branches[other]) in (0, -np.inf) and branches[kept].shape == rows.shape:
                branches[kept] = op.build(branches[kept])
                return select(flag, *branches)
    return node


def _scatter(node: Node) -> Node:
    """Neighbouring rows that add to one element would each wait for the last, so they go to copies of it."""
    values, indices = node.args[0], data_of(node.args[1])
    if indices is None or values.ndim > 1 or not _MIN_SCATTERED <= values.size >= 2 * node.size:
        return node
    if has_long_runs(indices) or np.count_nonzero(indices[1:] == indices[:-1]) < indices.size // 5:
        return node
    copies = 4 if values.size >= 4 * node.size else 2
    spread = constant(indices + np.arange(indices.size) % copies * node.size)
    partial = scatter(values, spread, copies * node.size)
    return _add_all([subscript(partial, slice(k * node.size, (k + 1) * node.size)) for k in range(copies)])


def _is_column_major(matrix: Node) -> bool:
    if (array := data_of(matrix)) is not None:
        return abs(array.strides[0]) < abs(array.strides[1])
    return isinstance(matrix.op, views.View) and matrix.op.index[-1].axis == 0


def _add_all(terms: Sequence[Node]) -> Node:
    # Two chains halve the wait for each addition's result.
    chains = [terms] if len(terms) < 8 else [terms[::2], terms[1::2]]
    return functools.reduce(operator.add, [functools.reduce(operator.add, chain) for chain in chains])


def _matrix_product(a: Node, b: Node) -> Node:
    (rows, inner), columns = a.shape, b.shape[1]
    short, long = sorted((rows, columns))
    if inner <= TINY or (short <= TINY and inner * short <= _MAX_COLUMNS < long):
        return _add_all([subscript(a, _ALL, k, None) * subscript(b, k) for k in range(inner)])
    if rows * columns <= _MAX_COLUMNS < inner:
        sums = [sum_of(subscript(a, i) * subscript(b, _ALL, j)) for i in range(rows) for j in range(columns)]
        return reshape(stack(sums), (rows, columns))
    return matrix_product(a, b)


def _product(a: Node, b: Node) -> Node:
    rows, inner = a.shape
    if inner <= _MAX_COLUMNS:
        return _add_all([subscript(a, _ALL, k) * subscript(b, k) for k in range(inner)])
    if rows <= _MAX_COLUMNS:
        return stack([sum_of(subscript(a, k) * b) for k in range(rows)])
    if _is_column_major(a):
        return sum_of(transpose(a) * subscript(b, _ALL, None), [0])
    return matmul_by_elements(a, b)
