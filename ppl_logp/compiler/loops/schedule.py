"""Decides which nodes share a kernel, and the order of the kernels."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ppl_logp.compiler.loops.plan import Plan, plan_for
from ppl_logp.compiler.tensor.broadcasts import large_broadcasts
from ppl_logp.compiler.tensor.cost import function_cost
from ppl_logp.compiler.tensor.elementwise import Map
from ppl_logp.compiler.tensor.indexing import Scatter, Take
from ppl_logp.compiler.tensor.node import Node, Shape, postorder
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.routine import Result, Routine
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape
from ppl_logp.compiler.tensor.views import Index, View, aligned, compose

_MAX_SCALAR_WEIGHT, _MAX_LOOP_WEIGHT = 400, 800
"""LLVM's time grows faster than the length of a block, so long kernels are cut."""
_MAX_LOOP_ROOTS = 64
"""Each result holds a register or an address throughout its loop, and spilling many is slow to compile."""
_CALL_WEIGHT = 12
"""A special function, a gather or a scatter is written as many instructions."""
_ROUTINES = (1,)
"""In place of extents: routines run after scalar work and before any loop."""


class Read(NamedTuple):
    """An argument: a node that is no view, and its element for each position of `plan`."""

    base: Node
    index: Index  # type: ignore[assignment]
    plan: Plan


@dataclass(eq=False)
class Task:
    """The work for one node, or for one piece of an `Assemble`."""

    node: Node
    plan: Plan
    reads: list[Read]
    in_registers: bool
    """Each iteration finishes its elements, so that users in the same kernel need no memory."""
    piece: int = -1
    overwrites: bool = True
    """The node's tasks write each element once, so that its memory needs no filling first."""
    whole: Sequence[Node] = ()
    """The arguments that must be complete in memory, whatever their shape."""
    number: int = 0
    waiting: int = 0
    is_root: bool = False
    is_done: bool = False
    fused: list[Task] = field(default_factory=list)
    """The producers of the reads that can come from registers."""
    fused_users: list[Task] = field(default_factory=list)
    recomputed: list[tuple[Task, Read]] = field(default_factory=list)
    """The large broadcasts that this task computes for itself, arguments first, and where it reads each."""

    @property
    def key(self) -> tuple[int, Shape]:
        """Tasks with equal keys can share a kernel. The least goes first."""
        extents = _ROUTINES if isinstance(self.node.op, Routine) else self.plan.extents
        return math.prod(extents), extents

    @property
    def weight(self) -> int:
        op = self.node.op
        is_call = function_cost(op.name) > 3 if type(op) is Map else isinstance(op, Take | Scatter)
        count = sum([len(read.plan.positions) for read in self.reads])
        return count * (_CALL_WEIGHT if is_call else 1) // 2 + 1


def _read(arg: Node, index: Index, plan: Plan) -> Read:
    if type(arg.op) is View:
        return Read(arg.args[0], compose(arg.op.index, index), plan)
    return Read(arg, index, plan)


def _lines_up(plan: Plan, index: Index, target: Plan) -> bool:
    """Whether, through `index`, each iteration of `plan` meets the same iteration of `target`."""
    if plan.extents != target.extents:
        return False
    return not plan.extents or target.follows(compose(index, plan.positions[0]))


def _tasks(node: Node) -> list[Task]:
    op, args, plan = node.op, node.args, plan_for(node.shape)
    if isinstance(op, Map):
        return [Task(node, plan, [_read(x, aligned(x.shape, node.ndim), plan) for x in args], True)]
    if isinstance(op, Take):
        return [Task(node, plan, [_read(args[1], aligned(args[1].shape), plan)], True, whole=args[:1])]
    if isinstance(op, Routine):
        return [Task(node, plan, [], False, whole=args)]
    reads = [_read(x, aligned(x.shape), plan_for(x.shape)) for x in args]
    rows = reads[0].plan
    if isinstance(op, Reduce):
        in_registers = _lines_up(rows, aligned(node.shape), plan)
        is_reduced = [axis in op.axes for axis in rows.looped]
        is_once = is_reduced == sorted(is_reduced) and not (op.logarithm and len(rows.positions) > 1)
        return [Task(node, rows, reads, in_registers, overwrites=in_registers or is_once)]
    if isinstance(op, Scatter):
        return [Task(node, rows, [reads[0], reads[1]._replace(plan=rows)], False, overwrites=False)]
    assert isinstance(op, Assemble), f"{op} has no loop"
    if all(_lines_up(read.plan, place, plan) for read, place in zip(reads, op.places, strict=True)):
        return [Task(node, plan, reads, True)]
    tiles = op.tiles()
    return [Task(node, read.plan, [read], False, piece, tiles) for piece, read in enumerate(reads)]


