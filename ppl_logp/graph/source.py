"""Finding the line of the user's program that made a variable."""

import functools
import os
import sysconfig

import pytensor
from pytensor.graph.basic import Variable

__all__ = ["user_line"]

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
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_MAX_VISITS = 200


def user_line(variable: Variable) -> str | None:
    """`"file.py:12: code"` for the expression that made `variable`, or None where none was recorded.

    PyTensor records only a few frames, so a variable made deep inside a library may show none of the
    user's. The nearest input that does stands in for it.
    """
    queue, seen = [variable], {variable}
    for current in queue:
        if (line := _recorded_line(current)) is not None:
            return line
        if current.owner is not None and len(queue) < _MAX_VISITS:
            fresh = [x for x in current.owner.inputs if x not in seen]
            seen.update(fresh)
            queue.extend(fresh)
    return None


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
