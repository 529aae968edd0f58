"""Operations that mix their arguments' elements, such as a scan or a factorisation, under a few labels."""

import math

import numpy as np

from ppl_logp.compiler.discrete.elements import is_opaque, readers_of
from ppl_logp.compiler.discrete.scopes import Labels, TooCostlyError
from ppl_logp.compiler.tensor.elementwise import f
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import INT, Node, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.routine import SEVERAL, PythonRoutine
from ppl_logp.compiler.tensor.scan import Rows, scan
from ppl_logp.compiler.tensor.shaping import flattened
from ppl_logp.compiler.tensor.views import constant, row_major

_MOST_STATES, _MOST_IN_PYTHON, _MOST_ENTRIES = 256, 8, 2**22


def tabulate_opaque(density: Node, labels: Labels) -> Node:
    """Each such operation runs once for each joint state of its variables, and they pick its result."""
    dependent, order = readers_of(labels.starts, [density]), postorder([density])
    opaque = {x for x in order if x in dependent and x.kind != SEVERAL and is_opaque(x, dependent)}
    outermost = opaque.intersection([density, *(arg for x in postorder([density], opaque) for arg in x.args)])
    groups: dict[tuple[Node, ...], list[Node]] = {}
    for node in filter(outermost.__contains__, order):
        groups.setdefault(tuple(sorted(labels.under(node), key=labels.starts.__getitem__)), []).append(node)
    picked = dict[Node, Node]()
    for variables, nodes in groups.items():
        picked |= dict(zip(nodes, _tabulated(nodes, variables, labels), strict=True))
    return rebuild([density], picked)[0]


def _tabulated(nodes: list[Node], variables: tuple[Node, ...], labels: Labels) -> list[Node]:
    own = np.concatenate([labels.starts[x] + np.arange(x.size) for x in variables])
    calls_python = any(isinstance(x.op, PythonRoutine) for x in readers_of(variables, nodes))
    most = min(_MOST_IN_PYTHON if calls_python else _MOST_STATES, _MOST_ENTRIES / max(x.size for x in nodes))
    if len(own) > most or np.log(labels.sizes[own]).sum() > math.log(most) + 1e-9:
        raise TooCostlyError(variables, "it passes through an operation that mixes its elements")
    sizes, lower = tuple(labels.sizes[own].astype(int).tolist()), labels.lower[own]
    upper = np.concatenate([labels.ranges[x].upper for x in variables]).astype(np.int64)
    values = np.minimum(np.indices(sizes).reshape(len(own), -1).T + lower, upper)
    columns = np.split(values, np.cumsum([x.size for x in variables])[:-1], axis=1)
    rows = {
        x: Rows(placeholder(x.shape, INT), constant(each.reshape(-1, *x.shape)))
        for x, each in zip(variables, columns, strict=True)
    }
    outputs = rebuild(nodes, {x: each.row for x, each in rows.items()})
    _, tables = scan(len(values), [], list(rows.values()), outputs)
    state = sum_of((flattened(variables) - lower) * np.array(row_major(sizes)))
    return [take(table, f.max(f.min(state, len(values) - 1), 0)) for table in tables]
