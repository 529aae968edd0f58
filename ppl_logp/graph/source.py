"""Finding where a variable comes from: the line of the user's program, and the names behind it."""

import functools
import os
import sysconfig
from collections.abc import Iterable
from itertools import islice

import pytensor
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk

from ppl_logp.graph.walk import op_name

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# In a checkout, two of our sub-packages lie beside the package.
_BESIDE = [] if os.path.isdir(os.path.join(_PACKAGE, "samplers")) else ["distributions", "samplers"]
_LIBRARIES = tuple(
    folder + os.sep
    for folder in (
        _PACKAGE,
        *(os.path.join(os.path.dirname(_PACKAGE), name) for name in _BESIDE),
        os.path.dirname(os.path.abspath(pytensor.__file__)),
    )
)
_AUTOMATIC = {("argmax", "Argmax"), ("mean", "TrueDiv"), ("var", "TrueDiv"), ("std", "Sqrt")}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def names_behind(variables: Iterable[Variable]) -> list[str]:
    """The nearest names, as many as suit a message."""
    behind = walk(variables, lambda x: x.owner.inputs if x.owner and not _is_named(x) else None)
    return list(dict.fromkeys(x.name for x in behind if _is_named(x)))[:4]


def _is_named(variable: Variable) -> bool:
    """By the user. PyTensor names the results of a few functions after those."""
    return (
        bool(variable.name) and (variable.name, variable.owner and op_name(variable.owner)) not in _AUTOMATIC
    )


def user_line(variable: Variable) -> str | None:
    """`"file.py:12: code"` for the expression that made `variable`, or None where none was recorded.

    PyTensor records only a few frames, so a variable made deep inside a library may show none of the
    user's. The nearest input that does stands in for it.
    """
    behind = walk([variable], lambda x: x.owner.inputs if x.owner else None)
    nearest = islice(behind, 200)  # A line further off would mislead.
    return next(filter(None, map(_recorded_line, nearest)), None)


def _recorded_line(variable: Variable) -> str | None:
    for stack in getattr(variable.tag, "trace", None) or ():
        for filename, number, _, code in reversed(stack):
            if _is_users(filename):
                place = f"{os.path.basename(filename)}:{number}"
                return f"{place}: {code}" if code else place
    return None


@functools.lru_cache(maxsize=256)
def _is_users(filename: str) -> bool:
    if filename.startswith("<"):
        return not filename.startswith("<frozen")
    path = os.path.abspath(filename)
    standard = path.startswith(_STANDARD_LIBRARY) and "site-packages" not in path
    return not (standard or path.startswith(_LIBRARIES))
