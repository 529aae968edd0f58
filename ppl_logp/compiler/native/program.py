"""Writes a loop program as an LLVM module."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from ppl_logp.assembler.builder import POINTER, Builder, Module, Value, Variable
from ppl_logp.assembler.cpu import Cpu
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.monitor import Monitor
from ppl_logp.compiler.loops import ir
from ppl_logp.compiler.loops.ir import Buffer, Call, Compute, Kernel, Program, Repeat, Statement, walk
from ppl_logp.compiler.native.frame import Frame
from ppl_logp.compiler.native.kernel import KernelWriter
from ppl_logp.compiler.tensor.arithmetic import ARITHMETIC
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, INT

ENTRY = "entry"

_MAX_FUNCTION_WEIGHT = 600
"""Parts of LLVM take time that is quadratic in a function's length, so long programs become several."""
_LOOP_WEIGHT = 20
"""The instructions that open and close a loop."""
_MAX_INLINED = {False: 16, True: 48}
"""Past this many special functions, outside loops and in them, they are called, which compiles faster."""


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


def _uses(statements: Sequence[Statement], function: object) -> Iterator[tuple[Buffer, object]]:
    """Each use of a buffer, with a token for the function into which it will be written."""
    if len(parts := list(_parts(statements))) > 1:
        yield from (use for part in parts for use in _uses(part, object()))
        return
    for statement in statements:
        if isinstance(statement, Repeat):
            yield from [(statement.gate.buffer, function)] if statement.gate else []
            yield from _uses(statement.body, object() if statement.team >= 0 else function)
        else:
            yield from ((address.buffer, function) for address, _ in ir.addresses([statement]))


class ProgramWriter:
    """`table_length` covers the table, and after it the local buffers that several functions use."""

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
        self.inline = {in_loop: specials[in_loop] <= most for in_loop, most in _MAX_INLINED.items()}

        returned = [(x, ENTRY) for x in (program.result, program.status, program.deoptimize) if x]
        uses = dict.fromkeys([*_uses(program.body, ENTRY), *returned])
        self.shared: dict[Buffer, int] = {}
        self.table_length = program.table_length
        for buffer, users in Counter(buffer for buffer, _ in uses).items():
            if buffer.home == ir.LOCAL and users > 1:
                self.shared[buffer] = self.table_length
                self.table_length += buffer.length

    def write(self) -> None:
        program, frame = self.program, Frame(self.module, ENTRY, self.shared)
        builder = frame.builder
        self._block(frame, program.body)
        result = frame.load(frame.start(program.result), FLOAT) if program.result else builder.constant(0.0)
        calls_python = any(isinstance(x, Call) and isinstance(x.routine, int) for x in walk(program.body))
        if program.is_monitored:
            # A failure rejects the point even if the density never sees its NaN.
            result = builder.select(Monitor(frame.slot(ir.MONITOR_SLOT)).end_call(), -math.inf, result)
        if program.status or program.deoptimize or calls_python or program.is_monitored:
            status = frame.load(frame.slot(ir.STATUS_SLOT), INT)
            if program.status:
                status = builder.select(status.eq(0), frame.load(frame.start(program.status), INT), status)
                frame.store(frame.slot(ir.STATUS_SLOT), status)
            result = builder.select(status.eq(0), result, math.nan)
        if program.deoptimize:
            result = _deoptimized(frame, program.deoptimize, result)
        builder.finish(result, exported=True)

    def _block(self, frame: Frame, statements: Sequence[Statement]) -> None:
        builder, parts = frame.builder, list(_parts(statements))
        if len(parts) > 1:
            for part in parts:
                name = self._function(part, len(frame.counters))
                builder.call(name, [*frame.arguments, *frame.counters], "void")
            return
        for step in statements:
            if isinstance(step, Kernel):
                KernelWriter(frame, step, self.inline[bool(step.extents or frame.counters)]).write()
            elif isinstance(step, Repeat):
                self._loop(frame, step)
            elif isinstance(step.routine, int):
                _write_callback(frame, step.routine, (*step.args, *step.results))
            else:
                name = self._routine(step.routine, len(step.args), len(step.results))
                pointers = [frame.pointer(x) for x in (*step.args, *step.results)]
                monitors = [frame.slot(ir.MONITOR_SLOT)] if step.routine.is_monitored else []
                builder.call(name, pointers + monitors, "void")

    def _function(self, body: Sequence[Statement], depth: int) -> str:
        self.functions += 1
        frame = Frame(self.module, f"part{self.functions}", self.shared, depth)
        self._block(frame, body)
        frame.builder.finish()
        return frame.builder.name

    def _loop(self, frame: Frame, repeat: Repeat) -> None:
        builder = frame.builder
        if repeat.team >= 0:
            team, piece = frame.word(repeat.team, POINTER), self._function(repeat.body, 1)
            arguments = [team, f"ptr @{piece}", *frame.arguments, frame.size(repeat.steps)]
            builder.write(f"call void {builder.load(team, POINTER).text}({', '.join(map(str, arguments))})")
            return
        if repeat.is_endless and (gate := repeat.gate):
            with builder.repeat_while(lambda: frame.load(frame.pointer(gate), BOOL)):
                frame.counters.append(builder.constant(0, INT))
                self._block(frame, repeat.body)
                frame.counters.pop()
            return
        steps = frame.size(repeat.steps)
        with builder.count(steps - 1, -1, -1) if repeat.backwards else builder.count(0, steps) as counter:
            frame.counters.append(counter)
            is_open = repeat.gate and frame.load(frame.pointer(repeat.gate), BOOL)
            with nullcontext() if is_open is None else builder.when(is_open, rare=repeat.is_rare):
                self._block(frame, repeat.body)
            frame.counters.pop()

    def _routine(self, emitter: Emitter, args: int, results: int) -> str:
        if emitter not in self.routines:
            name = self.routines[emitter] = f"routine{len(self.routines)}"
            builder = Builder(self.module, name, [(POINTER, 1)] * (args + results + emitter.is_monitored))
            *operands, scratch = builder.arguments[: args + results]
            emitter.emit(builder, operands[:args], operands[args:], scratch)
            builder.finish()
        return self.routines[emitter]


def _deoptimized(frame: Frame, flag: Buffer, result: Value) -> Value:
    builder, final = frame.builder, Variable(frame.builder, result)
    with builder.when(frame.load(frame.start(flag), BOOL) & ~result.isnan(), rare=True):
        function, table = (builder.load(frame.slot(ir.GUARDED_SLOT + k), POINTER) for k in range(2))
        arguments = ", ".join(map(str, [*frame.arguments[:2], table]))
        final.set(builder.effect(f"call double {function.text}({arguments})", FLOAT))
    return final.get()


def _write_callback(frame: Frame, slot: int, operands: Sequence[ir.Address]) -> None:
    builder = frame.builder
    pointers = builder.allocate(f"[{len(operands)} x ptr]")
    for position, address in enumerate(operands):
        builder.store(builder.offset(pointers, position, POINTER), frame.pointer(address))
    builder.write(f"call void {frame.word(slot, POINTER).text}({pointers})")
