"""Every call that the release took is still taken. `released.json` is the release's own list."""

import json
from pathlib import Path

import pytest

import ppl_logp as ppl
from tests.public.surface import exported, parameters, resolve

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


def takes_every_call(now, then):
    """Positional parameters keep their places, all keep their defaults, and new ones are optional."""
    bare = [x.partition("=")[0] for x in now]
    for place, x in enumerate(then):
        takers = [*now, *bare] if x.startswith("*") else [*now[place : place + 1], *bare[place : place + 1]]
        if x not in takers and x.removeprefix("*") not in takers:
            return False
    known = {x.partition("=")[0].lstrip("*") for x in then} | {""}
    return all("=" in x or x.lstrip("*") in known for x in now)


@pytest.mark.parametrize(
    ("now", "is_taken"),
    [
        (["a", "b=1", "*c=2"], True),
        (["a", "b=1", "c=2", "*d=None", "**"], True),
        (["a", "b=0", "*c=2"], False),
        (["a", "d=0", "b=1", "*c=2"], False),
        (["a", "*b=1", "*c=2"], False),
        (["a", "b=1"], False),
        (["a", "b=1", "*c=2", "*d"], False),
    ],
)
def test_the_comparison(now, is_taken):
    assert takes_every_call(now, ["a", "b=1", "*c=2"]) == is_taken


def test_every_released_name_and_signature_holds():
    names, broken = set(exported()), {}
    for name, then in RELEASED.items():
        if "." not in name.partition(":")[2] and name not in names:
            broken[name] = "not exported"
            continue
        try:
            item = resolve(name)
        except AttributeError:
            broken[name] = "missing"
        else:
            if then is not None and not takes_every_call(parameters(item), then):
                broken[name] = (then, parameters(item))
    assert broken == {}


def test_every_distribution_is_exported():
    assert set(ppl.distributions.__all__) < set(ppl.__all__) <= set(dir(ppl))
