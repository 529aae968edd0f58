"""Wording that errors and warnings share."""

import inspect
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from types import FrameType
from typing import Any

_OURS = ("ppl_logp", "contextlib", "pytensor", "pymc", "functools")
#: These tell PyMC how to run a call, and change nothing in its result. They are taken, and have no effect.
HOW_TO_RUN = ("backend", "compile_kwargs", "mode", "on_unused_input", "progressbar_theme")
_ALWAYS_TRUE = ("return_inferencedata", "discard_tuned_samples")


class ImputationWarning(UserWarning):
    """Some observations are missing."""


class SamplingError(ValueError):
    """The log density is not finite where a fit would start."""


class ConvergenceWarning(UserWarning):
    """A fit's diagnostics cast doubt on its result."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's program that called into the package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def list_names(names: Iterable[Any], most: int = 6) -> str:
    """As in "'a', 'b' and 3 more"."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def suggest(name: Any, known: Iterable[str]) -> str:
    """The end of a sentence that refuses `name`: the nearest known name, or else the choices."""
    known = list(known)
    if guesses := get_close_matches(str(name), known, 1):
        return f"; did you mean {guesses[0]!r}?"
    return f"; the choices are {list_names(known)}" if known else ""


def refuse_options(
    caller: Callable[..., Any], options: Mapping[str, Any], reasons: Mapping[str, str], label: str = ""
) -> None:
    """Raise a TypeError for the first of `options`. `reasons` explains those that PyMC has and we lack."""
    label = label or caller.__name__
    for name, value in options.items():
        if name in HOW_TO_RUN or (name in _ALWAYS_TRUE and value is True):
            continue
        if name in reasons:
            raise TypeError(f"{label} does not support {name}=: {reasons[name]}")
        known = [key for key in inspect.signature(caller).parameters if key not in ("unsupported", "how")]
        raise TypeError(f"{label} has no argument {name!r}{suggest(name, known)}")
