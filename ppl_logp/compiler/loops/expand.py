"""Replaces the ops that loops do not know by ones that they do, and moves uniform work out of loops."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl_logp.compiler.emitters.linalg.product import matrix_product
from ppl_logp.compiler.linalg.matrices import TINY
from ppl_logp.compiler.loops.plan import plan_for
from ppl_logp.compiler.loops.tiling import tiled
from ppl_logp.compiler.tensor import views
from ppl_logp.compiler.tensor.arithmetic import rounding_error
from ppl_logp.compiler.tensor.broadcasts import is_unfolded_data, streamed
from ppl_logp.compiler.tensor.elementwise import Map, name_of, select
from ppl_logp.compiler.tensor.gradient import CustomDerivative
from ppl_logp.compiler.tensor.indexing import Scatter, has_long_runs, scatter
from ppl_logp.compiler.tensor.node import FLOAT, Node, Shape, rebuild
from ppl_logp.compiler.tensor.products import MatMul, matmul_by_elements
from ppl_logp.compiler.tensor.reductions import Reduce, Total, sum_of
from ppl_logp.compiler.tensor.scan import Scan
from ppl_logp.compiler.tensor.shaping import Assemble, concatenate, contiguous, reshape, stack
from ppl_logp.compiler.tensor.trace import one_step
from ppl_logp.compiler.tensor.views import constant, data_of, is_data, number_of, subscript, transpose

_ALL = slice(None)
_MIN_SCATTERED = 256
"""Fewer rows do not repay adding up copies of their target."""
_MAX_COLUMNS, _MAX_DATA_COLUMNS = 32, 48
"""A product with this many columns, or rows, is written out, so that it fuses with the loop around it."""
_MAX_BANDS, _MIN_BAND = 8, 13
"""A loop reads so many bands of a data matrix side by side. A thinner band would be written out."""
_MAX_TRANSPOSED = 2**22
"""Larger data is read in the order of its memory, which needs no copy."""


def expand(outputs: Sequence[Node]) -> list[Node]:
    return rebuild(outputs, visit=lambda node, args: _expanded(streamed(node.with_args(args))))


def _expanded(node: Node) -> Node:
    op = node.op
    if type(op) is Map and op.name != "surrogate":
        return node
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


@one_step
def _sum_and_error(*numbers: Any) -> tuple[float, float]:
    head = float(Total().evaluate(*numbers))
    return head, math.fsum([*numbers, -head]) if math.isfinite(head) else 0.0


def _compensated(terms: Sequence[Node]) -> Node:
    """Adds the terms in turn, and their rounding errors at the end."""
    known = [number for term in terms if (number := number_of(term)) is not None]
    running, error = map(constant, _sum_and_error(*known))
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


def _entries_written_out(length: int) -> int:
    """The size of a small matrix up to which its product with a long one joins the loop over that one."""
    return 2 * _MAX_COLUMNS if length >= 4 * _MAX_COLUMNS else _MAX_COLUMNS


def _is_tall(shape: Shape) -> bool:
    return shape[0] >= 4 * _MAX_COLUMNS and plan_for(shape).looped[-1] == 0


def _matrix_product(a: Node, b: Node) -> Node:
    (rows, inner), columns = a.shape, b.shape[1]
    short, long = sorted((rows, columns))
    is_narrow = long > _MAX_COLUMNS and len(plan_for((long, short)).looped) == 1
    if inner <= TINY or (is_narrow and inner * short <= _entries_written_out(long)):
        return _add_all([subscript(a, _ALL, k, None) * subscript(b, k) for k in range(inner)])
    if inner > _MAX_COLUMNS and rows * columns <= _entries_written_out(inner):
        sums = [sum_of(subscript(a, i) * subscript(b, _ALL, j)) for i in range(rows) for j in range(columns)]
        return reshape(stack(sums), (rows, columns))
    # The loops around the product run down the columns of a tall matrix, so it is made and read transposed.
    if _is_tall((rows, columns)) and is_data(a):
        return transpose(matrix_product(transpose(b), transpose(a)))
    if _is_tall(b.shape) and is_data(a) and rows >= 8:
        return transpose(matrix_product(contiguous(transpose(b)), transpose(a)))
    return matrix_product(a, b)


def _product(a: Node, b: Node) -> Node:
    rows, inner = a.shape
    is_tall = is_data(a) and max(a.shape) >= 8 * min(a.shape) and a.size <= _MAX_TRANSPOSED
    most = _MAX_DATA_COLUMNS if is_tall else _MAX_COLUMNS
    if inner <= most:
        return _add_all([subscript(a, _ALL, k) * subscript(b, k) for k in range(inner)])
    if rows <= most:
        return stack([sum_of(subscript(a, k) * b) for k in range(rows)])
    # The vector loop runs along the longer axis, where the layout is ours to choose.
    is_free = is_data(a) and a.size <= _MAX_TRANSPOSED and rows != inner
    if rows > inner if is_free else _is_column_major(a):
        bands, rest = _bands(lines := transpose(a))
        terms = [subscript(lines, band) * subscript(b, band, None) for band in bands]
        return _add_all(
            [sum_of(_add_all(terms), [0]), *(subscript(lines, k) * subscript(b, k) for k in rest)]
        )
    bands, rest = _bands(a)
    spans = [*bands, *(slice(k, k + 1) for k in rest)]
    return concatenate([matmul_by_elements(subscript(a, span), b) for span in spans])


def _bands(matrix: Node) -> tuple[list[slice], range]:
    """Equal runs of rows, which share each load and store of the vector; and the rows that are left."""
    rows = matrix.shape[0]
    count = min(_MAX_BANDS, rows // _MIN_BAND) if is_data(matrix) else 1
    height = rows // count
    return [slice(k * height, (k + 1) * height) for k in range(count)], range(count * height, rows)
