"""The noisy log likelihood of a simulator: a kernel's log height, between the data and one simulation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

_STREAM: ContextVar[np.random.Generator | None] = ContextVar("the simulators' stream", default=None)


@contextmanager
def simulating_with(rng: np.random.Generator) -> Iterator[None]:
    """On this thread. Elsewhere each simulation has a fresh stream."""
    token = _STREAM.set(rng)
    try:
        yield
    finally:
        _STREAM.reset(token)


class SimulatedLogp(Op):
    """`score(rng, *arrays)` as a scalar. `label` names the variable."""

    def __init__(self, label: str, score: Callable[..., float]) -> None:
        self.label, self._score = label, score

    def __str__(self) -> str:
        return self.label

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(map(pt.as_tensor, inputs)), [pt.scalar(dtype="float64")])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = np.asarray(self._score(_STREAM.get() or np.random.default_rng(), *inputs), np.float64)

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False
