"""Cuts a long kernel into pieces that threads can share.

The cut follows from the data alone, and each piece has its own partial results, which are combined in a
fixed order. So the numbers do not depend on how many threads there are, or on which of them ran a piece.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Container

from ppl_logp.compiler.loops.ir import MAX_LITERAL, Address, Buffer, Kernel, Load, Repeat, Size, Store
from ppl_logp.compiler.loops.report import iteration_cost
from ppl_logp.compiler.loops.table import Place, Table
from ppl_logp.compiler.tensor.reductions import IDENTITIES

_MIN_CYCLES = 400_000
"""Handing over to another thread must be a small part of a piece, which is at least a quarter of this."""
_MAX_PIECES = 64
"""Enough to keep the threads of one chain evenly busy."""
_LINE = 8
"""Doubles in a cache line. Pieces that write to one line would slow each other."""
_PARTIALS_PER_CYCLE = 0.05
"""The partial results, which one thread combines, may number this share of the kernel's cycles."""


def in_pieces(kernel: Kernel, table: Table) -> list[Kernel | Repeat]:
    """Statements that do the work of a kernel that is inside no scan."""
    extents = [table.value(extent) for extent in kernel.extents]
    cycles = math.prod(extents) * iteration_cost(kernel) if extents else 0
    if cycles < _MIN_CYCLES:
        return [kernel]
    level = extents.index(max(extents))
    contested = {x.address.buffer: x for x in kernel.effects if _is_contested(x, level)}
    partials = sum(table.lengths[buffer] for buffer in contested)
    most = min(_MAX_PIECES, 4 * cycles / _MIN_CYCLES, _PARTIALS_PER_CYCLE * cycles / max(partials, 1))
    pieces = 2 ** int(math.log2(max(min(most, extents[level] / (4 * MAX_LITERAL)), 1)))
    if pieces == 1 or _pieces_may_overlap(kernel, contested, table):
        return [kernel]
    # The rows that are left over make a long loop too, so that any length gives the same program.
    rows = (extents[level] - MAX_LITERAL - 1) // pieces // _LINE * _LINE
    private = {}
    for buffer in contested:
        length = table.lengths[buffer] + -table.lengths[buffer] % _LINE
        room = max(pieces * length, MAX_LITERAL + 1)
        private[buffer] = Place(table.temporary(room, buffer.kind), (length, 1))

    def in_piece(address: Address) -> Address:
        strides = [(counter + 1, stride) for counter, stride in address.strides]
        step = rows * table.value(dict(address.strides).get(level, Size(0)))
        if place := private.get(address.buffer):
            address, step = address._replace(buffer=place.buffer), step + place.strides[0]
        return address._replace(strides=((0, table.size(step)), *strides) if step else tuple(strides))

    def in_rest(address: Address) -> Address:
        skipped = pieces * rows * table.value(dict(address.strides).get(level, Size(0)))
        offset = table.size(table.value(address.offset) + skipped) if skipped else address.offset
        return address._replace(offset=offset)

    fills, combines = [], []
    for buffer, effect in contested.items():
        place, length = private[buffer], table.lengths[buffer]
        if not effect.overwrites:
            fills.append(table.filling(place.row(0), length, IDENTITIES[buffer.kind][effect.name], 1))
        combines.append(_combining(place, effect, (pieces, length), table))
    piece = _moved(kernel, level, table.size(rows), in_piece)
    piece = dataclasses.replace(piece, is_wide=kernel.is_wide)
    rest = _moved(kernel, level, table.size(extents[level] - pieces * rows), in_rest)
    steps = table.size(pieces)
    table.team = table.team or table.new_slot()
    return [Repeat(steps, False, (*fills, piece), table.team), rest, *combines]


def _is_contested(effect: Store, level: int) -> bool:
    return effect.address.index >= 0 or level not in dict(effect.address.strides)


def _pieces_may_overlap(kernel: Kernel, contested: Container[Buffer], table: Table) -> bool:
    """Whether two effects add to the same part of a buffer, as the gradients of x[1:] and x[:-1] do."""
    spans: dict[Buffer, list[tuple[int, int]]] = {}
    for effect in kernel.effects:
        if effect.name and effect.address.buffer not in contested:
            spans.setdefault(effect.address.buffer, []).append(table.span(effect.address, kernel.extents))
    return any(a[1] >= b[0] for each in spans.values() for a, b in itertools.pairwise(sorted(each)))


def _moved(kernel: Kernel, level: int, extent: Size, move: Callable[[Address], Address]) -> Kernel:
    return Kernel(
        (*kernel.extents[:level], extent, *kernel.extents[level + 1 :]),
        tuple(Load(x.kind, move(x.address)) if isinstance(x, Load) else x for x in kernel.instructions),
        tuple(dataclasses.replace(effect, address=move(effect.address)) for effect in kernel.effects),
    )


def _combining(partials: Place, effect: Store, shape: tuple[int, int], table: Table) -> Kernel:
    buffer, ndim = effect.address.buffer, 1 if shape[1] == 1 else 2
    source = table.address(partials._replace(strides=partials.strides[:ndim]))
    target = table.address(Place(buffer, (0, 1)[:ndim]))
    extents = tuple(map(table.size, shape[:ndim]))
    return Kernel(extents, (Load(buffer.kind, source),), (Store(target, 0, effect.name, False),))
