"""The table of emitters: what each kind of node is on JAX's arrays.

An emitter is `emit(scope, node)`. It notes the data that it needs, and gives the function that is traced.
That takes the values of the node's arguments, or of those that the emitter lists in `scope.reads`.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ppl_logp.compiler.linalg import cholesky, circuit, convolution, general, packed, spectral, triangular
from ppl_logp.compiler.ode.integration import Integration, IntegrationPullback
from ppl_logp.compiler.pipeline import compile_arrays
from ppl_logp.compiler.tensor.arithmetic import rounding_error
from ppl_logp.compiler.tensor.elementwise import Map, definition
from ppl_logp.compiler.tensor.gradient import CustomDerivative
from ppl_logp.compiler.tensor.indexing import Scatter, Take
from ppl_logp.compiler.tensor.node import DTYPES, Input, Node, Op, placeholder
from ppl_logp.compiler.tensor.ordering import ArgSort
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import Reduce, Total
from ppl_logp.compiler.tensor.routine import PythonRoutine, Result, call
from ppl_logp.compiler.tensor.scan import Scan, While
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape
from ppl_logp.compiler.tensor.views import Const, View, data_of, is_data, transpose
from ppl_logp.compiler.xla import circuits, linalg, views
from ppl_logp.compiler.xla.callbacks import call_host
from ppl_logp.compiler.xla.data import Data, memory_order
from ppl_logp.compiler.xla.functions import calls_host, function_emitter

Traced = Callable[..., Any]
Emitter = Callable[["Scope", Any], Traced]

IDLE = -1
"""The lane of work whose result is thrown away. No code of the user's runs for it."""
_REDUCTIONS: dict[str, Traced] = {"add": jnp.sum, "mul": jnp.prod, "max": jnp.max, "min": jnp.min}


class Unsolved(Exception):
    """A differential equation could not be solved. That rejects the point, and never reaches the caller."""


