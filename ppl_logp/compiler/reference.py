"""The judge of the compiler: a graph as it was written, run and differentiated by PyTensor's own Python code.

It shares no arithmetic, graph walk or typing rule with the code that it judges. It departs from PyTensor only
to compute in 64 bits, and where a comment names a fault.
"""

import copy
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors, toposort
from pytensor.link.vm import VMLinker
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.special import LogSoftmax, Softmax

from ppl_logp.graph.source import user_line
from ppl_logp.locks import Turns

_Step = Callable[..., Sequence[Any]]

_WIDE = {"b": "bool", "i": "int64", "u": "int64", "f": "float64", "c": "complex128"}
_NUMERIC = (pt.TensorType, ps.ScalarType)
# PyTensor's thunks keep their arguments in cells of their own, and the recursion limit is the process's.
_TURNS = Turns()


class Reference:
    """A graph as a callable: one array for each input, a list of arrays back."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self._roots = [x for x in ancestors(outputs, inputs) if x.owner is None and x not in self.inputs]
        for x in self._roots:
            if not isinstance(x, Constant | SharedVariable):
                raise ValueError(f"No value was given for the input {x}")
        self._types = {x: _wide(x) for x in (*inputs, *self._roots)}
        self._steps: dict[Apply, _Step] = {}
        for node in toposort(outputs, inputs):
            wide = _wide_node(node, [self._types[x].make_variable() for x in node.inputs])
            self._types |= {x: y.type for x, y in zip(node.outputs, wide.outputs, strict=True)}
            self._steps[node] = _step(node, wide)

    def __call__(self, *arrays: Any) -> list[Any]:
        for x, shape in zip(self.inputs, map(np.shape, arrays), strict=True):
            static = getattr(x.type, "shape", shape)
            fits = (n in (None, m) for n, m in zip(static, shape, strict=True))
            if len(static) != len(shape) or not all(fits):
                raise ValueError(f"The input {x} has shape {static}, but its value has shape {shape}")
        return [np.array(x) if isinstance(x, np.ndarray | np.generic) else x for x in self.run(*arrays)]

    def run(self, *arrays: Any) -> list[Any]:
        values = self.values(arrays)
        return [values[x] for x in self.outputs]

    def values(self, arrays: Sequence[Any], alter: Callable[..., Any] | None = None) -> dict[Variable, Any]:
        """The value of every variable. `alter(node, value)` replaces each result before it is used."""
        known = [x.data if isinstance(x, Constant) else x.get_value(borrow=True) for x in self._roots]
        given = zip([*self.inputs, *self._roots], [*arrays, *known], strict=True)
        values = {x: _typed(value, self._types[x]) for x, value in given}
        with _TURNS.lock, np.errstate(all="ignore"):
            for node, step in self._steps.items():
                try:
                    results = step(*(values[x] for x in node.inputs))
                except Exception as error:
                    error.add_note(f"While evaluating {node.op}, from {user_line(node.outputs[0])}")
                    raise
                for x, result in zip(node.outputs, results, strict=True):
                    value = _typed(result, self._types[x])
                    values.setdefault(x, alter(node, value) if alter else value)
        return values


def _wide(x: Variable) -> Any:
    is_narrow = type(x.type) in _NUMERIC and x.dtype not in _WIDE.values()
    return x.type.clone(dtype=_WIDE[np.dtype(x.dtype).kind]) if is_narrow else x.type


def _typed(value: Any, kind: Any) -> Any:
    if type(kind) not in _NUMERIC:
        return value
    array = np.asarray(value, kind.dtype)
    return array if type(kind) is pt.TensorType else array[()]


def _wide_node(node: Apply, inputs: list[Variable]) -> Apply:
    """A copy of the node, on `inputs`, with wide results."""
    # A fault: of booleans, these Ops declare a boolean where NumPy counts. So may what is computed from them.
    op = getattr(node.op, "core_op", getattr(node.op, "scalar_op", node.op))
    if isinstance(op, CumOp | ps.Sqr | ps.Pow | ps.IntDiv | ps.Mod) and node.outputs[0].dtype == "bool":
        return Apply(node.op, inputs, [node.outputs[0].type.clone(dtype="int64")()])
    outputs = node.outputs
    if any(_wide(x) != y.type for x, y in zip(node.inputs, inputs, strict=True)):
        is_stack = isinstance(op, pt.basic.MakeVector)
        remade = [pt.stack(inputs)] if is_stack else node.op.make_node(*inputs).outputs
        # The constants that gave a result its static shape are not among `inputs`.
        outputs = [
            x.type.clone(dtype=y.dtype)() if type(x.type) is pt.TensorType else y
            for x, y in zip(outputs, remade, strict=True)
        ]
    return Apply(node.op, inputs, [_wide(x).make_variable() for x in outputs])


def _thunk(op: Op, input_types: Sequence[Any], output_types: Sequence[Any]) -> _Step:
    """PyTensor's Python code for the Op, on values of these types."""
    node = Apply(op, *([kind.make_variable() for kind in each] for each in (input_types, output_types)))
    cells: dict[Variable, list[Any]] = {x: [None] for x in (*node.inputs, *node.outputs)}
    thunk = op.make_thunk(node, cells, {x: [x.owner is None] for x in cells}, [], impl="py")

    def step(*args: Any) -> list[Any]:
        try:
            for x, value in zip(node.inputs, args, strict=True):
                cells[x][0] = copy.copy(value) if op.destroy_map else value
            thunk()
            return [cells[x][0] for x in node.outputs]
        finally:
            for cell in cells.values():
                cell[0] = None

    return step


