"""Typed SIMD values whose operators write LLVM instructions."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from ppl_logp.compiler.assembler.builder import Builder

__all__ = ["BOOL", "FLOAT", "INT", "POINTER", "Operand", "Value", "literal", "type_of"]

FLOAT, INT, BOOL, POINTER = "double", "i64", "i1", "ptr"

Operand: TypeAlias = "Value | float | int | bool"


def type_of(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


def literal(number: float, kind: str) -> str:
    if kind == FLOAT:
        return "0x" + struct.pack(">d", number).hex()
    if kind == BOOL:
        return "true" if number else "false"
    return str(int(number))


class Value:
    """A register of `lanes` doubles, integers or flags.

    Python numbers and one-lane values broadcast. Arithmetic is strict IEEE: nothing is fused or
    reassociated unless `Builder.fma` asks. Integers are signed, and `>>` is a logical shift.
    Equality is `eq` and `ne`, since `==` compares the Python objects.
    """

    __slots__ = ("builder", "kind", "lanes", "number", "text")

    def __init__(self, builder: Builder, text: str, kind: str, lanes: int, number: float | None = None):
        self.builder = builder
        self.text = text
        self.kind = kind
        self.lanes = lanes
        self.number = number
        """The value of every lane, when it is a literal."""

    @property
    def type(self) -> str:
        return type_of(self.kind, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("A generated value has no truth while compiling; use select or where_any.")

    def _arithmetic(self, for_floats: str, for_integers: str, left: Operand, right: Operand) -> Value:
        return self.builder.binary(for_floats if self.kind == FLOAT else for_integers, left, right)

    def _compare(self, for_floats: str, for_integers: str, other: Operand) -> Value:
        opcode = f"fcmp {for_floats}" if self.kind == FLOAT else f"icmp {for_integers}"
        return self.builder.binary(opcode, self, other, BOOL)

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic("fadd", "add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic("fsub", "sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._arithmetic("fsub", "sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic("fmul", "mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self.builder.binary("fdiv", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.builder.binary("fdiv", other, self)

    def __neg__(self) -> Value:
        return self.builder.negate(self)

    def __abs__(self) -> Value:
        return self.builder.absolute(self)

    def __and__(self, other: Operand) -> Value:
        return self.builder.binary("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return self.builder.binary("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return self.builder.binary("xor", self, other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Value:
        return self.builder.binary("shl", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return self.builder.binary("lshr", self, other)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("olt", "slt", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("ole", "sle", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare("ogt", "sgt", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare("oge", "sge", other)

    def eq(self, other: Operand) -> Value:
        return self._compare("oeq", "eq", other)

    def ne(self, other: Operand) -> Value:
        """True for NaN, as in NumPy."""
        return self._compare("une", "ne", other)

    def isnan(self) -> Value:
        return self._compare("uno", "ne", self)

    __radd__ = __add__
    __rmul__ = __mul__
