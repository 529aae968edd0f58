"""Compiles small expressions of a model's variables into the sampler's `Formula`s."""

import numpy as np

from ppl_logp.compiler.densities import compile_density
from ppl_logp.compiler.lowering import new_lowering
from ppl_logp.compiler.tensor.chain import NoDerivativeError
from ppl_logp.compiler.tensor.node import Node, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.routine import PythonRoutine
from ppl_logp.hierarchy.coordinates import Coordinates
from ppl_logp.model.entries import Free
from ppl_logp.model.registry import Registry
from ppl_logp.samplers import Formula, Target

__all__ = ["Formulas"]

# The map cannot move what a formula reads, and it calls each one twice in a step.
_MOST_COLUMNS, _MOST_FORMULAS = 64, 16


class Formulas:
    """`inputs` are the nodes that stand for the variables, constrained."""

    def __init__(self, registry: Registry, coordinates: Coordinates, inputs: dict[Free, Node]) -> None:
        self._registry, self._coordinates, self._inputs = registry, coordinates, inputs
        self._compiled: dict[Node, Formula | None] = {}

    def of(self, node: Node) -> Formula | None:
        """None if the node is too dear to follow."""
        if node not in self._compiled and len(self._compiled) < _MOST_FORMULAS:
            self._compiled[node] = self._compile(node)
        return self._compiled.get(node)

    def _compile(self, node: Node) -> Formula | None:
        reached = set(postorder([node]))
        read = [entry for entry, stand_in in self._inputs.items() if stand_in in reached]
        parts = {entry: placeholder(own.shape) for entry, own in self._coordinates.of.items()}
        constrained = new_lowering().run(
            self._registry.in_values([entry.variable for entry in read]),
            {entry.value: part for entry, part in parts.items()},
        )
        if not all(isinstance(value, Node) for value in constrained):
            return None
        [node] = rebuild([node], {self._inputs[x]: value for x, value in zip(read, constrained, strict=True)})
        reached = set(postorder([node]))
        parts = {entry: part for entry, part in parts.items() if part in reached}
        columns = np.concatenate([np.zeros(0, np.int64), *(self._coordinates.of[x].ravel() for x in parts)])
        if len(columns) > _MOST_COLUMNS or any(isinstance(x.op, PythonRoutine) for x in reached):
            return None
        weights = placeholder(node.shape)
        try:
            code = compile_density(
                sum_of(node * weights), [*parts.values(), weights], (), nan_rejects=False, hopeful=False
            )
        except NoDerivativeError:
            return None
        weighted = Target(len(columns) + node.size, code.code.address, code.new_workspace, code.cost)
        return None if code.can_fail else Formula(columns, weighted)
