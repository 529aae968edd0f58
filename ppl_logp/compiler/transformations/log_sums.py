"""Takes one logarithm of a product in place of a sum of many logarithms.

A logarithm qualifies if only long sums use it, and only linearly, so that no row needs its value. Each row
then adds an absolute error of one rounding, which is what its argument carried already.
"""

from collections.abc import Sequence
from typing import TypeAlias

from ppl_logp.compiler.tensor.elementwise import f, name_of, select
from ppl_logp.compiler.tensor.node import FLOAT, Node, postorder, rebuild
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.views import broadcast_to, constant, full, make
from ppl_logp.compiler.transformations.algebra import linear_arguments

LOGARITHMS = ("log", "log1p", "softplus", "logaddexp")
NEUTRAL = {"log": 1.0, "log1p": 0.0, "log1p_of_fraction": 0.0}
"""The argument at which each logarithm is zero. A fraction is known to lie in [0, 1]."""

_MIN_ROWS, _SHORT = 48, 16
"""Fewer rows do not repay the last logarithm, and so short an axis is written out, not looped over."""

_Logs: TypeAlias = dict[tuple[str, Node], Node]
"""A scalar coefficient for each logarithm and its argument."""


def multiply_out_logs(outputs: Sequence[Node]) -> list[Node]:
    order = postorder(outputs)
    needed = _needed_by_rows(order, outputs)
    if all(node in needed or name_of(node) not in LOGARITHMS for node in order):
        return list(outputs)
    logs: dict[Node, _Logs] = {}

    def without_logs(node: Node, args: tuple[Node, ...]) -> Node:
        """The node less the logarithms that it holds. Those wait in `logs` until a sum takes them up."""
        if node not in needed and name_of(node) in LOGARITHMS:
            rest, (name, argument) = _parts(name_of(node), args)
            logs[node] = {(name, broadcast_to(argument, node.shape)): constant(1.0)}
            return broadcast_to(rest, node.shape)
        rest, held = node.with_args(args), [logs.get(arg, {}) for arg in node.args]
        if isinstance(node.op, Reduce):
            for (name, rows), coefficient in held[0].items():
                total = make(Reduce("add", node.op.axes, True, name), [rows], node.shape, FLOAT)
                # The coefficient of rows that were all rejected may be NaN.
                rest += select(f.eq(total, 0), 0.0, coefficient * total)
        elif any(held):
            logs[node] = _through(name_of(node), args, held)
        return rest

    return rebuild(outputs, visit=without_logs)


def _needed_by_rows(order: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    needed = set(outputs)
    for node in reversed(order):
        is_total = isinstance(node.op, Reduce) and node.op.name == "add" and node.size == 1
        if is_total and _is_long(node.args[0]):
            continue
        linear = () if node in needed else linear_arguments(node)
        needed.update(x for k, x in enumerate(node.args) if k not in linear or x.shape != node.shape)
    return needed


def _is_long(rows: Node) -> bool:
    """Whether the rows are many, and the innermost loop over them is long whichever axis it takes."""
    lengths = [n for n in rows.shape if n > 1]
    if rows.size < _MIN_ROWS:
        return False
    loops_over_longest = max(lengths) >= 4 * _SHORT and (len(lengths) <= 2 or lengths[-1] < _SHORT // 2)
    return lengths[-1] > _SHORT or loops_over_longest


def _parts(name: str | None, args: Sequence[Node]) -> tuple[Node, tuple[str, Node]]:
    """A function as a remainder plus a logarithm."""
    if name == "softplus":
        return select(args[0] < 0, 0.0, args[0]), ("log1p_of_fraction", f.decay(args[0]))
    if name == "logaddexp":
        x, y = args
        return select(x < y, y, x), ("log1p_of_fraction", f.decay(select(f.eq(x, y), 0.0, x - y)))
    return full((), 0.0), (str(name), args[0])


def _through(name: str | None, args: Sequence[Node], held: Sequence[_Logs]) -> _Logs:
    """The logarithms in a linear function's result, given those in its arguments."""
    result: _Logs = {}
    for position, logs in enumerate(held):
        for (function, rows), coefficient in logs.items():
            if name == "select":
                condition = args[0] if position == 1 else ~args[0]
                rows = select(condition, rows, NEUTRAL[function])
            elif name in ("mul", "div"):
                coefficient = coefficient * args[1 - position] if name == "mul" else coefficient / args[1]
            elif name == "neg" or (name == "sub" and position == 1):
                coefficient = -coefficient
            result[function, rows] = result.get((function, rows), constant(0.0)) + coefficient
    return result
