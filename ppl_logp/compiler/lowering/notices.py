"""Tells the user, once, about each Op that runs in Python."""

from collections.abc import Iterable, Mapping
from typing import Any

from ppl_logp.compiler.errors import FallbackWarning
from ppl_logp.compiler.lowering.deferred import Cause
from ppl_logp.compiler.source import user_line
from ppl_logp.messages import warn

__all__ = ["announce", "innermost", "name_of"]

_MAX_NAME_LENGTH = 60
_MAX_REMEMBERED = 4096
_ANNOUNCED: dict[tuple[int, str], object] = {}
"""A model is compiled several times, from copies of its graph. They share the record of where it was made."""


def innermost(op: Any) -> Any:
    """The Op that a batch or an elementwise Op applies to each member."""
    op = getattr(op, "core_op", op)
    return getattr(op, "scalar_op", op)


def name_of(cause: Cause) -> str:
    op = innermost(cause.node.op)
    name, text = type(op).__name__, str(op)
    if text != name and len(text) <= _MAX_NAME_LENGTH:
        name = text if name in text else f"{name}{{{text}}}"
    line = user_line(cause.node.outputs[0])
    return f"{name} ({line})" if line else name


def announce(notices: Iterable[Mapping[Cause, str]]) -> None:
    """One warning for each Op and line. Of the notices about one Op, the last says the most."""
    latest = {cause: text for each in notices for cause, text in each.items()}
    messages: dict[str, None] = {}
    for cause, text in latest.items():
        made_at = (getattr(cause.node.outputs[0].tag, "trace", None) or [cause])[0]
        message = f"{name_of(cause)} {text}"
        if (id(made_at), message) not in _ANNOUNCED:
            messages[message] = None
            _ANNOUNCED[id(made_at), message] = made_at
    for oldest in list(_ANNOUNCED)[:-_MAX_REMEMBERED]:
        _ANNOUNCED.pop(oldest, None)
    for message in messages:
        warn(message, FallbackWarning)
