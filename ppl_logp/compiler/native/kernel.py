"""Writes one kernel as LLVM: each value at the outermost loop that it can, the innermost in vectors."""

import functools
from collections import Counter

from ppl_logp.assembler.builder import Value, Variable
from ppl_logp.compiler.emitters.functions import INLINE, function_emitter
from ppl_logp.compiler.loops.ir import Address, Compute, Constant, Kernel, Load, Store, operands
from ppl_logp.compiler.loops.report import iteration_cost
from ppl_logp.compiler.native.access import Access, Strip
from ppl_logp.compiler.native.accumulators import BLOCK_STEPS, Accumulator, LogAccumulator, combine
from ppl_logp.compiler.native.frame import Frame
from ppl_logp.compiler.tensor.node import FLOAT, INT

_MAX_COPIED_COST = 12.0
"""A cheap loop gets a second copy of its body for the last rows. A dear one masks every step instead."""
_CROWDED = 4
"""From this many results on, a loop spares registers: each result gets one, and data is loaded again."""


class KernelWriter:
    """With `inline` off, special functions are called, which keeps the code of a large model short."""

    def __init__(self, frame: Frame, kernel: Kernel, inline: bool):
        self.frame, self.builder, self.kernel, self.inline = frame, frame.builder, kernel, inline
        self.outside = len(frame.counters)
        self.innermost = len(kernel.extents) - 1
        self.levels: list[int] = []
        """For each instruction, the innermost loop that changes it, or -1."""
        for each in kernel.instructions:
            own = self._level(each.address) if isinstance(each, Load) else -1
            self.levels.append(max([own, *(self.levels[arg] for arg in operands(each))]))
        self.uses = Counter(arg for each in (*kernel.instructions, *kernel.effects) for arg in operands(each))
        self.values: dict[int, Value] = {}
        self.accumulators: dict[int, Accumulator] = {}
        self.lanes = self.builder.cpu.wide_lanes if kernel.is_wide else self.builder.cpu.lanes
        self.is_crowded = sum(self._level(x.address) < self.innermost for x in kernel.effects) >= _CROWDED
        if kernel.extents:
            self.rows_in_block = Variable(self.builder, self.builder.constant(0, INT))
            if kernel.extents[-1].slot < 0:
                self.lanes = min(self.lanes, _lanes_for(kernel.extents[-1].plus))

    def _level(self, address: Address) -> int:
        levels = [counter - self.outside for counter, _ in address.strides]
        return max([-1, *levels, self.levels[address.index] if address.index >= 0 else -1])

    def write(self) -> None:
        with self.builder.scope():
            self._write_level(-1)

    def _write_level(self, level: int) -> None:
        """What belongs inside loop `level`, the loops within it included."""
        self._write_instructions(level, None)
        own = {k: x for k, x in enumerate(self.kernel.effects) if self._level(x.address) == level}
        if level == self.innermost:
            for effect in own.values():
                self._write_scalar(effect, self.values[effect.value])
            return
        for k, effect in own.items():
            self.accumulators[k] = self._new_accumulator(effect, level)
        extent = self.frame.size(self.kernel.extents[level + 1])
        if level + 1 == self.innermost:
            self._write_vector_loop(extent)
        else:
            with self.builder.count(0, extent) as counter:
                self.frame.counters.append(counter)
                self._write_level(level + 1)
                self.frame.counters.pop()
        for k, effect in own.items():
            self._write_scalar(effect, self.accumulators.pop(k).result())

    def _new_accumulator(self, effect: Store, level: int) -> Accumulator:
        if effect.logarithm:
            return LogAccumulator(self.builder, effect.logarithm, self.lanes)
        compensated = effect.compensated and any(x.slot >= 0 for x in self.kernel.extents[level + 1 :])
        lanes = min(self.lanes, self.builder.cpu.width) if self.is_crowded else self.lanes
        return Accumulator(self.builder, effect.name, effect.address.buffer.kind, lanes, compensated)

    def _make_room(self, rows: Value) -> None:
        """Before these rows and a last strip, end the accumulators' blocks if they are long enough."""
        if blocked := [accumulator for accumulator in self.accumulators.values() if accumulator.blocks]:
            with self.builder.when(self.rows_in_block.get() >= BLOCK_STEPS * self.lanes):
                for accumulator in blocked:
                    accumulator.end_block()
                self.rows_in_block.set(0)
            self.rows_in_block.set(self.rows_in_block.get() + rows + self.lanes)

    def _write_scalar(self, effect: Store, value: Value) -> None:
        pointer = self._pointer(effect.address)
        if not effect.overwrites:
            value = combine(effect.name, self.frame.load(pointer, value.kind), value)
        self.frame.store(pointer, value)

    def _pointer(self, address: Address) -> Value:
        """The address, without what the vector loop changes."""
        pointer, index = self.frame.pointer(address), address.index
        if index < 0 or self._varies(index):
            return pointer
        return self.frame.advance(pointer, self.values[index], address.scale, address.buffer.kind)

    def _varies(self, instruction: int) -> bool:
        return self.levels[instruction] == self.innermost >= 0

    # The vector loop

    def _write_vector_loop(self, extent: Value) -> None:
        builder, lanes = self.builder, self.lanes
        self._hoist()
        if extent.number is not None:
            self._make_room(extent)
            whole, rest = divmod(int(extent.number), lanes)
            if whole > 1:
                with builder.count(0, whole * lanes, lanes) as start:
                    self._write_strip(Strip(start, lanes, lanes))
            elif whole:
                self._write_strip(Strip(builder.constant(0, INT), lanes, lanes))
            if rest:
                self._write_strip(Strip(builder.constant(whole * lanes, INT), rest, _lanes_for(rest)))
            return
        # A length that is not literal exceeds the lanes, so the last strip can step back to be whole.
        last = extent - lanes
        is_copied = lanes > 1 and iteration_cost(self.kernel) <= _MAX_COPIED_COST
        stop = extent & -lanes if is_copied else extent

        def overlapping(start: Value) -> Strip:
            begin = builder.intrinsic("smin", start, last)
            done = builder.convert("sitofp", start - begin, FLOAT)
            positions = builder.sequence([float(k) for k in range(lanes)], FLOAT)
            return Strip(begin, lanes, lanes, positions >= done)

        def steps(first: Value | int, end: Value) -> None:
            is_whole = is_copied or lanes == 1
            with builder.count(first, end, lanes) as start:
                self._write_strip(Strip(start, lanes, lanes) if is_whole else overlapping(start))

        if any(accumulator.blocks for accumulator in self.accumulators.values()):
            with builder.count(0, stop, BLOCK_STEPS * lanes) as first:
                end = builder.intrinsic("smin", first + BLOCK_STEPS * lanes, stop)
                self._make_room(end - first)
                steps(first, end)
        else:
            steps(0, stop)
        if is_copied:
            with builder.when(stop < extent):
                self._write_strip(overlapping(stop))

    def _hoist(self) -> None:
        """Write addresses and broadcasts before the loop. The builder finds them again inside it."""
        inside = [each for k, each in enumerate(self.kernel.instructions) if self._varies(k)]
        for each in (*inside, *self.kernel.effects):
            if isinstance(each, Compute):
                for arg in each.args:
                    if not self._varies(arg):
                        self.builder.coerce(self.values[arg], each.kind, self.lanes)
            elif not isinstance(each, Constant):
                self._pointer(each.address)

    def _write_strip(self, strip: Strip) -> None:
        self._write_instructions(self.innermost, strip)
        for k, effect in enumerate(self.kernel.effects):
            if k in self.accumulators:
                self._add_to(self.accumulators[k], effect.value, strip)
                continue
            value = self.builder.coerce(self.values[effect.value], FLOAT, strip.lanes)
            access = self._access(effect.address, strip)
            if effect.overwrites:
                access.store(value)
            else:
                access.accumulate(effect.name, value)

    def _add_to(self, accumulator: Accumulator, instruction: int, strip: Strip) -> None:
        value = self.builder.coerce(self.values[instruction], FLOAT, strip.lanes)
        can_fuse = strip.count == self.lanes and accumulator.name == "add"
        if isinstance(accumulator, LogAccumulator):
            accumulator.add_logarithm(value, strip.fresh)
        elif can_fuse and self._factors(instruction, self.innermost):
            args = operands(self.kernel.instructions[instruction])
            accumulator.add_product(self._factor(args[0], strip), self._factor(args[-1], strip), strip.fresh)
        else:
            accumulator.add(strip.masked(accumulator.name, value))

    def _factor(self, instruction: int, strip: Strip) -> Value:
        """A column of a predictor is needed again for its gradient. Keeping it would mean spilling it."""
        each = self.kernel.instructions[instruction]
        may_spill = self.is_crowded and self._varies(instruction) and self.uses[instruction] == 2
        if (
            may_spill
            and isinstance(each, Load)
            and (access := self._access(each.address, strip)).is_contiguous
        ):
            return self.builder.load(access.first, FLOAT, strip.lanes, again=True)
        return self.builder.coerce(self.values[instruction], FLOAT, strip.lanes)

    def _access(self, address: Address, strip: Strip) -> Access:
        varies = address.index >= 0 and self._varies(address.index)
        index = functools.partial(self._index_lane, address.index, strip) if varies else None
        return Access(self.frame, address, self._pointer(address), strip, index)

    def _index_lane(self, index: int, strip: Strip, lane: int) -> Value:
        source = self.kernel.instructions[index]
        if isinstance(source, Load) and source.address.index < 0:
            # Loading an index by itself is cheaper than taking it out of a vector.
            pointer = self._access(source.address, strip).lane(lane)
            return self.builder.pure(f"load i64, {pointer}, align 8", INT)
        return self.builder.lane(self.values[index], lane)

    # Instructions

    def _write_instructions(self, level: int, strip: Strip | None) -> None:
        for k, each in enumerate(self.kernel.instructions):
            if self.levels[k] != level:
                continue
            if isinstance(each, Constant):
                self.values[k] = self.frame.constant(each)
            elif isinstance(each, Compute):
                self.values[k] = self._compute(each, level)
            elif strip is None:
                self.values[k] = self.frame.load(self._pointer(each.address), each.kind)
            else:
                self.values[k] = self._access(each.address, strip).load()

    def _factors(self, instruction: int, level: int) -> tuple[Value, Value] | None:
        """The factors of a product that only one addition uses, and that can be fused with it."""
        each = self.kernel.instructions[instruction]
        is_product = isinstance(each, Compute) and each.name in ("mul", "square") and each.kind == FLOAT
        if is_product and self.uses[instruction] == 1 and self.levels[instruction] == level:
            args = operands(each)
            return self.values[args[0]], self.values[args[-1]]
        return None

    def _compute(self, instruction: Compute, level: int) -> Value:
        name, builder = instruction.name, self.builder
        lanes = max(self.values[arg].lanes for arg in instruction.args)
        args = [builder.coerce(self.values[arg], FLOAT, lanes) for arg in instruction.args]
        if name in ("add", "sub") and builder.cpu.has_fma and not instruction.is_repeated:
            left, right = (self._factors(arg, level) for arg in instruction.args)
            # A difference of two products stays unfused, so that equal products cancel exactly.
            if right and name == "add":
                return builder.fma(*right, args[0])
            if right and not left:
                return builder.fma(-right[0], right[1], args[0])
            if left and not right:
                return builder.fma(*left, args[1] if name == "add" else -args[1])
        if self.inline or name not in INLINE:
            return builder.coerce(function_emitter(name)(*args), instruction.kind, lanes)
        return builder.outline(name, function_emitter(name), *args)


def _lanes_for(count: int) -> int:
    return 1 << (count - 1).bit_length()