class Schedule:
    """List scheduling. A root is a task whose result must reach memory; others run when a root needs them.

    Of the roots that could run, those with the shortest loops go first. That leaves as much as possible
    ready for each long loop, which is how a density and its gradient come to share one pass.
    """

    def __init__(self, outputs: Sequence[Node], given: Container[Node]):
        self.order = postorder(outputs, given)
        self.row_major: set[Node] = set()
        """The nodes whose layout is not free to choose."""
        self._source: dict[Node, Node] = {}
        self._tasks: dict[Node, list[Task]] = {}
        self._waiters: dict[Node, list[Task]] = {}
        self._readers: Counter[Node] = Counter()
        self._ready: dict[tuple[int, Shape], list[Task]] = {}
        for node in self.order:
            if type(node.op) is Map:
                self._tasks[node] = _tasks(node)
                continue
            if isinstance(node.op, Reshape | Routine):
                self.row_major.update(x.args[0] if isinstance(x.op, View) else x for x in node.args)
            if isinstance(node.op, Result):
                self.row_major.add(node)
            if isinstance(node.op, View | Reshape | Result):
                self._source[node] = self._source.get(node.args[0], node.args[0])
            elif node.args or isinstance(node.op, Routine):
                self._tasks[node] = _tasks(node)
        every = [task for tasks in self._tasks.values() for task in tasks]
        whole = [*outputs, *self.row_major, *(x for task in every for x in task.whole)]
        broadcasts = large_broadcasts(self.order, {self._source.get(x, x) for x in whole})
        self._recomputed = {x: self._tasks.pop(x)[0] for x in broadcasts if x in self._tasks}
        for number, task in enumerate(every):
            task.number, task.is_root = number, not task.in_registers
            if task.node in self._tasks:
                self._link(task)
        for node in outputs:
            self._require(node)
        self._unfinished = {node: len(tasks) for node, tasks in self._tasks.items()}
        self._release([task for task in every if not task.waiting])

    def _require(self, node: Node) -> Node | None:
        """Make sure that a node reaches memory. Returns the node that puts it there, unless it is given."""
        source = self._source.get(node, node)
        if source not in self._tasks:
            return None
        self._readers[source] += 1
        self._tasks[source][0].is_root = True
        return source

    def _link(self, task: Task) -> None:
        from_memory, reads, seen = list(task.whole), list(task.reads), set()
        for read in reads:
            base, index, plan = read
            producer = self._tasks[base][0] if base in self._tasks else None
            if inner := self._recomputed.get(base):
                if read not in seen:
                    seen.add(read)
                    task.recomputed.append((inner, read))
                    reads += [Read(x.base, compose(x.index, index), plan) for x in inner.reads]
                    from_memory += inner.whole
            elif producer and producer.in_registers and _lines_up(plan, index, plan_for(base.shape)):
                task.fused.append(producer)
                producer.fused_users.append(task)
                self._readers[base] += 1
                task.waiting += 1
            else:
                from_memory.append(base)
        task.recomputed.sort(key=lambda each: each[0].number)
        for node in from_memory:
            if source := self._require(node):
                self._waiters.setdefault(source, []).append(task)
                task.waiting += 1

    def _release(self, tasks: list[Task]) -> None:
        """Note that these tasks could run now, and so could users that waited only to share their kernel."""
        while tasks:
            task = tasks.pop()
            if task.is_root:
                self._ready.setdefault(task.key, []).append(task)
            tasks.extend(_stop_waiting(task.fused_users))

    def __iter__(self) -> Iterator[tuple[list[Task], set[Node]]]:
        """The tasks of each kernel or routine, and those of their nodes that are needed afterwards."""
        while self._ready:
            key = min(self._ready)
            tasks = _with_producers(self._ready.pop(key))
            limit = 0 if key[1] == _ROUTINES else _MAX_LOOP_WEIGHT if key[1] else _MAX_SCALAR_WEIGHT
            for part in _cut(tasks, limit):
                members = set(part)
                self._readers.subtract(x.node for task in part for x in task.fused if x in members)
                yield part, {task.node for task in part if self._readers[task.node]}
            for task in tasks:
                self._unfinished[task.node] -= 1
                if not self._unfinished[task.node]:
                    self._release(list(_stop_waiting(self._waiters.get(task.node, ()))))


def _stop_waiting(tasks: Sequence[Task]) -> Iterator[Task]:
    for task in tasks:
        task.waiting -= 1
        if not task.waiting:
            yield task


def _with_producers(roots: list[Task]) -> list[Task]:
    found = []
    while roots:
        task = roots.pop()
        if not task.is_done:
            task.is_done = True
            found.append(task)
            roots.extend(task.fused)
    return sorted(found, key=lambda task: task.number)


def _cut(tasks: list[Task], limit: int) -> Iterator[list[Task]]:
    start = weight = roots = 0
    for position, task in enumerate(tasks, 1):
        weight += task.weight
        roots += task.is_root and bool(task.plan.extents)
        if weight > limit or roots == _MAX_LOOP_ROOTS or position == len(tasks):
            yield tasks[start:position]
            start, weight, roots = position, 0, 0
