"""Finds the factors that correlate standard variables, as in `sd[:, None] * (chol @ z)`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.indexing import Take
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.shaping import Reshape, stack
from ppl_logp.compiler.tensor.views import (
    View,
    broadcast_to,
    constant,
    data_of,
    is_data,
    subscript,
    transpose,
)
from ppl_logp.hierarchy.forms import Form
from ppl_logp.samplers.groups import MOST_STRANDS


class Mixing(NamedTuple):
    """`factor` multiplies the columns of `coordinates`."""

    factor: Node
    coordinates: np.ndarray


def _is_factor(node: Node) -> bool:
    return node.ndim == 2 and node.shape[0] == node.shape[1] <= MOST_STRANDS


def is_small_mixing(node: Node) -> bool:
    """Whether it is a product of two varying matrices, one of which could be a factor."""
    is_product = isinstance(node.op, MatMul) and node.ndim == 2 and not any(map(is_data, node.args))
    return is_product and any(map(_is_factor, node.args))


def mixings(order: Sequence[Node], forms: Mapping[Node, Form]) -> Iterator[Mixing]:
    """`order` has every node after its arguments."""
    for product in filter(is_small_mixing, order):
        left, right = product.args
        for factor, vectors, axis in ((left, right, 0), (transpose(right), left, 1)):
            standard = forms[vectors].standard
            if _is_factor(factor) and standard and standard.n_terms == 1:
                scales = _later_scales(order, product, axis)
                yield Mixing(
                    subscript(scales, slice(None), None) * factor,
                    np.moveaxis(standard.columns[..., 0], axis, 0),
                )


def _later_scales(order: Sequence[Node], product: Node, axis: int) -> Node:
    """What each element of the vectors, which run along `axis`, is then multiplied by."""
    length = product.shape[axis]
    fullest = [constant(1.0)] * length
    # For each node that follows: which element each of its entries is, and each element's multiplier so far.
    followed = {product: (np.indices(product.shape)[axis], fullest.copy())}
    for node in order:
        sources = [arg for arg in node.args if arg in followed]
        others = [arg for arg in node.args if arg not in followed]
        if len(sources) != 1:
            continue
        elements, scales = followed[sources[0]]
        if isinstance(node.op, View | Reshape | Take) and all(map(is_data, others)):
            indices = [np.asarray(data_of(other)) for other in others]
            followed[node] = np.asarray(node.op.evaluate(elements, *indices)), scales
        elif name_of(node) == "mul" and others[0].size <= length and not is_data(others[0]):
            elements, scales = np.broadcast_to(elements, node.shape), scales.copy()
            for element, first in zip(*np.unique(elements, return_index=True), strict=True):
                place = map(int, np.unravel_index(first, node.shape))
                scales[element] *= subscript(broadcast_to(others[0], node.shape), *place)
                fullest[element] = scales[element]
            followed[node] = elements, scales
    return stack(fullest)
