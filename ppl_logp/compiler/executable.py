"""The back half of the pipeline: from a graph of the tensor IR to code that can be called."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ppl_logp.compiler.assembler.cpu import select_cpu
from ppl_logp.compiler.loops.block import build_block
from ppl_logp.compiler.loops.expand import expand
from ppl_logp.compiler.loops.ir import ARGUMENT, Buffer, Program
from ppl_logp.compiler.loops.report import cost_of, describe
from ppl_logp.compiler.loops.table import Place, Table
from ppl_logp.compiler.loops.verify import verify_program
from ppl_logp.compiler.lowering import Check, announce
from ppl_logp.compiler.native.code import code_for
from ppl_logp.compiler.native.team import Team
from ppl_logp.compiler.native.workspace import Workspace
from ppl_logp.compiler.tensor.elementwise import select
from ppl_logp.compiler.tensor.interpret import verify_graph
from ppl_logp.compiler.tensor.log_sums import multiply_out_logs
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, INT, Node
from ppl_logp.compiler.tensor.reciprocals import share_reciprocals
from ppl_logp.compiler.tensor.views import constant, row_major
from ppl_logp.compiler.verifying import is_verifying

__all__ = ["Executable", "SecondTry", "native_argument", "pointed_to"]


def pointed_to(table: Table, node: Node) -> Place:
    """A place for an array whose address the caller writes into the workspace."""
    return Place(table.pointer(node.size, node.kind), row_major(node.shape))


def native_argument(table: Table, node: Node, position: int) -> Place:
    """A place for an array that is passed to the native function."""
    buffer = Buffer(ARGUMENT, position, node.kind)
    table.lengths[buffer] = node.size
    return Place(buffer, row_major(node.shape))


class SecondTry(NamedTuple):
    """Other code, which takes over the calls that set a flag. It is compiled when the first one does."""

    when: Node
    code: Callable[[], Executable]


class Executable:
    """Code that fills the outputs' places and returns `result`, with its data bound."""

    def __init__(
        self,
        table: Table,
        inputs: Mapping[Node, Place],
        outputs: Sequence[tuple[Node, Place]],
        checks: Sequence[Check],
        result: Node | None = None,
        second_try: SecondTry | None = None,
    ):
        status = constant(0)
        for number, check in reversed(list(enumerate(checks, 1))):
            status = select(check.passed, status, number)
        result_buffer = table.temporary(1, FLOAT) if result else None
        status_buffer = table.temporary(1, INT) if checks else None
        scalars = [(result, result_buffer), (status, status_buffer)]
        self._second_try, retry = second_try.code if second_try else None, None
        if second_try:
            retry = table.temporary(1, BOOL), table.new_second_try()
            scalars.append((second_try.when, retry[0]))
        targets = [*((node, Place(buffer, ())) for node, buffer in scalars if node and buffer), *outputs]

        nodes = expand([node for node, _ in targets])
        nodes = multiply_out_logs(share_reciprocals(nodes)) if result else nodes
        body = build_block(
            table, inputs, [(node, place) for node, (_, place) in zip(nodes, targets, strict=True)]
        )
        self._arena_bytes = table.finish(body)
        self.program = Program(tuple(body), result_buffer, status_buffer, len(table.words), retry)
        if is_verifying():
            verify_graph(nodes, "expansion")
            verify_program(self.program, table)
        announce(notice for routine, _ in table.callbacks.values() for notice in routine.notices())
        self.table, self.cpu = table, select_cpu()
        self.code = code_for(self.program, self.cpu)
        self.errors: list[Callable[[], Exception]] = [check.error for check in checks]
        self.can_fail = bool(checks or table.callbacks)

    @functools.cached_property
    def cost(self) -> float:
        return cost_of(self.program.body, self.table)

    def new_workspace(self, threads: int = 1) -> Workspace:
        team = None if self.table.team is None else Team(self.cpu, threads)
        workspace = Workspace(self.code, self.table, self._arena_bytes, self.errors, team)
        if other := self._second_try:
            workspace.prepare_second_try(lambda: other().new_workspace(threads))
        return workspace

    def describe(self) -> list[str]:
        head = f"Native code for {self.cpu.name}, about {self.cost:,.0f} cycles a call:"
        return [head, *describe(self.program.body, self.table, self.cpu.lanes)]
