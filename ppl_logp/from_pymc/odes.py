"""The Op of `pymc.ode`, as a solve of our own."""

from collections.abc import Container, Iterator, Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.ode import DifferentialEquation as Theirs
from pytensor.graph.basic import Variable

from ppl_logp import compiler
from ppl_logp.graph.walk import ordered_nodes
from ppl_logp.ode import DifferentialEquation


def solutions_in(
    graphs: Sequence[Variable], known: Container[Variable]
) -> Iterator[tuple[Variable, Variable]]:
    """Each result of such an Op that is read, with ours for it, earliest first."""
    nodes = ordered_nodes(graphs, known)
    for node in [x for x in nodes if type(x.op) is Theirs]:
        if (equation := _same_as(node.op)) is not None:
            read = {*graphs, *(x for each in nodes for x in each.inputs)}
            y0, theta = node.inputs
            ours = equation(y0, theta, True) if node.outputs[1] in read else [equation(y0, theta)]
            for old, new in zip(node.outputs, ours, strict=False):
                new.name = old.name
                yield old, new


def _same_as(op: Theirs) -> DifferentialEquation | None:
    """None if we cannot compile it, so that the Op runs its own code."""
    times = np.array(op.times, float)
    try:
        equation = DifferentialEquation(op.func, times, n_states=op.n_states, n_theta=op.n_theta, t0=op.t0)
        y0, theta = pt.vector(shape=(op.n_states,)), pt.vector(shape=(op.n_theta,))
        compiler.infer_shapes([equation(y0, theta)], {x: x.type.shape for x in (y0, theta)})
    except (compiler.CompileError, TypeError):
        return None
    return equation
