"""The judge of the compiler: a graph as it was written, with PyTensor's own gradient."""

import sys
from collections.abc import Sequence

import pytensor
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppl_logp.graph.evaluation import Evaluator as Reference
from ppl_logp.locks import Turns

__all__ = ["Reference", "reference_gradient"]

_RECURSION_LIMIT = Turns()


def reference_gradient(cost: Variable, variables: Sequence[Variable]) -> list[Variable]:
    """PyTensor's own gradient of `cost`, with zeros for the variables that it does not depend on."""
    # PyTensor 3.0 recurses along the graph, a few Python frames to a node.
    frames = 6 * sum(1 for _ in ancestors([cost]))
    with _RECURSION_LIMIT.lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + frames)
        try:
            return list(
                pytensor.grad(cost, list(variables), disconnected_inputs="ignore", return_disconnected="zero")
            )
        finally:
            sys.setrecursionlimit(limit)
