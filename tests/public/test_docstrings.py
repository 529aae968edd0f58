"""The API reference is made from docstrings, so every public name needs one that covers its arguments."""

import dataclasses
import importlib
import inspect
import re

from tests.public.surface import exported, resolve
from tools.manual import SECTIONS, is_ours, members_of, parameters_of

#: docs/calls.md explains these once.
SHARED = {"active_dims", "dims", "input_dim", "jitter", "model", "name", "progressbar", "random_seed"}
SHARED |= {"sample_dims", "var_names", "warn_rvs"}


def docstring_of(item):
    """A dataclass that has none makes one up from its signature."""
    text, kind = item.__doc__ or "", item if inspect.isclass(item) else type(item)
    return "" if dataclasses.is_dataclass(kind) and text.startswith(f"{kind.__name__}(") else text


def described(name, item):
    """The item and its members, each with its text. A member may have that of the one that it overrides."""
    if inspect.ismodule(item) or not is_ours(item):
        return
    bases = [x for x in getattr(item, "__mro__", ()) if is_ours(x) and not x.__name__.startswith("_")]
    yield name, item, docstring_of(item) and " ".join(map(docstring_of, [item, *bases]))
    for member, function in members_of(item) if inspect.isclass(item) else ():
        earlier = (getattr(base, member).__doc__ for base in item.__mro__ if member in vars(base))
        yield function.__qualname__, function, next(filter(None, earlier), "")


def unexplained(item, text):
    named = [x.name for x in parameters_of(item) or () if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    is_deferred = "other arguments are" in " ".join(text.split())
    return [] if is_deferred else [x for x in named if x not in SHARED and not re.search(rf"\b{x}\b", text)]


def test_every_public_name_and_member_has_a_docstring():
    bare = {name for each in exported() for name, _, text in described(each, resolve(each)) if not text}
    assert sorted(bare) == []


def test_the_reference_explains_every_argument():
    modules = map(importlib.import_module, SECTIONS.values())
    entries = [x for module in modules for key in module.__all__ for x in described(key, vars(module)[key])]
    assert len(entries) > 500
    lacking = {name: unexplained(item, text) for name, item, text in entries if item.__doc__}
    assert {name: arguments for name, arguments in lacking.items() if arguments} == {}


def test_both_faults_are_noticed():
    class Pair:
        """It has a `left`."""

        __module__ = "ppl_logp"

        def __init__(self, left, right): ...

        def swap(self): ...

        swap.__module__ = "ppl_logp"

    (_, _, text), (_, _, of_member) = described("Pair", Pair)
    assert (unexplained(Pair, text), of_member) == (["right"], "")
