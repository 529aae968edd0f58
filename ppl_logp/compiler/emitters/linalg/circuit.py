"""The loop that obeys a circuit's table, forwards and backwards. It is the same code for every model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from ppl_logp.assembler.builder import BOOL, POINTER, Builder, Module, Operand, Value, Variable
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg.panels import Array
from ppl_logp.compiler.emitters.linalg.supernodes import PanelWriter, total
from ppl_logp.compiler.linalg.circuit import (
    ALONG,
    CELLS,
    DOT,
    FIXED,
    HEAD,
    LISTED,
    PANEL,
    PANEL_SOLVE,
    RECIPROCAL,
    ROOT,
    SCALED,
    SLACK,
    WORDS,
    Circuit,
    CircuitPullback,
)
from ppl_logp.compiler.tensor.node import FLOAT, INT

#: Keeps a vector's lanes that belong to the run, and takes the others from its second argument.
_Keep: TypeAlias = Callable[[Value, Operand], Value]


class CircuitEmitter(Emitter[Circuit]):
    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        _call_shared(builder, _forward, [*args, *results])


class CircuitPullbackEmitter(Emitter[CircuitPullback]):
    def scratch(self) -> int:
        return self.op.circuit.cells + SLACK

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        _call_shared(builder, _backward, [*args, *results, scratch])


def _call_shared(builder: Builder, write: Callable[..., None], pointers: Sequence[Value]) -> None:
    symbol, linked = f"linked:circuit{write.__name__}", builder.module.linked

    def define(module: Module) -> None:
        inner = Builder(module, symbol, [(POINTER, 1)] * len(pointers))
        write(*inner.arguments)
        inner.finish(exported=True)

    assert linked is not None
    linked[symbol] = define
    builder.call(symbol, pointers, "void")


def _forward(table: Value, inputs: Value, fixed: Value, learned: Value, outputs: Value, cells: Value) -> None:
    builder = table.builder
    count, size, n_inputs, n_outputs = (Array(table, INT)[k] for k in range(len(HEAD)))
    _clear(cells, size + SLACK)
    Array(cells)[0] = builder.constant(1.0)
    _copy(inputs, builder.offset(cells, 1), n_inputs)
    with builder.count(0, count) as number:
        _Instruction(table, number, cells, fixed, learned).forward()
    _copy(builder.offset(cells, size - n_outputs), outputs, n_outputs)


def _backward(
    table: Value, cells: Value, cotangent: Value, fixed: Value, learned: Value, result: Value, shares: Value
) -> None:
    builder = table.builder
    count, size, n_inputs, n_outputs = (Array(table, INT)[k] for k in range(len(HEAD)))
    _clear(shares, size + SLACK)
    _copy(cotangent, builder.offset(shares, size - n_outputs), n_outputs)
    with builder.count(count - 1, -1, -1) as number:
        _Instruction(table, number, cells, fixed, learned).backward(shares)
    _copy(builder.offset(shares, 1), result, n_inputs)


def _clear(target: Value, count: Value) -> None:
    builder = target.builder
    arguments = [target, Value(builder, "0", "i8", 1), count * 8, builder.constant(False, BOOL)]
    builder.call("llvm.memset.p0.i64", arguments, "void")


def _copy(source: Value, target: Value, count: Value) -> None:
    builder = target.builder
    builder.call("llvm.memmove.p0.p0.i64", [target, source, count * 8, builder.constant(False, BOOL)], "void")


class _Instruction:
    def __init__(self, table: Value, number: Value, cells: Value, fixed: Value, learned: Value) -> None:
        self.builder = builder = table.builder
        self.cells, self.lanes = cells, builder.cpu.width
        words = Array(builder.offset(table, number * len(WORDS) + len(HEAD), INT), INT)
        self.kind, self.count, self.c, self.a, self.b, self.space, self.is_active = (
            words[k] for k in range(len(WORDS))
        )
        weights = builder.select(self.space.eq(FIXED), fixed, learned)
        self.left = builder.select(self.space.eq(CELLS), cells, weights)
        self.listed = builder.offset(table, Array(table, INT)[0] * len(WORDS) + len(HEAD), INT)

    def forward(self) -> None:
        cells, at = self.cells, self.builder.offset
        c, a, b = at(cells, self.c), at(self.left, self.a), at(cells, self.b)
        self._by_kind(
            {
                LISTED: lambda: self._each_listed(
                    lambda c, a, b: self._add_one(cells, c, self.left, a, cells, b)
                ),
                RECIPROCAL: lambda: self._map(c, [a], lambda x: -1.0 / x),
                ALONG: lambda: self._along(c, a, b),
                SCALED: lambda: self._scaled(c, a, b),
                DOT: lambda: self._dot(c, a, b),
                ROOT: lambda: self._map(c, [a], lambda x: 1.0 / self.builder.intrinsic("sqrt", x)),
                PANEL: lambda: self._panel().factorise(),
                PANEL_SOLVE: lambda: self._panel().solve(),
            }
        )

    def backward(self, shares: Value) -> None:
        builder, cells, at = self.builder, self.cells, self.builder.offset
        c, a, b = at(cells, self.c), at(self.left, self.a), at(cells, self.b)
        of_c, of_a, of_b = (at(shares, position) for position in (self.c, self.a, self.b))

        def both(to_b: Callable[[], None], to_a: Callable[[], None]) -> None:
            with builder.when(~self.kind.eq(SCALED) | ~self.b.eq(0)):  # Cell 0 is a constant.
                to_b()
            with builder.when(self.space.eq(CELLS)):
                to_a()

        def listed(with_a: bool, c: Value, a: Value, b: Value) -> None:
            with builder.when(~b.eq(0)):
                self._add_one(shares, b, shares, c, self.left, a)
            if with_a:
                self._add_one(shares, a, shares, c, cells, b)

        with builder.when(~self.is_active.eq(0)):
            self._by_kind(
                {
                    LISTED: lambda: builder.either(
                        self.space.eq(CELLS),
                        lambda: self._each_listed(partial(listed, True)),
                        lambda: self._each_listed(partial(listed, False)),
                    ),
                    RECIPROCAL: lambda: self._map(of_a, [of_a, of_c, c], lambda s, g, r: s + g * r * r),
                    ALONG: lambda: both(
                        lambda: self._along(of_b, of_c, a), lambda: self._along(of_a, of_c, b)
                    ),
                    SCALED: lambda: both(
                        lambda: self._dot(of_b, of_c, a), lambda: self._scaled(of_a, of_c, b)
                    ),
                    DOT: lambda: both(
                        lambda: self._scaled(of_b, a, of_c), lambda: self._scaled(of_a, b, of_c)
                    ),
                    ROOT: lambda: self._map(of_a, [of_a, of_c, c], lambda s, g, r: s - 0.5 * g * r * r * r),
                    PANEL: lambda: self._panel().factorise_backward(shares),
                    PANEL_SOLVE: lambda: self._panel().solve_backward(shares),
                }
            )

    def _panel(self) -> PanelWriter:
        return PanelWriter(self.builder.offset(self.listed, self.c, "i32"), self.cells)

    def _by_kind(self, cases: dict[int, Callable[[], None]]) -> None:
        (kind, write), *others = cases.items()
        if others:
            self.builder.either(self.kind.eq(kind), write, lambda: self._by_kind(dict(others)))
        else:
            write()

    def _each_listed(self, write: Callable[[Value, Value, Value], None]) -> None:
        builder = self.builder
        with builder.count(self.c, self.c + self.count * 3, 3) as first:
            triple = Array(builder.offset(self.listed, first, "i32"), "i32")
            write(*(builder.convert("zext", triple[k], INT) for k in range(3)))

    def _add_one(self, target: Value, c: Value, left: Value, a: Value, right: Value, b: Value) -> None:
        Array(target)[c] = self.builder.fma(Array(left)[a], Array(right)[b], Array(target)[c])

    def _load(self, pointer: Value, position: Value, lanes: int = 0) -> Value:
        return self.builder.load(self.builder.offset(pointer, position), FLOAT, lanes or self.lanes)

    def _each_vector(self, write: Callable[[Value, _Keep], None]) -> None:
        builder, whole = self.builder, self.count & -self.lanes
        with builder.count(0, whole, self.lanes) as position:
            write(position, lambda new, _: new)
        if self.lanes > 1:
            with builder.when(whole < self.count):
                write(
                    whole, partial(builder.select, builder.sequence(range(self.lanes)) < self.count - whole)
                )

    def _add_products(self, target: Value, left: Value, right: Callable[[Value], Value]) -> None:
        def write(position: Value, keep: _Keep) -> None:
            old = self._load(target, position)
            new = self.builder.fma(self._load(left, position), right(position), old)
            self.builder.store(self.builder.offset(target, position), keep(new, old))

        self._each_vector(write)

    def _along(self, target: Value, left: Value, right: Value) -> None:
        self._add_products(target, left, partial(self._load, right))

    def _scaled(self, target: Value, left: Value, scalar: Value) -> None:
        factor = self.builder.coerce(Array(scalar)[0], FLOAT, self.lanes)
        self._add_products(target, left, lambda _: factor)

    def _dot(self, scalar: Value, left: Value, right: Value) -> None:
        builder = self.builder
        so_far = Variable(builder, builder.constant(0.0, FLOAT, self.lanes))

        def write(position: Value, keep: _Keep) -> None:
            old = so_far.get()
            so_far.set(keep(builder.fma(self._load(left, position), self._load(right, position), old), old))

        self._each_vector(write)
        Array(scalar)[0] = Array(scalar)[0] + total(so_far.get())

    def _map(self, target: Value, sources: Sequence[Value], function: Callable[..., Value]) -> None:
        """The last few go one by one, as a series has one pivot at a time."""
        builder, whole = self.builder, self.count & -self.lanes
        for start, stop, lanes in ((0, whole, self.lanes), (whole, self.count, 1)):
            with builder.count(start, stop, lanes) as position:
                value = function(*(self._load(source, position, lanes) for source in sources))
                builder.store(builder.offset(target, position), value)
