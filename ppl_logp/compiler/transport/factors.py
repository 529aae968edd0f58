"""Square roots of the precision, by its pattern. Each turns standard normals into columns, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ppl_logp.compiler.linalg.cholesky import cholesky, solve_with_factor
from ppl_logp.compiler.linalg.circuit import RECIPROCAL, ROOT
from ppl_logp.compiler.linalg.elimination import Elimination
from ppl_logp.compiler.linalg.gram import weighted_gram
from ppl_logp.compiler.linalg.matrices import identity
from ppl_logp.compiler.linalg.ordering import Pattern, find_pattern
from ppl_logp.compiler.linalg.tape import ONE, Cells, Tape
from ppl_logp.compiler.linalg.triangular import solve_triangular
from ppl_logp.compiler.tensor.elementwise import f
from ppl_logp.compiler.tensor.indexing import scatter
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.shaping import concatenate
from ppl_logp.compiler.tensor.views import constant, data_of, diagonal, subscript, transpose
from ppl_logp.compiler.transport.forms import Form
from ppl_logp.compiler.transport.precision import DenseTerm, Precision
from ppl_logp.compiler.transport.reading import TooCostlyError

_MOST_WORK = 2e9
"""Multiplications in one factorisation. With more, a fit would take days."""
_COLUMN = (slice(None), None)


class Root(Protocol):
    """The log Jacobian of `colour` is `log_jacobian`, less half the logarithms of the `pivots`."""

    description: str
    pivots: Cells
    log_jacobian: Node

    def colour(self, standard: Node | None) -> Cells:
        """The columns but the constant. With None it is their mode, which needs no derivative."""

    def whiten(self, columns: Node) -> Node: ...


@dataclass
class _Reflection:
    """It turns a constraint's normal onto one axis, whose coordinate then has this `value`."""

    axis: int
    vector: Cells
    #: Minus two over the vector's squared length.
    gain: Cells
    value: Cells


def _shape_of(pattern: Pattern) -> str:
    size = len(pattern.place)
    entries = pattern.counts.sum() + sum(
        x.columns * (len(x.rows) + (x.columns - 1) * (not x.is_fan) / 2) for x in pattern.panels
    )
    if entries in (0, size * (size - 1) / 2):
        return "dense" if entries else "diagonal"
    return f"sparse ({entries:,.0f} entries under the diagonal)"


class SparseRoot:
    """Diagonal, in blocks, with a border, banded, dense or of any other pattern."""

    def __init__(
        self,
        tape: Tape,
        precision: Precision,
        sums: Sequence[tuple[int, Form]],
        is_exact: bool,
        budget: float,
    ) -> None:
        size, (rows, columns) = precision.count - 1, precision.pattern
        inner = (rows > 0) & (columns > 0)
        pattern = find_pattern(size, rows[inner] - 1, columns[inner] - 1, min(3 * budget, _MOST_WORK))
        if pattern is None:
            raise TooCostlyError
        self._tape, self._place, self._is_active = tape, pattern.place, not is_exact
        self._matrix = matrix = Elimination(tape, pattern, len(sums) + 1, self._is_active)
        place = np.append(size + len(sums), pattern.place)
        precision.assemble(lambda rows, columns: matrix.entries(place[rows], place[columns]))
        for row, (_, form) in enumerate(sums, size):
            _, columns, factors, weights = form.entries()
            tape.add_multiples(matrix.entries(np.full(len(columns), row), place[columns]), weights, factors)
        matrix.factorise()
        self._widths, self.pivots, self.log_jacobian = (
            tape.apply(ROOT, matrix.pivots),
            matrix.pivots,
            constant(0.0),
        )
        self._reflections: list[_Reflection] = []
        for row, (column, _) in enumerate(sums, size):
            normal = tape.product(matrix.entries(np.full(size, row), np.arange(size)), self._widths)
            self._constrain(place[column], normal, matrix.entries(np.array([row]), place[:1]))
        self._loose = np.setdiff1d(np.arange(size), [x.axis for x in self._reflections])
        self.description = f"{_shape_of(pattern)} factor of order {size:,}"
        self.description += f", {len(sums)} long sum(s) as constraints" if sums else ""

    def _dot(self, a: Cells, b: Cells) -> Cells:
        return self._tape.add_products(self._tape.new(1), a, b)

    def _reflect(self, reflection: _Reflection, x: Cells) -> Cells:
        step = self._tape.product(self._dot(reflection.vector, x), reflection.gain)
        return self._tape.add_products(self._tape.product(x, np.array([ONE])), reflection.vector, step)

    def _constrain(self, axis: int, normal: Cells, offset: Cells) -> None:
        """In whitened coordinates z, the constraint is `normal @ z + offset = 0`."""
        tape, one = self._tape, np.array([ONE])
        for earlier in self._reflections:
            normal = self._reflect(earlier, normal)
            offset = tape.add_products(tape.product(offset, one), normal[earlier.axis], earlier.value)
            normal = np.where(np.arange(len(normal)) == earlier.axis, tape.new(1), normal)
        squared = self._dot(normal, normal)
        inverse_length = tape.apply(ROOT, squared)
        length, vector = tape.product(squared, inverse_length), tape.product(normal, one)
        tape.add_products(vector[axis], length, ONE)
        gain = tape.apply(RECIPROCAL, tape.product(length, vector[[axis]]))
        self._reflections.append(_Reflection(axis, vector, gain, tape.product(offset, inverse_length)))
        self.pivots = np.append(self.pivots, squared)

    def colour(self, standard: Node | None) -> Cells:
        x = self._tape.new(len(self._place))
        if standard is not None or self._reflections:
            if standard is not None:
                x[self._loose] = self._tape.input(standard)
            x[[each.axis for each in self._reflections]] = [each.value[0] for each in self._reflections]
            for reflection in reversed(self._reflections):
                x = self._reflect(reflection, x)
            x = self._tape.product(x, self._widths, self._is_active)
        self._matrix.substitute(x)
        return x[self._place]

    def whiten(self, columns: Node) -> Node:
        x = self._matrix.multiply(self._tape.input(columns)[np.argsort(self._place)])
        x = self._tape.product(x, self._tape.product(self._matrix.pivots, self._widths))
        for reflection in self._reflections:
            x = self._reflect(reflection, x)
        return self._tape.nodes(x[self._loose])[0]


