"""`LANES` doubles that are worked on at once, with Python's operators. Scalars broadcast.

LLVM's own vectoriser would need fast-math to vectorise a sum, and its checks and remainder loops cost
more than the work at ten dimensions.
"""

from ppl_logp.assembler.builder import BOOL, FLOAT, INT, Builder, Value
from ppl_logp.assembler.operands import Pointer
from ppl_logp.assembler.translator import intrinsic
from ppl_logp.samplers.layout import LANES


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
def total(builder: Builder, value: Value) -> Value:
    half = LANES // 2
    while half:
        upper = builder.shuffle(value, [(lane + half) % LANES for lane in range(LANES)])
        value, half = value + upper, half // 2
    return builder.lane(value, 0)


@intrinsic
def trailing_zeros(builder: Builder, bits: Value) -> Value:
    return builder.call("llvm.cttz.i64", [bits, builder.constant(False, BOOL)], INT, pure=True)
