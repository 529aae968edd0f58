"""Matrices that are data times scalars: `a * A`, or the pencil `a * A + b * B`. The data is factorised once.

Such are the covariances of a pedigree or a phylogeny, and the precisions of spatial autoregressions.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ppl_logp.compiler.linalg.cholesky import Cholesky
from ppl_logp.compiler.linalg.general import Determinant
from ppl_logp.compiler.linalg.matrices import by_rows
from ppl_logp.compiler.linalg.triangular import TriangularSolve
from ppl_logp.compiler.tensor.broadcasts import is_large_broadcast, is_unfolded_data
from ppl_logp.compiler.tensor.elementwise import f, name_of, select
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import FLOAT, Node, rebuild
from ppl_logp.compiler.tensor.products import MatMul, matmul
from ppl_logp.compiler.tensor.reductions import all_of, sum_of
from ppl_logp.compiler.tensor.routine import Result, call
from ppl_logp.compiler.tensor.views import (
    View,
    broadcast_to,
    compact,
    constant,
    diagonal,
    is_data,
    number_of,
    transpose,
)
from ppl_logp.compiler.transformations.covariance.polynomials import NoStructureError
from ppl_logp.compiler.transformations.reduction.rows import array_of

_MIN_LENGTH, _MAX_ORDER = 16, 5000
"""An eigendecomposition of the largest order takes about as long as ten dense gradients."""
_MAX_DEPTH, _MAX_TERMS = 10, 6  # Shared parts are opened once for each use.
_MAX_CONDITION = 1e6
"""Of the matrix by which the other is whitened. The results lose as many digits."""
_ONE = constant(1.0)
_T = TypeVar("_T")


class _Term(NamedTuple):
    scalar: Node
    data: Node


def _terms(node: Node, folds: bool = False, depth: int = _MAX_DEPTH) -> list[_Term]:
    """A tensor as a sum of scalars times finite data. `folds` tabulates a large broadcast of data."""
    if folds and is_unfolded_data(node):
        node = constant(interpret([node], {})[0])
    if is_data(node):
        if not np.isfinite(array_of(node)).all():
            raise NoStructureError
        return [] if number_of(node) == 0 else [_Term(_ONE, node * 1.0)]
    if compact(node).size == 1:
        return [_Term(compact(node), _ONE)]
    name, args = name_of(node), node.args
    if not depth or node.kind != FLOAT:
        raise NoStructureError
    read = functools.partial(_terms, folds=folds, depth=depth - 1)
    if isinstance(node.op, View) or name == "copy":
        found = [_Term(c, node.op.build(broadcast_to(x, args[0].shape))) for c, x in read(args[0])]
    elif name in ("add", "sub", "neg"):
        found = [term for arg in args[:-1] for term in read(arg)]
        found += [_Term(c if name == "add" else -c, x) for c, x in read(args[-1])]
    elif name == "mul":
        found = [_Term(c * d, x * y) for (c, x), (d, y) in itertools.product(*map(read, args))]
    elif name == "div" and args[1].size == 1:
        found = [_Term(c / args[1], x) for c, x in read(args[0])]
    elif name == "select" and (is_data(args[0]) or (folds and is_unfolded_data(args[0]))):
        branches = read(args[1]), read(args[2])
        mask = constant(interpret(args[:1], {})[0])
        found = [
            _Term(c, x * rows) for rows, own in zip((mask, ~mask), branches, strict=True) for c, x in own
        ]
    else:
        raise NoStructureError
    if len(found) > _MAX_TERMS:
        raise NoStructureError
    return found


def _unlike_terms(matrix: Node) -> list[tuple[Node, np.ndarray]]:
    """Those of a square matrix, with multiples of one table joined, as a jitter is with the noise."""
    if not _MIN_LENGTH <= matrix.shape[0] <= _MAX_ORDER:
        raise NoStructureError
    found: list[tuple[Node, np.ndarray]] = []
    for scalar, data in _terms(matrix, folds=True):
        table = array_of(broadcast_to(data, matrix.shape))
        if not (size := table.flat[np.abs(table).argmax()]):
            continue
        scalar, table = scalar * size, table / size
        same = next((k for k, (_, other) in enumerate(found) if np.array_equal(table, other)), None)
        if same is None:
            found.append((scalar, table))
        else:
            found[same] = (found[same][0] + scalar, table)
    return found


class Pencil:
    """`a * A + b * B`, in the coordinates in which B is the identity and A is diagonal."""

    is_triangular = False

    def __init__(self, matrix: Node):
        terms = _unlike_terms(matrix)
        if len(terms) != 2 or all(is_data(scalar) for scalar, _ in terms):
            raise NoStructureError
        # A Cholesky factorisation reads one triangle.
        terms = [(scalar, np.triu(table) + np.triu(table, 1).T) for scalar, table in terms]
        (b, second), (a, first) = self._terms = sorted(terms, key=lambda term: np.count_nonzero(term[1]))
        if not (whitening := _whitening(second)):
            (b, second), (a, first) = (a, first), (b, second)
        if not (whitening := whitening or _whitening(second)):
            raise NoStructureError
        root, self._base_log_determinant = whitening
        values, vectors = np.linalg.eigh(root.T @ first @ root)
        self._rotation = constant(vectors.T @ root.T)
        spectrum = a * values + b
        self._is_positive = all_of(spectrum > 0)
        self._spectrum = select(self._is_positive, spectrum, np.nan)

    def describe(self) -> str:
        return "sum of two fixed matrices, diagonalised once"

    def is_positive(self) -> Node:
        return self._is_positive

    def log_determinant(self) -> Node:
        return sum_of(f.log(self._spectrum)) + self._base_log_determinant

    def solve(self, right: Node) -> Node:
        return matmul(transpose(self._rotation), self._rotated(right) / by_rows(self._spectrum, right))

    def forms(self, columns: Node) -> Node:
        """Each column times its solution."""
        return sum_of(f.square(self._rotated(columns)) / by_rows(self._spectrum, columns), [0])

    def energy(self, vector: Node) -> Node:
        """The vector times its product with the matrix."""
        total = sum((c * sum_of(vector * matmul(constant(x), vector)) for c, x in self._terms), constant(0.0))
        return select(self._is_positive, total, np.nan)

    def _rotated(self, right: Node) -> Node:
        return _folded_product(self._rotation, right, _MAX_DEPTH) or matmul(self._rotation, right)


def _whitening(matrix: np.ndarray) -> tuple[np.ndarray, float] | None:
    """A root of the inverse and the log determinant, if the matrix is safely positive definite."""
    if (diagonal := matrix.diagonal()).min() <= 0:
        return None
    is_diagonal = np.count_nonzero(matrix) == len(matrix)
    values, vectors = (diagonal, np.eye(len(matrix))) if is_diagonal else np.linalg.eigh(matrix)
    if values.min() * _MAX_CONDITION <= values.max():
        return None
    return vectors * values**-0.5, np.log(values).sum()


def _folded_product(matrix: Node, vector: Node, depth: int) -> Node | None:
    """Data times the residual of a regression, with the data's part of the work done now."""
    name, length = name_of(vector), matrix.shape[1]
    if vector.ndim > 1 or not depth:
        return None
    if isinstance(vector.op, MatMul) and is_data(design := vector.args[0]) and design.shape[1] < length:
        return matmul(matmul(matrix, design), vector.args[1])
    if name in ("add", "sub"):
        a, b = (_folded_product(matrix, arg, depth - 1) for arg in vector.args)
        return vector.op.build(a, b) if a and b else None
    try:
        return _total([(c, matmul(matrix, broadcast_to(x, (length,)))) for c, x in _terms(vector)], matrix)
    except NoStructureError:
        return None


