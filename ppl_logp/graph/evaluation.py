"""Running PyTensor graphs node by node in NumPy: for checks, for work on data alone, and for fallbacks."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.scan.op import Scan
from pytensor.tensor.basic import AllocEmpty, ARange
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor
from pytensor.tensor.type import TensorType
from pytensor.tensor.utils import import_func_from_string

from ppl_logp.graph.dtypes import wide_array, wide_dtype, with_numpy_types
from ppl_logp.graph.source import user_line
from ppl_logp.graph.walk import among, data_of, ordered_nodes
from ppl_logp.ops.special.arrays import on_arrays

Kernel = Callable[..., Sequence[Any]]
Shape = tuple[int, ...]

LIBRARIES = ("pytensor.", "ppl_logp.")
_NUMERIC = (TensorType, ps.ScalarType)


class Evaluator:
    """A graph as a reusable callable: one array for each input, a list of arrays back.

    Shared variables are read at each call. An input may be any variable, not only a root.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        given = set(inputs)
        self.inputs, self.outputs = list(inputs), with_numpy_types(outputs, given)
        nodes = ordered_nodes(self.outputs, given)
        last_reader: dict[Variable, Apply | None] = {x: node for node in nodes for x in node.inputs}
        last_reader.update(dict.fromkeys(self.outputs))
        roots = [x for x in last_reader if x.owner is None and x not in given]
        if missing := [x for x in roots if not isinstance(x, Constant | SharedVariable)]:
            raise ValueError(f"No value was given for the input {missing[0]}")
        self._constants = {x: _root_value(x) for x in roots if isinstance(x, Constant)}
        self._shared = [x for x in roots if isinstance(x, SharedVariable)]
        self._steps = [
            (node, node_kernel(node), {x for x in node.inputs if last_reader[x] is node}) for node in nodes
        ]

    def __call__(self, *arrays: Any) -> list[Any]:
        checked = [_checked(array, x) for array, x in zip(arrays, self.inputs, strict=True)]
        with np.errstate(all="ignore"):
            results = self.run(*checked)
        # A result may be a view of an input or of a constant, which the caller must not get to change.
        return [np.array(x) if isinstance(x, np.ndarray | np.generic) else x for x in results]

    def run(self, *arrays: Any) -> list[Any]:
        """Evaluate on arrays that already have the right types, without copying the results."""
        values = dict(self._constants)
        values.update((x, _root_value(x)) for x in self._shared)
        values.update(zip(self.inputs, arrays, strict=True))
        for node, kernel, finished in self._steps:
            try:
                results = kernel(*[values[x] for x in node.inputs])
            except Exception as error:
                line = user_line(node.outputs[0])
                error.add_note(f"While evaluating {node.op}" + (f", from {line}" if line else ""))
                raise
            for x, result in zip(node.outputs, results, strict=True):
                values.setdefault(x, _widened(result, x))
            for x in finished:
                del values[x]
        return [values[x] for x in self.outputs]


def evaluate(outputs: Sequence[Variable], givens: Mapping[Variable, Any] | None = None) -> list[Any]:
    """The values of `outputs`, where each variable in `givens` has the value given there."""
    givens = givens or {}
    return Evaluator(list(givens), outputs)(*givens.values())


def evaluate_at(outputs: Sequence[Variable], values: Mapping[Variable, Any]) -> list[np.ndarray]:
    """Evaluate once, uncompiled. `values` may hold variables that `outputs` do not need."""
    return evaluate(outputs, {x: values[x] for x in among(outputs, values)})


def is_from_a_library(op: Any) -> bool:
    """Whether the Op is PyTensor's or ours, so that its class's name says what it does."""
    return type(op).__module__.startswith(LIBRARIES)


def node_kernel(node: Apply) -> Kernel:
    """A function from the values of a node's inputs to the sequence of its outputs' values."""
    op = node.op
    if isinstance(op, Elemwise):
        return _elemwise_kernel(node)
    if isinstance(op, Blockwise):
        return _blockwise_kernel(node)
    if isinstance(op, Scan):
        return _scan_kernel(node)
    if isinstance(op, OpFromGraph):
        run = Evaluator(op.inner_inputs, op.inner_outputs).run
        # PyTensor 3.0 takes the maximum of an empty array.
        return (lambda x: run(x) if x.size else [x]) if isinstance(op, Softmax | LogSoftmax) else run
    if isinstance(op, AdvancedIncSubtensor):
        return _increment_kernel(node)
    if isinstance(op, ARange):
        return lambda *limits: [np.arange(*(x.item() for x in limits), dtype=wide_dtype(op.dtype))]
    if isinstance(op, AllocEmpty):
        return lambda *shape: [np.zeros([int(n) for n in shape], dtype=wide_dtype(op.dtype))]
    return _perform_kernel(node)


def _widened(value: Any, variable: Variable) -> Any:
    if type(variable.type) not in _NUMERIC:
        return value
    array = np.asarray(value, wide_dtype(variable.type.dtype))
    return array if type(variable.type) is TensorType else array[()]


