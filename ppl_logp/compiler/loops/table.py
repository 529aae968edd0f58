"""The part of a compiled function that data decides: the table of words, and the memory that it points to."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ppl_logp.compiler.emitters import monitor
from ppl_logp.compiler.emitters.special.arithmetic import bits_of
from ppl_logp.compiler.loops import ir
from ppl_logp.compiler.loops.ir import MAX_LITERAL, Address, Buffer, Constant, Kernel, Size, Statement, Store
from ppl_logp.compiler.loops.plan import plan_for
from ppl_logp.compiler.tensor.node import DTYPES, FLOAT, INT, Node, Shape, kind_of
from ppl_logp.compiler.tensor.routine import PythonRoutine
from ppl_logp.compiler.tensor.shaping import Reshape
from ppl_logp.compiler.tensor.trace import as_key, one_step
from ppl_logp.compiler.tensor.views import Index, View, data_of, row_major

_ALIGNMENT, _PAGE = 64, 4096
_COPIED_BYTES = 2**20
"""Data up to this size is copied to an aligned address. Larger data is read where it lies, if it can be."""
_LITERALS = set(map(repr, (0, 1, -1, 0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, np.inf, -np.inf, np.nan)))


def aligned_empty(size: int) -> np.ndarray:
    """Bytes that start at a cache line."""
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size]


class Place(NamedTuple):
    """Where a tensor's elements are. `steps` gives the stride for each enclosing scan that moves it."""

    buffer: Buffer
    strides: tuple[int, ...]
    offset: int = 0
    steps: tuple[tuple[int, int], ...] = ()

    def viewed(self, index: Index, ndim: int) -> Place:
        offset, strides = self.offset, [0] * ndim
        for (start, axis, step), stride in zip(index, self.strides, strict=True):
            offset += start * stride
            if axis >= 0:
                strides[axis] += step * stride
        return Place(self.buffer, tuple(strides), offset, self.steps)

    def row(self, counter: int) -> Place:
        """The row that a scan's counter selects."""
        return Place(self.buffer, self.strides[1:], self.offset, (*self.steps, (counter, self.strides[0])))


