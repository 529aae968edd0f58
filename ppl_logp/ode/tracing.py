"""Calls a user's function once, on symbols, to get its graph."""

import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.random.type import RandomType

from ppl_logp.distributions.inputs import as_float, as_tensor
from ppl_logp.expression import Expression
from ppl_logp.graph.walk import frontier, ordered_nodes, roots_of, substitute

_LIBRARIES = ("pytensor", "ppl_logp", "pymc", "numpy")
_BRANCHES = (
    "{} branches in Python on a state, the time or a parameter. It is called only once, on symbols, so `if`, "
    "`and`, `or`, `==`, `max` and `min` cannot see their values. Use ppl.math.switch(condition, a, b), "
    "ppl.math.eq, ppl.math.maximum and the like"
)
_NEEDS_NUMBERS = (
    "{} needs a number where it has a symbol. It is called only once, on symbols: return a list rather than "
    "fill an array, and use ppl.math in place of math or SciPy"
)
#: In what Python, PyTensor and NumPy raise then.
_SIGNS_OF_NUMBERS = ("real number", "Python float", "with a sequence", "not supported for the input types")


class _Branched(Exception):
    pass


class _Traced(Expression):
    """`y[0] == 0` would be plain False, so that a branch on it would go unnoticed."""

    __hash__ = Expression.__hash__

    def __eq__(self, other: object) -> bool:
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if isinstance(other, numbers.Number | _Traced) and other is not self and caller not in _LIBRARIES:
            raise _Branched
        return self is other

    def __bool__(self) -> bool:
        raise _Branched

    def __getitem__(self, key: Any) -> TensorVariable:
        if isinstance(key, str):
            raise TypeError(
                f"{self.name} is a vector, and has no entry {key!r}. Only p has names, if theta is a dict"
            )
        return super().__getitem__(key)


def _reads_draws(value: Any) -> bool:
    if isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.dtype == object and value.ndim
    ):
        return any(_reads_draws(x) for x in value if not isinstance(x, float))
    roots = roots_of([value]) if isinstance(value, Variable) else ()
    return any(isinstance(x.type, RandomType) for x in roots)


def as_real(value: Any, label: str) -> TensorVariable:
    """In float64. A graph of PyMC's variables stays as it is, since their model would not know a copy."""
    if not _reads_draws(value):
        return as_float(as_tensor(value, label), label)
    return as_float(value) if isinstance(value, Variable) else pt.stack([as_real(x, label) for x in value])


def symbol(name: str, *shape: int | None) -> TensorVariable:
    return _Traced(TensorType("float64", shape), None, name=name)


def traced(
    func: Callable[..., Any], arguments: Sequence[Any], count: int | None, label: str
) -> TensorVariable:
    """The vector that `func` gives, which should have `count` entries."""
    if not callable(func):
        raise TypeError(f"{label} must be a function of (y, t, p), not {type(func).__name__}")
    try:
        result = func(*arguments)
    except _Branched as error:
        raise TypeError(_BRANCHES.format(label)).with_traceback(error.__traceback__) from None
    except (TypeError, ValueError) as error:
        if "boolean" in str(error):
            raise TypeError(_BRANCHES.format(label)) from error
        if any(sign in str(error) for sign in _SIGNS_OF_NUMBERS):
            raise TypeError(_NEEDS_NUMBERS.format(label)) from error
        error.add_note(
            f"This happened as {label} was called on symbols, for {count} states. If y0 or theta is a list, "
            "a vector in it is over subjects: join the groups of one system with ppl.math.concatenate."
        )
        raise
    if result is None or isinstance(result, dict | set | str):
        raise TypeError(f"{label} must return a vector or a list, but returns {type(result).__name__}")
    is_listed = isinstance(result, list | tuple) or (isinstance(result, np.ndarray) and result.ndim == 1)
    entries = [as_real(x, f"What {label} returns") for x in (result if is_listed else [result])]
    if any(x.ndim > 1 for x in entries):
        raise ValueError(
            f"{label} must return a vector or a list, but returns {max(x.ndim for x in entries)} axes"
        )
    vector = pt.concatenate([pt.atleast_1d(x) for x in entries]) if entries else pt.zeros(0)
    if None not in (count, length := vector.type.shape[0]) and length != count:
        raise ValueError(f"{label} must give one number for each of the {count} states, but gives {length}")
    return vector


def closed(
    arguments: Sequence[Variable], results: Sequence[Variable]
) -> tuple[list[Variable], list[Variable], list[Variable]]:
    """Plain copies of the arguments and results, in which what the functions closed over is more arguments.

    The third list has the values of those.
    """
    inside = set(arguments)
    for node in ordered_nodes(results):
        if not inside.isdisjoint(node.inputs):
            inside.update(node.outputs)
    captured = [x for x in frontier(results, lambda x: x not in inside) if x not in inside]
    captured = [x for x in captured if not isinstance(x, Constant)]
    copies = {x: x.type.make_variable(x.name) for x in (*arguments, *captured)}
    return list(copies.values()), substitute(results, dict(copies)), captured
