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
#: Gives an operand's vector at a position in the run.
_Read: TypeAlias = Callable[[Value], Value]
#: Where some products are added, and their two factors.
_Products: TypeAlias = tuple[Value, _Read, _Read]
_VECTORS = 4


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
    number = Variable(builder, builder.constant(0, INT))
    with builder.repeat_while(lambda: number.get() < count):
        instruction = _Instruction(table, number.get(), cells, fixed, learned)
        instruction.forward()
        number.set(number.get() + instruction.together)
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
        self.words = Array(builder.offset(table, number * len(WORDS) + len(HEAD), INT), INT)
        self.kind, self.count, self.c, self.a, self.b, self.space, self.is_active, self.together = (
            self.words[k] for k in range(len(WORDS))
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
                ALONG: lambda: self._sum_together(self._load),
                SCALED: lambda: self._sum_together(lambda b, _: Array(b)[0]),
                DOT: lambda: self._pass([], (c, self._run(a), self._run(b))),
                ROOT: lambda: self._map(c, [a], lambda x: 1.0 / self.builder.intrinsic("sqrt", x)),
                PANEL: lambda: self._panel().factorise(),
                PANEL_SOLVE: lambda: self._panel().solve(),
            }
        )

    def backward(self, shares: Value) -> None:
        builder, cells, at = self.builder, self.cells, self.builder.offset
        c, a, b = at(cells, self.c), at(self.left, self.a), at(cells, self.b)
        of_c, of_a, of_b = (at(shares, position) for position in (self.c, self.a, self.b))

        def run(spread: bool, share: _Read, other: _Read) -> None:
            """One pass adds to both operands' shares. That of `b` is `spread` along a run, or is one sum."""

            def write(with_a: bool, with_b: bool) -> None:
                adds = [(of_a, share, other)] * with_a + [(of_b, share, self._run(a))] * (with_b and spread)
                self._pass(adds, (of_b, share, self._run(a)) if with_b and not spread else None)

            has_a = self.space.eq(CELLS)
            has_b = ~self.kind.eq(SCALED) | ~self.b.eq(0)  # Cell 0 is a constant.
            builder.either(
                has_a,
                lambda: builder.either(has_b, lambda: write(True, True), lambda: write(True, False)),
                lambda: builder.either(has_b, lambda: write(False, True), lambda: None),
            )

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
                    ALONG: lambda: run(True, self._run(of_c), self._run(b)),
                    SCALED: lambda: run(False, self._run(of_c), self._fixed(b)),
                    DOT: lambda: run(True, self._fixed(of_c), self._run(b)),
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

    def _run(self, pointer: Value) -> _Read:
        return partial(self._load, pointer)

    def _fixed(self, pointer: Value) -> _Read:
        value = self.builder.coerce(Array(pointer)[0], FLOAT, self.lanes)
        return lambda _: value

    def _inside(self, position: Value) -> Value:
        """Which lanes of the vector at this position belong to the run."""
        return self.builder.sequence(range(self.lanes)) < self.count - position

    def _sum_together(self, right: Callable[[Value, Value], Value]) -> None:
        """A few vectors of the target stay in registers while each instruction adds to them."""
        builder, target, span = self.builder, self.builder.offset(self.cells, self.c), _VECTORS * self.lanes

        def chunk(first: Value, vectors: int, is_whole: bool) -> None:
            positions = [first + k * self.lanes for k in range(vectors)]
            old = [self._load(target, at) for at in positions]
            sums = [Variable(builder, x) for x in old]
            with builder.count(0, self.together * len(WORDS), len(WORDS)) as word:
                a = builder.offset(self.left, self.words[word + WORDS.index("a")])
                b = builder.offset(self.cells, self.words[word + WORDS.index("b")])
                for each, at in zip(sums, positions, strict=True):
                    each.set(builder.fma(self._load(a, at), right(b, at), each.get()))
            new = [each.get() for each in sums]
            new[-1] = new[-1] if is_whole else builder.select(self._inside(positions[-1]), new[-1], old[-1])
            for value, at in zip(new, positions, strict=True):
                builder.store(builder.offset(target, at), value)

        whole = self.count & -span
        with builder.count(0, whole, span) as first:
            chunk(first, _VECTORS, True)
        for vectors in range(1, _VECTORS + 1):
            with builder.when(((self.count - whole + self.lanes - 1) & -self.lanes).eq(vectors * self.lanes)):
                chunk(whole, vectors, False)

    def _pass(self, adds: Sequence[_Products], dot: _Products | None) -> None:
        """Add products to some runs, and the sum of those of `dot` to one number."""
        builder, lanes = self.builder, self.lanes
        sums = [Variable(builder, builder.constant(0.0, FLOAT, lanes)) for _ in range(2)]

        def write(at: Value, so_far: Variable, keep: _Keep = lambda new, _: new) -> None:
            factors = [(left(at), right(at)) for _, left, right in adds]
            if dot:
                so_far.set(keep(builder.fma(dot[1](at), dot[2](at), old := so_far.get()), old))
            for (target, *_), pair in zip(adds, factors, strict=True):
                old = self._load(target, at)
                builder.store(builder.offset(target, at), keep(builder.fma(*pair, old), old))

        pairs, whole = self.count & -2 * lanes, self.count & -lanes
        with builder.count(0, pairs, 2 * lanes) as position:
            write(position, sums[0])
            write(position + lanes, sums[1])
        with builder.when(pairs < whole):
            write(pairs, sums[0])
        with builder.when(whole < self.count):
            write(whole, sums[1], partial(builder.select, self._inside(whole)))
        if dot:
            Array(dot[0])[0] = Array(dot[0])[0] + total(sums[0].get() + sums[1].get())

    def _map(self, target: Value, sources: Sequence[Value], function: Callable[..., Value]) -> None:
        """The last few go one by one, as a series has one pivot at a time."""
        builder, whole = self.builder, self.count & -self.lanes
        for start, stop, lanes in ((0, whole, self.lanes), (whole, self.count, 1)):
            with builder.count(start, stop, lanes) as position:
                value = function(*(self._load(source, position, lanes) for source in sources))
                builder.store(builder.offset(target, position), value)