def _types(node: Apply) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    return tuple(x.type for x in node.inputs), tuple(x.type for x in node.outputs)


def _step(node: Apply, wide: Apply) -> _Step:
    op = node.op
    if isinstance(op, Elemwise):
        is_unsigned = isinstance(op.scalar_op, ps.Invert) and (dtype := node.outputs[0].dtype).startswith("u")
        return (lambda x: [~x.astype(dtype)]) if is_unsigned else _elementwise(op, *_types(wide))
    if isinstance(op, pt.basic.ARange):
        return lambda *limits: [np.arange(*limits)]
    if isinstance(op, pt.basic.AllocEmpty):
        return lambda *shape: [np.zeros(shape)]
    # PyTensor would optimise and compile the bodies of these three.
    if isinstance(op, OpFromGraph):
        body = Reference(op.inner_inputs, op.inner_outputs).run
        # A fault: PyTensor 3.0 takes the maximum of an empty array.
        return (lambda x: body(x) if x.size else [x]) if isinstance(op, Softmax | LogSoftmax) else body
    if isinstance(op, Blockwise):
        return _batched(op, wide)
    if isinstance(op, Scan):
        states = [_wide(x).make_variable() for x in op.inner_inputs]
        mode = Mode(VMLinker(use_cloop=False, c_thunks=False), optimizer=None)
        wide = Scan(states, _Body(op)(*states, return_list=True), op.info, mode).make_node(*wide.inputs)
    if isinstance(op, pt.subtensor.AdvancedIncSubtensor):
        return _increment(wide)
    if type(op).__module__.startswith(("pytensor.", "ppl_logp.")):
        return _thunk(wide.op, *_types(wide))
    own = _thunk(op, *_types(node))  # A user's Op gets the types that it declares.
    return lambda *args: own(*map(_typed, args, _types(node)[0]))


@lru_cache  # Most of a graph is a few such steps, and preparing one costs more than running it.
def _elementwise(op: Elemwise, input_types: Sequence[Any], output_types: Sequence[Any]) -> _Step:
    if isinstance(op.scalar_op, ps.Cast | ps.Second | ps.Identity):
        return lambda *args: np.broadcast_arrays(*args)[-1:]
    spec, result = getattr(op.scalar_op, "nfunc_spec", None), output_types[0]
    if spec and len(input_types) > spec[1]:  # A fault: `perform` takes at most 31 operands.
        binary = _elementwise(op, (result, result), (result,))
        return lambda *args: [reduce(lambda a, b: binary(a, b)[0], np.broadcast_arrays(*args))]
    thunk = _thunk(op, input_types, output_types)
    if spec:
        dtypes = [np.promote_types(kind.dtype, result.dtype) for kind in input_types]
        return lambda *args: thunk(*map(np.asarray, args, dtypes))
    # A fault: `impl` would get Python's floats, which raise where IEEE 754 gives an infinity.
    boxes = [np.frompyfunc(np.dtype(kind.dtype).type, 1, 1) for kind in input_types]
    return lambda *args: thunk(*(np.asarray(box(x), object) for box, x in zip(boxes, args, strict=True)))


def _batched(op: Blockwise, wide: Apply) -> _Step:
    cores = [x.type.clone(shape=x.type.shape[op.batch_ndim(wide) :]).make_variable() for x in wide.inputs]
    member = Reference(cores, op.core_op.make_node(*cores).outputs).run
    is_single, dtypes = len(wide.outputs) == 1, [x.dtype for x in wide.outputs]
    loop = np.vectorize(
        lambda *args: member(*args)[0] if is_single else tuple(member(*args)), dtypes, signature=op.signature
    )
    return lambda *args: [loop(*args)] if is_single else loop(*args)


def _increment(wide: Apply) -> _Step:
    """A fault: `np.add.at` may read past the end of values that it has to broadcast."""
    table, _, *key = wide.inputs
    part = pt.subtensor.AdvancedSubtensor(wide.op.idx_list)(table, *key)
    read, write = Reference([table, *key], [part]).run, _thunk(wide.op, *_types(wide))
    return lambda x, values, *key: write(x, np.broadcast_to(values, read(x, *key)[0].shape).copy(), *key)


class _Body(Op):
    """One step of a scan."""

    def __init__(self, scan: Scan) -> None:
        self.itypes, self.otypes = list(map(_wide, scan.inner_inputs)), list(map(_wide, scan.inner_outputs))
        self.reference = Reference(scan.inner_inputs, scan.inner_outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        for cell, value in zip(output_storage, self.reference(*inputs), strict=True):
            cell[0] = value


def reference_gradient(cost: Variable, variables: Sequence[Variable]) -> list[Variable]:
    """PyTensor's own gradient of `cost`, with zeros for the variables that it does not depend on."""
    # PyTensor 3.0 recurses along the graph, a few Python frames to a node.
    frames = 6 * sum(1 for _ in ancestors([cost]))
    with _TURNS.lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + frames)
        try:
            return list(
                pytensor.grad(cost, list(variables), disconnected_inputs="ignore", return_disconnected="zero")
            )
        finally:
            sys.setrecursionlimit(limit)
