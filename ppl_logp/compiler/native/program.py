"""Writes a loop program as an LLVM module."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ppl_logp.compiler.assembler.builder import POINTER, Builder, Module, Value, Variable
from ppl_logp.compiler.assembler.cpu import Cpu
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.loops.ir import (
    GUARDED_SLOT,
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
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, INT

__all__ = ["ENTRY", "Source", "write_program"]

ENTRY = "entry"

_MAX_FUNCTION_WEIGHT = 600
"""Parts of LLVM take time that is quadratic in a function's length, so long programs become several."""
_LOOP_WEIGHT = 20
"""The instructions that open and close a loop."""
_MAX_INLINED_SCALARS, _MAX_INLINED_IN_LOOPS = 16, 48
"""Past this many, special functions are called: inlining them all would cost much time to compile."""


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


@dataclass(frozen=True)
class _Function:
    """Statements that are written as a function of their own."""

    body: Sequence[_Step]


@dataclass(frozen=True)
class _Loop:
    repeat: Repeat
    body: Sequence[_Step]
    """For a loop that threads share, one function."""


_Step: TypeAlias = Kernel | Call | Callback | _Loop | _Function


def _in_functions(statements: Sequence[Statement]) -> list[_Step]:
    parts = [[_loop(x) if isinstance(x, Repeat) else x for x in part] for part in _parts(statements)]
    return [*map(_Function, parts)] if len(parts) > 1 else [*parts[0]]


def _loop(repeat: Repeat) -> _Loop:
    body = _in_functions(repeat.body)
    return _Loop(repeat, [_Function(body)] if repeat.team >= 0 else body)


def _buffers_by_function(body: Sequence[_Step], also: Sequence[Buffer] = ()) -> Iterator[dict[Buffer, None]]:
    """The buffers that a function uses itself, and those of each function under it."""
    own, steps = dict.fromkeys(also), list(body)
    for step in steps:
        if isinstance(step, _Function):
            yield from _buffers_by_function(step.body)
        elif isinstance(step, _Loop):
            steps.extend(step.body)
        else:
            own.update((address.buffer, None) for address, _ in addresses([step]))
    yield own


class _ProgramWriter:
    def __init__(self, program: Program, cpu: Cpu):
        self.program, self.module = program, Module(cpu)
        self.routines: dict[Emitter, str] = {}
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

        self.body = _in_functions(program.body)
        results = [program.result, program.status, program.deoptimize]
        used = _buffers_by_function(self.body, list(filter(None, results)))
        self.shared: dict[Buffer, int] = {}
        self.table_length = program.table_length
        for buffer, users in Counter(buffer for buffers in used for buffer in buffers).items():
            if buffer.home == LOCAL and users > 1:
                self.shared[buffer] = self.table_length
                self.table_length += buffer.length

    def write(self) -> Source:
        program, frame = self.program, Frame(self.module, ENTRY, self.shared)
        builder = frame.builder
        self._block(frame, self.body)
        result = frame.load(frame.start(program.result), FLOAT) if program.result else builder.constant(0.0)
        if (
            program.status
            or program.deoptimize
            or any(isinstance(statement, Callback) for statement in walk(program.body))
        ):
            status = frame.load(frame.slot(STATUS_SLOT), INT)
            if program.status:
                status = builder.select(status.eq(0), frame.load(frame.start(program.status), INT), status)
                frame.store(frame.slot(STATUS_SLOT), status)
            result = builder.select(status.eq(0), result, math.nan)
        if program.deoptimize:
            result = _deoptimized(frame, program.deoptimize, result)
        builder.finish(result, exported=True)
        return Source(str(self.module), self.table_length)

    def _block(self, frame: Frame, steps: Sequence[_Step]) -> None:
        builder = frame.builder
        for step in steps:
            if isinstance(step, Kernel):
                KernelWriter(frame, step, self.inline[bool(step.extents or frame.counters)]).write()
            elif isinstance(step, _Function):
                name = self._function(step, len(frame.counters))
                builder.call(name, [*frame.arguments, *frame.counters], "void")
            elif isinstance(step, _Loop):
                self._loop(frame, step)
            elif isinstance(step, Call):
                operands = (*step.args, *step.results, step.scratch)
                builder.call(self._routine(step), [frame.pointer(x) for x in operands], "void")
            else:
                _write_callback(frame, step)

    def _function(self, function: _Function, depth: int) -> str:
        self.functions += 1
        frame = Frame(self.module, f"part{self.functions}", self.shared, depth)
        self._block(frame, function.body)
        frame.builder.finish()
        return frame.builder.name

    def _loop(self, frame: Frame, loop: _Loop) -> None:
        builder, repeat = frame.builder, loop.repeat
        if repeat.team >= 0:
            [piece] = loop.body
            assert isinstance(piece, _Function)
            team = frame.word(repeat.team, POINTER)
            arguments = [team, f"ptr @{self._function(piece, 1)}", *frame.arguments, frame.size(repeat.steps)]
            builder.write(f"call void {builder.load(team, POINTER).text}({', '.join(map(str, arguments))})")
            return
        steps = frame.size(repeat.steps)
        with builder.count(steps - 1, -1, -1) if repeat.backwards else builder.count(0, steps) as counter:
            frame.counters.append(counter)
            self._block(frame, loop.body)
            frame.counters.pop()

    def _routine(self, call: Call) -> str:
        if call.routine not in self.routines:
            name = self.routines[call.routine] = f"routine{len(self.routines)}"
            count = len(call.args)
            builder = Builder(self.module, name, [(POINTER, 1)] * (count + len(call.results) + 1))
            *operands, scratch = builder.arguments
            call.routine.emit(builder, operands[:count], operands[count:], scratch)
            builder.finish()
        return self.routines[call.routine]


def _deoptimized(frame: Frame, flag: Buffer, result: Value) -> Value:
    builder, final = frame.builder, Variable(frame.builder, result)
    with builder.when(frame.load(frame.start(flag), BOOL) & ~result.isnan(), rare=True):
        function, table = (builder.load(frame.slot(GUARDED_SLOT + k), POINTER) for k in range(2))
        arguments = ", ".join(map(str, [*frame.arguments[:2], table]))
        final.set(builder.effect(f"call double {function.text}({arguments})", FLOAT))
    return final.get()


def _write_callback(frame: Frame, callback: Callback) -> None:
    builder, operands = frame.builder, (*callback.args, *callback.results)
    pointers = builder.allocate(f"[{len(operands)} x ptr]")
    for position, address in enumerate(operands):
        builder.store(builder.offset(pointers, position, POINTER), frame.pointer(address))
    builder.write(f"call void {frame.word(callback.slot, POINTER).text}({pointers})")
