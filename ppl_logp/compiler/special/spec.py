"""What the compiler needs to know about one function of doubles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

__all__ = ["ScalarFunction"]


@dataclass(frozen=True)
class ScalarFunction:
    """A float64 function of float64 arguments, applied elementwise.

    `partials(f, result, *arguments)` gives one derivative for each argument, or None where there is
    none. It works on tensor nodes, which have arithmetic operators, `<`, `>`, `&`, `|` and `abs`;
    `f.NAME(...)` applies any function by name, and `f.select`, `f.eq` and `f.sign` among them.
    """

    name: str
    arity: int
    reference: Callable[..., Any]
    """The function on NumPy arrays. It folds constants, so every back end must agree with it."""
    partials: Callable[..., Sequence[Any]]
    cost: float
    """Processor cycles for one element of a vectorised loop, roughly."""
    scalar_op: str | None = None
    """The class name of PyTensor's scalar Op, if it has one."""
    total: bool = False
    """Finite wherever its arguments are, overflow aside."""
    positive: bool = False
    """Greater than zero wherever its arguments are finite, underflow aside."""
