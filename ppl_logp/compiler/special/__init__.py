"""The special functions of the tensor IR: NumPy definitions and derivatives, by name."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ppl_logp.ops.special.arrays import on_arrays
from ppl_logp.ops.special.table import BY, ROWS, Partials, Row, rule_for

__all__ = ["FUNCTIONS", "ScalarFunction", "special_function"]


@dataclass(frozen=True, kw_only=True)
class ScalarFunction(Row):
    reference: Callable[..., Any]
    """The function on NumPy arrays. It folds constants, so every back end must agree with it."""
    partials: Partials
    """It works on tensor nodes, which have arithmetic operators, `<`, `>`, `&`, `|` and `abs`."""


@functools.cache
def special_function(name: str) -> ScalarFunction:
    """A function of the table, or a derivative that is made from its formula. Each order doubles the work."""
    base = ROWS[name.partition(BY)[0]]
    row = ROWS.get(name) or Row(base.arity, base.cost * 2 ** name.count(BY))
    fields: dict[str, Any] = vars(row) | {"partials": rule_for(name)}
    return ScalarFunction(**fields, reference=functools.partial(on_arrays.apply, name))


FUNCTIONS = {name: special_function(name) for name in ROWS}
