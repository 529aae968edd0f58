"""`LANES` doubles that are worked on at once, with Python's operators. Scalars broadcast.

LLVM's own vectoriser would need fast-math to vectorise a sum, and its checks and remainder loops cost
more than the work at ten dimensions.
"""

from functools import partial
from typing import Annotated, Any, TypeAlias

from ppl_logp.assembler.builder import BOOL, FLOAT, INT, Builder, Value
from ppl_logp.assembler.operands import Pointer
from ppl_logp.assembler.translator import intrinsic
from ppl_logp.samplers.layout import LANES

Lanes: TypeAlias = Annotated[Any, "lanes"]


@intrinsic
def load(builder: Builder, pointer: Pointer, index: Value) -> Value:
    return builder.load(pointer.shifted(index).address, FLOAT, LANES)


@intrinsic
def store(builder: Builder, pointer: Pointer, index: Value, value: Value) -> None:
    builder.store(pointer.shifted(index).address, value)


@intrinsic
def full(builder: Builder, value: Value) -> Value:
    return builder.coerce(value, FLOAT, LANES)


@intrinsic
def blend(builder: Builder, count: Value, first: Value, rest: Value) -> Value:
    """`first` in the first `count` lanes, and `rest` in the others."""
    return builder.select(builder.sequence(range(LANES)) < count, first, rest)


def _reduce(instruction: str, builder: Builder, value: Value) -> Value:
    half = LANES // 2
    while half:
        upper = builder.shuffle(value, [(lane + half) % LANES for lane in range(LANES)])
        value, half = builder.binary(instruction, value, upper), half // 2
    return builder.lane(value, 0)


total = intrinsic(partial(_reduce, "fadd"))
product = intrinsic(partial(_reduce, "fmul"))


@intrinsic
def mantissa(builder: Builder, value: Value) -> Value:
    """The factor in [1, 2) of positive, normal numbers."""
    return builder.from_bits(builder.bits(value) & 2**52 - 1 | 1023 << 52)


@intrinsic
def exponent(builder: Builder, value: Value) -> Value:
    """The power of two that `mantissa` leaves out."""
    # Planted in the low bits of 2^52, the field converts without a 64-bit integer conversion.
    return builder.from_bits(builder.bits(value) >> 52 | 1023 + 52 << 52) - (2.0**52 + 1023)


@intrinsic
def trailing_zeros(builder: Builder, bits: Value) -> Value:
    return builder.call("llvm.cttz.i64", [bits, builder.constant(False, BOOL)], INT, pure=True)
