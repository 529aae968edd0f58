"""Replays a stage of the compiler on a graph that differs from earlier ones only in data and long lengths."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph

from ppl_logp.compiler.lowering.notices import innermost
from ppl_logp.compiler.lowering.scope import is_real
from ppl_logp.compiler.ode.integration import Integration
from ppl_logp.compiler.tensor.elementwise import Map
from ppl_logp.compiler.tensor.indexing import Scatter
from ppl_logp.compiler.tensor.interpret import VerificationError, is_verifying
from ppl_logp.compiler.tensor.node import Input, Node, Op, Shape, intern, placeholder, postorder
from ppl_logp.compiler.tensor.routine import PythonRoutine
from ppl_logp.compiler.tensor.scan import Scan
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape
from ppl_logp.compiler.tensor.trace import (
    SHORT,
    Replay,
    Trace,
    UntraceableError,
    is_same,
    is_tracing,
    stand_in,
)
from ppl_logp.compiler.tensor.views import Const, Index, Step, View, owner_of, traced_data
from ppl_logp.ops.simulation import SimulatedLogp

T = TypeVar("T")

_MOST_DATA, _MOST_NODES = Const.SMALL, 2**12
"""A replay of a larger array or graph would keep much memory alive, and save little of a fit."""
_MOST_BYTES = 2**22
"""A replay outlives its model, with the data that never varied and all that was computed from those."""
_HOLD_GRAPHS = (Scan, Integration, PythonRoutine)
"""No other model has an equal one, and a key would keep its data alive."""
_PLAIN_OPS = ("pytensor.tensor.", "pytensor.scalar.", "pytensor.raise_op", "ppl_logp.ops.")
_OPAQUE_OPS = (HasInnerGraph, SimulatedLogp)
_MOST_GRAPHS, _MOST_REPLAYS = 64, 16
_PATIENCE = 3
"""A recording costs a few runs of the stage. So the first waits for so many, and so many may go unused."""


@dataclasses.dataclass
class _History:
    """Of one stage, on graphs of one structure."""

    first: list[int] = dataclasses.field(default_factory=list)
    varying: list[bool] = dataclasses.field(default_factory=list)
    replays: list[tuple[Hashable, Replay]] = dataclasses.field(default_factory=list)
    misses: int = 0
    hits: int = 0
    recordings: int = 0

    def note_miss(self, inputs: Sequence[Any]) -> bool:
        """Whether to record this run."""
        marks = [hash(x.op if type(x) is Node else x) for x in inputs]
        if not self.misses:
            self.first, self.varying = marks, [type(x) is Node and type(x.op) is Input for x in inputs]
        self.varying = [x or a != b for x, a, b in zip(self.varying, self.first, marks, strict=True)]
        self.misses += 1
        allowed = _PATIENCE + self.hits // 2 + self.misses // 32
        return self.misses >= _PATIENCE and self.recordings < allowed


@functools.lru_cache(maxsize=_MOST_GRAPHS)
def history_of(fingerprint: int, inputs: int) -> _History:
    """A graph that never returns leaves only a number behind."""
    return _History()


def replayed(
    key: Hashable, inputs: Sequence[Any], run: Callable[[], T], trace: Callable[[list[Any]], T]
) -> T:
    """`run()`, whose result follows from the key and the inputs: distinct leaves and long lengths.

    `trace` does the same on other inputs. A trace is kept only if its replay gives what `run` gave.
    """
    history = history_of(hash(key), len(inputs))
    for known, replay in history.replays:
        if (result := replay(inputs)) is not None and known == key:
            history.hits += 1
            if is_verifying() and not is_same(result, run()):
                raise VerificationError("a replay differs from its stage")
            return result
    result = run()
    if history.note_miss(inputs):
        history.recordings += 1
        recorder = Trace(inputs, history.varying)
        with contextlib.suppress(Exception, UntraceableError):
            with recorder.recording():
                replay = recorder.finish(trace(recorder.inputs))
            if _bytes_kept(replay) <= _MOST_BYTES and is_same(replay(inputs), result):
                history.replays = [(key, replay), *history.replays[: _MOST_REPLAYS - 1]]
    return result


def _bytes_kept(replay: Replay) -> int:
    nodes = postorder(x for x in replay.registers if type(x) is Node)
    parts = [*replay.registers, *(x.op.array for x in nodes if type(x.op) is Const)]
    owners = [owner_of(x) for x in parts if isinstance(x, np.ndarray)]
    return sum({id(x): memoryview(x).nbytes for x in owners}.values())


def replayed_on_ir(stage: Callable[..., T], graphs: Sequence[Sequence[Node]], *settings: Hashable) -> T:
    """`stage(*graphs, *settings)`. It must read nothing else that could change its result."""

    def run() -> T:
        return stage(*graphs, *settings)

    order = postorder(x for nodes in graphs for x in nodes)
    if (
        is_tracing()
        or len(order) > _MOST_NODES
        or any(x.size > _MOST_DATA if type(x.op) is Const else isinstance(x.op, _HOLD_GRAPHS) for x in order)
    ):
        return run()
    numbers, inputs, structure = {x: k for k, x in enumerate(order)}, dict[Any, int](), list[Hashable]()

    def numbered(length: int) -> int:
        return length if length <= SHORT else ~inputs.setdefault(length, len(inputs))

    for node in order:
        op, args = node.op, [numbers[x] for x in node.args]
        if type(op) is Map:
            structure.append((op.name, *args))
            continue
        if type(op) in (Const, Input):
            inputs[node] = len(inputs)
        structure.append((_settings(op, numbered), node.kind, tuple(map(numbered, node.shape)), *args))

    def trace(given: list[Any]) -> T:
        new = dict(zip(inputs, given, strict=True))
        for node in order:
            shape, args = tuple([new.get(n, n) for n in node.shape]), tuple([new[x] for x in node.args])
            if type(node.op) is Input:
                new[node] = stand_in(new[node], functools.partial(placeholder, shape, node.kind))
            elif type(node.op) is Const:
                new[node] = traced_data(new[node])
            else:
                op = _with_lengths(node.op, lambda n: new.get(n, n), shape, args)
                new[node] = intern(op, args, shape, node.kind)
        return stage(*([new[x] for x in nodes] for nodes in graphs), *settings)

    roots = tuple([tuple([numbers[x] for x in nodes]) for nodes in graphs])
    return replayed((stage.__code__, settings, roots, *structure), list(inputs), run, trace)


def signature_of(
    outputs: Sequence[Variable],
    order: Sequence[Apply],
    inputs: Iterable[Variable],
    shared: Mapping[Variable, Any],
) -> Hashable:
    """All that a PyTensor graph says but its names and shared values, or None if that cannot be known."""
    if not all(_is_small_data(x, value) for x, value in shared.items()):
        return None
    numbers = {x: k for k, x in enumerate(dict.fromkeys([*inputs, *shared]))}
    parts: list[Hashable] = [x.type for x in numbers]
    for node in order:
        if not (_is_plain(node.op) and _is_plain(innermost(node.op))):
            return None
        for x in node.inputs:
            if x not in numbers:
                if not (isinstance(x, Constant) and (x.data is None or _is_small_data(x, x.data))):
                    return None
                numbers[x] = len(parts)
                parts.append((x.type, np.shape(x.data), x.data is None or np.asarray(x.data).tobytes()))
        parts.append((node.op, *[numbers[x] for x in node.inputs]))
        for x in node.outputs:
            numbers.setdefault(x, len(parts))
            parts.append(x.type)
    return (*parts, tuple([numbers[x] for x in outputs])) if numbers.keys() >= set(outputs) else None


def _is_small_data(variable: Variable, value: Any) -> bool:
    """Widening a uint64 may fail, and lowering would say where."""
    return is_real(variable) and variable.type.dtype != "uint64" and np.size(value) <= _MOST_DATA


def _is_plain(op: Any) -> bool:
    """Whether the Op runs none of the user's code, and equals another only if it does the same."""
    return type(op).__module__.startswith(_PLAIN_OPS) and not isinstance(op, _OPAQUE_OPS)


def _moved(index: Index, length: Callable[[int], int]) -> Index:
    return tuple([Step(length(x.start), x.axis, x.step) if x.start > SHORT else x for x in index])


def _settings(op: Op, length: Callable[[int], int]) -> Any:
    """All that an op says beyond the shapes of its node and its arguments, with each long start numbered."""
    if type(op) is View:
        return View, _moved(op.index, length)
    if type(op) is Assemble:
        return Assemble, *[_moved(index, length) for index in op.places]
    return type(op) if type(op) in (Const, Input, Reshape, Scatter) else op


def _with_lengths(op: Op, length: Callable[[int], int], shape: Shape, args: Sequence[Node]) -> Op:
    if type(op) is View:
        return View(shape, _moved(op.index, length))
    if type(op) is Assemble:
        return Assemble(shape, tuple(_moved(x, length) for x in op.places), tuple(x.shape for x in args))
    return Reshape(shape) if type(op) is Reshape else Scatter(shape[0]) if type(op) is Scatter else op