class WideRoot:
    """For a diagonal plus a few dense rows C: in the prior's units, the precision is I + CᵀC.

    With N Nᵀ = I + C Cᵀ, the matrix I - Cᵀ N⁻ᵀ (N + I)⁻¹ C is a root of its inverse (Andrews, 1968).
    """

    def __init__(self, tape: Tape, precision: Precision, terms: Sequence[DenseTerm]) -> None:
        size = precision.count - 1
        prior, offset = tape.nodes(*precision.assemble_diagonal())
        self._tape, self._mean, self._width = tape, -offset / prior, 1 / f.sqrt(prior)
        if len(terms) == 1 and len(terms[0].columns) == size:
            self._base, self._scale = terms[0].base, terms[0].scale
        else:
            spread = [scatter(transpose(x.base * x.scale), constant(x.columns - 1), size) for x in terms]
            self._base, self._scale = transpose(concatenate(spread, 1)), constant(np.ones(size))
        shift, curvature, pull = map(
            concatenate, zip(*((x.offset, x.curvature, x.pull) for x in terms), strict=True)
        )
        self._root = f.sqrt(curvature)
        gram = weighted_gram(self._base, f.square(self._scale) / prior)
        self._identity = identity(shift.size)
        self._factor = cholesky(gram * self._root * subscript(self._root, *_COLUMN) + self._identity)
        self._residual = self._root * (matmul(self._base, self._scale * self._mean) + shift)
        self._residual -= pull / self._root if data_of(pull) is None else 0.0
        self.pivots = tape.new(0)
        self.log_jacobian = -0.5 * sum_of(f.log(prior)) - sum_of(f.log(diagonal(transpose(self._factor))))
        self.description = f"{size:,} columns through a dense factor of their {shift.size:,} rows"
        #: What those rows add to the diagonal.
        self.data = matmul(curvature, f.square(self._base)) * f.square(self._scale)

    def _down(self, x: Node) -> Node:
        return self._root * matmul(self._base, self._scale * self._width * x)

    def _up(self, rows: Node) -> Node:
        return self._scale * self._width * matmul(self._root * rows, self._base)

    def colour(self, standard: Node | None) -> Cells:
        rows = solve_triangular(self._factor, self._residual, True)
        if standard is not None:
            rows += solve_triangular(self._factor + self._identity, self._down(standard), True)
        x = (standard or 0.0) - self._up(solve_triangular(transpose(self._factor), rows, False))
        x = self._mean + self._width * x
        return self._tape.input(x if standard else f.stop_gradient(x))

    def whiten(self, columns: Node) -> Node:
        x = (columns - self._mean) / self._width + self._up(solve_with_factor(self._factor, self._residual))
        return x + self._up(solve_triangular(transpose(self._factor) + self._identity, self._down(x), False))
