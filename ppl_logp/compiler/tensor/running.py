"""Running sums and products."""

import functools
import itertools

import numpy as np

from ppl_logp.compiler.tensor.elementwise import apply
from ppl_logp.compiler.tensor.node import Node, placeholder
from ppl_logp.compiler.tensor.scan import Carry, Rows, scan
from ppl_logp.compiler.tensor.shaping import stack
from ppl_logp.compiler.tensor.views import constant, data_of, full, move_axis, subscript

_MAX_WRITTEN_OUT = 12
"""A running sum this short needs no loop of its own, so the work fuses with the loop over the other axes."""


def running(name: str, x: Node, axis: int) -> Node:
    """The running "add" or "mul" along an axis. Its gradient never divides, so zeros do no harm."""
    if not x.size:
        return x
    if (array := data_of(x)) is not None:
        with np.errstate(all="ignore"):
            return constant({"add": np.cumsum, "mul": np.cumprod}[name](array, axis))
    rows, combine = move_axis(x, axis, 0), functools.partial(apply, name)
    length, *shape = rows.shape
    if length <= _MAX_WRITTEN_OUT:
        result = stack(list(itertools.accumulate((subscript(rows, k) for k in range(length)), combine)))
    else:
        before, row = (placeholder(tuple(shape), x.kind) for _ in range(2))
        start, after = full(row.shape, int(name == "mul"), x.kind), combine(before, row)
        _, [result] = scan(length, [Carry(before, start, after)], [Rows(row, rows)], [after])
    return move_axis(result, 0, axis)
