"""What the compiler needs to know about one function of doubles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ppl_logp.compiler.assembler.values import Value

__all__ = ["Function"]


@dataclass(frozen=True)
class Function:
    """A float64 function of float64 arguments, applied elementwise.

    `partials(f, result, *arguments)` gives one derivative for each argument, or None where there is
    none. It works on tensor nodes, which have arithmetic operators, `<`, `>`, `&`, `|` and `abs`;
    `f.NAME(...)` applies any function by name, and `f.select`, `f.eq` and `f.sign` among them.
    """

    name: str
    arity: int
    reference: Callable[..., Any]
    """The function on NumPy arrays. It folds constants, so it must agree with `native`."""
    native: Callable[..., Value]
    """Writes the function for values of one width. Lanes past the end of an array hold any bits."""
    partials: Callable[..., Sequence[Any]]
    cost: float
    """Processor cycles for one element in a loop with four doubles to the vector."""
    scalar_op: str | None = None
    """The class name of PyTensor's scalar Op, if it has one."""
    total: bool = False
    """Finite wherever its arguments are, overflow aside."""
    positive: bool = False
    """Greater than zero wherever its arguments are finite, underflow aside."""
    inline: bool = False
    """Written into each loop that uses it. Others are compiled once and called."""
