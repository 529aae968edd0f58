"""The dense route: the kernel and its derivative on one triangle, from distances that are computed once."""

import numpy as np

from ppl_logp.compiler.linalg.packed import Unpack
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.routine import call
from ppl_logp.compiler.tensor.views import broadcast_to, constant, is_data
from ppl_logp.compiler.transformations.covariance.entries import BOTH
from ppl_logp.compiler.transformations.covariance.kernels import Covariance
from ppl_logp.compiler.transformations.covariance.polynomials import NoStructureError

_MAX_TABULATED = 2**24
"""The most entries in all tables of distances. Beyond that they would cost much memory, and save little."""
_MAX_GATHERED = 2
"""Vectors of parameters are gathered for each entry, which soon costs more than the other triangle."""


def as_triangle(covariance: Covariance) -> Node:
    """The matrix on and above its diagonal, with zeros below."""
    _, entries, kernel, noise = covariance
    n, leaves = entries.shape[0], entries.leaves_of(kernel).values()
    gathered = [leaf for leaf in leaves if not is_data(leaf.values)]
    tabulated = sum(n**2 // 2 for leaf in leaves if leaf.side == BOTH and is_data(leaf.values))
    if (
        not 0 < tabulated <= _MAX_TABULATED
        or len(gathered) > _MAX_GATHERED
        or any(x.offsets for x in gathered)
    ):
        raise NoStructureError
    rows, columns = map(constant, np.triu_indices(n, 1))
    above = broadcast_to(entries.at(kernel, rows, columns), rows.shape)
    diagonal = broadcast_to(entries.at(kernel, *entries.indices) + noise, (n,))
    return call(Unpack(n), above * 1.0, diagonal * 1.0)[0]