def _root_value(root: Variable) -> Any:
    return _widened(wide_array(data_of(root)), root) if type(root.type) in _NUMERIC else data_of(root)


def _checked(value: Any, variable: Variable) -> Any:
    if type(variable.type) is not TensorType:
        return _widened(value, variable)
    array, static = np.asarray(value), variable.type.shape
    if array.ndim != len(static) or any(n not in (None, m) for n, m in zip(static, array.shape, strict=True)):
        raise ValueError(f"The input {variable} has shape {static}, but its value has shape {array.shape}")
    wide = _widened(array, variable)
    if wide.dtype.kind in "bi" and wide is not array and not np.array_equal(wide, array):
        raise TypeError(f"The input {variable} holds {variable.type.dtype}, which cannot hold its value")
    return wide


def _stand_in(variable: Variable, is_wide: bool) -> Variable:
    kind = variable.type
    if is_wide and type(kind) in _NUMERIC:
        kind = kind.clone(dtype=wide_dtype(kind.dtype))
    return kind.make_variable()


def _perform_kernel(node: Apply) -> Kernel:
    """Library Ops take their results' types from the node. A user's Op gets the types that it declares."""
    op, is_wide = node.op, is_from_a_library(node.op)
    node = Apply(op, *([_stand_in(x, is_wide) for x in each] for each in (node.inputs, node.outputs)))
    # The Python code of some Ops, such as `ifelse`, is in their thunk.
    needs_thunk = type(op).make_thunk is not Op.make_thunk and (
        type(op).perform.__module__ == Op.__module__ or "make_thunk" in vars(type(op))
    )
    op.prepare_node(node, None, None, "py")

    def argument(value: Any, variable: Variable) -> Any:
        if type(variable.type) not in _NUMERIC:
            return value
        # An Op may write into its input, and a user's compiled code may refuse one that is read-only.
        return value.astype(variable.type.dtype, copy=bool(op.destroy_map) or not value.flags.writeable)

    def kernel(*inputs: Any) -> list[Any]:
        args = list(inputs if is_wide and not op.destroy_map else map(argument, inputs, node.inputs))
        results: list[list[Any]] = [[None] for _ in node.outputs]
        if needs_thunk:
            cells = dict(zip((*node.inputs, *node.outputs), (*([x] for x in args), *results), strict=True))
            op.make_thunk(node, cells, {x: [x.owner is None] for x in cells}, [], impl="py")()
        else:
            op.perform(node, args, results)
        return [cell[0] for cell in results]

    return kernel


def _increment_kernel(node: Apply) -> Kernel:
    """`np.add.at` may read past the end of values that it has to broadcast, so they are broadcast first."""
    table, _, *indices = node.inputs
    read = _perform_kernel(AdvancedSubtensor(node.op.idx_list).make_node(table, *indices))
    write = _perform_kernel(node)

    def kernel(x: np.ndarray, values: np.ndarray, *key: Any) -> Sequence[Any]:
        if values.ndim < len(shape := np.shape(read(x, *key)[0])):
            values = np.broadcast_to(values, shape).copy()
        return write(x, values, *key)

    return kernel


def _broadcast_shape(node: Apply, inputs: Sequence[np.ndarray], ndim: int) -> Shape:
    """The common shape of the first `ndim` axes. Only an axis declared to have length 1 may stretch."""
    shape = np.broadcast_shapes(*{x.shape[:ndim] for x in inputs})
    for x, variable in zip(inputs, node.inputs, strict=True):
        if x.shape[:ndim] != shape and any(
            n != m and static != 1 for n, m, static in zip(x.shape, shape, variable.type.shape, strict=False)
        ):
            raise ValueError(f"{variable} has shape {x.shape} and is not declared to broadcast to {shape}")
    return shape


def _elemwise_kernel(node: Apply) -> Kernel:
    scalar_op, ndim = node.op.scalar_op, node.outputs[0].type.ndim
    if type(scalar_op) in (ps.Softplus, ps.Log1mexp):  # PyTensor names no NumPy function for these.
        return lambda x: [on_arrays.apply(type(scalar_op).__name__.lower(), x)]
    dtypes = [wide_dtype(x.type.dtype) for x in node.outputs]
    spec: Any = getattr(node.op, "nfunc_spec", None) or getattr(scalar_op, "nfunc_spec", None)
    function = import_func_from_string(spec[0]) if spec else None
    folds = isinstance(scalar_op, ps.Add | ps.Mul | ps.Maximum | ps.Minimum | ps.AND | ps.OR | ps.XOR)

    def kernel(*inputs: np.ndarray) -> Sequence[Any]:
        shape = _broadcast_shape(node, inputs, ndim) if ndim and len(inputs) > 1 else inputs[0].shape
        if isinstance(scalar_op, ps.Cast | ps.Identity | ps.Second):
            return [np.broadcast_to(inputs[-1], shape).astype(dtypes[0])]
        if function is not None and (folds or len(inputs) == spec[1]):
            if dtypes[0] == "float64":
                inputs = tuple(x.astype("float64") if x.dtype.kind in "biu" else x for x in inputs)
            result: Any = reduce(function, inputs) if folds else function(*inputs)
            return [result] if len(dtypes) == 1 else result
        results = [np.empty(shape, dtype) for dtype in dtypes]
        stretched = [np.broadcast_to(x, shape) for x in inputs]
        for index in np.ndindex(shape):
            # NumPy scalars, not Python's, so that overflow and division by zero follow IEEE 754.
            entry = scalar_op.impl(*(x[index] for x in stretched))
            for result, value in zip(results, [entry] if len(results) == 1 else entry, strict=True):
                result[index] = value
        return results

    return kernel


