"""Numba's view of the shared structures. Raw pointers compile several times faster than arrays."""

import ctypes
from functools import cache
from typing import Annotated, Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel.models import RecordModel
from numba.extending import intrinsic, register_model

from ppl_logp.samplers.layout import NativeChain

#: A structure of `layout`, and a pointer to doubles, as kernels see them.
Record: TypeAlias = Any
Vector: TypeAlias = Annotated[Any, "doubles"]

_SCALARS = {
    ctypes.c_bool: types.boolean,
    ctypes.c_double: types.float64,
    ctypes.c_int64: types.int64,
    ctypes.c_uint64: types.uint64,
}


class _Structure(types.Record):
    """A record that may hold pointers, which a NumPy dtype cannot describe."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))


register_model(_Structure)(RecordModel)


@cache
def _numba_type(kind: Any) -> Any:
    if issubclass(kind, ctypes.Structure):
        fields = [
            (name, {"type": _numba_type(field), "offset": getattr(kind, name).offset})
            for name, field in kind._fields_
        ]
        return _Structure(fields, ctypes.sizeof(kind), aligned=True)
    return types.CPointer(_numba_type(kind.element)) if hasattr(kind, "element") else _SCALARS[kind]


@intrinsic
def chain_at(_: Any, address: Any) -> Any:
    record = _numba_type(NativeChain)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(record))

    return record(types.int64), emit


def _emit_offset(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [args[1]])


@intrinsic
def at(_: Any, records: Any, index: Any) -> Any:
    """A reference to one of several records."""
    return records.dtype(records, types.int64), _emit_offset


@intrinsic
def shift(_: Any, pointer: Any, count: Any) -> Any:
    return pointer(pointer, types.int64), _emit_offset


@intrinsic
def copy(_: Any, source: Any, out: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cgutils.raw_memmove(builder, args[1], args[0], args[2], ctypes.sizeof(ctypes.c_double))
        return context.get_dummy_value()

    return types.none(source, out, types.int64), emit


@intrinsic
def call_target(_: Any, function: Any, x: Any, gradient: Any, workspace: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        doubles = args[1].type
        callee = builder.inttoptr(args[0], ir.FunctionType(ir.DoubleType(), [doubles] * 3).as_pointer())
        return builder.call(callee, [args[1], args[2], builder.inttoptr(args[3], doubles)])

    return types.float64(types.int64, x, gradient, types.int64), emit
