"""Puts the rows of a loop in the order in which its gathers and scatter-adds cost least."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.reduction import cost
from ppl_logp.compiler.reduction.census import OPAQUE, Census
from ppl_logp.compiler.reduction.partition import partition_by
from ppl_logp.compiler.reduction.rows import array_of, is_gather, walk
from ppl_logp.compiler.tensor.node import Node

__all__ = ["Order", "best_order"]


class Order(NamedTuple):
    rows: np.ndarray
    groups: int


def best_order(roots: Sequence[Node], rows: int) -> Order | None:
    """None if the present order is as good as any."""
    tables = Counter(node.args[1] for node in walk(roots) if is_gather(node))
    if not tables or Census(rows).keys(*roots) & OPAQUE:
        return None
    best, most = None, 0.0
    for indices, count in tables.items():
        groups = partition_by(array_of(indices))
        saving = count * (cost.GATHER - cost.gather_cost(rows, groups.count))
        if saving > most:
            best, most = groups, saving
    if best is None or (np.diff(best.labels) >= 0).all():
        return None
    return Order(best.order(), best.count)
