"""Checks a loop program: types, order, and that every address stays inside its buffer."""

from collections.abc import Sequence

from ppl_logp.compiler.loops import ir
from ppl_logp.compiler.loops.table import Table
from ppl_logp.compiler.tensor.elementwise import definition
from ppl_logp.compiler.tensor.interpret import VerificationError
from ppl_logp.compiler.tensor.node import BOOL, INT


def verify_program(program: ir.Program, table: Table) -> None:
    written: set[ir.Buffer] = set()
    for (buffer, *_), writes in ir.addresses(program.body):
        if writes:
            written.add(buffer)
        elif buffer.home == ir.LOCAL or buffer in table.temporaries:
            _require(buffer in written, "a buffer is read before it is written", buffer)
    _verify_block(program.body, table, [])


def _require(holds: bool, fault: str, item: object) -> None:
    if not holds:
        raise VerificationError(f"{fault}: {item}")


def _verify_block(statements: Sequence[ir.Statement], table: Table, extents: list[ir.Size]) -> None:
    for statement in statements:
        if isinstance(statement, ir.Repeat):
            _verify_block(statement.body, table, [*extents, statement.steps])
        elif isinstance(statement, ir.Kernel):
            _verify_kinds(statement)
            _verify_bounds(statement, table, [*extents, *statement.extents])


def _verify_bounds(kernel: ir.Kernel, table: Table, extents: list[ir.Size]) -> None:
    """An index is left out: the tensor IR's verifier, or a run-time check, bounds it."""
    written = {effect.address.buffer for effect in kernel.effects}
    is_long = not kernel.is_wide or table.value(extents[-1]) >= 2 * ir.MAX_LITERAL
    _require(is_long, "a wide loop has too few rows", kernel.extents)
    for address, writes in ir.addresses([kernel]):
        _require(writes or address.buffer not in written, "a kernel reads what it writes", address)
        _require(all(counter < len(extents) for counter, _ in address.strides), "no such loop", address)
        low, high = table.span(address, extents)
        _require(low >= 0 and high < table.lengths[address.buffer], "an address leaves its buffer", address)


def _verify_kinds(kernel: ir.Kernel) -> None:
    for position, each in enumerate((*kernel.instructions, *kernel.effects)):
        used = ir.operands(each)
        _require(all(0 <= arg < position for arg in used), "a value is used before it is made", each)
        kinds = [kernel.instructions[arg].kind for arg in used]
        if isinstance(each, ir.Compute):
            _require(len(used) == definition(each.name).arity, "wrong arity", each)
            _require(len(set(kinds[1:] if each.name == "select" else kinds)) == 1, "unlike operands", each)
        elif not isinstance(each, ir.Constant):
            kind, *index = [each.kind, *kinds] if isinstance(each, ir.Load) else kinds
            _require(kind == each.address.buffer.kind and index in ([], [INT]), "wrong kind", each)
    for effect in kernel.effects:
        _require(not effect.name or effect.address.buffer.kind != BOOL, "flags cannot be accumulated", effect)
