"""A latent Gaussian process f = m + L z, with a covariance K = L Lᵀ and data that read single points.

The root works with K plus the variances that the data leave, so it never forms a precision. For a Matérn
kernel of one input, all of it is a Kalman filter.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.linalg.cholesky import Cholesky, cholesky
from ppl_logp.compiler.linalg.matrices import on_diagonal
from ppl_logp.compiler.linalg.semiseparable import Semiseparable
from ppl_logp.compiler.linalg.tape import Cells, Tape
from ppl_logp.compiler.linalg.triangular import TriangularSolve, solve_triangular
from ppl_logp.compiler.tensor.elementwise import f, name_of, select
from ppl_logp.compiler.tensor.finiteness import Finiteness
from ppl_logp.compiler.tensor.gradient import GuardedChainRule, pullback
from ppl_logp.compiler.tensor.indexing import Take, take
from ppl_logp.compiler.tensor.node import Node, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.products import MatMul, matmul
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.routine import Result
from ppl_logp.compiler.tensor.views import constant, data_of, diagonal, full, subscript, transpose
from ppl_logp.compiler.transformations.covariance.kernels import read_covariance
from ppl_logp.compiler.transformations.covariance.polynomials import NoStructureError
from ppl_logp.compiler.transformations.covariance.series import as_series
from ppl_logp.compiler.transport.degrees import Degrees
from ppl_logp.compiler.transport.precision import Precision
from ppl_logp.compiler.transport.reading import TooCostlyError

_NO_DATA = 1e-30
"""The precision that a point with no data is given, so that its variance is finite."""


class Process(NamedTuple):
    """The variable is z, in this `order`, and `partner` is L z. Or it is f, and `partner` is z."""

    partner: Node
    matrix: Node
    order: np.ndarray
    mean: Node | None = None

    @property
    def is_centred(self) -> bool:
        return self.mean is not None


def find_process(density: Node, part: Node, degrees: Degrees) -> Process | None:
    for node in postorder([density]) if part.ndim == 1 else ():
        if isinstance(node.op, MatMul) and (matrix := _factored(transpose(node.args[0]), degrees)):
            white = node.args[1]
            order = data_of(white.args[1]) if isinstance(white.op, Take) and white.args[0] is part else None
            if white is part or (order is not None and np.array_equal(np.sort(order), np.arange(part.size))):
                return Process(node, matrix, np.arange(part.size) if order is None else order)
        if isinstance(node.op, Result) and node.args[0].op == TriangularSolve(part.shape, True, False, True):
            stored, right = node.args[0].args
            if (matrix := _factored(stored, degrees)) and (mean := _mean_in(right, part, degrees)):
                return Process(node, matrix, np.arange(part.size), mean)
    return None


def _factored(upper: Node, degrees: Degrees) -> Node | None:
    is_factor = isinstance(upper.op, Result) and isinstance(upper.args[0].op, Cholesky)
    return upper.args[0].args[0] if is_factor and not degrees(upper) else None


def _mean_in(residual: Node, part: Node, degrees: Degrees) -> Node | None:
    if residual is part:
        return constant(0.0)
    is_difference = name_of(residual) == "sub" and residual.args[0] is part and not degrees(residual.args[1])
    return residual.args[1] if is_difference else None


class _DenseFactor:
    """With the methods of `Semiseparable`."""

    def __init__(self, matrix: Node) -> None:
        self._upper = cholesky(matrix, lower=False)
        self.diagonal = diagonal(self._upper)

    def describe(self) -> str:
        return "dense factor"

    def colour(self, white: Node) -> Node:
        return matmul(transpose(self._upper), white)

    def whiten(self, right: Node, plus: Node | None = None) -> Node:
        return solve_triangular(
            transpose(_with_diagonal(self._upper, plus) if plus else self._upper), right, True
        )

    def weigh(self, white: Node) -> Node:
        return solve_triangular(self._upper, white, False)


def _with_diagonal(matrix: Node, added: Node) -> Node:
    return matrix + select(on_diagonal(added.size, added.size), added, 0.0)


class ProcessRoot:
    """The data give f the variances E² and the means y. With N Nᵀ = K + E², and for standard normals w,

        f = y + E t + E² N⁻ᵀ (t - N⁻¹ (y - m)),  where t = (N + E)⁻¹ L w,

    is the root of `WideRoot` in other terms. The columns are the variable's, and then its partner's.
    """

    def __init__(self, tape: Tape, precision: Precision, process: Process, budget: float) -> None:
        size, self._tape, self._process = process.partner.size, tape, process
        own = slice(size) if process.is_centred else slice(size, None)
        given, offset = tape.nodes(*precision.assemble_diagonal()[:, own])
        self._sorting, variance = np.arange(size), 1 / (given + _NO_DATA)
        self._prior, self._noisy = self._factors(variance, budget)
        mean = full((size,), 0.0) + (process.mean or 0.0)
        self._width, self._mean, self._seen = map(self._sorted, (f.sqrt(variance), mean, -offset * variance))
        self._surprise = self._noisy.whiten(self._seen - self._mean)
        self.pivots, self.log_jacobian = tape.new(0), sum_of(f.log(self._width / self._noisy.diagonal))
        self.log_jacobian += sum_of(f.log(self._prior.diagonal)) if process.is_centred else 0.0
        self.description = f"Gaussian process at {size:,} points, by a {self._prior.describe()}"

    def _factors(self, variance: Node, budget: float) -> Sequence[Semiseparable | _DenseFactor]:
        """Those of K and of K + E². A centred process may be sorted first, since it has no z of its own."""
        matrix = self._process.matrix
        with suppress(NoStructureError):
            series = as_series(covariance := read_covariance(matrix))
            if not series.is_triangular and self._process.is_centred and data_of(series.order) is not None:
                order = series.order
                series = as_series(covariance := read_covariance(take(transpose(take(matrix, order)), order)))
                self._sorting = np.asarray(data_of(order))
            if series.is_triangular:
                return series, as_series(covariance._replace(noise=covariance.noise + self._sorted(variance)))
        if variance.size**3 / 8 > budget:
            raise TooCostlyError
        self._sorting = np.arange(variance.size)
        return _DenseFactor(matrix), _DenseFactor(_with_diagonal(matrix, variance))

    def _sorted(self, x: Node) -> Node:
        return take(x, constant(self._sorting))

    def _at(self, t: Node | float) -> Node:
        return self._seen + self._width * (t + self._width * self._noisy.weigh(t - self._surprise))

    def colour(self, standard: Node | None) -> Cells:
        if standard is None:
            values = f.stop_gradient(self._at(0.0))
        else:
            values = self._at(self._noisy.whiten(self._prior.colour(standard), self._width))
        white, unsorted = self._prior.whiten(values - self._mean), np.argsort(self._sorting)
        values_, white_ = self._tape.input(values)[unsorted], self._tape.input(white)
        if self._process.is_centred:
            return np.append(values_, white_)
        return np.append(white_[np.argsort(self._process.order)], values_)

    def whiten(self, columns: Node) -> Node:
        size, width = self._width.size, self._width
        values = self._sorted(
            subscript(columns, slice(size) if self._process.is_centred else slice(size, None))
        )
        moved = (values - self._at(0.0)) / width
        t = moved - width * _transposed(lambda x: self._noisy.whiten(x, width), moved)
        return self._prior.whiten(self._noisy.colour(t) + width * t)

    def data_shares(self) -> Node:
        """Of each point's precision, given the points before it."""
        shares = take(1 - f.square(self._width / self._noisy.diagonal), constant(np.argsort(self._sorting)))
        return take(shares, constant(np.argsort(self._process.order)))


def _transposed(linear: Callable[[Node], Node], vector: Node) -> Node:
    """The transpose of a linear function, which is its derivative."""
    x = placeholder(vector.shape)
    [share] = pullback([(linear(x), vector)], [x], GuardedChainRule(Finiteness()))
    assert share is not None
    return rebuild([share], {x: vector})[0]
