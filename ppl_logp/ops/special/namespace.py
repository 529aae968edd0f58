"""What a formula may use, so that one text runs on NumPy arrays and as generated code."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

Real: TypeAlias = Any
"""Doubles of some kind, with arithmetic operators, comparisons other than equality, and `abs`."""
Flag: TypeAlias = Any
"""The result of a comparison, with `&`, `|` and `~`."""
Iteration: TypeAlias = Callable[..., tuple[Sequence[Real], Flag]]
"""`step(k, *state)` gives the next state, and whether to go on."""

_NEGLIGIBLE = 2.0**-55  # A quarter of the spacing of doubles at one.


class Namespace(abc.ABC):
    """`f.NAME(...)` applies a special function, `sqrt`, `floor`, `sign` or `eq`."""

    def __getattr__(self, name: str) -> Callable[..., Real]:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self.apply, name)

    @abc.abstractmethod
    def apply(self, name: str, *arguments: Real) -> Real: ...

    @abc.abstractmethod
    def select(self, condition: Flag, if_true: Real, if_false: Real) -> Real: ...

    @abc.abstractmethod
    def polynomial(self, x: Real, coefficients: Sequence[float]) -> Real:
        """The constant term comes first."""

    @abc.abstractmethod
    def entry(self, name: str, table: Sequence[float], k: Real) -> Real:
        """The k-th number of a table, counting from one, for the k of a step of `iterate`."""

    @abc.abstractmethod
    def branch(self, flags: Flag, slow: Callable[[], Sequence[Real]], fast: Sequence[Real]) -> Sequence[Real]:
        """`where_any` for several values at once."""

    @abc.abstractmethod
    def iterate(self, active: Flag, step: Iteration, state: Sequence[Real], limit: int) -> Sequence[Real]:
        """Apply `step` for k = 1, 2, ... to the active elements, each until it asks to stop.

        An element that still goes on after `limit` steps becomes NaN.
        """

    def surrogate(self, value: Real, smooth: Real) -> Real:
        """`value`, with the derivatives of an equal expression that also holds near the point."""
        return value

    def where_any(self, flags: Flag, slow: Callable[[], Real], fast: Real) -> Real:
        """`select(flags, slow(), fast)`, where `slow` runs only if some element needs it."""
        return self.branch(flags, lambda: [slow()], [fast])[0]

    def matters(self, term: Real, total: Real) -> Flag:
        """Whether adding `term` can change `total`. It is false for NaN, which thus ends a loop."""
        return abs(term) > _NEGLIGIBLE * abs(total)

    def ratio(self, x: Real, coefficients: Sequence[Sequence[float]]) -> Real:
        numerator, denominator = coefficients
        return self.polynomial(x, numerator) / self.polynomial(x, denominator)
