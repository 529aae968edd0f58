"""Writes the instructions of one kernel."""

import dataclasses
from collections.abc import Container, Sequence

import numpy as np

from ppl_logp.compiler.loops.ir import Address, Compute, Instruction, Kernel, Load, Store, addresses
from ppl_logp.compiler.loops.plan import plan_for
from ppl_logp.compiler.loops.report import iteration_cost
from ppl_logp.compiler.loops.schedule import Read, Task
from ppl_logp.compiler.loops.table import Place, Storage
from ppl_logp.compiler.tensor.cost import function_cost
from ppl_logp.compiler.tensor.elementwise import Map
from ppl_logp.compiler.tensor.indexing import Scatter, Take, has_long_runs
from ppl_logp.compiler.tensor.node import INT, Node
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.shaping import Assemble
from ppl_logp.compiler.tensor.views import Const, Index, Step, aligned, compose, row_major, strided

_ONE_BLOCK = 512
"""A sum of this many terms is a single block, with nothing to compensate."""
_MIN_WIDE, _MAX_WIDE_COST = 256, 50.0
"""A shorter loop would lose to the rows that its last step repeats, and a dearer one to spilled registers."""


def build_kernel(tasks: Sequence[Task], kept: Container[Node], storage: Storage) -> Kernel:
    body = _Body(tasks[0].plan.extents, storage)
    for task in tasks:
        for inner, read in task.recomputed:
            body.recompute(inner, read)
        if task.in_registers:
            body.compute(task, task.node in kept)
        else:
            body.sink(task)
    extents = tuple(map(storage.table.size, body.extents))
    kernel = Kernel(extents, tuple(body.instructions), tuple(body.effects))
    is_long = bool(extents) and body.extents[-1] >= _MIN_WIDE
    return dataclasses.replace(kernel, is_wide=True) if is_long and _waits_for_itself(kernel) else kernel


def _waits_for_itself(kernel: Kernel) -> bool:
    """Whether a step is mostly one chain of arithmetic, so that more rows in flight would fill its gaps."""
    is_indexed = any(address.index >= 0 for address, _ in addresses([kernel]))
    costs = [function_cost(x.name) for x in kernel.instructions if isinstance(x, Compute)]
    return not is_indexed and max(costs, default=0) > 1 and iteration_cost(kernel) <= _MAX_WIDE_COST


class _Body:
    def __init__(self, extents: tuple[int, ...], storage: Storage):
        self.extents, self.storage, self.table = extents, storage, storage.table
        self.instructions: dict[Instruction, int] = {}
        self.effects: list[Store] = []
        self.values: dict[tuple[Node, Index], int] = {}
        self.with_runs: set[int] = set()

    def add(self, instruction: Instruction) -> int:
        return self.instructions.setdefault(instruction, len(self.instructions))

    def address(self, place: Place, position: Index) -> Address:
        return self.table.address(place.viewed(position, len(self.extents)), self.storage.depth)

    def row_address(self, node: Node, index: int, rest: Index) -> Address:
        place = self.storage.place(node)
        scale, has_runs = self.table.size(place.strides[0]), index in self.with_runs
        return self.address(place, (Step(0), *rest))._replace(index=index, scale=scale, has_runs=has_runs)

    def read(self, read: Read, position: Index) -> int:
        key = base, position = read.base, read.index and compose(read.index, position)
        if key not in self.values:
            if isinstance(base.op, Const):
                self.values[key] = self._data(base, base.op.array, position)
            else:
                self.values[key] = self.add(Load(base.kind, self.address(self.storage.place(base), position)))
        return self.values[key]

    def _data(self, node: Node, array: np.ndarray, position: Index) -> int:
        """Data is laid out in the order in which this kernel reads it."""
        driving = {step.axis for step in position}
        if driving <= {-1}:
            return self.add(self.table.constant(array.item(*[step.start for step in position]), node.kind))
        shape = tuple([n if level in driving else 1 for level, n in enumerate(self.extents)])
        ordered = strided(array, shape, position)
        place = Place(self.table.data((node, shape, position), ordered), row_major(shape))
        value = self.add(Load(node.kind, self.address(place, aligned(shape))))
        if node.kind == INT and ordered.size == shape[-1] and has_long_runs(ordered.ravel()):
            self.with_runs.add(value)
        return value

    def combined(self, task: Task, places: Sequence[Index], name: str) -> dict[Index, int]:
        """The reads' elements, combined wherever they go to the same position of the result."""
        results: dict[Index, int] = {}
        for read, place in zip(task.reads, places, strict=True):
            for position in read.plan.positions:
                target, value = compose(place, position), self.read(read, position)
                if target in results:
                    value = self.add(Compute(task.node.kind, name, (results[target], value)))
                results[target] = value
        return results

    def compute(self, task: Task, keep: bool) -> None:
        node, op = task.node, task.node.op
        positions = plan_for(node.shape).positions
        if isinstance(op, Reduce):
            results = self.combined(task, [aligned(node.shape)], op.name)
        elif isinstance(op, Assemble):
            results = self.combined(task, op.places, "add")
        else:
            results = {position: self._element(task, position) for position in positions}
        for position in positions:
            if position not in results:
                results[position] = self.add(self.table.constant(0 if node.kind == INT else 0.0, node.kind))
            self.values[node, position] = results[position]
            if keep:
                address = self.address(self.storage.place(node), position)
                self.effects.append(Store(address, results[position]))

    def recompute(self, task: Task, read: Read) -> None:
        for position in [compose(read.index, each) for each in read.plan.positions]:
            if (task.node, position) not in self.values:
                self.values[task.node, position] = self._element(task, position, is_repeated=True)

    def _element(self, task: Task, position: Index, is_repeated: bool = False) -> int:
        node, args = task.node, tuple([self.read(read, position) for read in task.reads])
        if isinstance(node.op, Take):
            rest = position[node.args[1].ndim :]
            return self.add(Load(node.kind, self.row_address(node.args[0], args[0], rest)))
        assert isinstance(node.op, Map)
        if node.op.name in ("copy", "stop_gradient"):
            return args[0]
        return self.add(Compute(node.kind, node.op.name, args, is_repeated))

    def sink(self, task: Task) -> None:
        node, op, place = task.node, task.node.op, self.storage.place(task.node)
        if isinstance(op, Reduce):
            if op.logarithm:  # Arguments of logarithms cannot be added first.
                values = [(aligned(node.shape), self.read(task.reads[0], x)) for x in task.plan.positions]
            else:
                values = list(self.combined(task, [aligned(node.shape)], op.name).items())
            compensated = op.compensated and node.args[0].size > _ONE_BLOCK * node.size
            for target, value in values:
                where = self.address(place, target)
                self.effects.append(Store(where, value, op.name, task.overwrites, compensated, op.logarithm))
        elif isinstance(op, Assemble):
            name = "" if task.overwrites else "add"
            for target, value in self.combined(task, [op.places[task.piece]], "add").items():
                self.effects.append(Store(self.address(place, target), value, name, task.overwrites))
        else:
            assert isinstance(op, Scatter)
            for position in task.plan.positions:
                value, index = (self.read(read, position) for read in task.reads)
                address = self.row_address(node, index, position[node.args[1].ndim :])
                self.effects.append(Store(address, value, "add", overwrites=False))