def _blockwise_kernel(node: Apply) -> Kernel:
    op = node.op
    ndim = op.batch_ndim(node)
    if isinstance(op.core_op, Dot) and op.inputs_sig == [("m", "k"), ("k", "n")]:
        return lambda a, b: [np.matmul(a, b)]
    core_inputs = [x.type.clone(shape=x.type.shape[ndim:]).make_variable() for x in node.inputs]
    core = Evaluator(core_inputs, op.core_op.make_node(*core_inputs).outputs).run

    def kernel(*inputs: np.ndarray) -> Sequence[Any]:
        batch = _broadcast_shape(node, inputs, ndim)
        if 0 in batch:
            return [np.zeros(batch + shape) for shape in _core_shapes(op, core, inputs, ndim)]
        stretched = [np.broadcast_to(x, batch + x.shape[ndim:]) for x in inputs]
        parts = [core(*(x[(*index, ...)] for x in stretched)) for index in np.ndindex(batch)]
        return [np.reshape(each, batch + each[0].shape) for each in zip(*parts, strict=True)]

    return kernel


def _core_shapes(op: Blockwise, core: Kernel, inputs: Sequence[np.ndarray], ndim: int) -> list[Shape]:
    """The shapes of one member's outputs, for a batch that has no members."""
    lengths: dict[str, int] = {}
    for names, x in zip(op.inputs_sig, inputs, strict=True):
        lengths.update(zip(names, x.shape[ndim:], strict=True))
    if all(name in lengths for names in op.outputs_sig for name in names):
        return [tuple(lengths[name] for name in names) for names in op.outputs_sig]
    samples = [x[(0,) * ndim + (...,)] if x.size else np.zeros(x.shape[ndim:], x.dtype) for x in inputs]
    return [x.shape for x in core(*samples)]


def _scan_kernel(node: Apply) -> Kernel:
    op, info = node.op, node.op.info
    step = Evaluator(op.inner_inputs, op.inner_outputs).run
    reads = info.tap_array
    writes = [*info.mit_mot_out_slices, *[(0,)] * (info.n_mit_sot + info.n_sit_sot)]
    starts = [-min(taps) for taps in reads]
    bounds = np.cumsum([info.n_seqs, len(reads), info.n_untraced_sit_sot, info.n_nit_sot]).tolist()

    def kernel(steps: Any, *inputs: Any) -> Sequence[Any]:
        sequences, initial, carried, lengths, fixed = (
            inputs[a:b] for a, b in zip([0, *bounds], [*bounds, None], strict=True)
        )
        steps = int(steps)
        if steps < 0 or any(len(x) < steps for x in sequences):
            raise ValueError(
                f"A scan cannot take {steps} steps along sequences of {list(map(len, sequences))}"
            )
        traces = [x.copy() for x in initial]
        collected: list[list[np.ndarray]] = [[] for _ in lengths]
        taken = 0
        while taken < steps:
            taps = [
                trace[start + taken + tap, ...].copy()
                for trace, start, each in zip(traces, starts, reads, strict=True)
                for tap in each
            ]
            results = iter(step(*(x[taken, ...] for x in sequences), *taps, *carried, *fixed))
            for trace, start, each in zip(traces, starts, writes, strict=True):
                for tap in each:
                    trace[start + taken + tap] = next(results)
            for rows in collected:
                rows.append(next(results))
            carried = tuple(next(results) for _ in carried)
            taken += 1
            if info.as_while and next(results):
                break
        for i in range(info.n_mit_mot, len(traces)):
            traces[i][starts[i] + taken :] = 0
            traces[i] = traces[i][: len(traces[i]) - (steps - taken)]
        for rows, length, output in zip(collected, lengths, node.outputs[len(reads) :], strict=False):
            row_shape = rows[0].shape if rows else tuple(n or 0 for n in output.type.shape[1:])
            trace = np.zeros((int(length) - (steps - taken), *row_shape), wide_dtype(output.type.dtype))
            if rows:
                trace[:taken] = rows
            traces.append(trace)
        return [*traces, *carried]

    return kernel
