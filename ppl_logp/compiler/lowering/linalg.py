"""Factorisations, solves and determinants."""

from pytensor.graph.basic import Apply

from ppl_logp.compiler.linalg.cholesky import cholesky, solve_with_factor
from ppl_logp.compiler.linalg.eigen import symmetric_eigen
from ppl_logp.compiler.linalg.exponential import exponential
from ppl_logp.compiler.linalg.general import determinant, inverse, log_determinant, solve
from ppl_logp.compiler.linalg.matrices import band, symmetric
from ppl_logp.compiler.linalg.triangular import solve_triangular
from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError
from ppl_logp.compiler.lowering.shapes import on_arrays
from ppl_logp.compiler.tensor.node import Node, kind_of
from ppl_logp.compiler.tensor.shaping import Piece, assemble
from ppl_logp.compiler.tensor.views import Step, transpose

__all__ = ["HANDLERS"]


def _cholesky(scope: Scope, node: Apply, matrix: Node) -> Node:
    scope.lowering.needs_positive_definite = True
    return cholesky(matrix, node.op.lower)


def _solve(scope: Scope, node: Apply, matrix: Node, right: Node) -> Node:
    structure = node.op.assume_a
    if structure in ("sym", "her", "pos"):
        matrix = symmetric(matrix, node.op.lower)
    elif structure == "tridiagonal":
        matrix = band(matrix, -1, 1)
    scope.lowering.needs_positive_definite |= structure == "pos"
    return solve(matrix, right, positive=structure == "pos")


def _eigen(scope: Scope, node: Apply, matrix: Node, *second: Node) -> list[Node]:
    if second:
        raise UnsupportedError("it solves a generalised eigenproblem")
    return list(symmetric_eigen(matrix, node.op.lower))[: len(node.outputs)]


def _block_diagonal(scope: Scope, node: Apply, *blocks: Node) -> Node:
    pieces, rows, columns = [], 0, 0
    for block in blocks:
        pieces.append(Piece(block, (Step(rows, 0, 1), Step(columns, 1, 1))))
        rows, columns = rows + block.shape[0], columns + block.shape[1]
    return assemble((rows, columns), pieces, kind_of(node.outputs[0].type.dtype))


_ON_ARRAYS: dict[str, Handler] = {
    "Cholesky": _cholesky,
    "Solve": _solve,
    "SolveTriangular": lambda scope, node, a, b: solve_triangular(a, b, node.op.lower, node.op.unit_diagonal),
    "CholeskySolve": lambda scope, node, a, b: solve_with_factor(a if node.op.lower else transpose(a), b),
    "MatrixInverse": lambda scope, node, matrix: inverse(matrix),
    "Det": lambda scope, node, matrix: determinant(matrix),
    "SLogDet": lambda scope, node, matrix: list(log_determinant(matrix)),
    "Eigh": _eigen,
    "Eigvalsh": _eigen,
    "Expm": lambda scope, node, matrix: exponential(matrix),
    "BlockDiagonal": _block_diagonal,
}

HANDLERS: dict[str, Handler] = {name: on_arrays(handler) for name, handler in _ON_ARRAYS.items()}
