"""Eigenvalues and eigenvectors of a symmetric matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.assembler.builder import Builder, Variable
from ppl_logp.compiler.assembler.values import BOOL, Value
from ppl_logp.compiler.linalg.fortran import lapack
from ppl_logp.compiler.linalg.matrices import band, order_of
from ppl_logp.compiler.linalg.panels import fill
from ppl_logp.compiler.tensor.chain import Chain
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.node import FLOAT, Node, Shape
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.routine import NativeRoutine, call, result_of
from ppl_logp.compiler.tensor.views import full, subscript, transpose

__all__ = ["symmetric_eigen"]

_REALS_PER_ROW, _INTEGERS_PER_ROW = 40, 10
"""LAPACK's working memory. The least is 26 and 10; more lets it work in blocks."""


def symmetric_eigen(matrix: Node, lower: bool) -> tuple[Node, Node]:
    """The eigenvalues in rising order, and the eigenvectors as columns. Only one triangle is read."""
    n = order_of(matrix)
    if not n:
        return full((0,), 0.0), full((0, 0), 0.0)
    values, rows = call(SymmetricEigen(n, lower), transpose(cast(matrix, FLOAT)))
    return values, transpose(rows)


@dataclass(frozen=True)
class SymmetricEigen(NativeRoutine):
    """Matrices are stored column by column, so the vectors have SciPy's signs. NaN stands for failure."""

    n: int
    lower: bool

    def results(self) -> Sequence[tuple[Shape, str]]:
        return [((self.n,), FLOAT), ((self.n, self.n), FLOAT)]

    def scratch(self) -> int:
        return self.n * (self.n + _REALS_PER_ROW + _INTEGERS_PER_ROW + 2)

    def cost(self) -> float:
        return 3000 + 300 * self.n**2 + self.n**3

    def describe(self) -> str:
        return f"eigendecomposition of order {self.n}, by SciPy's dsyevr"

    def evaluate(self, columns: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg import eigh

        if not np.isfinite(columns).all():
            return [np.full(shape, np.nan) for shape, _ in self.results()]
        values, vectors = eigh(columns.T, lower=self.lower, driver="evr")
        return [values, vectors.T]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: Chain) -> list[Any]:
        values, rows = result_of(node, 0), result_of(node, 1)
        on_diagonal = np.eye(self.n, dtype=bool)
        middle = select(on_diagonal, cotangent[0] or 0.0, 0.0)
        if cotangent[1] is not None:
            gaps = select(on_diagonal, np.inf, values - subscript(values, slice(None), None))
            middle += chain.times(matmul(rows, transpose(cotangent[1])), 1 / gaps)
        share = matmul(transpose(rows), matmul(middle, rows))
        share = select(on_diagonal, share, share + transpose(share))
        share = select(f.isnan(subscript(values, 0)), 0.0, share)
        return [band(share, lowest=0) if self.lower else band(share, highest=0)]

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, (values, vectors) = self.n, results
        reals, integers = n * _REALS_PER_ROW, n * _INTEGERS_PER_ROW
        work, counts, support = (
            builder.offset(scratch, n * n + skip) for skip in (0, reals, reals + integers)
        )
        # LAPACK's iterations need not end on a NaN.
        is_sound = Variable(builder, builder.constant(True, BOOL))
        with builder.count(0, n * n) as k:
            is_sound.set(is_sound.get() & (abs(builder.load(builder.offset(args[0], k))) < math.inf))
        with builder.when(is_sound.get()):
            fill(scratch, n * n, args[0])
            problem = ("V", "A", "L" if self.lower else "U", n, scratch, n, 0.0, 0.0, 1, n, 0.0)
            answer = (0, values, vectors, n, support)
            is_sound.set(lapack(builder, "dsyevr", *problem, *answer, work, reals, counts, integers))
        with builder.when(~is_sound.get(), rare=True):
            fill(values, n, math.nan)
            fill(vectors, n * n, math.nan)
