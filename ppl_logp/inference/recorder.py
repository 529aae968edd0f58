"""From unconstrained positions to the variables that a result holds."""

import math
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl_logp import compiler
from ppl_logp.compiler.functions import call_padded
from ppl_logp.graph.walk import among, data_of, roots_of
from ppl_logp.inference.generated import unflattened
from ppl_logp.problem import Output, Problem
from ppl_logp.results.memory import block_rows

# A block stays in the processor's cache, and delays Ctrl-C by no more than a moment.
_BLOCK_BYTES, _MOST_ROWS = 2**20, 1000


class Recorder:
    """Computes a Problem's outputs from blocks of positions. Any thread may call `record`."""

    def __init__(self, problem: Problem) -> None:
        self.shapes = {output: output.shape for output in problem.outputs}
        self._density, self.ndim = problem.density, problem.density.ndim
        values = dict.fromkeys(free.value for free in problem.density.free)
        self._computed = [output.variable for output in problem.outputs if output.variable not in values]
        # A function of nothing would not know how many draws to give.
        self._inputs = among(self._computed, values) or list(values)[:1]
        self._read = {*self._inputs, *(output.variable for output in problem.outputs)}
        self._function = compiler.batched_function(self._inputs, self._computed) if self._computed else None
        self._lock = threading.Lock()  # So that the chains do not all compile it at once.
        data_size = sum(np.size(data_of(x)) for x in roots_of(self._computed) if x not in values)
        width = max(self.ndim, sum(map(math.prod, self.shapes.values())), data_size // 16)
        #: How many positions to record at once.
        self.rows = min(_MOST_ROWS, block_rows(width, _BLOCK_BYTES))

    def record(self, positions: np.ndarray, into: Mapping[Output, np.ndarray], place: Any) -> None:
        """Write each output's values at `positions`, of shape (draws, ndim), to `into[output][place]`."""
        values = unflattened(self._density, positions, self.rows, self._read)
        if self._function is not None:
            with self._lock:
                results = call_padded(self._function, [values[x] for x in self._inputs], self.rows)
            values.update(zip(self._computed, results, strict=True))
        for output in self.shapes:
            into[output][place] = values[output.variable]

    def record_all(
        self, positions: np.ndarray, into: Mapping[Output, np.ndarray], chain: int, first: int = 0
    ) -> None:
        """Any number of positions, as the draws of a chain from the `first` on."""
        for row in range(0, len(positions), self.rows):
            block = positions[row : row + self.rows]
            self.record(block, into, (chain, slice(first + row, first + row + len(block))))


def recorder_for(problem: Problem) -> Recorder:
    return problem.cached("recorder", lambda: Recorder(problem))
