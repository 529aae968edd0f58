"""Fixed changes of variables, for supports whose usual coordinates are hard to sample in."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.shaping import concatenate, reshape
from ppl_logp.compiler.tensor.views import constant, subscript, transpose

RING_WIDTH = 0.2
"""A narrower ring takes shorter steps, and a wider one is a funnel for an angle that is well known."""


class Warp(Protocol):
    """It works on flat vectors. The sampler's has `extra` more elements than the variable."""

    @property
    def description(self) -> str: ...

    def extra(self, size: int) -> int: ...

    def forward(self, position: Node) -> tuple[Node, Node]:
        """The variable, and what to add to the log density."""

    def inverse(self, variable: Node, noise: Node) -> Node:
        """With a standard normal for each extra element."""


@dataclass(frozen=True)
class Ring:
    """An angle as a point near the unit circle. On a line, a path round a flat circle would never turn."""

    description = "on a ring in the plane"

    def extra(self, size: int) -> int:
        return size

    def forward(self, position: Node) -> tuple[Node, Node]:
        x, y = (subscript(reshape(position, (2, position.size // 2)), k) for k in range(2))
        log_radius = 0.5 * f.log(f.square(x) + f.square(y))
        return f.arctan2(y, x), sum_of(-0.5 * f.square(log_radius / RING_WIDTH) - 2 * log_radius)

    def inverse(self, variable: Node, noise: Node) -> Node:
        radius = f.exp(RING_WIDTH * noise)
        return concatenate([radius * f.cos(variable), radius * f.sin(variable)])


@dataclass(frozen=True, eq=False)
class PartialCorrelations:
    """A Cholesky factor as log scales and the inverse tanh of partial correlations.

    `layout` says which element holds each entry, or -1. The diagonal is held as its log, or else is one. As
    they stand, a row's entries shrink with the row's scale, which is a funnel, and have heavy tails.
    """

    layout: np.ndarray
    description = "as partial correlations"

    @property
    def order(self) -> int:
        return len(self.layout)

    def extra(self, size: int) -> int:
        return 0

    def _places(self, size: int) -> np.ndarray:
        """The layout for each row of each matrix."""
        starts = np.arange(0, size, self.layout.max() + 1)[:, None, None]
        return np.where(self.layout < 0, -1, self.layout + starts).reshape(-1, self.order)

    def _is_left(self, rows: int) -> np.ndarray:
        return np.arange(self.order) < np.arange(rows)[:, None] % self.order

    def _rows(self, flat: Node) -> tuple[Node, Node]:
        """What is left of the diagonal, with zeros after it; and the diagonal."""
        places = self._places(flat.size)
        is_left = self._is_left(len(places))
        own = places[np.arange(len(places)), is_left.sum(axis=1)]
        return select(is_left, take(flat, constant(places * is_left)), 0.0), select(
            own >= 0, take(flat, constant(np.maximum(own, 0))), 0.0
        )

    def _packed(self, left: Node, diagonal: Node, size: int) -> Node:
        square = select(self._is_left(diagonal.size), left, subscript(diagonal, slice(None), None))
        return take(reshape(square, (square.size,)), constant(np.argsort(self._places(size), None)[-size:]))

    def _after(self, x: Node) -> Node:
        """The sum of the entries to the right of each."""
        return matmul(x, transpose(constant(np.triu(np.ones((self.order, self.order)), 1))))

    def forward(self, position: Node) -> tuple[Node, Node]:
        angles, log_scale = self._rows(position)
        log_cosh = f.log(f.cosh(angles))
        log_diagonal = log_scale - sum_of(log_cosh, [1]) if self.layout[0, 0] >= 0 else log_scale
        log_rest = subscript(log_diagonal, slice(None), None) + self._after(log_cosh)
        log_jacobian = sum_of(select(self._is_left(log_scale.size), log_rest + log_cosh, 0.0))
        return self._packed(f.sinh(angles) * f.exp(log_rest), log_diagonal, position.size), log_jacobian

    def inverse(self, variable: Node, noise: Node) -> Node:
        left, log_diagonal = self._rows(variable)
        squares, last = f.square(left), f.exp(2 * log_diagonal)
        rest = f.sqrt(self._after(squares) + subscript(last, slice(None), None))
        return self._packed(f.arcsinh(left / rest), 0.5 * f.log(sum_of(squares, [1]) + last), variable.size)


@dataclass(frozen=True)
class Sticks:
    """Probabilities as log(-log(the share that each break leaves)), from their centred logs less the last.

    A stick-breaking prior's concentration shifts these, where it scales the logs: a funnel.
    """

    breaks: int
    description = "as the breaks of a stick"

    def extra(self, size: int) -> int:
        return 0

    def _rows(self, flat: Node) -> Node:
        return transpose(reshape(flat, (flat.size // self.breaks, self.breaks)))

    def forward(self, position: Node) -> tuple[Node, Node]:
        losses = f.exp(self._rows(position))
        lost = _running(operator.add, losses)
        logs = f.log1mexp(-losses) - (lost - losses)
        total = sum_of(logs, [0]) - subscript(lost, -1)
        log_jacobian = sum_of(position) - sum_of(lost) - sum_of(total + np.log(self.breaks + 1))
        return reshape(transpose(logs - total / (self.breaks + 1.0)), position.shape), log_jacobian

    def inverse(self, variable: Node, noise: Node) -> Node:
        logs, backwards = self._rows(variable), slice(None, None, -1)
        later = concatenate([subscript(logs, slice(1, None)), subscript(-sum_of(logs, [0]), None)])
        left = subscript(_running(f.logaddexp, subscript(later, backwards)), backwards)
        return reshape(transpose(f.log(f.softplus(logs - left))), variable.shape)


def _running(combine: Callable[[Node, Node], Node], rows: Node) -> Node:
    """Each row combined with all those before it, over spans that double."""
    span = 1
    while span < rows.shape[0]:
        joined = combine(subscript(rows, slice(span, None)), subscript(rows, slice(-span)))
        rows, span = concatenate([subscript(rows, slice(span)), joined]), 2 * span
    return rows
