"""How tables of data were folded, so that a kernel with fixed settings still shows its structure."""

import contextlib
import contextvars
import weakref
from collections.abc import Iterator, Sequence

from ppl_logp.compiler.tensor.node import Node, Op, intern

_MIN_LENGTH, _MAX_SIZE = 16, 2**22
"""A table has two axes of this length. A formula keeps its operands alive, so a larger table gets none."""
_IS_NOTING = contextvars.ContextVar("is_noting", default=False)
_FORMULAS: weakref.WeakKeyDictionary[Node, Node | None] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def noting_formulas(is_wanted: bool) -> Iterator[None]:
    token = _IS_NOTING.set(is_wanted)
    try:
        yield
    finally:
        _IS_NOTING.reset(token)


def note_formula(table: Node, op: Op, args: Sequence[Node]) -> Node:
    """Returns the table, which is the op of these arguments."""
    if _IS_NOTING.get() and sum(n >= _MIN_LENGTH for n in table.shape) > 1 and table.size <= _MAX_SIZE:
        # An operand never gets a formula later, so none can lead back to itself.
        for operand in (x for arg in args for x in (arg, *arg.args)):
            _FORMULAS.setdefault(operand, None)
        if not table.args:
            _FORMULAS.setdefault(table, intern(op, tuple(args), table.shape, table.kind))
    return table


def formula_of(table: Node) -> Node | None:
    """The last step by which a table was computed, on operands that are data."""
    return _FORMULAS.get(table)
