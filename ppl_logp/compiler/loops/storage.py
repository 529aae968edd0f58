"""Where the nodes of one block are in memory."""

from collections.abc import Container, Mapping

import numpy as np

from ppl_logp.compiler.loops.plan import plan_for
from ppl_logp.compiler.loops.table import Place, Table
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.shaping import Reshape
from ppl_logp.compiler.tensor.views import View, data_of, row_major

__all__ = ["Storage"]


class Storage:
    def __init__(self, table: Table, given: Mapping[Node, Place], in_row_major: Container[Node]):
        self.table = table
        self._places = dict(given)
        self._in_row_major = in_row_major

    def place(self, node: Node) -> Place:
        """A computed node gets its memory when this is first asked."""
        views = []
        while node not in self._places and isinstance(node.op, View | Reshape) and data_of(node) is None:
            views.append(node)
            node = node.args[0]
        if node not in self._places:
            self._places[node] = self._new_place(node, data_of(node))
        place = self._places[node]
        for view in reversed(views):
            if isinstance(view.op, View):
                place = place.viewed(view.op.index, view.ndim)
            else:
                place = place._replace(strides=row_major(view.shape))
            self._places[view] = place
        return place

    def _new_place(self, node: Node, array: np.ndarray | None) -> Place:
        if array is not None:
            return Place(self.table.data(node, array), row_major(node.shape))
        strides = row_major(node.shape) if node in self._in_row_major else plan_for(node.shape).strides
        return Place(self.table.temporary(node.size, node.kind), strides)
