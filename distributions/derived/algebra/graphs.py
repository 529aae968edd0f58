"""What can be read from a graph with draws in it: which draws reach each variable, and its shape."""

from collections.abc import Iterable, Sequence
from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Shape as ShapeOp
from pytensor.tensor.shape import Shape_i

from ppl_logp.distributions.draws import Draw
from ppl_logp.distributions.shapes import Shape, shape_of
from ppl_logp.graph.walk import op_name, ordered_nodes, substitute


class Underivable(NotImplementedError):
    """No density follows from an expression. The message names the operation."""


def draws_in(op: Op) -> frozenset[Any]:
    """The op itself if it is a draw, or the draws in its body."""
    if isinstance(op, HasInnerGraph):
        return frozenset().union(*(draws_in(node.op) for node in ordered_nodes(op.inner_outputs)))
    return frozenset([op] if isinstance(op, Draw) else [])


def body_of(op: Scan) -> tuple[list[Variable], list[Variable]]:
    """A copy of the inputs and outputs of a scan's step. The original may be frozen, and shared."""
    new = {x: x.type() for x in op.inner_inputs}
    for node in ordered_nodes(op.inner_outputs):
        copy = Apply(node.op, [new.get(x, x) for x in node.inputs], [x.type() for x in node.outputs])
        new.update(zip(node.outputs, copy.outputs, strict=True))
    return [new[x] for x in op.inner_inputs], [new.get(x, x) for x in op.inner_outputs]


def holds_draws(value: Any) -> bool:
    """Whether a tensor, or a parameter of a distribution, is computed from a `.dist()`."""
    tensors = [value] if isinstance(value, Variable) else getattr(value, "inputs", [])
    return any(draws_in(node.op) for node in ordered_nodes(tensors))


class RandomGraph:
    """Facts about expressions, each worked out once."""

    def __init__(self) -> None:
        self._sources: dict[Variable, frozenset[Any]] = {}
        self._shapes: dict[Variable, Shape] = {}

    def new_source(self, like: Variable) -> Variable:
        """A root that counts as a draw of its own."""
        root = like.type()
        self._sources[root], self._shapes[root] = frozenset([root]), self.shape(like)
        return root

    def sources(self, variable: Variable) -> frozenset[Any]:
        """The draws that a variable depends on. It is random if there are any."""
        for node in ordered_nodes([variable], self._sources):
            found = draws_in(node.op).union(*(self._sources.get(x, ()) for x in node.inputs))
            self._sources.update(dict.fromkeys(node.outputs, found))
        return self._sources.get(variable, frozenset())

    def random_nodes(self, outputs: Sequence[Variable]) -> list[Apply]:
        return [node for node in ordered_nodes(outputs) if self.sources(node.outputs[0])]

    def shape(self, variable: Variable) -> Shape:
        """Lengths that can be computed without drawing."""
        if not self.sources(variable) or None not in variable.type.shape:
            return shape_of(variable)
        for node in ordered_nodes([variable], self._shapes):
            for x in node.outputs if self.sources(node.outputs[0]) else ():
                if None in getattr(x.type, "shape", ()):
                    pairs = zip(x.type.shape, self._infer(node, x), strict=True)
                    self._shapes[x] = tuple(length if n is None else n for n, length in pairs)
        return self._shapes[variable]

    def _infer(self, node: Apply, output: Variable) -> Iterable[Any]:
        op = node.op
        if isinstance(op, Draw):
            return self.without_shape_reads(op.shape_in(node))
        if isinstance(op, Elemwise):
            columns = zip(*(self.shape(x) for x in node.inputs), strict=True)
            return [next((n for n in column if not (isinstance(n, int) and n == 1)), 1) for column in columns]
        if isinstance(op, DimShuffle):
            return [1 if axis == "x" else self.shape(node.inputs[0])[axis] for axis in op.new_order]
        if isinstance(op, Scan):
            return self._of_scan(node, output)
        blanks = [self._blank(x) for x in self.without_shape_reads(node.inputs)]
        return shape_of(op.make_node(*blanks).outputs[output.index])

    def _blank(self, x: Variable) -> Variable:
        if not self.sources(x):
            return x
        if isinstance(x.type, ps.ScalarType):
            return ps.constant(0, dtype=x.type.dtype)
        return pt.zeros(self.shape(x), x.dtype)

    def _of_scan(self, node: Apply, output: Variable) -> Shape:
        op, (inner, results) = node.op, body_of(node.op)
        buffers = [*op.outer_mitsot(node.inputs), *op.outer_sitsot(node.inputs)]
        if output.index < len(buffers):
            return self.shape(buffers[output.index])
        taps = [buffer for buffer, each in zip(buffers, op.info.tap_array, strict=True) for _ in each]
        rows = [pt.zeros(self.shape(x)[1:], x.dtype) for x in (*op.outer_seqs(node.inputs), *taps)]
        outside = dict(zip(inner, rows, strict=False))
        outside |= zip(op.inner_non_seqs(inner), op.outer_non_seqs(node.inputs), strict=True)
        (step,) = substitute([results[output.index]], outside)
        return (node.inputs[0], *self.without_shape_reads(self.shape(step)))

    def without_shape_reads(self, items: Sequence[Any]) -> list[Any]:
        """The same, where whatever reads only the shape of a draw no longer depends on it."""
        tensors, new = [x for x in items if isinstance(x, Variable)], dict[Variable, Variable]()
        for node in self.random_nodes(tensors):
            first, output = node.inputs[0], node.outputs[0]
            if not self.sources(first):
                continue
            if isinstance(node.op, ShapeOp | Shape_i):
                lengths = pt.as_tensor(self.shape(first), dtype="int64", ndim=1)
                read = lengths[node.op.i] if isinstance(node.op, Shape_i) else lengths
            elif op_name(node) == "Second":
                read = pt.second(self._blank(first), *substitute([node.inputs[1]], new))
            else:
                continue
            new[output] = output.type.filter_variable(read)
        return [substitute([x], new)[0] if new and isinstance(x, Variable) else x for x in items]
