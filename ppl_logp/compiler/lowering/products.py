"""Matrix products, dense and sparse, and convolutions."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from ppl_logp.compiler.linalg.convolution import convolve
from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError, static_int
from ppl_logp.compiler.tensor.broadcasts import unfolded
from ppl_logp.compiler.tensor.indexing import scatter, take
from ppl_logp.compiler.tensor.node import INT, Node
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.views import constant, transpose

__all__ = ["HANDLERS"]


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


HANDLERS: dict[str, Handler] = {
    "Dot": _dot,
    "StructuredDot": _dot,
    "Convolve1d": _convolve,
    "Convolve2d": _convolve,
}