def _total(terms: Sequence[tuple[Node, Node]], matrix: Node) -> Node:
    return broadcast_to(sum((c * x for c, x in terms), constant(0.0)), matrix.shape[:1])


def is_matrix_work(node: Node) -> bool:
    """Whether a node factorises, solves with or multiplies by a matrix that is neither small nor data."""
    is_work = isinstance(node.op, Cholesky | TriangularSolve | MatMul | Determinant)
    return is_work and any(x.ndim == 2 and min(x.shape) >= _MIN_LENGTH and not is_data(x) for x in node.args)


def factor_out_scalars(outputs: Sequence[Node]) -> list[Node]:
    """The same values, wherever the scalars are finite. Products, solves and factors then read data alone."""

    def visit(old: Node, args: tuple[Node, ...]) -> Node:
        node = old.with_args(args)
        try:
            return _without_scalars(node) or node
        except NoStructureError:
            return node

    return rebuild(outputs, visit=visit)


def _is_worth_reading(matrix: Node) -> bool:
    is_table = matrix.ndim == 2 and min(matrix.shape) >= _MIN_LENGTH
    return is_table and not is_data(matrix) and not is_large_broadcast(matrix)


def _without_scalars(node: Node) -> Node | None:
    op, args = node.op, node.args
    if isinstance(op, View) and _is_worth_reading(args[0]) and node is diagonal(args[0]):
        scalar, data = _only(_terms(node))
        return broadcast_to(scalar * data, node.shape)
    if isinstance(op, MatMul) and node.ndim == 1 and _is_worth_reading(matrix := args[0]):
        # Parts of a design could cancel, as a predictor does with its mean.
        terms = _terms(matrix) if matrix.shape[0] == matrix.shape[1] else [_only(_terms(matrix))]
        return _total([(c, matmul(broadcast_to(x, matrix.shape), args[1])) for c, x in terms], matrix)
    if isinstance(op, Determinant) and op.logarithm:
        return _log_determinant(args[1])
    if not isinstance(op, Result):
        return None
    routine, operands = args[0].op, args[0].args
    if isinstance(routine, Cholesky):
        scalar, table = _only(_unlike_terms(operands[0]))
        [factor] = call(routine, constant(table))
        return None if is_data(scalar) else f.sqrt(select(scalar > 0, scalar, np.nan)) * factor
    if isinstance(routine, TriangularSolve) and not routine.unit and _is_worth_reading(operands[0]):
        scalar, data = _only(_terms(operands[0]))
        return call(routine, broadcast_to(data, operands[0].shape), operands[1])[0] / scalar
    return None


def _only(terms: Sequence[_T]) -> _T:
    if len(terms) != 1:
        raise NoStructureError
    return terms[0]


def _log_determinant(matrix: Node) -> Node | None:
    """That of `a * A + b * I`, in size, from the eigenvalues of A."""
    terms = _unlike_terms(matrix)
    for (a, table), (b, other) in itertools.permutations(terms) if len(terms) == 2 else ():
        if np.array_equal(other, np.eye(len(other))):
            values = np.linalg.eigvals(table)
            return sum_of(f.log(f.hypot(a * values.real + b, a * values.imag)))
    return None
