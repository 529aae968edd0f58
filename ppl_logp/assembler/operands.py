"""The values of translated Python: numbers and pointers, their arithmetic, and the memory that holds them."""

import ctypes
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from ppl_logp.assembler.builder import BOOL, FLOAT, INT, POINTER, Builder, Value

#: The kinds of number, each of which converts to those after it.
_KINDS = {bool: BOOL, int: INT, float: FLOAT}
_RANKS = {kind: rank for rank, kind in enumerate(_KINDS.values())}
_BYTE = "i8"
_FIELDS = {ctypes.c_double: FLOAT, ctypes.c_int64: INT, ctypes.c_uint64: INT, ctypes.c_bool: _BYTE}


@dataclass(frozen=True)
class Pointer:
    """The address of a ctypes `element`. A field's type is a pointer if it has an `element` of its own."""

    address: Value
    element: Any

    def shifted(self, count: Value) -> "Pointer":
        kind = f"[{ctypes.sizeof(self.element)} x {_BYTE}]"
        return replace(self, address=self.address.builder.offset(self.address, widen(count, INT), kind))

    def field(self, name: str) -> "Pointer":
        address = self.address.builder.offset(self.address, getattr(self.element, name).offset, _BYTE)
        return Pointer(address, dict(self.element._fields_)[name])

    def get(self) -> "Value | Pointer":
        """A structure is never copied: its pointer stands for it."""
        builder = self.address.builder
        if issubclass(self.element, ctypes.Structure):
            return self
        if hasattr(self.element, "element"):
            return Pointer(builder.load(self.address, POINTER), self.element.element)
        value = builder.load(self.address, _FIELDS[self.element])
        return truth(value) if value.kind == _BYTE else value

    def set(self, value: Value) -> None:
        builder, kind = self.address.builder, _FIELDS[self.element]
        stored = builder.convert("zext", widen(value, BOOL), kind) if kind == _BYTE else widen(value, kind)
        if stored.lanes != 1:
            raise TypeError("one element cannot hold several lanes")
        builder.store(self.address, stored)


class Local:
    """A variable, which keeps the type of the first value that it is given."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._first: Any = None

    def set(self, value: Any) -> None:
        builder, first = self._builder, self._first
        if isinstance(value, tuple):
            self._first = first or tuple(Local(builder) for _ in value)
            for local, item in zip(self._first, value, strict=True):
                local.set(item)
            return
        value = lift(builder, value)
        if first is None:
            self._first = first = value
            self._address = builder.allocate(register(value).type)
        if isinstance(first, Value) and isinstance(value, Value):
            value = widen(value, first.kind)
        if type_of(value) != type_of(first):
            raise TypeError(f"a variable of type {type_of(first)} cannot take {type_of(value)}")
        builder.store(self._address, register(value))

    def get(self) -> Any:
        if isinstance(self._first, tuple):
            return tuple(local.get() for local in self._first)
        first = register(self._first)
        return like(self._first, self._builder.load(self._address, first.kind, first.lanes))


def register(value: Value | Pointer) -> Value:
    return value.address if isinstance(value, Pointer) else value


def like(model: Value | Pointer, value: Value) -> Value | Pointer:
    """The inverse of `register`."""
    return replace(model, address=value) if isinstance(model, Pointer) else value


def type_of(value: Value | Pointer) -> str:
    return f"{value.element.__name__}*" if isinstance(value, Pointer) else value.type


def lift(builder: Builder, value: Any) -> Any:
    """A Python number as a literal, and a value of the program as it is."""
    return value if isinstance(value, Value | Pointer) else builder.constant(value, _KINDS[type(value)])


def widen(value: Value, kind: str) -> Value:
    if _RANKS[value.kind] > _RANKS[kind]:
        raise TypeError(f"{value.kind} does not fit in {kind}")
    if value.kind == kind:
        return value
    if value.number is not None:
        return value.builder.constant(value.number, kind)
    if value.kind == BOOL:
        return widen(value.builder.convert("zext", value, INT), kind)
    return value.builder.convert("sitofp", value, kind)


def annotated(value: Any, annotation: Any) -> Any:
    """An argument or a result, as the kind of number that its annotation names, if it does."""
    return widen(value, _KINDS[annotation]) if annotation in _KINDS else value


def truth(value: Value) -> Value:
    return value if value.kind == BOOL else value.ne(0)


def _alike(*values: Value, least: str = BOOL) -> list[Value]:
    kind = max(least, *(value.kind for value in values), key=_RANKS.__getitem__)
    return [widen(value, kind) for value in values]


def _arithmetic(for_floats: str, for_integers: str, a: Value, b: Value) -> Value:
    a, b = _alike(a, b, least=INT if for_integers else FLOAT)
    if a.kind == INT:
        return a.builder.binary(for_integers, a, b)
    if not for_floats:
        raise TypeError("this operator takes only integers")
    # Products of lanes may fuse with sums. Scalars round as they do in Python.
    return a.builder.binary(f"{for_floats} contract" if max(a.lanes, b.lanes) > 1 else for_floats, a, b)


def _power(base: Value, exponent: Value) -> Value:
    if exponent.kind != INT or exponent.number is None or exponent.number < 1:
        raise TypeError("an exponent must be a positive integer constant")
    return reduce(partial(_arithmetic, "fmul", "mul"), [base] * int(exponent.number))


def _of_one_kind(operation: Callable[..., Value], least: str = BOOL) -> Callable[..., Value]:
    return lambda *values: operation(*_alike(*values, least=least))


def _libm(name: str) -> Callable[..., Value]:
    return _of_one_kind(lambda *values: values[0].builder.intrinsic(name, *values), FLOAT)


#: What each of Python's operators and functions emits, by its name in `operator`, `math`, NumPy or builtins.
OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": partial(_arithmetic, "fadd", "add"),
    "sub": partial(_arithmetic, "fsub", "sub"),
    "mul": partial(_arithmetic, "fmul", "mul"),
    "truediv": partial(_arithmetic, "fdiv", ""),
    "floordiv": partial(_arithmetic, "", "sdiv"),
    "lshift": partial(_arithmetic, "", "shl"),
    "rshift": partial(_arithmetic, "", "ashr"),
    "pow": _power,
    "and_": _of_one_kind(operator.and_),
    "or_": _of_one_kind(operator.or_),
    "xor": _of_one_kind(operator.xor),
    "lt": _of_one_kind(operator.lt, INT),
    "le": _of_one_kind(operator.le, INT),
    "gt": _of_one_kind(operator.gt, INT),
    "ge": _of_one_kind(operator.ge, INT),
    "eq": _of_one_kind(Value.eq),
    "ne": _of_one_kind(Value.ne),
    "neg": _of_one_kind(operator.neg, INT),
    "invert": _of_one_kind(operator.invert, INT),
    "not_": lambda value: ~truth(value),
    "abs": _of_one_kind(operator.abs, INT),
    "min": _of_one_kind(lambda a, b: a.builder.select(b < a, b, a), INT),
    "max": _of_one_kind(lambda a, b: a.builder.select(b > a, b, a), INT),
    "float": partial(widen, kind=FLOAT),
    "int": lambda x: x.builder.convert("fptosi", x, INT) if x.kind == FLOAT else widen(x, INT),
    "isnan": Value.isnan,
    "isfinite": _of_one_kind(lambda x: abs(x) < math.inf, FLOAT),
    **{name: _libm(name) for name in ("copysign", "exp", "log", "sqrt", "tan")},
}
