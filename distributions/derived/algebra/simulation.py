"""Running a graph with draws in it, for many draws at once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType
from pytensor.tensor.shape import Shape, Shape_i

from ppl_logp.distributions.derived.algebra.graphs import RandomGraph, Underivable, body_of, draws_in
from ppl_logp.distributions.draws import Draw
from ppl_logp.graph.dtypes import wide_dtype
from ppl_logp.graph.evaluation import Evaluator, node_kernel
from ppl_logp.graph.walk import data_of, frontier, op_name, ordered_nodes

#: A value for each draw, or one for all: an array with that leading axis, or a list if it is no tensor.
Rows = Any


def inputs_of(outputs: Sequence[Variable], graph: RandomGraph) -> list[Variable]:
    """The tensors, other than constants, from which the draws and what follows them are computed."""
    found = frontier(outputs, lambda x: _is_tensor(x) and not graph.sources(x))
    return [x for x in found if _is_tensor(x) and not isinstance(x, Constant)]


def check_scan(node: Apply) -> None:
    """Refuse a scan of draws whose meaning is in doubt, or whose length is random."""
    info = node.op.info
    if info.as_while or info.n_mit_mot or info.n_untraced_sit_sot:
        raise Underivable("a scan of draws must have a fixed number of steps, and only tensors as its states")
    for draw in draws_in(node.op):
        if not draw.is_in_step:
            raise Underivable(
                f"the step of a scan uses a {draw} that was made outside it. Make it in the step for a new "
                "draw each time, or pass it in non_sequences for one draw"
            )


def _is_tensor(variable: Variable) -> bool:
    return type(variable.type) is TensorType


def _as_rows(values: Sequence[Any], variable: Variable) -> Rows:
    if not _is_tensor(variable):
        return list(values)
    dtype = wide_dtype(variable.dtype)
    return np.asarray(values[0], dtype)[None] if len(values) == 1 else np.array(values, dtype)


class Simulation:
    """Computes `outputs` from `Rows` for `inputs`, and draws what it meets on the way."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self._nodes = ordered_nodes(outputs, set(inputs))
        self._roots = {
            x: _as_rows([data_of(x)], x) if isinstance(x, Constant | SharedVariable) else [None]
            for x in frontier(outputs, set(inputs).__contains__)
            if x not in inputs
        }
        self._last_reader = {x: node for node in self._nodes for x in node.inputs if x not in outputs}
        self._kernels: dict[Any, Any] = {}

    def __call__(self, rng: np.random.Generator, arrays: Sequence[np.ndarray], count: int) -> list[Any]:
        """`count` draws of each output."""
        # A length comes once for each draw, and must be one number.
        shared = [x[:1] if x.dtype.kind == "i" and (x == x[:1]).all() else x for x in arrays]
        with np.errstate(all="ignore"):
            results = self._run(rng, shared, count)
        return [np.array(np.broadcast_to(x, (count, *x.shape[1:]))) for x in results]

    def _run(self, rng: np.random.Generator, arrays: Sequence[Rows], count: int) -> list[Rows]:
        values = self._roots | dict(zip(self.inputs, arrays, strict=True))
        drawn: dict[Draw, Rows] = {}
        for node in self._nodes:
            given: list[Rows] = [values[x] for x in node.inputs]
            if isinstance(node.op, Draw):
                if node.op not in drawn:
                    drawn[node.op] = node.op.draws(rng, given[1:], count)
                results = [drawn[node.op]]
            elif not draws_in(node.op):
                results = self._compute(node, given)
            elif isinstance(node.op, Scan):
                results = self._scan(node, rng, given, count)
            else:
                raise Underivable(f"draws cannot be made inside {op_name(node)}")
            values.update(zip(node.outputs, results, strict=True))
            for x in node.inputs:
                if self._last_reader.get(x) is node:
                    values.pop(x, None)
        return [values[x] for x in self.outputs]

    def _kernel(self, key: Any, build: Callable[[], Any]) -> Any:
        if key not in self._kernels:
            self._kernels[key] = build()
        return self._kernels[key]

    def _compute(self, node: Apply, given: list[Rows]) -> list[Rows]:
        if isinstance(node.op, Shape | Shape_i):
            given = [given[0][:1]]
        varies = tuple(len(x) != 1 for x in given)
        varying = [x for x, is_varying in zip(node.inputs, varies, strict=True) if is_varying]
        if varying and all(map(_is_tensor, [*varying, *node.outputs])):
            kernel = self._kernel((node, varies), lambda: _vectorized(node, varies))
            return kernel(
                *(x if is_varying else _row(x, 0) for x, is_varying in zip(given, varies, strict=True))
            )
        kernel = self._kernel(node, lambda: node_kernel(node))
        rows = [kernel(*(_row(x, row) for x in given)) for row in range(max(map(len, given), default=1))]
        return list(map(_as_rows, zip(*rows, strict=True), node.outputs))

    def _scan(self, node: Apply, rng: np.random.Generator, given: list[Rows], count: int) -> list[Rows]:
        op, taps = node.op, node.op.info.tap_array

        def body() -> Simulation:
            check_scan(node)
            return Simulation(*body_of(op))

        step = self._kernel(node, body)
        if np.ptp(given[0]):
            raise ValueError("the number of steps of a scan differs from one draw to the next")
        buffers = (*op.outer_mitsot(given), *op.outer_sitsot(given))
        states = [np.array(np.broadcast_to(x, (count, *x.shape[1:]))) for x in buffers]
        others: list[list[np.ndarray]] = [[] for _ in node.outputs[len(states) :]]
        for t in range(int(given[0][0])):
            past = [x[:, t + tap - min(each)] for x, each in zip(states, taps, strict=True) for tap in each]
            now = [x[:, t] for x in op.outer_seqs(given)]
            results = step._run(rng, [*now, *past, *op.outer_non_seqs(given)], count)
            for x, each, result in zip(states, taps, results, strict=False):
                x[:, t - min(each)] = result
            for rows, result in zip(others, results[len(states) :], strict=True):
                rows.append(result)
        empty = (np.zeros((1, 0, *(n or 0 for n in x.type.shape[1:]))) for x in node.outputs[len(states) :])
        return states + [np.stack(rows, 1) if rows else x for rows, x in zip(others, empty, strict=True)]


def _row(rows: Rows, row: int) -> Any:
    row = row if len(rows) > 1 else 0
    return rows[row] if isinstance(rows, list) else rows[row, ...]


def _vectorized(node: Apply, varies: Sequence[bool]) -> Callable[..., list[Any]]:
    """The node, for inputs that have an axis of draws where they vary."""
    single = [x.type() for x in node.inputs]
    pairs = list(zip(single, varies, strict=True))
    many = {x: x.type.clone(shape=(None, *x.type.shape))() for x, is_varying in pairs if is_varying}
    outputs = vectorize_graph(node.clone_with_new_inputs(single).outputs, many)
    return Evaluator([many.get(x, x) for x in single], outputs).run
