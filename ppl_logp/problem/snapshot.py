"""Copies of graphs and arrays that nothing can change afterwards."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable

from ppl_logp.graph.walk import data_of, frontier, substitute

T = TypeVar("T")
# Most fields are of these, and it is slow to ask whether one is a Variable, which is an abstract class.
_PLAIN = frozenset([str, int, float, bool, type(None)])


def read_only(value: Any) -> Any:
    """`value` if it is an array that cannot be written, and otherwise such a copy."""
    if isinstance(value, np.ndarray) and not value.flags.writeable:
        return value
    if isinstance(value := value.copy(), np.ndarray):
        value.flags.writeable = False
    return value


def _fields(part: Any) -> dict[str, Any]:
    return {field.name: getattr(part, field.name) for field in fields(part)}


def graphs_in(part: Any) -> Iterator[Variable]:
    """The graphs in a nest of dataclasses and tuples."""
    if type(part) in _PLAIN:
        return
    if isinstance(part, Variable):
        yield part
    elif isinstance(part, tuple) or is_dataclass(part):
        for item in part if isinstance(part, tuple) else _fields(part).values():
            yield from graphs_in(item)


def _rebuilt(part: Any, new: Callable[[Variable], Variable]) -> Any:
    if type(part) in _PLAIN:
        return part
    if isinstance(part, Variable | np.ndarray):
        return new(part) if isinstance(part, Variable) else read_only(part)
    if isinstance(part, tuple):
        return tuple(_rebuilt(item, new) for item in part)
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **{name: _rebuilt(item, new) for name, item in _fields(part).items()})
    return part


def with_graphs(part: T, change: Callable[[list[Variable]], list[Variable]]) -> T:
    """A copy of such a nest, with the graphs that `change` gives for its own, and read-only arrays."""
    graphs = list(graphs_in(part))
    return _rebuilt(part, dict(zip(graphs, change(graphs), strict=True)).__getitem__)


class Snapshot:
    """Gives graphs inputs and data of their own, the same ones at every call.

    `new_data` maps the names of shared variables to the values that their copies get instead.
    """

    def __init__(self, new_data: Mapping[str, np.ndarray] | None = None) -> None:
        self._new_data = new_data or {}
        self._copies: dict[Variable, Variable] = {}
        self._read: dict[SharedVariable, Any] = {}

    def take(self, part: T) -> T:
        return with_graphs(part, self._copied)

    def _copied(self, graphs: list[Variable]) -> list[Variable]:
        for root in list(frontier(graphs, self._copies.__contains__)):
            if root not in self._copies and not isinstance(root, Constant):
                self._copies[root] = self._copy(root)
        return substitute(graphs, self._copies)

    def _copy(self, root: Variable) -> Variable:
        if not isinstance(root, SharedVariable):
            return root.type.make_variable(root.name)
        self._read[root] = data_of(root)
        value = read_only(self._new_data.get(root.name, self._read[root]))
        return type(root)(type=root.type, value=value, strict=False, name=root.name)

    def is_current(self) -> bool:
        """Whether each shared variable still holds the array that was read."""
        return all(data_of(variable) is array for variable, array in self._read.items())


class Loan(Snapshot):
    """Leaves graphs as they are, where nothing can change their data until the last use."""

    def _copied(self, graphs: list[Variable]) -> list[Variable]:
        return graphs
