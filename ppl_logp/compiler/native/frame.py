"""One generated function's view of memory: its arguments, the table and the local buffers."""

from collections.abc import Mapping

from ppl_logp.assembler.builder import POINTER, Builder, Module, Value
from ppl_logp.compiler.loops.ir import ARGUMENT, TABLE, Address, Buffer, Constant, Size
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, INT


def stored_as(kind: str) -> str:
    return "i8" if kind == BOOL else kind


class Frame:
    """`shared` gives the slot at which each local buffer that several functions use begins.

    The function takes the program's three arguments, and then the counters of the scans around it.
    """

    def __init__(self, module: Module, name: str, shared: Mapping[Buffer, int], depth: int = 0):
        self.builder = Builder(module, name, [(POINTER, 1)] * 3 + [(INT, 1)] * depth)
        self.arguments = self.builder.arguments[:3]
        self.counters = self.builder.arguments[3:]
        self.shared = shared
        self._locals: dict[Buffer, Value] = {}

    def slot(self, number: int) -> Value:
        return self.builder.offset(self.arguments[2], number, INT)

    def word(self, slot: int, kind: str) -> Value:
        return self.builder.pure(f"load {kind}, {self.slot(slot)}, align 8, !invariant.load !{{}}", kind)

    def size(self, size: Size) -> Value:
        if size.slot < 0:
            return self.builder.constant(size.plus, INT)
        return self.word(size.slot, INT) + size.plus if size.plus else self.word(size.slot, INT)

    def constant(self, constant: Constant) -> Value:
        if constant.text:
            number = float(constant.text) if constant.kind == FLOAT else int(constant.text)
            return self.builder.constant(number, constant.kind)
        return self.word(constant.slot, constant.kind)

    def start(self, buffer: Buffer) -> Value:
        if buffer.home == ARGUMENT:
            return self.arguments[buffer.number]
        if buffer.home == TABLE:
            return self.word(buffer.number, POINTER)
        if buffer in self.shared:
            return self.slot(self.shared[buffer])
        if buffer not in self._locals:
            self._locals[buffer] = self.builder.allocate(f"[{buffer.length} x {stored_as(buffer.kind)}]")
        return self._locals[buffer]

    def advance(self, pointer: Value, count: Value | int, stride: Size, kind: str) -> Value:
        """The address `count` strides further on."""
        count = self.builder.coerce(count, INT, 1)
        if stride.slot < 0 and count.number is not None:
            count = self.builder.constant(count.number * stride.plus, INT)
        elif stride != Size(1) and count.number != 0:
            count = count * self.size(stride)
        return self.builder.offset(pointer, count, stored_as(kind))

    def pointer(self, address: Address) -> Value:
        """The address, as far as the counters that are open decide it. Its index is left out."""
        kind, (plus, slot) = address.buffer.kind, address.offset
        pointer = self.start(address.buffer)
        if slot >= 0:
            pointer = self.advance(pointer, self.word(slot, INT), Size(1), kind)
        for counter, stride in address.strides:
            if counter < len(self.counters):
                pointer = self.advance(pointer, self.counters[counter], stride, kind)
        return self.advance(pointer, plus, Size(1), kind)

    def load(self, pointer: Value, kind: str, lanes: int = 1) -> Value:
        value = self.builder.load(pointer, stored_as(kind), lanes)
        return value.ne(0) if kind == BOOL else value

    def store(self, pointer: Value, value: Value) -> None:
        stored = self.builder.convert("zext", value, "i8") if value.kind == BOOL else value
        self.builder.store(pointer, stored)
