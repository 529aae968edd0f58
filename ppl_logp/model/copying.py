"""Copying a model entry by entry, so that some variables can be replaced on the way."""

import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op

from ppl_logp.graph.walk import among, ordered_nodes
from ppl_logp.messages import list_names
from ppl_logp.model.entries import Entry, Free, Part, Response
from ppl_logp.model.registry import Registry


class Copier:
    """Deep copies that share whatever their originals share, from one call to the next.

    They go through pickle, which alone finds the tensors in every distribution, transform and closure.
    """

    def __init__(self, registry: Registry) -> None:
        import cloudpickle

        own = {*registry.by_variable, *(dimension.length for dimension in registry.dimensions.values())}
        #: For a replaced variable, what gives its replacement. It is called only if something reads it.
        self.replacements: dict[Variable, Callable[[], Variable]] = {}
        replacements, passed = self.replacements, []

        class Writer(cloudpickle.Pickler):
            def persistent_id(self, item: Any) -> int | None:
                if isinstance(item, Variable) and item in replacements:
                    passed.append(replacements[item]())
                elif isinstance(item, Op) or (isinstance(item, SharedVariable) and item not in own):
                    passed.append(item)
                else:
                    return None
                return len(passed) - 1

        class Reader(pickle.Unpickler):
            def persistent_load(self, place: int) -> Any:
                return passed[place]

        self._stream, self._done = io.BytesIO(), set(registry.by_variable)
        self._writer, self._reader = Writer(self._stream), Reader(self._stream)

    def __call__(self, item: Any, tensors: Sequence[Variable] = ()) -> Any:
        """A copy of `item`. The nodes of its `tensors` go first, so that no graph is too deep."""
        nodes = ordered_nodes(tensors, self._done)
        self._done.update(x for node in nodes for x in node.outputs)
        self._stream.seek(0)
        self._stream.truncate()
        self._writer.dump((nodes, item))
        self._stream.seek(0)
        return self._reader.load()[1]


def tensors_of(entry: Entry) -> list[Variable]:
    """Every expression that an entry holds."""
    tensors = entry.reads + entry.lengths
    if isinstance(entry, Response):
        tensors.append(entry.data)
    if entry.weight is not None:
        tensors.append(entry.weight)
    if isinstance(entry, Free) and isinstance(entry.initval, Variable):
        tensors.append(entry.initval)
    return tensors


def sources_of(registry: Registry, entry: Entry) -> list[Entry]:
    """The entries that must exist before this one."""
    found = [registry.by_variable[x] for x in among(tensors_of(entry), registry.by_variable)]
    return [entry.whole, *found] if isinstance(entry, Part) else found


def in_order(sources: Mapping[Entry, Sequence[Entry]], caller: str) -> list[Entry]:
    """Each entry after its sources, and otherwise in the order given."""
    done: dict[Entry, None] = {}
    for first in sources:
        path = [first]
        while path:
            waiting = next((x for x in sources[path[-1]] if x not in done and x in sources), None)
            if waiting is None:
                done[path.pop()] = None
            elif waiting in path:
                names = list_names(x.name for x in path[path.index(waiting) :])
                raise ValueError(f"{caller} would make these depend on each other in a circle: {names}")
            else:
                path.append(waiting)
    return list(done)
