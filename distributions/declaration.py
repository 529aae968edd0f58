"""Reading the arguments of a declaration: their names, and the transforms."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from typing import Any

from ppl_logp.distributions.transforms.base import ChainedTransform, Transform
from ppl_logp.messages import warn


class _Unset:
    def __repr__(self) -> str:
        return "UNSET"


UNSET: Any = _Unset()

_MODEL_OPTIONS = ("observed", "dims", "initval", "transform", "default_transform", "total_size")
_UNSUPPORTED = {
    "rng": "pass random_seed to the function that draws",
    "dtype": "continuous variables are float64 and discrete ones int64",
}
# What other libraries, and older PyMC, call these arguments.
_SYNONYMS = {"sd": "sigma", "std": "sigma", "scale": "sigma", "loc": "mu", "mean": "mu", "testval": "initval"}
_signature = cache(inspect.signature)


def check_arguments(
    init: Callable[..., None], args: Sequence[Any], kwargs: Mapping[str, Any], label: str, in_model: bool
) -> None:
    """Raise a TypeError that names the variable if `init` cannot take these arguments."""
    signature = _signature(init)
    accepted = list(signature.parameters.values())[1:]
    names = [p.name for p in accepted if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    takes_any = any(p.kind is p.VAR_KEYWORD for p in accepted)
    for key in kwargs:
        if key in names:
            continue
        if key in _UNSUPPORTED:
            raise TypeError(f"{label} does not support {key}=: {_UNSUPPORTED[key]}")
        if key in _MODEL_OPTIONS and not in_model:
            raise TypeError(
                f"{label} does not take {key}=, which applies only to a named variable in a model"
            )
        if not takes_any:
            known = [*names, "shape", "size", *_MODEL_OPTIONS]
            guesses = [_SYNONYMS[key]] if _SYNONYMS.get(key) in known else get_close_matches(key, known, 1)
            hint = f" (did you mean {guesses[0]!r}?)" if guesses else ""
            raise TypeError(f"{label} has no argument {key!r}{hint}; its parameters are ({', '.join(names)})")
    try:
        signature.bind(None, *args, **kwargs)
    except TypeError as error:
        by_name = " and ".join(f"{p.name}=" for p in accepted if p.kind is p.KEYWORD_ONLY)
        note = f", with {by_name} by name only" if by_name and "positional" in str(error) else ""
        raise TypeError(f"{label}: {error}; its parameters are ({', '.join(names)}){note}") from None


def _combined(label: str, built_in: Transform | None, default: Any, extra: Any) -> Transform | None:
    """Apply `default_transform=`, which replaces the support's transform, and then `transform=`."""
    for key, value in (("default_transform", default), ("transform", extra)):
        if not (value is UNSET or value is None or isinstance(value, Transform)):
            raise TypeError(f"{key} of {label} must come from ppl.distributions.transforms, but is {value!r}")
    if extra is None and default is UNSET:
        warn(f"{label}: transform=None is the old spelling of default_transform=None, and is read as that")
        return None
    steps = [t for t in (built_in if default is UNSET else default, extra) if isinstance(t, Transform)]
    return ChainedTransform(steps) if len(steps) == 2 else steps[0] if steps else None


def chosen_transform(dist: Any, default: Any, extra: Any, is_free: bool) -> Transform | None:
    """That of a variable with this distribution, given its `default_transform=` and `transform=`."""
    if (chosen := _combined(dist.label, dist.default_transform(), default, extra)) is None:
        return None
    if dist.is_discrete and is_free:
        raise ValueError(f"{dist.label} is discrete, so it cannot take a transform")
    return chosen.for_parameters(dist.inputs)
