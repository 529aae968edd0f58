"""Takes a map's circuits out of a device's program, to run on the host before and after it.

In the middle of the program each would stop the device, and fetch its weights and cells from there.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl_logp.compiler.linalg.circuit import Circuit, CircuitPullback
from ppl_logp.compiler.ode.integration import Integration
from ppl_logp.compiler.pipeline import compile_arrays
from ppl_logp.compiler.tensor.elementwise import cast
from ppl_logp.compiler.tensor.node import FLOAT, Node, dependents, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.routine import PythonRoutine, Result
from ppl_logp.compiler.tensor.scan import Scan
from ppl_logp.compiler.tensor.shaping import flattened, reshape
from ppl_logp.compiler.tensor.views import is_data, subscript


def packed(nodes: Sequence[Node]) -> tuple[Node, Node, dict[Node, Node]]:
    """The nodes in one vector, a placeholder for that, and each as it is read from the placeholder."""
    vector, parts, start = placeholder((sum(x.size for x in nodes),)), {}, 0
    for node in nodes:
        part = subscript(vector, slice(start, start := start + node.size))
        parts[node] = cast(reshape(part, node.shape), node.kind)
    return flattened([cast(x, FLOAT) for x in nodes]), vector, parts


class Stages:
    """The device computes `output` from `sent` and the `learned` arrays that it `needs`, all of one lane."""

    def __init__(
        self, point: Node, learned: Sequence[Node], output: Node, is_for_host: Callable[[Node], bool]
    ) -> None:
        order, inputs = postorder([output]), [point, *learned]
        circuits = [x for x in order if isinstance(x.op, Circuit | CircuitPullback) and is_for_host(x)]
        early, late = _divided(order, circuits, point.size)
        self.sent, self.output = point, output
        self.routines: list[Any] = [x.op for x in circuits if x in early or x in late]
        self._before = self._after = None
        if self.routines:
            read = dict.fromkeys(arg for x in order if x in late for arg in x.args if arg not in late)
            kept = [x for x in read if x in early]
            returned = [x for x in read if x not in early and x not in inputs and not is_data(x)]
            on_device, received, from_device = packed(returned if late else [output])
            known = early | {point}
            reached = [on_device, *(arg for x in postorder([on_device], known) for arg in x.args)]
            sent, self.sent, from_host = packed([x for x in dict.fromkeys(reached) if x in known])
            [self.output] = rebuild([on_device], from_host)
            held_over = {x: placeholder(x.shape, x.kind) for x in kept}
            self._before = compile_arrays(inputs, [sent, *kept], ())
            last = rebuild([output], from_device | held_over)
            self._after = compile_arrays([received, *inputs, *held_over.values()], last, ())
        needed = set(postorder([self.output]))
        self.needs = [k for k, x in enumerate(learned) if x in needed]

    def before(self, point: np.ndarray, learned: Sequence[np.ndarray]) -> tuple[np.ndarray, list[Any]]:
        """What to send, and what `after` will need."""
        if self._before is None:
            return point, []
        sent, *kept = self._before([point, *learned])
        return sent, [point, *learned, *kept]

    def after(self, received: np.ndarray, kept: Sequence[np.ndarray]) -> np.ndarray:
        return received if self._after is None else self._after([received, *kept])[0]


def _divided(order: Sequence[Node], circuits: Sequence[Node], ndim: int) -> tuple[set[Node], set[Node]]:
    """The circuits with all that leads to them, and their derivatives with all that follows them.

    One stays in the program if that would take along any work that is larger than the circuits.
    """
    forward: list[Any] = [x for x in circuits if isinstance(x.op, Circuit)]
    most = max([ndim, *(x.op.results()[1][0][0] for x in forward)]) + 2
    heavy = {x for x in order if x.args and not is_data(x) and x not in circuits and _is_heavy(x, most)}
    after_heavy, before_heavy = dependents(order, heavy), set(postorder(heavy))
    early = {x for x in postorder(x for x in forward if x not in after_heavy) if x.args and not is_data(x)}
    early |= {x for x in order if isinstance(x.op, Result) and x.args[0] in early}
    backward = [x for x in circuits if x not in forward and x not in before_heavy]
    return early, dependents(order, backward)


def _is_heavy(node: Node, most: int) -> bool:
    """Or could fail, which only the program reports."""
    if isinstance(op := node.op, Scan) and any(
        _is_heavy(x, most) for x in postorder([*op.updates, *op.outputs])
    ):
        return True
    return isinstance(op, PythonRoutine | Integration) or max(x.size for x in (node, *node.args)) > most
