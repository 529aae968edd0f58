"""Moving a triangle between a matrix and a vector."""

from collections.abc import Iterator, Sequence

from ppl_logp.assembler.builder import Builder, Value
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg.panels import Array, Matrix, fill
from ppl_logp.compiler.linalg.packed import Pack, Unpack


def _each_row(packed: Value, n: int) -> Iterator[tuple[Value, Value]]:
    """A loop over the rows, each with the address of its entries right of the diagonal."""
    with packed.builder.count(0, n) as i:
        yield i, packed.builder.offset(packed, (i * (2 * n - 1 - i)) >> 1)


class UnpackEmitter(Emitter[Unpack]):
    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, matrix = self.op.n, Matrix(results[0], self.op.n)
        for i, above in _each_row(args[0], n):
            fill(matrix.address(i, 0), i, 0.0)
            matrix.store(i, i, Array(args[1])[i])
            fill(matrix.address(i, i + 1), n - 1 - i, above)


class PackEmitter(Emitter[Pack]):
    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, matrix = self.op.n, Matrix(args[0], self.op.n)
        for i, above in _each_row(results[0], n):
            Array(results[1])[i] = matrix.load(i, i)
            fill(above, n - 1 - i, matrix.address(i, i + 1))
