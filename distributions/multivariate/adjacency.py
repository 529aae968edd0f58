"""Maps of areas, given as adjacency matrices."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Constant

from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.inputs import as_float


def fixed_graph(W: Any, label: str) -> Any:
    """A symmetric matrix as a sparse array with no stored zero, or None if it is not a constant."""
    from scipy import sparse

    W = W.data if isinstance(W, Constant) else W
    if (known := W if sparse.issparse(W) else constant_value(as_float(W, label))) is None:
        return None
    if known.ndim != 2 or known.shape[0] != known.shape[1] or not known.shape[0]:
        raise ValueError(f"{label} must be a square matrix, but has shape {known.shape}")
    graph = sparse.csr_array(known, dtype=np.float64, copy=True)
    graph.sum_duplicates()
    graph.eliminate_zeros()
    if len(wrong := graph.data[~((graph.data > 0) & (graph.data < np.inf))]):
        raise ValueError(f"{label} must be finite and zero or more, but holds {wrong[0]}")
    # The slack admits weights that were computed apart for the two directions.
    if (uneven := abs(graph - graph.T) > 1e-12 * graph).nnz:
        row, column = (int(index[0]) for index in uneven.nonzero())
        raise ValueError(f"{label} must be symmetric, but is not at index {(row, column)}")
    return graph


def walk_spectrum(graph: Any) -> np.ndarray:
    """The eigenvalues of the matrix with each row divided by its sum."""
    from scipy import linalg, sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    scales, order = sparse.diags_array(graph.sum(axis=0) ** -0.5), reverse_cuthill_mckee(graph, True)
    lower = sparse.tril((scales @ graph @ scales)[order][:, order]).tocoo()
    offsets = lower.row - lower.col
    if 20 * offsets.max() < len(order):  # A map is nearly planar, so some order gives a narrow band.
        band = np.zeros((offsets.max() + 1, len(order)))
        band[offsets, lower.col] = lower.data
        values = linalg.eigvals_banded(band, lower=True)
    else:
        values = np.linalg.eigvalsh(lower.toarray())
    # Each connected part has an eigenvalue of exactly 1, which sets the determinant as alpha nears 1.
    return np.where(abs(values) > 1 - 1e-13, np.sign(values), values)
