"""Writes LLVM assembly as text, which is many times quicker than building it from objects."""

from __future__ import annotations

import contextlib
import struct
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from ppl_logp.assembler.cpu import Cpu

FLOAT, INT, BOOL, POINTER = "double", "i64", "i1", "ptr"
"""The kinds of value, by LLVM's names for them. The tensor IR names its three kinds alike."""
_SUFFIX = {FLOAT: "f64", INT: "i64", BOOL: "i1"}

Operand: TypeAlias = "Value | float | int | bool"


def type_of(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


def literal(number: float, kind: str) -> str:
    if kind == FLOAT:
        return "0x" + struct.pack(">d", number).hex()
    if kind == BOOL:
        return "true" if number else "false"
    return str(int(number))


def _operator(
    opcode: str, for_integers: str = "", kind: str | None = None
) -> Callable[[Value, Operand], Value]:
    return lambda a, b: a.builder.binary(opcode if a.kind == FLOAT else for_integers or opcode, a, b, kind)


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

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    __lt__ = _operator("fcmp olt", "icmp slt", BOOL)
    __le__ = _operator("fcmp ole", "icmp sle", BOOL)
    __gt__ = _operator("fcmp ogt", "icmp sgt", BOOL)
    __ge__ = _operator("fcmp oge", "icmp sge", BOOL)
    eq = _operator("fcmp oeq", "icmp eq", BOOL)
    ne = _operator("fcmp une", "icmp ne", BOOL)  # True for NaN, as in NumPy.

    def __rsub__(self, other: Operand) -> Value:
        return self.builder.coerce(other, self.kind, self.lanes) - self

    def __rtruediv__(self, other: Operand) -> Value:
        return self.builder.binary("fdiv", other, self)

    def __neg__(self) -> Value:
        if self.kind != FLOAT:
            return 0 - self
        result = self.builder.pure(f"fneg {self}", FLOAT, self.lanes)
        self.builder.negated[result.text] = self
        return result

    def __abs__(self) -> Value:
        if self.kind != FLOAT:
            return self.builder.select(self < 0, -self, self)
        # Looking through a negation lets softplus(-x) and sigmoid(x) share one exponential.
        return self.builder.intrinsic("fabs", self.builder.negated.get(self.text, self))

    def __invert__(self) -> Value:
        return self ^ -1

    def isnan(self) -> Value:
        return self.builder.binary("fcmp uno" if self.kind == FLOAT else "icmp ne", self, self, BOOL)


class Module:
    """Functions, declarations and tables that are compiled together."""

    def __init__(self, cpu: Cpu):
        self.cpu = cpu
        self.definitions: dict[str, str] = {}
        #: What writes each function that is to be compiled apart, by its symbol. With None, none is.
        self.linked: dict[str, Callable[[Module], None]] | None = None

    def __str__(self) -> str:
        # Without the width LLVM halves 512-bit vectors on some processors. Without a frame pointer it
        # cannot align the stack, and each vector that it spills there lies across two cache lines.
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "frame-pointer"="all" }'
        # The loader reserves no room for its table of imported addresses, and aborts without any.
        # One writable byte makes it reserve a page, which that table then shares.
        room = "@room_for_imports = global i8 1"
        return "\n".join([*self.definitions.values(), room, attributes])


class Variable:
    """A mutable local. It lives on the stack until LLVM promotes it to a register."""

    def __init__(self, builder: Builder, initial: Value):
        self.builder, self.kind, self.lanes = builder, initial.kind, initial.lanes
        self.address = builder.allocate(initial.type)
        self.set(initial)

    def get(self) -> Value:
        text = f"load {type_of(self.kind, self.lanes)}, {self.address}"
        return self.builder.effect(text, self.kind, self.lanes)

    def set(self, value: Operand) -> None:
        self.builder.write(f"store {self.builder.coerce(value, self.kind, self.lanes)}, {self.address}")


