"""The two terms of a multivariate normal density, whose gradients need not go back through the factorisation.

That takes a sixth of the multiplications. Any other use of a Cholesky factor is differentiated as usual.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl_logp.compiler.assembler.builder import Builder
from ppl_logp.compiler.assembler.values import Value
from ppl_logp.compiler.linalg.cholesky import Cholesky, cholesky, through_triangle
from ppl_logp.compiler.linalg.fortran import lapack, method
from ppl_logp.compiler.linalg.matrices import SMALL, outer
from ppl_logp.compiler.linalg.panels import Matrix, each_panel, fill
from ppl_logp.compiler.linalg.triangular import TriangularSolve, solve_triangular
from ppl_logp.compiler.tensor.chain import Chain
from ppl_logp.compiler.tensor.elementwise import f, name_of
from ppl_logp.compiler.tensor.formula import Formula
from ppl_logp.compiler.tensor.node import FLOAT, Node, Shape, postorder, rebuild
from ppl_logp.compiler.tensor.reductions import Reduce, sum_of
from ppl_logp.compiler.tensor.routine import NativeRoutine, Result, call
from ppl_logp.compiler.tensor.views import Step, View, aligned, diagonal, transpose, view

__all__ = ["with_gaussian_formulas"]


def with_gaussian_formulas(density: Node) -> Node:
    """Finds `sum(log(diagonal(L)))` and `sum(square(solve(L, r)))`, where `L` is a Cholesky factor."""
    if not any(isinstance(node.op, Cholesky) for node in postorder([density])):
        return density
    return rebuild([density], visit=lambda node, args: _recognised(node.with_args(args)))[0]


def _routine_behind(node: Node, kind: type) -> Node | None:
    return node.args[0] if isinstance(node.op, Result) and isinstance(node.args[0].op, kind) else None


def _recognised(node: Node) -> Node:
    op = node.op
    if not (isinstance(op, Reduce) and op.name == "add" and name_of(node.args[0]) in ("log", "square")):
        return node
    (terms,) = node.args[0].args
    base, index = (
        (terms.args[0], terms.op.index) if isinstance(terms.op, View) else (terms, aligned(terms.shape))
    )
    if name_of(node.args[0]) == "log":
        factorisation = _routine_behind(base, Cholesky)
        is_diagonal = factorisation is not None and terms is diagonal(base)
        return (
            HalfLogDeterminant().build(node, *factorisation.args) if factorisation and is_diagonal else node
        )
    solve = _routine_behind(base, TriangularSolve)
    factorisation = solve and _routine_behind(solve.args[0], Cholesky)
    if solve is None or factorisation is None or solve.op != TriangularSolve(base.shape, True, False, True):
        return node
    # Each column has to be summed whole, so that its entries share one cotangent.
    axis = index[0].axis
    is_whole = index[0] == Step(0, axis, 1) and terms.shape[axis] == base.shape[0]
    if axis not in op.axes or not is_whole or any(position.axis == axis for position in index[1:]):
        return node
    squares = sum_of(f.square(base), [0], keepdims=True, compensated=op.compensated)
    distances = SquaredDistances().build(squares, *factorisation.args, solve.args[1])
    return op.build(
        view(distances, (*terms.shape[:axis], 1, *terms.shape[axis + 1 :]), (Step(0), *index[1:]))
    )


@dataclass(frozen=True)
class HalfLogDeterminant(Formula):
    """Of the matrix that its argument's upper triangle describes."""

    def shares(self, node: Node, cotangent: Node, chain: Chain) -> Sequence[Node]:
        upper = cholesky(node.args[1], lower=False)
        routine = InverseFromFactor(upper.shape[0])
        [inverse] = call(routine, upper)
        return [through_triangle(upper, cotangent * (inverse if routine.library else transpose(inverse)))]


@dataclass(frozen=True)
class SquaredDistances(Formula):
    """`r @ inverse(matrix) @ r`, for each column `r` of the last argument."""

    def shares(self, node: Node, cotangent: Node, chain: Chain) -> Sequence[Node]:
        _, matrix, right = node.args
        upper = cholesky(matrix, lower=False)
        solved = solve_triangular(upper, solve_triangular(transpose(upper), right, True), False)
        share = chain.times(2.0 * cotangent, solved)
        return [through_triangle(upper, -outer(chain, share, solved)), share]


@dataclass(frozen=True)
class InverseFromFactor(NativeRoutine):
    """`inverse(U.T @ U)`. Only one triangle is to be read: the upper from LAPACK, and else the lower."""

    n: int

    @property
    def library(self) -> str | None:
        return "dpotri" if self.n > SMALL else None

    def results(self) -> Sequence[tuple[Shape, str]]:
        return [((self.n, self.n), FLOAT)]

    def cost(self) -> float:
        return 30 * self.n + self.n**3 / 12

    def describe(self) -> str:
        return f"inverse from a Cholesky factor of order {self.n}, {method(self.library)}"

    def evaluate(self, upper: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg.lapack import dpotri

        inverse = np.triu(dpotri(upper)[0])
        return [inverse if self.library else inverse.T]

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, upper, inverse = self.n, Matrix(args[0], self.n), Matrix(results[0], self.n)
        fill(inverse.pointer, n * n, upper.pointer if self.library else 0.0)
        if self.library:
            lapack(builder, "dpotri", "L", n, inverse.pointer, n)
            return
        # Two solves. The rows above a panel's first column are zero in one and unwanted in the other.
        for panel in each_panel(builder, n):
            with builder.count(panel.start, n) as i:
                unit = [builder.select(j.eq(i), 1.0, 0.0) for j in panel.columns()]
                [row] = panel.add_rows([unit], inverse, (panel.start, i, 1), lambda k: [-upper.load(k, i)])
                panel.store(inverse, i, [value * (1.0 / upper.load(i, i)) for value in row])
            with builder.count(n - 1, panel.start - 1, -1) as i:
                halfway = [panel.load(inverse, i)]
                [row] = panel.add_rows(halfway, inverse, (n - 1, i, -1), lambda k: [-upper.load(i, k)])
                panel.store(inverse, i, [value * (1.0 / upper.load(i, i)) for value in row])
