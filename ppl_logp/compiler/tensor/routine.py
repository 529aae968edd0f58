"""Operations that are not loops over elements: linear algebra, scans, and calls back into Python."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node, Op, Shape, intern
from ppl_logp.compiler.tensor.shaping import contiguous
from ppl_logp.compiler.tensor.views import constant, data_of, evaluated, is_data, make

Results: TypeAlias = Sequence[tuple[Shape, str]]
"""The shape and kind of each result of a routine."""
SEVERAL = "results"
"""The kind of a routine's own node. Its values are the `Result` nodes."""


class Routine(Op):
    """An op with any number of results.

    `evaluate` returns a sequence with one array for each. `pullback` gets a list with one cotangent for
    each, None where it is zero.
    """

    def results(self) -> Results:
        raise NotImplementedError

    def cost(self) -> float:
        """Processor cycles for one call, roughly."""
        raise NotImplementedError

    def describe(self) -> str:
        """A line for `explain()`."""
        return repr(self)

    def giving(self, positions: Collection[int]) -> "Routine":
        """The cheapest routine that has these of its results, in the same positions."""
        return self

    def build(self, *args: Node) -> Node:
        return intern(self, tuple(map(contiguous, args)), (), SEVERAL)


@dataclass(frozen=True)
class SquareRoutine(Routine):
    """A routine on one matrix of order `n`, which by default gives another."""

    n: int
    title: ClassVar[str]

    def results(self) -> Results:
        return [((self.n, self.n), FLOAT)]

    def describe(self) -> str:
        return f"{self.title} of order {self.n}"


class PythonRoutine(Routine):
    """A routine whose `evaluate` native code calls, with the interpreter lock held."""

    def notices(self) -> Sequence[Any]:
        """What the user should be told if this is compiled."""
        return ()


@dataclass(frozen=True)
class Result(Op):
    position: int

    def build(self, routine: Node) -> Node:
        return result_of(routine, self.position)

    def evaluate(self, results: Sequence[np.ndarray]) -> np.ndarray:
        return results[self.position]

    def pullback(self, node: Node, cotangent: Node, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        return [(self.position, cotangent)]


def result_of(routine: Node, position: int) -> Node:
    assert isinstance(routine.op, Routine)
    return make(Result(position), [routine], *routine.op.results()[position])


def call(routine: Routine, *args: Node, fold: bool = True) -> list[Node]:
    """The results of a routine. With `fold`, a call on data alone is made now."""
    if fold and all(map(is_data, args)):
        arrays = evaluated(routine, *map(data_of, args))
        return [constant(array, kind) for array, (_, kind) in zip(arrays, routine.results(), strict=True)]
    node = routine.build(*args)
    return [result_of(node, position) for position in range(len(routine.results()))]
