"""The actual shapes and data values in a graph. The lowering finds them, only where a rule asks."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp.compiler.lowering.scope import Lowering, Scope, is_real
from ppl_logp.compiler.lowering.table import HANDLERS
from ppl_logp.compiler.tensor.node import Node, Shape, kind_of, placeholder
from ppl_logp.compiler.tensor.views import data_of

__all__ = ["StaticValues", "UnknownError"]


class UnknownError(Exception):
    """A shape cannot be known before the code runs, or the expression is invalid. No rule then applies."""


def _give_up(*_: Any) -> NoReturn:
    raise UnknownError


class StaticValues:
    """Answers stay true while the graph changes, since a rewrite keeps every value that it leaves."""

    def __init__(self, shapes: Mapping[Variable, Shape | None]):
        known = {x: shape for x, shape in shapes.items() if shape is not None and is_real(x)}
        bindings = {x: placeholder(tuple(shape), kind_of(x.type.dtype)) for x, shape in known.items()}
        self._scope = Scope(_Unplaced(HANDLERS, _give_up, frozenset()), bindings, [])
        self._unknown = set(shapes) - set(known)

    def node(self, x: Variable) -> Node:
        """`x` in the tensor IR, where equal expressions and equal data are one object."""
        values, stack = self._scope.values, [x]
        while stack:
            current = stack[-1]
            if current in values or current in self._unknown:
                stack.pop()
            elif missing := self._missing(current):
                stack.extend(missing)
            else:
                self._lower(current)
        if not isinstance(values.get(x), Node):
            raise UnknownError
        return values[x]

    def shape(self, x: Variable) -> Shape:
        return self.node(x).shape

    def data(self, x: Variable) -> np.ndarray | None:
        """The value of `x`, if it depends on no input."""
        return data_of(self.node(x))

    def _missing(self, x: Variable) -> list[Variable]:
        inputs = x.owner.inputs if x.owner else ()
        return [each for each in inputs if each not in self._scope.values and each not in self._unknown]

    def _lower(self, x: Variable) -> None:
        try:
            if x.owner is None or self._unknown.isdisjoint(x.owner.inputs):
                self._scope.value(x)
                return
        except Exception:  # The expression stays as it is, and the real lowering reports its fault.
            pass
        self._unknown.add(x)


class _Unplaced(Lowering):
    def place(self, variable: Variable) -> str:
        return ""  # Nobody reads these errors, and finding a place takes a walk over the graph.
