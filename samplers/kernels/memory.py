"""Pointers into the structures of `layout`. Indexing one gives a number, or a reference to a structure."""

from typing import Annotated, Any, TypeAlias

from ppl_logp.assembler.builder import BOOL, FLOAT, INT, POINTER, Builder, Value
from ppl_logp.assembler.operands import Pointer
from ppl_logp.assembler.translator import intrinsic

#: A structure of `layout`, and a pointer to doubles, as kernels see them.
Record: TypeAlias = Any
Vector: TypeAlias = Annotated[Any, "doubles"]


@intrinsic
def shift(_: Builder, pointer: Pointer, count: Value) -> Pointer:
    return pointer.shifted(count)


@intrinsic
def distance(builder: Builder, start: Pointer, end: Pointer) -> Value:
    """In doubles."""
    first, last = (builder.convert("ptrtoint", x.address, INT) for x in (start, end))
    return builder.binary("ashr", last - first, 3)


@intrinsic
def copy(builder: Builder, source: Pointer, out: Pointer, count: Value) -> None:
    volatile = builder.constant(False, BOOL)
    builder.call("llvm.memmove.p0.p0.i64", [out.address, source.address, count * 8, volatile], "void")


@intrinsic
def call_target(builder: Builder, function: Value, x: Pointer, gradient: Pointer, workspace: Value) -> Value:
    callee, scratch = (builder.convert("inttoptr", address, POINTER) for address in (function, workspace))
    return builder.effect(f"call double {callee.text}({x.address}, {gradient.address}, {scratch})", FLOAT)
