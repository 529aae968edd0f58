"""Sparse arithmetic as a routine: a table of multiply-adds on the cells of one vector, and its derivative.

Sparse matrix algebra has as many shapes as there are models. As a table it needs no code of its own, and
what repeats from group to group runs in vector registers. `tape.py` writes the tables.

A cell is read only after the last instruction that adds to it, so the derivative is the same table read
backwards. Cell 0 holds one, the inputs follow it, and the outputs come last.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node
from ppl_logp.compiler.tensor.routine import Results, Routine, call, result_of

#: `c += a * b`, where all three run along memory, or `b` stays, or `c` stays, or each is listed.
#: Then `c = -1 / a` and `c = 1 / sqrt(a)`, along memory. Last, the two instructions on a `Panel`.
ALONG, SCALED, DOT, LISTED, RECIPROCAL, ROOT, PANEL, PANEL_SOLVE = range(8)
#: Where `a` lies: among the cells, or in one of two vectors of weights, which have no derivative.
CELLS, FIXED, LEARNED = range(3)
#: The words of a table's head, and of each instruction after it. Then come 32-bit lists: triples, and panels.
#: `together` counts the instructions, from this one on, that differ only in `a` and `b`.
HEAD = ("instructions", "cells", "inputs", "outputs")
WORDS = ("kind", "count", "c", "a", "b", "space", "is_active", "together")
#: Vectors of cells and of weights end in this much room, since the last load of a run may pass its end.
SLACK = 16
#: What a panel's list starts with. The last four are cells.
PANEL_HEAD = ("count", "inner", "outer", "width", "own", "values", "factor", "scratch")
#: A panel's rows are padded to whole vectors, and so many rows of a product are taken at once.
PANEL_LANES, PANEL_ROWS = 8, 4


def panel_width(length: int) -> int:
    return -(-length // PANEL_LANES) * PANEL_LANES


def panel_cycles(count: int, outer: int, is_fan: bool) -> tuple[float, float]:
    """To factorise, and for the derivative of that."""
    inner, pairs = 0 if is_fan else count, outer * (outer + 1) / 2
    length = outer + inner / 2 + PANEL_LANES / 2
    products = count * (length**2 + inner**2 / 12) / 2
    return (
        40 + 0.11 * products + count * (25 + 0.5 * length) + 1.3 * pairs + 20 * outer,
        40 + 0.2 * products + count * (40 + (0.6 if is_fan else 1.5) * length) + 1.3 * pairs + 5 * outer,
    )


class Panel:
    """`count` columns of L D Lᵀ, each held as a row: its `inner` entries among them, and then `outer` ones.

    Factorising turns `own` into D and fills `factor` with -L. It adds the update of the rows under the panel
    to the listed cells, an upper triangle. Solving adds -Lᵀ x to x, which is `own` and then the listed cells.
    """

    def __init__(self, words: np.ndarray, kind: int) -> None:
        self.count, self.inner, outer, width, own, values, factor, _ = words[: len(PANEL_HEAD)].tolist()
        self.length, self.upper = self.inner + outer, np.triu_indices(outer)
        self.listed = words[len(PANEL_HEAD) :][: len(self.upper[0]) if kind == PANEL else outer]
        places = width * np.arange(self.count)[:, None] + np.arange(self.length)
        self.own, self.values, self.factor = own + np.arange(self.count), values + places, factor + places

    def factorise(self, cells: np.ndarray) -> None:
        pivots, values, inner = cells[self.own], cells[self.values], self.inner
        for j in range(inner):
            update = -values[:j, j] / pivots[:j] @ values[:j, j:]
            pivots[j] += update[0]
            values[j, j + 1 :] += update[1:]
        factor = -values / pivots[:, None]
        cells[self.own], cells[self.values], cells[self.factor] = pivots, values, factor
        cells[self.listed] += (factor[:, inner:].T @ values[:, inner:])[self.upper]

    def factorise_backward(self, cells: np.ndarray, shares: np.ndarray) -> None:
        later = np.zeros((self.length, self.length))
        later[self.inner :, self.inner :][self.upper] = shares[self.listed]
        later += later.T
        for j in reversed(range(self.count)):
            at = slice(min(j + 1, self.inner), None)
            row, inverse, own = cells[self.values[j, at]], -1 / cells[self.own[j]], shares[self.factor[j, at]]
            through = later[at, at] @ row
            shares[self.values[j, at]] += inverse * (through + own)
            shares[self.own[j]] += row @ (through / 2 + own) * inverse**2
            if self.inner:
                later[j, at] = later[at, j] = shares[self.values[j, at]]
                later[j, j] = 2 * shares[self.own[j]]

    def solve(self, cells: np.ndarray) -> None:
        x = np.append(self.own[: self.inner], self.listed)
        for j in reversed(range(self.count)):
            cells[self.own[j]] += cells[self.factor[j]] @ cells[x]

    def solve_backward(self, cells: np.ndarray, shares: np.ndarray) -> None:
        x = np.append(self.own[: self.inner], self.listed)
        for j in range(self.count):
            shares[self.factor[j]] += shares[self.own[j]] * cells[x]
            shares[x] += shares[self.own[j]] * cells[self.factor[j]]


def instructions(table: np.ndarray, order: int) -> Iterator[tuple[int, Any, Any, Any, int, int]]:
    """Each one's kind, its operands' positions or its panel, its space, and whether it has a derivative."""
    end = len(HEAD) + len(WORDS) * table[0]
    listed = np.ascontiguousarray(table[end:]).view(np.int32)
    for kind, count, c, a, b, space, is_active, _ in table[len(HEAD) : end].reshape(-1, len(WORDS))[::order]:
        if kind >= PANEL:
            c = Panel(listed[c:], kind)
        elif kind == LISTED:
            c, a, b = listed[c : c + 3 * count].reshape(-1, 3).T
        else:
            along = np.arange(count)
            c, a, b = c + along * (kind != DOT), a + along, b + along * (kind != SCALED)
        yield kind, c, a, b, space, is_active


@dataclass(frozen=True)
class Circuit(Routine):
    """From a table, the inputs and the two vectors of weights, to the outputs and all the cells."""

    cells: int
    inputs: int
    outputs: int
    cycles: float
    backward_cycles: float

    def results(self) -> Results:
        return [((self.outputs,), FLOAT), ((self.cells + SLACK,), FLOAT)]

    def cost(self) -> float:
        return self.cycles

    def describe(self) -> str:
        return f"sparse arithmetic on {self.cells:,} numbers"

    def evaluate(self, table: np.ndarray, inputs: np.ndarray, *weights: np.ndarray) -> list[np.ndarray]:
        cells = np.zeros(self.cells + SLACK)
        cells[0], cells[1 : 1 + self.inputs] = 1.0, inputs[: self.inputs]
        for kind, c, a, b, space, _ in instructions(table, 1):
            if kind >= PANEL:
                (c.factorise if kind == PANEL else c.solve)(cells)
            elif kind in (RECIPROCAL, ROOT):
                cells[c] = -1 / cells[a] if kind == RECIPROCAL else cells[a] ** -0.5
            else:
                np.add.at(cells, c, (cells, *weights)[space][a] * cells[b])
        return [cells[self.cells - self.outputs : self.cells], cells]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        table, _, *weights = node.args
        [share] = call(CircuitPullback(self), table, result_of(node, 1), cotangent[0], *weights)
        return [None, share, None, None]


@dataclass(frozen=True)
class CircuitPullback(Routine):
    """From the table, the cells, the outputs' cotangent and the weights, to the inputs' cotangent."""

    circuit: Circuit

    def results(self) -> Results:
        return [((self.circuit.inputs,), FLOAT)]

    def cost(self) -> float:
        return self.circuit.backward_cycles

    def describe(self) -> str:
        return f"derivative of {self.circuit.describe()}"

    def evaluate(
        self, table: np.ndarray, cells: np.ndarray, cotangent: np.ndarray, *weights: np.ndarray
    ) -> list[np.ndarray]:
        shares = np.zeros(self.circuit.cells)
        shares[len(shares) - len(cotangent) :] = cotangent
        for kind, c, a, b, space, is_active in instructions(table, -1):
            if is_active and kind >= PANEL:
                (c.factorise_backward if kind == PANEL else c.solve_backward)(cells, shares)
            elif is_active and kind in (RECIPROCAL, ROOT):
                shares[a] += shares[c] * cells[c] ** 2 * (1.0 if kind == RECIPROCAL else -0.5 * cells[c])
            elif is_active:
                np.add.at(shares, b, shares[c] * (cells, *weights)[space][a])
                if space == CELLS:
                    np.add.at(shares, a, shares[c] * cells[b])
        return [shares[1 : 1 + self.circuit.inputs]]
