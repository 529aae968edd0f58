"""What a rule is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from pytensor.graph.basic import Apply, Variable

from ppl_logp.compiler.rewrites.graph import Graph

LIMIT = "Always. Where the plain formula overflows, underflows or cancels, the result is the true one."

Transform: TypeAlias = Callable[[Graph, Apply], Variable | Mapping[Variable, Variable] | None]
"""Gives a replacement for the node's result, or replacements for other variables, or None."""


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    valid: str
    """When the rule applies, and where its result may differ from the expression that it replaces."""
    tracks: frozenset[str] | None
    """The names of the Ops that it is tried on; None for all."""
    transform: Transform


def rule(*tracks: str, valid: str) -> Callable[[Transform], Rule]:
    """Make a rule of a function, which gives it its name and its summary."""

    def decorate(transform: Transform) -> Rule:
        return Rule(transform.__name__, transform.__doc__ or "", valid, frozenset(tracks) or None, transform)

    return decorate
