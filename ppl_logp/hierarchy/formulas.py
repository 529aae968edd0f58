"""Compiles small expressions of a model's variables into the sampler's `Formula`s."""

import numpy as np

from ppl_logp.compiler.lowering import new_lowering
from ppl_logp.compiler.pipeline import LoweredDensity, compile_density
from ppl_logp.compiler.tensor.node import Node, NoDerivativeError, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.routine import PythonRoutine
from ppl_logp.hierarchy.coordinates import Coordinates
from ppl_logp.problem import FreeVariable
from ppl_logp.samplers import Formula, Target

# The map cannot move what a formula reads, and it calls each one twice in a step.
_MOST_COLUMNS, _MOST_FORMULAS = 64, 16


class Formulas:
    """`inputs` are the nodes that stand for the variables, constrained."""

    def __init__(self, coordinates: Coordinates, inputs: dict[FreeVariable, Node]) -> None:
        self._coordinates, self._inputs = coordinates, inputs
        self._compiled: dict[Node, Formula | None] = {}

    def of(self, node: Node) -> Formula | None:
        """None if the node is too dear to follow."""
        if node not in self._compiled and len(self._compiled) < _MOST_FORMULAS:
            self._compiled[node] = self._compile(node)
        return self._compiled.get(node)

    def _compile(self, node: Node) -> Formula | None:
        reached = set(postorder([node]))
        read = [free for free, stand_in in self._inputs.items() if stand_in in reached]
        parts = {free: placeholder(free.value_shape) for free in self._inputs}
        constrained = new_lowering().run(
            [free.transform for free in read],
            {free.value: part for free, part in parts.items()},
        )
        if not all(isinstance(value, Node) for value in constrained):
            return None
        [node] = rebuild([node], {self._inputs[x]: value for x, value in zip(read, constrained, strict=True)})
        reached = set(postorder([node]))
        parts = {free: part for free, part in parts.items() if part in reached}
        columns = np.concatenate(
            [np.zeros(0, np.int64), *(self._coordinates.of[x.name].ravel() for x in parts)]
        )
        if len(columns) > _MOST_COLUMNS or any(isinstance(x.op, PythonRoutine) for x in reached):
            return None
        weights = placeholder(node.shape)
        try:
            code = compile_density(
                LoweredDensity(sum_of(node * weights), [*parts.values(), weights]), speculative=False
            )
        except NoDerivativeError:
            return None
        weighted = Target(len(columns) + node.size, code.code.address, code.new_workspace, code.cost)
        return None if code.can_fail else Formula(columns, weighted)
