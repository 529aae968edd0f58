"""Tensors that read no latent variable, as data times few distinct factors."""

from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.linalg.cholesky import Cholesky
from ppl_logp.compiler.linalg.circuit import RECIPROCAL
from ppl_logp.compiler.linalg.tape import ONE, Cells, Tape
from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.indexing import Take
from ppl_logp.compiler.tensor.node import FLOAT, Node, postorder
from ppl_logp.compiler.tensor.routine import Result
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape
from ppl_logp.compiler.tensor.views import View, data_of, is_data, strided
from ppl_logp.compiler.transport.degrees import accepted_branch


class Coefficients(NamedTuple):
    """Element by element, a weight times the factor in a cell. A weight of zero holds at every point."""

    weights: np.ndarray
    factors: Cells

    def broadcast(self, shape: tuple[int, ...]) -> "Coefficients":
        return Coefficients(np.broadcast_to(self.weights, shape), np.broadcast_to(self.factors, shape))

    def flat(self) -> "Coefficients":
        return Coefficients(np.ravel(self.weights), np.ravel(self.factors))


def values_of(data: Node) -> np.ndarray:
    return np.asarray(data_of(data))


def rearranged(node: Node, array: np.ndarray) -> np.ndarray:
    """What a view, a reshape or a gather by data does to an array."""
    return node.op.evaluate(array, *map(values_of, node.args[1:]))


class CoefficientReader:
    """It sees through what only moves or scales elements. Anything else is an input of the tape."""

    def __init__(self, tape: Tape) -> None:
        self._tape, self._known = tape, dict[Node, Coefficients]()

    def __contains__(self, node: object) -> bool:
        """Whether a walk stops at the node."""
        return node in self._known or not (isinstance(node, Node) and _is_opened(node))

    def __call__(self, root: Node) -> Coefficients:
        for node in postorder([root], self):
            self._known[node] = self._opened(node).broadcast(node.shape)
        return self._known[root] if root in self._known else self._whole(root)

    def inverted(self, coefficients: Coefficients) -> Coefficients:
        weights, factors = coefficients
        is_varying, inverse = factors != ONE, np.array(factors)
        distinct, which = np.unique(factors[is_varying], return_inverse=True)
        inverse[is_varying] = self._tape.apply(RECIPROCAL, distinct)[which]
        return Coefficients(np.where(is_varying, -1.0, 1.0) / weights, inverse)

    def _whole(self, node: Node) -> Coefficients:
        if (array := data_of(node)) is not None:
            return Coefficients(array.astype(float, copy=False), np.broadcast_to(ONE, node.shape))
        is_factor = isinstance(node.op, Result) and isinstance(node.args[0].op, Cholesky)
        weights = np.ones(node.shape)
        return Coefficients(np.triu(weights) if is_factor else weights, self._tape.input(node))

    def _opened(self, node: Node) -> Coefficients:
        op, name, args = node.op, name_of(node), node.args
        if isinstance(op, View | Reshape | Take):
            return Coefficients(*(rearranged(node, x) for x in self(args[0])))
        if isinstance(op, Assemble):
            return self._assembled(node, op)
        if name == "select":
            if branch := accepted_branch(node):
                return self(args[branch])
            flags, pairs = values_of(args[0]), zip(self(args[1]), self(args[2]), strict=True)
            return Coefficients(*(np.where(flags, a, b) for a, b in pairs))
        first = self(args[0])
        if name in ("neg", "copy"):
            return Coefficients(-first.weights if name == "neg" else first.weights, first.factors)
        second = self(args[1]) if name == "mul" else self.inverted(self(args[1]))
        return Coefficients(first.weights * second.weights, self._tape.times(first.factors, second.factors))

    def _assembled(self, node: Node, op: Assemble) -> Coefficients:
        weights, factors = np.zeros(node.shape), np.zeros(node.shape, np.int64)
        for arg, place in zip(node.args, op.places, strict=True):
            if strided(weights, arg.shape, place).any():
                return self._whole(node)
            strided(weights, arg.shape, place)[...], strided(factors, arg.shape, place)[...] = self(arg)
        return Coefficients(weights, factors)


def _is_opened(node: Node) -> bool:
    op, name = node.op, name_of(node)
    if is_data(node) or node.kind != FLOAT:
        return False
    if isinstance(op, View | Reshape | Assemble):
        return True
    if name == "select":
        return is_data(node.args[0]) or bool(accepted_branch(node))
    if isinstance(op, Take):
        return is_data(node.args[1])
    if node.size == 1 or name not in ("mul", "div", "neg", "copy"):
        return False
    # Vector code computes a plain product of two tensors faster than a table does.
    return any(is_data(x) or not x.shape or _is_opened_structure(x) for x in node.args) or len(node.args) == 1


def _is_opened_structure(node: Node) -> bool:
    return isinstance(node.op, View | Take | Assemble) or name_of(node) == "select"
