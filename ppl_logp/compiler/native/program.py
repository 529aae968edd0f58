"""Writes a loop program as an LLVM module."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ppl_logp.compiler.assembler.builder import Builder, Module, Variable
from ppl_logp.compiler.assembler.cpu import Cpu
from ppl_logp.compiler.assembler.values import BOOL, FLOAT, INT, POINTER, Value
from ppl_logp.compiler.loops.ir import (
    LOCAL,
    STATUS_SLOT,
    Buffer,
    Call,
    Callback,
    Compute,
    Kernel,
    Program,
    Repeat,
    Statement,
    addresses,
    walk,
)
from ppl_logp.compiler.native.frame import Frame
from ppl_logp.compiler.native.kernel import KernelWriter
from ppl_logp.compiler.tensor.arithmetic import ARITHMETIC
from ppl_logp.compiler.tensor.routine import NativeRoutine

__all__ = ["ENTRY", "Source", "write_program"]

ENTRY = "entry"

_MAX_FUNCTION_WEIGHT = 600
"""Parts of LLVM take time that is quadratic in a function's length, so long programs become several."""
_LOOP_WEIGHT = 20
_MAX_INLINED_SCALARS, _MAX_INLINED_IN_LOOPS = 16, 48


class Source(NamedTuple):
    text: str
    table_length: int
    """The program's table, and after it the room for local buffers that several functions use."""


def write_program(program: Program, cpu: Cpu) -> Source:
    return _ProgramWriter(program, cpu).write()


def _weight(statements: Sequence[Statement]) -> int:
    return sum(
        len(x.instructions) + len(x.effects) + _LOOP_WEIGHT * len(x.extents) if isinstance(x, Kernel) else 5
        for x in walk(statements)
    )


def _parts(statements: Sequence[Statement]) -> Iterator[Sequence[Statement]]:
    start = weight = 0
    for position, statement in enumerate(statements):
        own = _weight([statement])
        if weight and weight + own > _MAX_FUNCTION_WEIGHT:
            yield statements[start:position]
            start, weight = position, 0
        weight += own
    yield statements[start:]


def _function_bodies(statements: Sequence[Statement]) -> Iterator[list[Statement]]:
    """The statements of each function that `_ProgramWriter` makes, without the scans around them."""
    own: list[Statement] = []
    pending = [statements]
    while pending:
        parts = list(_parts(pending.pop()))
        if len(parts) > 1:
            for part in parts:
                yield from _function_bodies(part)
            continue
        for statement in parts[0]:
            if isinstance(statement, Repeat) and statement.team >= 0:
                yield from _function_bodies(statement.body)
            elif isinstance(statement, Repeat):
                pending.append(statement.body)
            else:
                own.append(statement)
    yield own