class Builder:
    """One function under construction. A pure instruction written twice gives the same value."""

    def __init__(self, module: Module, name: str, arguments: Sequence[tuple[str, int]]):
        self.module, self.cpu, self.name = module, module.cpu, name
        self.arguments = [Value(self, f"%a{i}", kind, lanes) for i, (kind, lanes) in enumerate(arguments)]
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._known: ChainMap[str, Value] = ChainMap()
        self.negated: dict[str, Value] = {}
        self._count = 0

    def finish(self, result: Value | None = None, *, exported: bool = False, inline_below: int = 0) -> None:
        """Return `result` and add the function to the module. One of few enough lines is inlined."""
        self.write("ret void" if result is None else f"ret {result}")
        head = f"define {'' if exported else 'internal '}{'void' if result is None else result.type}"
        attributes = "alwaysinline #0" if len(self._lines) < inline_below else "#0"
        signature = f'{head} @"{self.name}"({", ".join(map(str, self.arguments))}) {attributes} {{'
        self.module.definitions[self.name] = "\n".join([signature, *self._allocations, *self._lines, "}"])

    # Instructions

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def write(self, line: str) -> None:
        self._lines.append(line)

    def effect(self, instruction: str, kind: str, lanes: int = 1) -> Value:
        """An instruction that reads memory or has an effect, and so is never shared."""
        name = self.fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return Value(self, name, kind, lanes)

    def pure(self, instruction: str, kind: str, lanes: int = 1) -> Value:
        for scope in self._known.maps:
            if instruction in scope:
                return scope[instruction]
        value = self._known[instruction] = self.effect(instruction, kind, lanes)
        return value

    def allocate(self, llvm_type: str) -> Value:
        name = self.fresh("%m")
        self._allocations.append(f"{name} = alloca {llvm_type}, align 64")
        return Value(self, name, POINTER, 1)

    def constant(self, number: float, kind: str = FLOAT, lanes: int = 1) -> Value:
        text = literal(number, kind)
        return Value(self, text if lanes == 1 else f"splat ({kind} {text})", kind, lanes, number)

    def sequence(self, numbers: Sequence[float], kind: str = INT) -> Value:
        """A literal vector."""
        if len(numbers) == 1:
            return self.constant(numbers[0], kind)
        return Value(self, f"<{', '.join(f'{kind} {n}' for n in numbers)}>", kind, len(numbers))

    def coerce(self, operand: Operand, kind: str, lanes: int) -> Value:
        if not isinstance(operand, Value):
            return self.constant(operand, kind, lanes)
        if operand.lanes == lanes:
            return operand
        if operand.number is not None:
            return self.constant(operand.number, operand.kind, lanes)
        return self.shuffle(self.pack([operand], lanes), [0] * lanes)

    def unify(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """Bring operands to one width; Python numbers take the kind of the first value, else double."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        kind = values[0].kind if values else FLOAT
        lanes = max([lanes, *(value.lanes for value in values)])
        return [self.coerce(operand, kind, lanes) for operand in operands]

    def binary(self, opcode: str, left: Operand, right: Operand, kind: str | None = None) -> Value:
        a, b = self.unify(left, right)
        return self.pure(f"{opcode} {a}, {b.text}", kind or a.kind, a.lanes)

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        a, b = self.unify(if_true, if_false, lanes=condition.lanes)
        return self.pure(f"select {condition}, {a}, {b}", a.kind, a.lanes)

    def convert(self, opcode: str, value: Value, kind: str) -> Value:
        """An LLVM cast such as sitofp, zext or bitcast."""
        return self.pure(f"{opcode} {value} to {type_of(kind, value.lanes)}", kind, value.lanes)

    def bits(self, value: Value) -> Value:
        return self.convert("bitcast", value, INT)

    def from_bits(self, value: Value) -> Value:
        return self.convert("bitcast", value, FLOAT)

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """llvm.NAME on operands of one type: sqrt, floor, rint, copysign, smax and the like."""
        values = self.unify(*operands)
        kind, lanes = values[0].kind, values[0].lanes
        suffix = _SUFFIX[kind] if lanes == 1 else f"v{lanes}{_SUFFIX[kind]}"
        return self.call(f"llvm.{name}.{suffix}", values, kind, lanes, pure=True)

    def fma(self, a: Operand, b: Operand, c: Operand) -> Value:
        """a * b + c, rounded once if `cpu.has_fma` and twice if not."""
        return self.intrinsic("fma" if self.cpu.has_fma else "fmuladd", a, b, c)

    # Lanes

    def lane(self, value: Value, index: int) -> Value:
        if value.lanes == 1:
            return value
        return self.pure(f"extractelement {value}, i32 {index}", value.kind)

    def pack(self, scalars: Sequence[Value], lanes: int | None = None) -> Value:
        kind, lanes = scalars[0].kind, lanes or len(scalars)
        if lanes == 1:
            return scalars[0]
        vector = Value(self, "poison", kind, lanes)
        for index, scalar in enumerate(scalars):
            vector = self.pure(f"insertelement {vector}, {scalar}, i32 {index}", kind, lanes)
        return vector

    def shuffle(self, value: Value, order: Sequence[int], other: Value | None = None) -> Value:
        """The lanes of `value`, followed by those of `other`, in a new order."""
        if len(order) == 1:
            return self.lane(value, order[0])
        second = f"{value.type} poison" if other is None else other
        text = f"shufflevector {value}, {second}, {self.sequence(order, 'i32')}"
        return self.pure(text, value.kind, len(order))

    def any(self, flags: Value) -> Value:
        if flags.lanes == 1:
            return flags
        return self.call(f"llvm.vector.reduce.or.v{flags.lanes}i1", [flags], BOOL, pure=True)

    # Calls

    def call(
        self, name: str, arguments: Sequence[Value], kind: str, lanes: int = 1, *, pure: bool = False
    ) -> Value:
        """Call a function of this module, an intrinsic or an external symbol (see `symbols.resolve`)."""
        result = type_of(kind, lanes)
        if name not in self.module.definitions:
            types = ", ".join(argument.type for argument in arguments)
            self.module.definitions[name] = f'declare {result} @"{name}"({types})'
        text = f'call {result} @"{name}"({", ".join(map(str, arguments))})'
        if kind == "void":
            self.write(text)
            return Value(self, "", kind, 1)
        return self.pure(text, kind, lanes) if pure else self.effect(text, kind, lanes)

    def outline(
        self, name: str, body: Callable[..., Value], *operands: Operand, apart: bool = False
    ) -> Value:
        """`body(*operands)` as a call to a function that is written once for each width.

        One that is compiled `apart` serves every program, so its name must say all that its code depends on.
        """
        values = self.unify(*operands)
        lanes, arguments = values[0].lanes, [(value.kind, value.lanes) for value in values]

        def define(module: Module) -> None:
            inner = Builder(module, symbol, arguments)
            inner.finish(
                inner.coerce(body(*inner.arguments), FLOAT, lanes), exported=module is not self.module
            )

        symbol = f"{name}.{lanes}"
        if apart and self.module.linked is not None:
            self.module.linked[symbol := f"linked:{symbol}"] = define
        elif symbol not in self.module.definitions:
            define(self.module)
        return self.call(symbol, values, FLOAT, lanes, pure=True)

    # Control flow

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Pure instructions written inside the block are not reused after it."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    @contextlib.contextmanager
    def when(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        """Run the block if a one-lane flag is set. Values made inside leave only through a Variable."""
        then, after = self.fresh("then"), self.fresh("after")
        weights = ', !prof !{!"branch_weights", i32 1, i32 1000}' if rare else ""
        self.write(f"br {condition}, label %{then}, label %{after}{weights}\n{then}:")
        with self.scope():
            yield
        self.write(f"br label %{after}\n{after}:")

    def either(self, condition: Value, if_true: Callable[[], None], if_false: Callable[[], None]) -> None:
        then, otherwise, after = self.fresh("then"), self.fresh("else"), self.fresh("after")
        self.write(f"br {condition}, label %{then}, label %{otherwise}")
        for label, body in ((then, if_true), (otherwise, if_false)):
            self.write(f"{label}:")
            with self.scope():
                body()
            self.write(f"br label %{after}")
        self.write(f"{after}:")

    @contextlib.contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Repeat the block while a one-lane flag, computed from Variables, is set."""
        test, body, after = self.fresh("test"), self.fresh("body"), self.fresh("after")
        self.write(f"br label %{test}\n{test}:")
        with self.scope():
            self.write(f"br {condition()}, label %{body}, label %{after}\n{body}:")
            yield
        self.write(f"br label %{test}\n{after}:")

    @contextlib.contextmanager
    def count(self, start: Operand, stop: Operand, step: int = 1) -> Iterator[Value]:
        """Repeat the block for each integer of `range(start, stop, step)`."""
        counter = Variable(self, self.coerce(start, INT, 1))
        with self.repeat_while(lambda: counter.get() < stop if step > 0 else counter.get() > stop):
            index = counter.get()
            yield index
            counter.set(self.binary("add nsw", index, step))

    def where_any(
        self, flags: Value, slow: Callable[[], Operand], fast: Operand, *, rare: bool = True
    ) -> Value:
        """`select(flags, slow(), fast)`, where `slow` runs only if some lane needs it."""
        (fast,) = self.unify(fast, lanes=flags.lanes)
        result = Variable(self, fast)
        with self.when(self.any(flags), rare=rare):
            result.set(self.select(flags, slow(), fast))
        return result.get()

    # Memory

    def offset(self, pointer: Value, index: Operand, kind: str = FLOAT) -> Value:
        """The address `index` elements further on."""
        index = self.coerce(index, INT, 1)
        if index.number == 0:
            return pointer
        return self.pure(f"getelementptr {kind}, {pointer}, {index}", POINTER)

    def load(self, pointer: Value, kind: str = FLOAT, lanes: int = 1, *, again: bool = False) -> Value:
        """With `again`, LLVM does not reuse an earlier load of the same memory."""
        return self.effect(
            f"load {'volatile ' * again}{type_of(kind, lanes)}, {pointer}, align 1", kind, lanes
        )

    def store(self, pointer: Value, value: Value) -> None:
        self.write(f"store {value}, {pointer}, align 1")

    def table(self, name: str, numbers: Sequence[float]) -> Value:
        """The address of a constant array of doubles."""
        entries = ", ".join(f"double {literal(number, FLOAT)}" for number in numbers)
        definition = f'@"{name}" = private constant [{len(numbers)} x double] [{entries}], align 64'
        self.module.definitions[name] = definition
        return Value(self, f'@"{name}"', POINTER, 1)
