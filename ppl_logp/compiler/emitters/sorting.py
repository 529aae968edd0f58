"""Sorting."""

import math
from collections.abc import Sequence

from ppl_logp.assembler.builder import Builder, Value, Variable
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg.panels import Array
from ppl_logp.compiler.tensor.node import FLOAT, INT
from ppl_logp.compiler.tensor.ordering import ArgSort


class ArgSortEmitter(Emitter[ArgSort]):
    """A merge sort of each row's positions."""

    def scratch(self) -> int:
        return self.op.shape[-1]

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        length = self.op.shape[-1]
        passes = (length - 1).bit_length()
        with builder.count(0, math.prod(self.op.shape), length) as start:
            values = Array(builder.offset(args[0], start, self.op.kind), self.op.kind)
            result = builder.offset(results[0], start, INT)
            # Each pass moves the positions to the other buffer, and the last must end in the result.
            first, second = (scratch, result) if passes % 2 else (result, scratch)
            with builder.count(0, length) as k:
                Array(first, INT)[k] = k
            with builder.count(0, passes) as number:
                is_even = (number & 1).eq(0)
                source = Array(builder.select(is_even, first, second), INT)
                target = Array(builder.select(is_even, second, first), INT)
                self._emit_pass(builder, values, source, target, builder.constant(1, INT) << number)

    def _emit_pass(self, builder: Builder, values: Array, source: Array, target: Array, run: Value) -> None:
        """Merge each pair of neighbouring sorted runs."""
        length, begin = self.op.shape[-1], Variable(builder, builder.constant(0, INT))
        with builder.repeat_while(lambda: begin.get() < length):
            start = begin.get()
            middle, end = (builder.intrinsic("smin", start + runs * run, length) for runs in (1, 2))
            left, right = Variable(builder, start), Variable(builder, middle)
            with builder.count(start, end) as k:
                i, j = left.get(), right.get()
                from_left, from_right = (source[builder.intrinsic("smin", at, length - 1)] for at in (i, j))
                a, b = values[from_left], values[from_right]
                precedes = (b < a) | (a.isnan() & ~b.isnan()) if self.op.kind == FLOAT else b < a
                takes_right = (j < end) & ((i >= middle) | precedes)
                target[k] = builder.select(takes_right, from_right, from_left)
                left.set(builder.select(takes_right, i, i + 1))
                right.set(builder.select(takes_right, j + 1, j))
            begin.set(end)
