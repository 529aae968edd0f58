"""Calls to the BLAS and LAPACK that SciPy ships. They see a row-major matrix as its transpose.

Their integers have 32 bits or 64, as SciPy was built. We pass 64, whose first four bytes are the same number.
"""

from typing import TypeAlias

from ppl_logp.assembler.builder import Builder, Value
from ppl_logp.compiler.tensor.node import FLOAT, INT

Argument: TypeAlias = Value | str | int | float


def _by_reference(builder: Builder, argument: Argument) -> Value:
    if isinstance(argument, Value):
        return argument
    if isinstance(argument, str):
        value = builder.constant(ord(argument), "i8")
    elif argument >= 2**31:
        raise ValueError(f"a matrix with an axis of length {argument:,} is too large for BLAS")
    else:
        value = builder.constant(argument, FLOAT if isinstance(argument, float) else INT)
    address = builder.allocate(value.type)
    builder.store(address, value)
    return address


def blas(builder: Builder, name: str, *arguments: Argument) -> None:
    builder.call(f"scipy.linalg.cython_blas:{name}", [_by_reference(builder, x) for x in arguments], "void")


def lapack(builder: Builder, name: str, *arguments: Argument) -> Value:
    """Returns whether the routine reported success in `info`, its last argument, which is added here."""
    addresses = [_by_reference(builder, x) for x in (*arguments, 0)]
    builder.call(f"scipy.linalg.cython_lapack:{name}", addresses, "void")
    return builder.load(addresses[-1], INT).eq(0)


def pivot_at(pivots: Value, position: Value) -> Value:
    """One of two or more pivots. They count from 1, so a second word of 0 is the upper half of the first."""
    builder = pivots.builder
    is_wide = builder.load(builder.offset(pivots, 1, "i32"), "i32").eq(0)
    word = builder.offset(pivots, builder.select(is_wide, position * 2, position), "i32")
    return builder.convert("sext", builder.load(word, "i32"), INT) - 1
