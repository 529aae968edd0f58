"""Turns a graph into statements: kernels, the loops of scans, and calls."""

import math
from collections.abc import Mapping, Sequence

from ppl_logp.compiler.emitters.routines import EMITTERS
from ppl_logp.compiler.loops.body import build_kernel
from ppl_logp.compiler.loops.ir import Address, Call, Repeat, Size, Statement
from ppl_logp.compiler.loops.parallel import in_pieces
from ppl_logp.compiler.loops.recurrences import AffineScan
from ppl_logp.compiler.loops.schedule import Schedule, Task
from ppl_logp.compiler.loops.table import Place, Storage, Table
from ppl_logp.compiler.tensor.elementwise import Map
from ppl_logp.compiler.tensor.node import FLOAT, Node, Shape, postorder
from ppl_logp.compiler.tensor.reductions import IDENTITIES, Reduce
from ppl_logp.compiler.tensor.routine import PythonRoutine, Result, Routine
from ppl_logp.compiler.tensor.scan import Scan, While
from ppl_logp.compiler.tensor.shaping import Reshape
from ppl_logp.compiler.tensor.views import View, constant, is_data, row_major


def build_block(
    table: Table, inputs: Mapping[Node, Place], outputs: Sequence[tuple[Node, Place]], depth: int = 0
) -> list[Statement]:
    """Statements that put each output in its place. All places are row-major, and none overlaps another."""
    targets: dict[Node, Place] = {}
    for node, place in outputs:
        if node.size == 1 or node in targets or not node.args or isinstance(node.op, View | Reshape):
            node = Node(Map("copy"), (node,), node.shape, node.kind)
        if node.size:
            targets[node] = place
    schedule = Schedule(list(targets), inputs)
    block = _Block(Storage(table, depth, {**inputs, **targets}, schedule.row_major), schedule.order)
    for tasks, kept in schedule:
        block.add(tasks, kept)
    return block.statements


class _Block:
    def __init__(self, storage: Storage, order: Sequence[Node]):
        self.storage, self.table, self.depth = storage, storage.table, storage.depth
        self.statements: list[Statement] = []
        self.filled: set[Node] = set()
        self.results: dict[Node, dict[int, Node]] = {}
        for node in order:
            if isinstance(node.op, Result):
                self.results.setdefault(node.args[0], {})[node.op.position] = node

    def add(self, tasks: Sequence[Task], kept: set[Node]) -> None:
        node = tasks[0].node
        if isinstance(node.op, AffineScan):
            return self._affine_scan(node, node.op)
        if isinstance(node.op, Scan):
            return self.statements.extend(self._scan(node, node.op, self.depth))
        if isinstance(node.op, Routine):
            return self._call(node, node.op.giving(self.results[node]))
        for task in tasks:
            if not task.overwrites and task.node not in self.filled:
                self._fill(task.node)
        kernel = build_kernel(tasks, kept, self.storage)
        self.statements.extend([kernel] if self.depth else in_pieces(kernel, self.table))

    def _fill(self, node: Node) -> None:
        name = node.op.name if isinstance(node.op, Reduce) else "add"
        place, start = self.storage.place(node), IDENTITIES[node.kind][name]
        self.statements.append(self.table.filling(place, node.size, start, self.depth))
        self.filled.add(node)

    def _new_place(self, shape: Shape, kind: str) -> Place:
        return Place(self.table.temporary(math.prod(shape), kind), row_major(shape))

    def _result_place(self, node: Node, position: int, shape: Shape, kind: str) -> Place:
        if position not in self.results[node]:
            return self._new_place(shape, kind)
        return self.storage.place(self.results[node][position])

    def _start(self, place: Place) -> Address:
        return self.table.address(place._replace(strides=()))

    def _call(self, node: Node, routine: Routine) -> None:
        args = tuple(self._start(self.storage.place(arg)) for arg in node.args)
        results = [self._start(self._result_place(node, k, *x)) for k, x in enumerate(routine.results())]
        if isinstance(routine, PythonRoutine):
            slot = self.table.new_slot()
            self.table.callbacks[slot] = routine, [(arg.shape, arg.kind) for arg in node.args]
            self.statements.append(Call(slot, args, tuple(results)))
        else:
            self._emit(routine, args, results)

    def _emit(self, routine: Routine, args: tuple[Address, ...], results: Sequence[Address]) -> None:
        emitter = EMITTERS[type(routine)](routine)
        scratch = self._start(self._new_place((emitter.scratch(),), FLOAT))
        self.statements.append(Call(emitter, args, (*results, scratch)))

    def _affine_scan(self, node: Node, op: AffineScan) -> None:
        count, routine = len(op.states), op.recurrence
        given = dict(zip((*op.states, *op.rows, *op.fixed), node.args, strict=True))
        operands = [constant(op.steps), *(given[x] for x in (*op.states, *op.entries))]
        args = tuple(self._start(self.storage.place(x)) for x in operands)
        results = [
            self._start(self._result_place(node, k, *x)) for k, x in enumerate(routine.results(), count)
        ]
        self._emit(routine, args, results)
        as_written = tuple(self._scan(node, op, self.depth + 1))
        self.statements.append(Repeat(Size(1), False, as_written, gate=results[-1], is_rare=True))

    def _scan(self, node: Node, op: Scan, depth: int) -> list[Statement]:
        count, used, place = len(op.states), self.results[node], self.storage.place
        initial, sequences, fixed = op.split(node.args)
        stacked = [
            (value, place(used[count + k]).row(depth))
            for k, value in enumerate((*op.states, *op.outputs))
            if count + k in used
        ]
        needed = [op.states[k] for k in used if k < count] + [value for value, _ in stacked]
        live = _live_states(op, [*needed, op.gate] if op.gate else needed)
        now = {k: self._result_place(node, k, op.states[k].shape, op.states[k].kind) for k in live}
        after = {k: self._new_place(op.states[k].shape, op.states[k].kind) for k in live}

        def copy(sources: Mapping[int, Place], depth: int) -> list[Statement]:
            given = {op.states[k]: source for k, source in sources.items()}
            values = [(op.states[k] if k in sources else initial[k], now[k]) for k in live]
            return build_block(self.table, given, values, depth)

        statements = copy({k: place(initial[k]) for k in live if not is_data(initial[k])}, depth)
        inputs = {op.states[k]: now[k] for k in live}
        inputs |= {row: place(x).row(depth) for row, x in zip(op.rows, sequences, strict=True)}
        inputs |= {x: place(value) for x, value in zip(op.fixed, fixed, strict=True)}
        outputs = [(op.updates[k], after[k]) for k in live] + stacked
        body = build_block(self.table, inputs, outputs, depth + 1)
        body += copy(after, depth + 1)
        gate = None if op.gate is None else self._start(inputs[op.gate])
        if gate:
            for result in (x for k, x in used.items() if k >= count):
                statements.append(self.table.filling(place(result), result.size, 0, depth))
        loop = Repeat(self.table.size(op.steps), op.backwards, tuple(body), -1, gate, isinstance(op, While))
        return [*statements, loop]


def _live_states(op: Scan, needed: list[Node]) -> list[int]:
    """The states that the `needed` nodes of a scan's body depend on, at any distance in time."""
    seen: set[Node] = set()
    while needed:
        fresh = set(postorder(needed, seen))
        seen |= fresh
        needed = [update for state, update in zip(op.states, op.updates, strict=True) if state in fresh]
    return [k for k, state in enumerate(op.states) if state in seen]