class _ProgramWriter:
    def __init__(self, program: Program, cpu: Cpu):
        self.program, self.module = program, Module(cpu)
        self.routines: dict[NativeRoutine, str] = {}
        self.functions = 0
        specials = Counter(
            bool(kernel.extents)
            for kernel in walk(program.body)
            if isinstance(kernel, Kernel)
            for each in kernel.instructions
            if isinstance(each, Compute) and each.name not in ARITHMETIC
        )
        self.inline = {
            False: specials[False] <= _MAX_INLINED_SCALARS,
            True: specials[True] <= _MAX_INLINED_IN_LOOPS,
        }

        bodies = [
            dict.fromkeys(x.buffer for x, _ in addresses(body)) for body in _function_bodies(program.body)
        ]
        bodies[-1] |= dict.fromkeys(filter(None, (program.result, program.status)))
        bodies[-1] |= {program.second_try[0]: None} if program.second_try else {}
        self.shared: dict[Buffer, int] = {}
        self.table_length = program.table_length
        for buffer, users in Counter(buffer for body in bodies for buffer in body).items():
            if buffer.home == LOCAL and users > 1:
                self.shared[buffer] = self.table_length
                self.table_length += buffer.length

    def write(self) -> Source:
        program, frame = self.program, Frame(self.module, ENTRY, self.shared)
        builder = frame.builder
        self._block(frame, program.body)
        result = frame.load(frame.start(program.result), FLOAT) if program.result else builder.constant(0.0)
        if (
            program.status
            or program.second_try
            or any(isinstance(statement, Callback) for statement in walk(program.body))
        ):
            status = frame.load(frame.slot(STATUS_SLOT), INT)
            if program.status:
                status = builder.select(status.eq(0), frame.load(frame.start(program.status), INT), status)
                frame.store(frame.slot(STATUS_SLOT), status)
            result = builder.select(status.eq(0), result, math.nan)
        builder.finish(self._after_second_try(frame, result), exported=True)
        return Source(str(self.module), self.table_length)

    def _after_second_try(self, frame: Frame, result: Value) -> Value:
        if self.program.second_try is None:
            return result
        (flag, slot), builder = self.program.second_try, frame.builder
        final = Variable(builder, result)
        with builder.when(frame.load(frame.start(flag), BOOL) & ~result.isnan(), rare=True):
            function, table = (builder.load(frame.slot(slot + k), POINTER) for k in range(2))
            arguments = ", ".join(map(str, [*frame.arguments[:2], table]))
            final.set(builder.effect(f"call double {function.text}({arguments})", FLOAT))
        return final.get()

    def _block(self, frame: Frame, statements: Sequence[Statement]) -> None:
        parts = list(_parts(statements))
        if len(parts) == 1:
            for statement in statements:
                self._statement(frame, statement)
            return
        for part in parts:
            name = self._function(part, len(frame.counters))
            frame.builder.call(name, [*frame.arguments, *frame.counters], "void")

    def _function(self, statements: Sequence[Statement], depth: int) -> str:
        self.functions += 1
        frame = Frame(self.module, f"part{self.functions}", self.shared, depth)
        self._block(frame, statements)
        frame.builder.finish()
        return frame.builder.name

    def _statement(self, frame: Frame, statement: Statement) -> None:
        builder = frame.builder
        if isinstance(statement, Kernel):
            KernelWriter(frame, statement, self.inline[bool(statement.extents or frame.counters)]).write()
        elif isinstance(statement, Repeat) and statement.team >= 0:
            team, piece = frame.word(statement.team, POINTER), self._function(statement.body, 1)
            arguments = [team, f"ptr @{piece}", *frame.arguments, frame.size(statement.steps)]
            builder.write(f"call void {builder.load(team, POINTER).text}({', '.join(map(str, arguments))})")
        elif isinstance(statement, Repeat):
            steps = frame.size(statement.steps)
            with builder.count(steps - 1, -1, -1) if statement.backwards else builder.count(0, steps) as step:
                frame.counters.append(step)
                self._block(frame, statement.body)
                frame.counters.pop()
        elif isinstance(statement, Call):
            operands = (*statement.args, *statement.results, statement.scratch)
            builder.call(self._routine(statement), [frame.pointer(x) for x in operands], "void")
        else:
            operands = (*statement.args, *statement.results)
            pointers = builder.allocate(f"[{len(operands)} x ptr]")
            for position, address in enumerate(operands):
                builder.store(builder.offset(pointers, position, POINTER), frame.pointer(address))
            builder.write(f"call void {frame.word(statement.slot, POINTER).text}({pointers})")

    def _routine(self, call: Call) -> str:
        if call.routine not in self.routines:
            name = self.routines[call.routine] = f"routine{len(self.routines)}"
            count = len(call.args)
            builder = Builder(self.module, name, [(POINTER, 1)] * (count + len(call.results) + 1))
            *operands, scratch = builder.arguments
            call.routine.emit(builder, operands[:count], operands[count:], scratch)
            builder.finish()
        return self.routines[call.routine]
