"""Checks what a caller hands to the compiler."""

import difflib
from collections.abc import Iterable, Sequence

from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable

from ppl_logp.compiler import reduction, rewrites
from ppl_logp.compiler.transformations.covariance import driver as covariance
from ppl_logp.graph.walk import substitute

BACKENDS = ("llvm", "pytensor")


def checked_options(backend: str, exclude: str | Iterable[str]) -> frozenset[str]:
    """The names to exclude, once they and the back end are known to exist."""
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}.")
    names = frozenset([exclude] if isinstance(exclude, str) else exclude)
    known = sorted(rewrites.NAMES | reduction.NAMES | covariance.NAMES)
    for name in sorted(names.difference(known), key=str):
        close = difflib.get_close_matches(str(name), known, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The names are: {', '.join(known)}."
        raise ValueError(f"exclude: no rule or phase is named {name!r}. {hint}")
    return names


def with_root_inputs(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """The same function, of inputs that have no history or value for a rewrite to look at."""
    new = {x: x.type.make_variable(x.name) for x in inputs if x.owner or isinstance(x, SharedVariable)}
    return [new.get(x, x) for x in inputs], substitute(outputs, new) if new else list(outputs)
