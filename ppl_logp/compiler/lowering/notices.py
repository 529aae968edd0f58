"""What the user is told: where in the model an expression is, and, once, that an Op runs in Python."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pytensor.graph.basic import Variable

from ppl_logp.compiler.errors import FallbackWarning
from ppl_logp.compiler.lowering.deferred import Cause
from ppl_logp.graph.source import names_behind, user_line
from ppl_logp.graph.walk import ordered_nodes
from ppl_logp.messages import warn
from ppl_logp.ops.simulation import SimulatedLogp

_MAX_NAME_LENGTH = 40  # A longer text spells out an inner graph.
_MAX_REMEMBERED = 4096  # Bounds memory. An Op that is forgotten is only announced again.
_WITHOUT_GRADIENT = (
    "runs in Python and has no gradient, so it is called twice more for each number that it reads, to take "
    "finite differences. Give it a gradient to make this quick and exact."
)

_ANNOUNCED: dict[tuple[int, str, bool], object] = {}
"""A model is compiled several times, from copies of its graph that share the record of where each Op was
applied. The keys hold that record's id, and the values keep it alive."""


class Notice(NamedTuple):
    cause: Cause
    has_gradient: bool


def innermost(op: Any) -> Any:
    """The Op that a batch or an elementwise Op applies to each member."""
    op = getattr(op, "core_op", op)
    return getattr(op, "scalar_op", op)


def _applied_at(result: Variable) -> str | None:
    """The user's line that applied the Op, rather than one inside an Op that they wrote too."""
    outside = result.type.make_variable()
    outside.tag.trace = [
        [frame for frame in stack if frame[2] != "make_node"] for stack in getattr(result.tag, "trace", ())
    ]
    return user_line(outside) or user_line(result)


def op_and_line(cause: Cause) -> str:
    op = innermost(cause.node.op)
    name, text = type(op).__name__, str(op)
    if text != name and len(text) <= _MAX_NAME_LENGTH:
        name = text if name in text else f"{name}{{{text}}}"
    line = _applied_at(cause.node.outputs[0])
    return f"{name} ({line})" if line else name


def announce(notices: Iterable[Notice]) -> None:
    """One warning for each Op and line. That about a missing gradient includes the other."""
    messages: dict[str, str] = {}
    for cause, has_gradient in sorted(notices, key=lambda notice: notice.has_gradient):
        name, made_at = op_and_line(cause), (getattr(cause.node.outputs[0].tag, "trace", None) or [cause])[0]
        keys = [(id(made_at), name, flag) for flag in (has_gradient, True)]
        # A simulator is Python by nature.
        if keys[0] not in _ANNOUNCED and not isinstance(cause.node.op, SimulatedLogp):
            _ANNOUNCED.update(dict.fromkeys(keys, made_at))
            slow = f"runs in Python, which may be slow, since {cause.reason}."
            messages.setdefault(name, slow if has_gradient else _WITHOUT_GRADIENT)
    for oldest in list(_ANNOUNCED)[:-_MAX_REMEMBERED]:
        _ANNOUNCED.pop(oldest, None)
    for name, text in messages.items():
        warn(f"{name} {text}", FallbackWarning)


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
