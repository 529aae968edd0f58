"""An affine recurrence, a vector of steps at a time.

Steps are composed in pairs, then in fours, and so on, until each lane holds the map from the state before the
vector to the state after its own step. Only the last lane's map waits for the vector before.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ppl_logp.assembler.builder import Builder, Value, Variable
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, INT
from ppl_logp.compiler.tensor.routine import Results, Routine

_LEAST_COEFFICIENT = 2.0**-100
"""A product of one such coefficient for each lane does not underflow."""
_MAX_GROWTH = 2.0
"""Per lane, on the diagonal of a product of A. Beyond it, as near a triple root of 1, large terms cancel."""
_TIE = 2.0**-46
"""Neighbours this close might come out in the wrong order, and a model may rely on that order."""
_ZERO = -0.0
"""To shift +0.0 in, LLVM picks an instruction that on some processors waits for its target's old value."""

_Matrix: TypeAlias = Sequence[Sequence[Value]]


@dataclass(frozen=True)
class Recurrence(Routine):
    """`x = A x + b`, for `order` states. There must be at least as many steps as a vector has lanes.

    The arguments are the number of steps, the first states, the entries of A by rows, and those of b. The
    results are each state before each step, each after it, and a flag that says not to trust them.
    """

    order: int
    varies: tuple[bool, ...]
    """For each entry of A and b, whether it is a sequence, and not one number."""
    backwards: bool
    is_rooted: bool
    """The one state is the square root of x."""
    steps: int = field(compare=False)
    """The code is the same for any number."""

    def results(self) -> Results:
        return [*[((self.steps,), FLOAT)] * (2 * self.order), ((), BOOL)]

    def cost(self) -> float:
        return 40.0 + self.steps * (self.order**2 + self.is_rooted)

    def describe(self) -> str:
        return f"affine recurrence of order {self.order} over {self.steps:,} steps"


def _applied(matrix: _Matrix, vector: Sequence[Value], plus: Sequence[Value]) -> list[Value]:
    results = []
    for row, total in zip(matrix, plus, strict=True):
        for entry, x in zip(row, vector, strict=True):
            total = total.builder.fma(entry, x, total)
        results.append(total)
    return results


def _product(left: _Matrix, right: _Matrix) -> _Matrix:
    columns = [column[1:] for column in zip(*right, strict=True)]
    return [_applied(columns, row[1:], [row[0] * x for x in right[0]]) for row in left]


class RecurrenceEmitter(Emitter[Recurrence]):
    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        op, steps = self.op, builder.load(args[0], INT)
        blocks = _Blocks(builder, op, args[1 + op.order :], results[:-1])
        lanes, last = blocks.lanes, steps - blocks.lanes
        carried = [Variable(builder, x) for x in blocks.states_at(args[1 : 1 + op.order])]
        with builder.count(0, last + 1, lanes) as done:
            states = blocks.write(last - done if op.backwards else done, [x.get() for x in carried])
            for variable, state in zip(carried, states, strict=True):
                variable.set(state)
        with builder.when((steps & (lanes - 1)).ne(0)):  # The last vector overlaps the one before it.
            start, previous = (0, lanes) if op.backwards else (last, last - 1)
            blocks.write(start, blocks.states_at([builder.offset(x, previous) for x in blocks.after]))
        builder.store(results[-1], builder.convert("zext", builder.any(~blocks.is_sound.get()), "i8"))


class _Blocks:
    def __init__(self, builder: Builder, op: Recurrence, entries: Sequence[Value], traces: Sequence[Value]):
        self.builder, self.op, self.entries, self.lanes = builder, op, entries, max(builder.cpu.width, 4)
        self.before, self.after = traces[: op.order], traces[op.order :]
        self.is_sound = Variable(builder, builder.constant(True, BOOL, self.lanes))
        self.root = Variable(builder, builder.constant(0.0, FLOAT, self.lanes))
        self.numbers = [None if v else self._spread(x) for x, v in zip(entries, op.varies, strict=True)]
        self.fixed_spans = None if any(op.varies[: op.order**2]) else self._spans(self._entries(0))

    def _spread(self, pointer: Value) -> Value:
        return self.builder.coerce(self.builder.load(pointer), FLOAT, self.lanes)

    def states_at(self, pointers: Sequence[Value]) -> list[Value]:
        states = list(map(self._spread, pointers))
        self.root.set(states[0])
        return [x * x for x in states] if self.op.is_rooted else states

    def _entries(self, start: Value | int) -> list[Value]:
        """Those of A and b for a vector of steps."""
        builder = self.builder
        return [
            builder.load(builder.offset(pointer, start), FLOAT, self.lanes) if x is None else x
            for pointer, x in zip(self.entries, self.numbers, strict=True)
        ]

    def _earlier(self, value: Value, distance: int, outside: Value | float) -> Value:
        """In each lane the value of so many steps before, or `outside` where that is not in this vector."""
        lanes, shift = self.lanes, distance if self.op.backwards else -distance
        order = [k + shift if 0 <= k + shift < lanes else lanes + k for k in range(lanes)]
        return self.builder.shuffle(value, order, self.builder.coerce(outside, FLOAT, lanes))

    def _last(self, value: Value) -> Value:
        return self.builder.shuffle(value, [0 if self.op.backwards else self.lanes - 1] * self.lanes)

    def _require(self, holds: Value) -> None:
        self.is_sound.set(self.is_sound.get() & holds)

    def _spans(self, entries: Sequence[Value]) -> list[_Matrix]:
        """The products of A over each lane's last 1, 2, 4 and so on steps, within the vector."""
        order = self.op.order
        for entry in entries[: order**2]:
            self._require((abs(entry) >= _LEAST_COEFFICIENT) | entry.eq(0.0))
        spans: list[_Matrix] = [[entries[k : k + order] for k in range(0, order**2, order)]]
        for level in range(self.lanes.bit_length() - 1):
            earlier = [
                [self._earlier(x, 2**level, 1.0 if i == j else _ZERO) for j, x in enumerate(row)]
                for i, row in enumerate(spans[-1])
            ]
            spans.append(_product(spans[-1], earlier))
        if order > 1:
            for k, row in enumerate(spans[-1]):
                self._require(abs(row[k]) <= _MAX_GROWTH * self.lanes)
        return spans

    def write(self, start: Value | int, states: Sequence[Value]) -> list[Value]:
        """The steps of one vector. The states before and after them fill every lane."""
        builder, op, entries = self.builder, self.op, self._entries(start)
        *spans, whole = self.fixed_spans or self._spans(entries)
        terms = entries[op.order**2 :]
        for level, span in enumerate(spans):
            terms = _applied(span, [self._earlier(x, 2**level, _ZERO) for x in terms], terms)
        after = _applied(whole, states, terms)
        before = [self._earlier(x, 1, state) for x, state in zip(after, states, strict=True)]
        for old, new in zip(before, after, strict=True):
            # Either test fails for a value that is not finite. Only adjoints and solves run backwards.
            margin = new - new if op.backwards else builder.fma(abs(new), -_TIE, abs(new - old))
            self._require(margin >= 0.0)
        if op.is_rooted:
            self._require(after[0] >= 0.0)
            after = [builder.intrinsic("sqrt", after[0])]
            before = [self._earlier(after[0], 1, self.root.get())]
            self.root.set(self._last(after[0]))
        for pointer, value in zip((*self.before, *self.after), (*before, *after), strict=True):
            builder.store(builder.offset(pointer, start), value)
        return _applied([list(map(self._last, row)) for row in whole], states, list(map(self._last, terms)))
