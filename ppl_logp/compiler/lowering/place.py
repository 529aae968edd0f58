"""Says where in the user's model an expression is."""

from collections.abc import Sequence

from pytensor.graph.basic import Variable

from ppl_logp.graph.source import names_behind, user_line
from ppl_logp.graph.walk import ordered_nodes

__all__ = ["describe_place"]


def describe_place(variable: Variable, outputs: Sequence[Variable]) -> str:
    """The nearest names on either side of `variable`, and the user's line, as the end of a sentence."""
    parts = []
    if names := names_behind(variable.owner.inputs if variable.owner else [variable]):
        parts.append(f"in an expression of {', '.join(map(repr, names))}")
    if (user := _name_below(variable, outputs)) and user not in names:
        parts.append(f"used by {user!r}")
    if line := user_line(variable):
        parts.append(f"at {line}")
    return f" ({'; '.join(parts)})" if parts else ""


def _name_below(variable: Variable, outputs: Sequence[Variable]) -> str | None:
    if variable.name:
        return variable.name
    reached = {variable}
    for node in ordered_nodes(outputs):
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
            if name := next((x.name for x in node.outputs if x.name), None):
                return name
    return None
