"""Dense and sparse products, convolutions, factorisations, solves and determinants."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from ppl_logp.compiler.linalg.cholesky import cholesky, solve_with_factor
from ppl_logp.compiler.linalg.convolution import convolve
from ppl_logp.compiler.linalg.general import determinant, inverse, log_determinant, solve
from ppl_logp.compiler.linalg.matrices import SMALL, band, identity, order_of, symmetric
from ppl_logp.compiler.linalg.spectral import exponential, symmetric_eigen
from ppl_logp.compiler.linalg.triangular import solve_triangular
from ppl_logp.compiler.lowering.notices import innermost
from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError, static_int
from ppl_logp.compiler.tensor.broadcasts import unfolded
from ppl_logp.compiler.tensor.indexing import scatter, take
from ppl_logp.compiler.tensor.node import INT, Node, kind_of
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.shaping import assemble, reshape
from ppl_logp.compiler.tensor.views import Placement, Step, constant, transpose


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")


def _sparse_times(matrix: Any, dense: Node) -> Node:
    """A gather, and then a sum over each row's entries."""
    entries = matrix.tocsr().tocoo()
    weights = entries.data.reshape(-1, *[1] * (dense.ndim - 1))
    products = constant(np.array(weights)) * take(dense, constant(entries.col, INT))
    return scatter(products, constant(entries.row, INT), matrix.shape[0])


def _dot(scope: Scope, node: Apply, a: Any, b: Any) -> Node:
    if isinstance(a, Node) and isinstance(b, Node):
        return matmul(*unfolded([a, b])) if a.shape[-1] == 1 else matmul(a, b)
    if not ((_is_sparse(a) and isinstance(b, Node)) or (isinstance(a, Node) and _is_sparse(b))):
        raise UnsupportedError("neither operand is a dense array of real numbers")
    if a.shape[-1] != b.shape[0]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not line up for a matrix product")
    return _sparse_times(a, b) if _is_sparse(a) else transpose(_sparse_times(b.T, transpose(a)))


def _convolve(scope: Scope, node: Apply, signal: Node, kernel: Node, is_full: Node) -> Node:
    return convolve(signal, kernel, bool(static_int(is_full)))


def is_cholesky(node: Apply) -> bool:
    return type(innermost(node.op)).__name__ == "Cholesky"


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


def _sylvester(scope: Scope, node: Apply, a: Node, b: Node, right: Node) -> Node:
    """`a @ x + x @ b = right`, which the Lyapunov equations become, as one system in all entries of `x`."""
    rows, columns = order_of(a), order_of(b)
    if right.shape != (rows, columns):
        raise ValueError(f"shapes {a.shape}, {b.shape} and {right.shape} do not make a Sylvester equation")
    if right.size > SMALL:
        raise UnsupportedError(f"it has more than {SMALL} unknowns")
    system = _kronecker(a, identity(columns)) + _kronecker(identity(rows), transpose(b))
    return reshape(solve(system, reshape(right, (right.size,))), right.shape)


def _kronecker(a: Node, b: Node) -> Node:
    blocks = transpose(a, [0, None, 1, None]) * transpose(b, [None, 0, None, 1])
    return reshape(blocks, (a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]))


def _block_diagonal(scope: Scope, node: Apply, *blocks: Node) -> Node:
    pieces, rows, columns = [], 0, 0
    for block in blocks:
        pieces.append(Placement(block, (Step(rows, 0, 1), Step(columns, 1, 1))))
        rows, columns = rows + block.shape[0], columns + block.shape[1]
    return assemble((rows, columns), pieces, kind_of(node.outputs[0].type.dtype))


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(["Dot", "StructuredDot"], _dot),
    **dict.fromkeys(["Convolve1d", "Convolve2d"], _convolve),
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
    "SolveSylvester": _sylvester,
    "BlockDiagonal": _block_diagonal,
}
