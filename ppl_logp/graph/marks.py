"""What the builder of an expression can tell those who check or run it."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppl_logp.graph.walk import ordered_nodes

V = TypeVar("V", bound=Variable)


def mark_pairwise(table: V) -> V:
    """It has an entry for each pair of points, which were checked. Only compiled code may compute it."""
    table.tag.is_pairwise = True
    return table


def is_pairwise(variable: Variable) -> bool:
    return hasattr(variable.tag, "is_pairwise")


def reads_pairs(outputs: Sequence[Variable]) -> bool:
    return any(is_pairwise(x) for node in ordered_nodes(outputs) for x in node.outputs)


def mark_rotated(variable: V, points: Sequence[Any]) -> V:
    """Its draws mean something only at these points, though its distribution does not read them."""
    variable.tag.points = [x for x in points if isinstance(x, Variable)]
    return variable


def points_of(variable: Variable) -> list[Variable]:
    return getattr(variable.tag, "points", [])


def mark_failure(result: V, message: str) -> V:
    """`message` says what a NaN in it means, and what to change."""
    result.tag.failure = message
    return result


def fallible(outputs: Sequence[Variable], known: Any = ()) -> list[Variable]:
    """The results with a message for their failure that compute `outputs` from `known`, earliest first."""
    return [x for node in ordered_nodes(outputs, known) for x in node.outputs if hasattr(x.tag, "failure")]


def has_failed(results: Sequence[Variable]) -> list[Variable]:
    return [pt.isnan(x).any() for x in results]


def first_failure(results: Sequence[Variable], flags: Iterable[Any]) -> str | None:
    """The message of the first of `results` whose value of `has_failed` is true, in any draw."""
    return next((x.tag.failure for x, flag in zip(results, flags, strict=True) if flag.any()), None)
