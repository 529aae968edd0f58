"""Sums, products and extremes that stay in vector registers while a loop runs."""

import functools

from ppl_logp.assembler.builder import Builder, Value, Variable
from ppl_logp.compiler.emitters.functions import function_emitter
from ppl_logp.compiler.tensor.arithmetic import rounding_error
from ppl_logp.compiler.tensor.node import FLOAT
from ppl_logp.compiler.tensor.reductions import IDENTITIES
from ppl_logp.compiler.transformations.log_sums import NEUTRAL

BLOCK_STEPS = 32
"""A block of a compensated sum ends after this many steps of the vector loop, or at most twice as many."""
_MAX_FACTOR = 2.0 ** (1000 // (2 * BLOCK_STEPS + 2))
"""No block's product of such factors overflows."""


def identity(builder: Builder, name: str, kind: str, lanes: int = 1) -> Value:
    return builder.constant(IDENTITIES[kind][name], kind, lanes)


def combine(name: str, a: Value, b: Value) -> Value:
    return function_emitter(name)(a, b)


def across_lanes(name: str, value: Value) -> Value:
    while value.lanes > 1:
        half = value.lanes // 2
        value = combine(name, *(value.builder.shuffle(value, range(k, k + half)) for k in (0, half)))
    return value


class Accumulator:
    """A compensated one sums a block plainly, and keeps the rounding errors of adding up the blocks."""

    def __init__(self, builder: Builder, name: str, kind: str, lanes: int, compensated: bool):
        self.builder, self.name = builder, name
        self._empty = identity(builder, name, kind, lanes)
        self.running = Variable(builder, self._empty)
        self.blocks = [Variable(builder, self._empty) for _ in range(2 if compensated else 0)]

    def _parts(self, value: Value) -> list[Value]:
        """A value that is at least as wide as the accumulator, in pieces of its width."""
        lanes = self.running.lanes
        if value.lanes == lanes:
            return [value]
        return [self.builder.shuffle(value, range(k, k + lanes)) for k in range(0, value.lanes, lanes)]

    def add_product(self, a: Value, b: Value, counts: Value | None) -> None:
        """`counts` flags the lanes to add, if not all."""
        for k, factors in enumerate(zip(self._parts(a), self._parts(b), strict=True)):
            before = self.running.get()
            after = self.builder.fma(*factors, before)
            self.running.set(
                self.builder.select(self._parts(counts)[k], after, before) if counts is not None else after
            )

    def add(self, value: Value) -> None:
        builder, lanes = self.builder, self.running.lanes
        if value.lanes > lanes:
            value = functools.reduce(functools.partial(combine, self.name), self._parts(value))
        elif value.lanes == 1 < lanes:
            value = builder.pure(f"insertelement {self._empty}, {value}, i32 0", value.kind, lanes)
        elif value.lanes < lanes:
            order = [min(lane, value.lanes) for lane in range(lanes)]
            value = builder.shuffle(value, order, identity(builder, self.name, value.kind, value.lanes))
        self.running.set(combine(self.name, self.running.get(), value))

    def end_block(self) -> None:
        total, error = self.blocks
        before, block = total.get(), self.running.get()
        after = before + block
        error.set(error.get() + rounding_error(before, block, after))
        total.set(after)
        self.running.set(self._empty)

    def result(self) -> Value:
        value = self.running.get()
        if self.blocks:
            total, error = (variable.get() for variable in self.blocks)
            # An infinite total leaves a NaN as its error.
            value = total + (value + self.builder.select(error.isnan(), 0.0, error))
        return across_lanes(self.name, value)


class LogAccumulator(Accumulator):
    """Sums logarithms, by multiplying a block's arguments. For `log1p` it keeps the product less one."""

    def __init__(self, builder: Builder, logarithm: str, lanes: int):
        super().__init__(builder, "add", FLOAT, lanes, True)
        self._is_bounded = logarithm == "log1p_of_fraction"
        self._function = "log" if logarithm == "log" else "log1p"
        self._neutral = builder.constant(NEUTRAL[self._function], FLOAT, lanes)
        self._product = Variable(builder, self._neutral)

    def add_logarithm(self, argument: Value, counts: Value | None) -> None:
        """`counts` flags the lanes to add, if not all."""
        builder, is_plain = self.builder, self._function == "log"
        x = argument if counts is None else builder.select(counts, argument, self._neutral)
        if not self._is_bounded:
            fits = (x >= (1 / _MAX_FACTOR if is_plain else 0.0)) & (x <= _MAX_FACTOR)
            with builder.when(builder.any(~fits), rare=True):
                self.add(function_emitter(self._function)(builder.select(fits, self._neutral, x)))
            x = builder.select(fits, x, self._neutral)
        product = self._product.get()
        self._product.set(product * x if is_plain else builder.fma(product, x + 1.0, x))

    def _add_product(self) -> None:
        self.add(self.builder.outline(self._function, function_emitter(self._function), self._product.get()))
        self._product.set(self._neutral)

    def end_block(self) -> None:
        self._add_product()
        super().end_block()

    def result(self) -> Value:
        self._add_product()
        return super().result()