class Scope:
    """What the emitters of one program share."""

    def __init__(self, data: Data, width: int = 1) -> None:
        self.data, self.width, self._emitted = data, width, dict[Node, Traced]()
        self.reads: dict[Node, Sequence[Node]] = {}
        #: A circuit and its derivative share them.
        self.waves = functools.cache(lambda table, op: circuits.waves_of(table.op.array, op, data.keep))
        #: While tracing, the row of the batch that is computed. While running, what was raised for each.
        self.lane: Any = None
        self.failures: dict[int, BaseException] = {}
        #: What runs on the host, and its cycles.
        self.on_host: list[tuple[str, float]] = []

    def is_for_host(self, node: Any) -> bool:
        """Of a circuit or its derivative."""
        return self.waves(node.args[0], getattr(node.op, "circuit", node.op)) is None

    def order(self, known: Iterable[Node], outputs: Sequence[Node]) -> list[Node]:
        """The nodes that are computed from the known ones for the outputs, each after those that it reads."""
        order, seen = list[Node](), set(known)
        stack = [(node, False) for node in reversed(outputs)]
        while stack:
            node, is_ready = stack.pop()
            if is_ready:
                order.append(node)
            elif node not in seen:
                seen.add(node)
                if node not in self._emitted:
                    self.reads[node] = node.args
                    self._emitted[node] = emitter_for(type(node.op))(self, node)
                stack += [(node, True), *((arg, False) for arg in reversed(self.reads[node]))]
        return order

    def function(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> Traced:
        """From the inputs' values to a list of the outputs'."""
        order = self.order(inputs, outputs)

        def traced(*arrays: Any) -> list[Any]:
            values = dict(zip(inputs, arrays, strict=True))
            for node in order:
                value = self._emitted[node](*[values[arg] for arg in self.reads[node]])
                is_array = node.kind in DTYPES
                values[node] = (
                    jnp.broadcast_to(value, node.shape).astype(DTYPES[node.kind]) if is_array else value
                )
            return [values[node] for node in outputs]

        return traced

    def where(self, flag: Any, function: Traced, *arrays: Any) -> Any:
        """In a batch, a step that one lane skips is computed all the same, and then thrown away."""
        outer, self.lane = self.lane, jnp.where(flag, self.lane, IDLE)
        try:
            return function(*arrays)
        finally:
            self.lane = outer


def emitter_for(kind: type[Op]) -> Emitter:
    for base in kind.__mro__:
        if base in EMITTERS:
            return EMITTERS[base]
    raise NotImplementedError(f"the JAX back end has no emitter for {kind.__name__}")


def _of_op(function: Traced) -> Emitter:
    """For an emitter that needs only the op and the arrays."""
    return lambda _, node: functools.partial(function, node.op)


def _unbound(scope: Scope, node: Node) -> Traced:
    raise ValueError(f"{node} is no input of the program")


def _first_argument(scope: Scope, node: Node) -> Traced:
    scope.reads[node] = node.args[:1]
    return lambda value: value


def _map(scope: Scope, node: Any) -> Traced:
    if node.op.name == "surrogate":
        return _first_argument(scope, node)
    if calls_host(name := node.op.name):
        scope.on_host.append((f"SciPy's {name} of {node.size:,} numbers", definition(name).cost * node.size))
    return function_emitter(name)


def _total(_: Total, first: Any, *others: Any) -> Any:
    running, error = first, 0.0
    for term in others:
        before, running = running, running + term
        error = error + rounding_error(before, term, running)
    return jnp.where(abs(error) < np.inf, running + error, running)


def _scatter(scope: Scope, node: Any) -> Traced:
    """Each device adds its rows to a copy of the target. Left to itself, XLA would gather them on each."""
    count = len(scope.data.devices)

    def added(values: Any, indices: Any) -> Any:
        zeros = jnp.zeros(node.shape, values.dtype)
        return zeros.at[indices].add(values, mode="promise_in_bounds", wrap_negative_indices=False)

    def in_blocks(array: Any) -> Any:
        padded = jnp.pad(array, [(0, -len(array) % count)] + [(0, 0)] * (array.ndim - 1))
        return padded.reshape(count, -1, *array.shape[1:])

    if scope.data.row_axis(node.args[1].shape) != 0:
        return added
    return lambda *arrays: jax.vmap(added)(*map(in_blocks, arrays)).sum(axis=0)


def _take(_: Take, table: Any, indices: Any) -> Any:
    return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _product(scope: Scope, node: Any) -> Traced:
    """XLA would first copy a matrix that does not lie as its product with one vector needs."""
    matrix, other = node.args
    if isinstance(matrix.op, Const):
        is_turned = memory_order(matrix.op.array) == [1, 0]
    else:
        is_turned = isinstance(matrix.op, View) and transpose(matrix) is matrix.args[0]
    if other.ndim == 1 and (is_turned or scope.width > 1):
        return lambda a, b: b @ a.T
    return jnp.matmul


def _scan(scope: Scope, node: Any) -> Traced:
    op, count = node.op, len(node.op.states)
    inputs = [*op.states, *op.rows, *op.fixed]
    body = scope.function(inputs, [*op.updates, *op.states, *op.outputs])

    def traced(*arrays: Any) -> list[Any]:
        initial, sequences, fixed = op.split(arrays)

        def step(states: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
            values = [*states, *rows, *fixed]
            if op.gate is None:
                results = body(*values)
            else:
                flag = values[inputs.index(op.gate)]
                skipped = [*states, *(jnp.zeros(x.shape, DTYPES[x.kind]) for x in (*op.states, *op.outputs))]
                results = lax.cond(flag, lambda: scope.where(flag, body, *values), lambda: skipped)
            return results[:count], results[count:]

        finals, stacked = lax.scan(step, list(initial), list(sequences), op.steps, reverse=op.backwards)
        return [*finals, *stacked]

    return traced


def _while(scope: Scope, node: Any) -> Traced:
    op, gate = node.op, node.op.states.index(node.op.gate)
    body = scope.function([*op.states, *op.fixed], op.updates)

    def traced(*arrays: Any) -> list[Any]:
        initial, _, fixed = op.split(arrays)
        return lax.while_loop(
            lambda x: x[gate], lambda x: scope.where(x[gate], body, *x, *fixed), list(initial)
        )

    return traced


def _called_back(scope: Scope, node: Any, evaluate: Callable[[list[np.ndarray]], Any], title: str) -> Traced:
    """One call serves every lane. `evaluate` gets one lane's arguments, less the data, which stay here.

    An exception cannot cross the device's program, so it waits while its lane ends on zeros.
    """
    scope.on_host.append((f"{title} {node.op.describe()}", node.op.cost()))
    scope.reads[node] = [x for x in node.args if not is_data(x)]
    results, failures = node.op.results(), scope.failures

    def run(lanes: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        found = [np.zeros(lanes.shape + shape, DTYPES[kind]) for shape, kind in results]
        for at, lane in np.ndenumerate(lanes):
            if lane != IDLE and lane not in failures:
                try:
                    for whole, own in zip(found, evaluate([x[(*at, ...)] for x in arrays]), strict=True):
                        whole[at] = own
                except BaseException as error:
                    failures[int(lane)] = error
        return found

    return lambda *arrays: call_host(run, [scope.lane, *arrays], results)


def _in_python(scope: Scope, node: Any) -> Traced:
    def evaluate(arrays: list[np.ndarray]) -> Any:
        varying = iter(arrays)  # The routine gets copies, since it may keep or change them.
        return node.op.evaluate(*(np.array(data_of(x) if is_data(x) else next(varying)) for x in node.args))

    return _called_back(scope, node, evaluate, "fallback to Python:")


def _in_native_code(scope: Scope, node: Any) -> Traced:
    args = [x if is_data(x) else placeholder(x.shape, x.kind) for x in node.args]
    native = compile_arrays([x for x in args if not is_data(x)], call(node.op, *args, fold=False), ())

    def evaluate(arrays: list[np.ndarray]) -> Any:
        before, results = native.failed_solves, native(arrays)
        if native.failed_solves > before:
            raise Unsolved
        return results

    return _called_back(scope, node, evaluate, "native code:")


def _eigen(scope: Scope, node: Any) -> Traced:
    """Where the vectors' signs matter they must be those that the draws are recorded with."""
    if not node.op.any_signs:
        return _in_native_code(scope, node)
    return lambda columns: linalg.symmetric_eigen(columns, node.op.lower)


def _pack(scope: Scope, node: Any) -> Traced:
    places = scope.data.keep(linalg.places_above(node.op.n))
    return lambda matrix: [_take(Take(), matrix.ravel(), places()), jnp.diagonal(matrix)]


def _circuit(scope: Scope, node: Any) -> Traced:
    op = getattr(node.op, "circuit", node.op)
    if (waves := scope.waves(node.args[0], op)) is None:
        return _in_native_code(scope, node)
    scope.reads[node] = node.args[1:]
    return functools.partial(circuits.run if op is node.op else circuits.run_backward, waves, op)


EMITTERS: dict[type[Op], Emitter] = {
    Input: _unbound,
    Const: lambda scope, node: scope.data.keep(node.op.array, has_rows=True),
    Map: _map,
    View: _of_op(lambda op, x: views.view(x, op.shape, op.index)),
    Reshape: _of_op(lambda op, x: x.reshape(op.shape)),
    Assemble: _of_op(lambda op, *pieces: views.assemble(op.shape, pieces, op.places)),
    Take: _of_op(_take),
    Scatter: _scatter,
    Reduce: _of_op(lambda op, x: _REDUCTIONS[op.name](x, op.axes, keepdims=True)),
    Total: _of_op(_total),
    MatMul: _product,
    CustomDerivative: _first_argument,
    Result: _of_op(lambda op, results: results[op.position]),
    Scan: _scan,
    While: _while,
    PythonRoutine: _in_python,
    ArgSort: _of_op(lambda _, x: [jnp.argsort(x, stable=True)]),
    cholesky.Cholesky: _of_op(lambda _, x: [linalg.cholesky(x)]),
    cholesky.CholeskyPullback: _of_op(lambda _, upper, share: [linalg.cholesky_pullback(upper, share)]),
    circuit.Circuit: _circuit,
    circuit.CircuitPullback: _circuit,
    convolution.CrossCorrelation: _of_op(lambda _, signal, kernel: [linalg.correlate(signal, kernel)]),
    general.LU: _of_op(lambda _, columns: linalg.lu(columns)),
    Integration: _in_native_code,
    IntegrationPullback: _in_native_code,
    packed.Pack: _pack,
    packed.Unpack: _of_op(lambda _, above, diagonal: [linalg.unpack(above, diagonal)]),
    spectral.MatrixExponential: _of_op(lambda _, x: [linalg.exponential(x)]),
    spectral.SymmetricEigen: _eigen,
    triangular.TriangularSolve: _of_op(
        lambda op, matrix, right: [linalg.solve_triangular(matrix, right, op.lower, op.unit, op.transposed)]
    ),
}
