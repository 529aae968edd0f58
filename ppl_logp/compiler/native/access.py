"""Loads and stores for the lanes of one step of a vector loop."""

from collections.abc import Callable
from dataclasses import dataclass

from ppl_logp.assembler.builder import Value, Variable
from ppl_logp.compiler.loops.ir import Address, Size
from ppl_logp.compiler.native.accumulators import across_lanes, combine, identity
from ppl_logp.compiler.native.frame import Frame


@dataclass(frozen=True)
class Strip:
    """`count` iterations from `start`, in `lanes` lanes. Spare lanes repeat the last iteration."""

    start: Value
    count: int
    lanes: int
    fresh: Value | None = None
    """The lanes that no earlier strip covered. A loop's last strip overlaps the one before it."""

    def masked(self, name: str, value: Value) -> Value:
        """The value, with the identity of `name` in the lanes that must not count."""
        builder = value.builder
        nothing = identity(builder, name, value.kind, self.lanes)
        if self.fresh is not None:
            return builder.select(self.fresh, value, nothing)
        if self.count < self.lanes:
            order = [lane if lane < self.count else self.lanes for lane in range(self.lanes)]
            return builder.shuffle(value, order, nothing)
        return value


def _pieces(count: int) -> list[tuple[int, int]]:
    """The starts and lengths of powers of two that add up to `count`. LLVM 20 aborts on some odd vectors."""
    widths = [1 << bit for bit in reversed(range(count.bit_length())) if count >> bit & 1]
    return [(sum(widths[:k]), width) for k, width in enumerate(widths)]


@dataclass
class Access:
    """One address in one strip. `index` gives a lane's index, where that differs between lanes."""

    frame: Frame
    address: Address
    first: Value
    strip: Strip
    index: Callable[[int], Value] | None

    def __post_init__(self) -> None:
        self.builder, self.kind = self.frame.builder, self.address.buffer.kind
        self.stride = dict(self.address.strides).get(len(self.frame.counters))
        if self.stride is not None:
            self.first = self.frame.advance(self.first, self.strip.start, self.stride, self.kind)
        self.is_contiguous = self.index is None and self.stride == Size(1)

    def lane(self, lane: int) -> Value:
        pointer = self.first
        if self.stride is not None:
            pointer = self.frame.advance(pointer, lane, self.stride, self.kind)
        if self.index is not None:
            pointer = self.frame.advance(pointer, self.index(lane), self.address.scale, self.kind)
        return pointer

    def _is_one_run(self) -> Value | None:
        if self.index and self.address.has_runs and self.stride is None and self.strip.count > 1:
            return self.index(0).eq(self.index(self.strip.count - 1))
        return None

    def _load_lanes(self) -> Value:
        count, lanes = self.strip.count, self.strip.lanes
        if not self.is_contiguous:
            scalars = [self.frame.load(self.lane(lane), self.kind) for lane in range(count)]
            return self.builder.pack(scalars + scalars[-1:] * (lanes - count))
        if count == lanes:
            return self.frame.load(self.first, self.kind, count)
        value = None
        for start, width in _pieces(count):
            piece = self.frame.load(self.lane(start), self.kind, width)
            if width > 1:
                piece = self.builder.shuffle(piece, [min(max(k - start, 0), width - 1) for k in range(lanes)])
            piece = self.builder.coerce(piece, self.kind, lanes)
            order = [k if k < start else lanes + k for k in range(lanes)]
            value = piece if value is None else self.builder.shuffle(value, order, piece)
        assert value is not None
        return value

    def load(self) -> Value:
        if (is_one_run := self._is_one_run()) is None:
            return self._load_lanes()
        result = Variable(self.builder, self.builder.constant(0, self.kind, self.strip.lanes))
        self.builder.either(
            is_one_run,
            lambda: result.set(self.frame.load(self.lane(0), self.kind)),
            lambda: result.set(self._load_lanes()),
        )
        return result.get()

    def store(self, value: Value) -> None:
        count = self.strip.count
        if self.is_contiguous and count == value.lanes:
            self.frame.store(self.first, value)
        elif self.is_contiguous:
            for start, width in _pieces(count):
                self.frame.store(self.lane(start), self.builder.shuffle(value, range(start, start + width)))
        else:
            for lane in range(count):
                self.frame.store(self.lane(lane), self.builder.lane(value, lane))

    def accumulate(self, name: str, value: Value) -> None:
        value = self.strip.masked(name, value)

        def update(pointer: Value, scalar: Value) -> None:
            self.frame.store(pointer, combine(name, self.frame.load(pointer, self.kind), scalar))

        def by_lanes() -> None:  # In turn, since lanes may share an address.
            for lane in range(self.strip.count):
                update(self.lane(lane), self.builder.lane(value, lane))

        if self.index is None:
            self.store(combine(name, self.load(), value))
        elif (is_one_run := self._is_one_run()) is None:
            by_lanes()
        else:
            self.builder.either(is_one_run, lambda: update(self.lane(0), across_lanes(name, value)), by_lanes)
