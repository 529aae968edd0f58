"""Checks a loop program: types, order, and that every address stays inside its buffer."""

from collections.abc import Sequence

from ppl_logp.compiler.loops.ir import (
    LOCAL,
    Accumulate,
    Address,
    Buffer,
    Compute,
    Kernel,
    Load,
    Program,
    Repeat,
    Size,
    Statement,
    addresses,
    operands,
)
from ppl_logp.compiler.loops.table import Table
from ppl_logp.compiler.tensor.elementwise import definition
from ppl_logp.compiler.tensor.interpret import VerificationError
from ppl_logp.compiler.tensor.node import BOOL, INT

__all__ = ["verify_program"]


def verify_program(program: Program, table: Table) -> None:
    written: set[Buffer] = set()
    for address, writes in addresses(program.body):
        buffer = address.buffer
        if writes:
            written.add(buffer)
        elif (buffer.home == LOCAL or buffer in table.temporaries) and buffer not in written:
            raise VerificationError(f"{buffer} is read before it is written")
    _verify_block(program.body, table, [])


def _require(holds: bool, fault: str, item: object) -> None:
    if not holds:
        raise VerificationError(f"{fault}: {item}")


def _verify_block(statements: Sequence[Statement], table: Table, extents: list[Size]) -> None:
    for statement in statements:
        if isinstance(statement, Repeat):
            _verify_block(statement.body, table, [*extents, statement.steps])
        elif isinstance(statement, Kernel):
            _verify_kernel(statement)
            for address, _ in addresses([statement]):
                _verify_bounds(address, table, [*extents, *statement.extents])


def _verify_bounds(address: Address, table: Table, extents: list[Size]) -> None:
    """An index is left out: the tensor IR's verifier, or a run-time check, bounds it."""
    _require(all(counter < len(extents) for counter, _ in address.strides), "no such loop", address)
    low, high = table.span(address, extents)
    _require(low >= 0 and high < table.lengths[address.buffer], "an address leaves its buffer", address)


def _verify_kernel(kernel: Kernel) -> None:
    kinds = [instruction.kind for instruction in kernel.instructions]
    written = {effect.address.buffer for effect in kernel.effects}
    for position, instruction in enumerate(kernel.instructions):
        used = operands(instruction)
        _require(all(0 <= arg < position for arg in used), "a value is used before it is made", instruction)
        if isinstance(instruction, Compute):
            alike = used[1:] if instruction.name == "select" else used
            _require(len(used) == definition(instruction.name).arity, "wrong arity", instruction)
            _require(len({kinds[arg] for arg in alike}) == 1, "operands differ in kind", instruction)
        elif isinstance(instruction, Load):
            buffer = instruction.address.buffer
            _require(buffer not in written, "a kernel reads what it writes", instruction)
            _require(
                buffer.kind == instruction.kind and all(kinds[k] == INT for k in used),
                "wrong kind",
                instruction,
            )
    for effect in kernel.effects:
        value, *index = (kinds[arg] for arg in operands(effect))
        _require(value == effect.address.buffer.kind and index in ([], [INT]), "wrong kind", effect)
        _require(
            not (isinstance(effect, Accumulate) and value == BOOL), "flags cannot be accumulated", effect
        )