@one_step
def _stored(array: np.ndarray) -> np.ndarray:
    # Integers are always copied: they may be checked indices, which nobody may change later.
    in_order = array.flags.c_contiguous and array.flags.aligned
    if in_order and array.dtype.kind == "f" and array.nbytes > _COPIED_BYTES:
        return array
    copy = aligned_empty(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@one_step
def _word(number: Any, kind: str) -> str | int:
    """A literal's text, or else the bits of the number."""
    if kind not in (FLOAT, INT):
        return repr(int(number))
    return repr(number) if repr(number) in _LITERALS else bits_of(number) if kind == FLOAT else number


@dataclass
class Table:
    words: list[int] = field(default_factory=lambda: [0] * (ir.MONITOR_SLOT + len(monitor.WORDS)))
    lengths: dict[Buffer, int] = field(default_factory=dict)
    temporaries: set[Buffer] = field(default_factory=set)
    callbacks: dict[int, tuple[PythonRoutine, Sequence[tuple[Shape, str]]]] = field(default_factory=dict)
    """Each routine that runs in Python, with the shapes and kinds of its arguments, by slot."""
    arrays: dict[int, np.ndarray] = field(default_factory=dict)
    """The data, by slot."""
    team: int | None = None
    """The slot of the team of threads, if a loop is cut into pieces."""

    def __post_init__(self) -> None:
        self.arena_bytes = 0
        self._data: dict[Hashable, Buffer] = {}
        self._slots: dict[tuple[str, int], int] = {}
        self._offsets: dict[int, Size] = {}

    def new_slot(self, word: int = 0) -> int:
        self.words.append(word)
        return len(self.words) - 1

    def _slot(self, role: str, word: int) -> int:
        if (key := (role, as_key(word))) not in self._slots:
            self._slots[key] = self.new_slot(word)
        return self._slots[key]

    def size(self, number: int) -> Size:
        return Size(number) if abs(number) <= MAX_LITERAL else Size(0, self._slot("size", number))

    def offset(self, number: int) -> Size:
        """As `size`, but neighbours share a slot, so that a long run of scalars needs only one."""
        if (number := as_key(number)) not in self._offsets:
            near = next((n for n in map(as_key, (number - 1, number + 1)) if n in self._offsets), None)
            if near is None or number <= MAX_LITERAL:
                self._offsets[number] = self.size(number)
            else:
                plus, slot = self._offsets[near]
                self._offsets[number] = Size(plus + number - near, slot)
        return self._offsets[number]

    def value(self, size: Size) -> int:
        return size.plus + (self.words[size.slot] if size.slot >= 0 else 0)

    def span(self, address: Address, extents: Sequence[Size]) -> tuple[int, int]:
        """The least and greatest element that an address reaches in loops of these extents, index aside."""
        reaches = [self.value(stride) * (self.value(extents[k]) - 1) for k, stride in address.strides]
        start = self.value(address.offset)
        return start + sum(min(n, 0) for n in reaches), start + sum(max(n, 0) for n in reaches)

    def constant(self, number: Any, kind: str) -> Constant:
        word = _word(number, kind)
        return Constant(kind, word) if isinstance(word, str) else Constant(kind, "", self._slot(kind, word))

    def address(self, place: Place, depth: int = 0) -> Address:
        """The address at which each of the place's axes is a loop, the first of them at `depth`."""
        moving = [*place.steps, *((depth + axis, n) for axis, n in enumerate(place.strides) if n)]
        strides = tuple([(counter, self.size(stride)) for counter, stride in moving])
        return Address(place.buffer, self.offset(place.offset), strides)

    def filling(self, place: Place, length: int, number: float, depth: int) -> Kernel:
        """A kernel that fills a dense place with a number."""
        kind, extents = place.buffer.kind, (self.size(length),) if length > 1 else ()
        target = self.address(place._replace(strides=(1,) * len(extents)), depth)
        value = self.constant(number + 0.0 if kind == FLOAT else number, kind)
        return Kernel(extents, (value,), (Store(target, 0),))

    def _buffer(self, home: str, number: int, kind: str, length: int) -> Buffer:
        buffer = Buffer(home, number, kind, length if home == ir.LOCAL else 0)
        self.lengths[buffer] = length
        return buffer

    def pointer(self, length: int, kind: str) -> Buffer:
        """A buffer whose address is in the table."""
        return self._buffer(ir.TABLE, self.new_slot(), kind, length)

    def pointed_to(self, node: Node) -> Place:
        """A place for an array whose address the caller writes into the workspace."""
        return Place(self.pointer(node.size, node.kind), row_major(node.shape))

    def argument(self, position: int, node: Node) -> Place:
        """A place for an array that is passed to the native function."""
        return Place(self._buffer(ir.ARGUMENT, position, node.kind, node.size), row_major(node.shape))

    def temporary(self, length: int, kind: str) -> Buffer:
        if length <= MAX_LITERAL:
            return self._buffer(ir.LOCAL, len(self.lengths), kind, length)
        buffer = self.pointer(length, kind)
        self.temporaries.add(buffer)
        return buffer

    def data(self, key: Hashable, array: np.ndarray) -> Buffer:
        """A buffer that holds the array in row-major order."""
        if key not in self._data:
            buffer = self._data[key] = self.pointer(array.size, kind_of(array.dtype))
            self.arrays[buffer.number] = _stored(array)
        return self._data[key]

    def allocate(self, body: Sequence[Statement]) -> None:
        """Give the data their addresses, and each temporary its offset in an arena, where dead ones were."""
        self._data.clear()
        for slot, array in self.arrays.items():
            self.words[slot] = array.ctypes.data
        if not self.temporaries:
            return
        used = [[a.buffer for a, _ in ir.addresses([x]) if a.buffer in self.temporaries] for x in body]
        last_use = {buffer: position for position, buffers in enumerate(used) for buffer in buffers}
        free: dict[int, list[int]] = {}
        sizes: dict[Buffer, int] = {}
        for position, buffers in enumerate(map(dict.fromkeys, used)):
            for buffer in buffers:
                if buffer not in sizes:
                    size = self.lengths[buffer] * DTYPES[buffer.kind].itemsize
                    # With an odd number of lines, arrays that a loop reads together miss each other in cache.
                    size = sizes[buffer] = (size + -size % _ALIGNMENT) | _ALIGNMENT * (size > _PAGE)
                    if not free.get(size):
                        free[size], self.arena_bytes = [self.arena_bytes], self.arena_bytes + size
                    self.words[buffer.number] = free[size].pop()
            for buffer in buffers:
                if last_use[buffer] == position:
                    free[sizes[buffer]].append(self.words[buffer.number])


class Storage:
    """Where the nodes of one block are in memory. `depth` counts the scans around the block."""

    def __init__(self, table: Table, depth: int, given: Mapping[Node, Place], in_row_major: Container[Node]):
        self.table, self.depth, self._places, self._in_row_major = table, depth, dict(given), in_row_major

    def place(self, node: Node) -> Place:
        """A computed node gets its memory when this is first asked."""
        views = []
        while node not in self._places and isinstance(node.op, View | Reshape) and data_of(node) is None:
            views.append(node)
            node = node.args[0]
        if node not in self._places:
            self._places[node] = self._new_place(node, data_of(node))
        place = self._places[node]
        for view in reversed(views):
            if isinstance(view.op, View):
                place = place.viewed(view.op.index, view.ndim)
            else:
                place = place._replace(strides=row_major(view.shape))
            self._places[view] = place
        return place

    def _new_place(self, node: Node, array: np.ndarray | None) -> Place:
        if array is not None:
            return Place(self.table.data(node, array), row_major(node.shape))
        strides = row_major(node.shape) if node in self._in_row_major else plan_for(node.shape).strides
        return Place(self.table.temporary(node.size, node.kind), strides)
