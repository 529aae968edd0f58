"""A Numba type for `LANES` doubles, with arithmetic.

LLVM's own vectoriser would need fast-math to vectorise a sum, and its checks and remainder loops cost
more than the work at ten dimensions. Scalars broadcast, except that the left operand must be lanes.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ppl_logp.samplers.layout import LANES

Lanes: TypeAlias = Annotated[Any, "lanes"]

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_BITS = ir.VectorType(ir.IntType(64), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


LANES_TYPE = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _DOUBLES)


def _broadcast(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.VectorType(value.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _INDICES(None))


def _define_operator(symbols: tuple[Any, ...], instruction: str) -> None:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(args[0], _broadcast(builder, args[1]), flags=["contract"])

    def typer(context: Any) -> Any:
        return lambda left, right: (
            LANES_TYPE if left == LANES_TYPE and right in (LANES_TYPE, types.float64) else None
        )

    for symbol in symbols:
        type_callable(symbol)(typer)
        lower_builtin(symbol, _LanesType, types.Any)(emit)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")


def _emitter(body: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, args: body(builder, *args)


def _address(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), _DOUBLES.as_pointer())


@intrinsic
def load(_: Any, pointer: Any, index: Any) -> Any:
    return LANES_TYPE(pointer, types.int64), _emitter(lambda b, p, i: b.load(_address(b, p, i), align=8))


@intrinsic
def store(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(builder, args[0], args[1]), align=8)
        return context.get_dummy_value()

    return types.none(pointer, types.int64, LANES_TYPE), emit


@intrinsic
def full(_: Any, value: Any) -> Any:
    return LANES_TYPE(types.float64), _emitter(_broadcast)


@intrinsic
def blend(_: Any, count: Any, first: Any, rest: Any) -> Any:
    """`first` in the first `count` lanes, and `rest` in the others."""

    def emit(builder: Any, count: Any, first: Any, rest: Any) -> Any:
        inside = builder.icmp_signed("<", _BITS(list(range(LANES))), _broadcast(builder, count))
        return builder.select(inside, first, _broadcast(builder, rest))

    return LANES_TYPE(types.int64, LANES_TYPE, rest), _emitter(emit)


def _of_lanes(result: Any) -> Callable[..., Any]:
    """Makes an intrinsic from a function that emits its code, given a builder and one value of lanes."""
    return lambda body: intrinsic(lambda _, value: (result(LANES_TYPE), _emitter(body)))


def _reduce(builder: Any, value: Any, instruction: str) -> Any:
    half = LANES // 2
    while half:
        upper = _INDICES([(lane + half) % LANES for lane in range(LANES)])
        value = getattr(builder, instruction)(value, builder.shuffle_vector(value, value, upper))
        half //= 2
    return builder.extract_element(value, ir.IntType(32)(0))


total = _of_lanes(types.float64)(partial(_reduce, instruction="fadd"))
product = _of_lanes(types.float64)(partial(_reduce, instruction="fmul"))


@_of_lanes(LANES_TYPE)
def sqrt(builder: Any, value: Any) -> Any:
    kind, name = ir.FunctionType(_DOUBLES, [_DOUBLES]), f"llvm.sqrt.v{LANES}f64"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])


@_of_lanes(LANES_TYPE)
def mantissa(builder: Any, value: Any) -> Any:
    """The factor in [1, 2) of positive, normal numbers."""
    fraction = builder.and_(builder.bitcast(value, _BITS), _BITS([2**52 - 1] * LANES))
    return builder.bitcast(builder.or_(fraction, _BITS([1023 << 52] * LANES)), _DOUBLES)


@_of_lanes(LANES_TYPE)
def exponent(builder: Any, value: Any) -> Any:
    """The power of two that `mantissa` leaves out."""
    # Planted in the low bits of 2^52, the field converts without a 64-bit integer conversion.
    field = builder.lshr(builder.bitcast(value, _BITS), _BITS([52] * LANES))
    planted = builder.bitcast(builder.or_(field, _BITS([(1023 + 52) << 52] * LANES)), _DOUBLES)
    return builder.fsub(planted, _DOUBLES([2.0**52 + 1023] * LANES))
