"""Sums, products and extremes that stay in vector registers while a loop runs."""

import math

from ppl_logp.compiler.native.builder import Builder, Variable
from ppl_logp.compiler.native.values import FLOAT, Value
from ppl_logp.compiler.tensor.arithmetic import ARITHMETIC

__all__ = ["Accumulator", "across_lanes", "combine", "identity"]

_FLOAT_IDENTITIES = {"add": -0.0, "mul": 1.0, "max": -math.inf, "min": math.inf}
_INT_IDENTITIES = {"add": 0, "mul": 1, "max": -(2**63), "min": 2**63 - 1}


def identity(builder: Builder, name: str, kind: str, lanes: int = 1) -> Value:
    return builder.constant((_FLOAT_IDENTITIES if kind == FLOAT else _INT_IDENTITIES)[name], kind, lanes)


def combine(name: str, a: Value, b: Value) -> Value:
    return ARITHMETIC[name].native(a, b)


def across_lanes(name: str, value: Value) -> Value:
    while value.lanes > 1:
        half = value.lanes // 2
        value = combine(name, *(value.builder.shuffle(value, range(k, k + half)) for k in (0, half)))
    return value


class Accumulator:
    """A compensated one sums a block plainly, and keeps the rounding errors of adding up the blocks."""

    def __init__(self, builder: Builder, name: str, kind: str, lanes: int, compensated: bool):
        self.name = name
        self._empty = identity(builder, name, kind, lanes)
        self.running = Variable(builder, self._empty)
        self._blocks = [Variable(builder, self._empty) for _ in range(2 if compensated else 0)]

    def add(self, value: Value) -> None:
        if value.lanes < self.running.lanes:
            builder = value.builder
            if value.lanes == 1:
                value = builder.pure(
                    f"insertelement {self._empty}, {value}, i32 0", value.kind, self._empty.lanes
                )
            else:
                order = [min(lane, value.lanes) for lane in range(self.running.lanes)]
                value = builder.shuffle(value, order, identity(builder, self.name, value.kind, value.lanes))
        self.running.set(combine(self.name, self.running.get(), value))

    def end_block(self) -> None:
        if self._blocks:
            total, error = self._blocks
            before, block = total.get(), self.running.get()
            after = before + block
            absorbed = after - before
            error.set(error.get() + ((before - (after - absorbed)) + (block - absorbed)))
            total.set(after)
            self.running.set(self._empty)

    def result(self) -> Value:
        value = self.running.get()
        if self._blocks:
            total, error = (variable.get() for variable in self._blocks)
            # An infinite total leaves a NaN as its error.
            value = total + (value + error.builder.select(error.isnan(), 0.0, error))
        return across_lanes(self.name, value)
