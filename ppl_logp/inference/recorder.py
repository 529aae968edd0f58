"""From unconstrained positions to the variables that a result holds."""

import math
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl_logp import compiler
from ppl_logp.compiler.functions import call_padded
from ppl_logp.graph.walk import among, data_of, frontier
from ppl_logp.model.entries import Completed, DeterministicEntry, Entry, Free
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import value_shapes
from ppl_logp.model.validation import check_shape
from ppl_logp.results.memory import block_rows

__all__ = ["Recorder", "recorder_for"]

_RECORDED = Free | DeterministicEntry | Completed
_BLOCK_BYTES, _MOST_ROWS = 2**20, 1000


class Recorder:
    """Computes `shapes`' entries from blocks of positions. Any thread may call `record`."""

    def __init__(self, registry: Registry, entries: list[Entry]) -> None:
        self.shapes = {entry: check_shape(registry, entry) for entry in entries}
        self._places, self.ndim = {}, 0
        for free, shape in value_shapes(registry).items():
            self._places[free.value] = (slice(self.ndim, self.ndim + math.prod(shape)), shape)
            self.ndim += math.prod(shape)
        self._copied = [entry for entry in entries if entry.variable in self._places]
        self._computed = [entry for entry in entries if entry.variable not in self._places]
        outputs = registry.in_values([entry.variable for entry in self._computed])
        # A function of nothing would not know how many draws to give.
        self._inputs = among(outputs, self._places) or list(self._places)[:1]
        self._function = compiler.batched_function(self._inputs, outputs) if outputs else None
        self._lock = threading.Lock()  # So that the chains do not all compile it at once.
        data_size = sum(
            np.size(data_of(x)) for x in frontier(outputs, lambda _: False) if x not in self._places
        )
        width = max(self.ndim, sum(map(math.prod, self.shapes.values())), data_size // 16)
        #: How many positions to record at once, with little memory and no delay to Ctrl-C.
        self.rows = min(_MOST_ROWS, block_rows(width, _BLOCK_BYTES))

    def _part(self, positions: np.ndarray, value: Any) -> np.ndarray:
        columns, shape = self._places[value]
        return positions[:, columns].reshape(len(positions), *shape)

    def record(self, positions: np.ndarray, into: Mapping[Entry, np.ndarray], place: Any) -> None:
        """Write each entry's values at `positions`, of shape (draws, ndim), to `into[entry][place]`."""
        for entry in self._copied:
            into[entry][place] = self._part(positions, entry.variable)
        if self._function is not None:
            arguments = [self._part(positions, value) for value in self._inputs]
            with self._lock:
                results = call_padded(self._function, arguments, self.rows)
            for entry, result in zip(self._computed, results, strict=True):
                into[entry][place] = result


def recorder_for(registry: Registry, var_names: Any) -> Recorder:
    """The recorder of `var_names`, or of every free variable and Deterministic."""
    if var_names is None:
        return registry.cached(
            "recorder",
            lambda: Recorder(registry, [x for x in registry.entries.values() if isinstance(x, _RECORDED)]),
        )
    if not (entries := registry.select(var_names, "var_names")):
        raise ValueError("var_names is empty, so there would be nothing to store")
    for entry in entries:
        if not isinstance(entry, _RECORDED):
            raise ValueError(f"var_names holds {entry.label}, which is neither free nor a Deterministic")
    return registry.cached(("recorder", *entries), lambda: Recorder(registry, entries))
