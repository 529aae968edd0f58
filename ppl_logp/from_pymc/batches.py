"""PyMC's minibatches as ours. Its graphs have the batch size in their types, and a fit reads more rows."""

from collections.abc import Collection, Sequence

from pymc.data import MinibatchOp
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.tensor import TensorType
from pytensor.tensor.shape import SpecifyShape

from ppl_logp.graph.walk import ordered_nodes, substitute
from ppl_logp.model.batches import batches_of, counts_in


class Rewriter:
    """`substitute` and `clone_with_new_inputs`, but which put our batches in and let their length vary."""

    def __init__(self) -> None:
        self._sizes: set[int] = set()

    def __call__(self, outputs: Sequence[Variable], new: dict[Variable, Variable]) -> list[Variable]:
        for node in ordered_nodes(outputs, new):
            if isinstance(node.op, MinibatchOp):  # Its last input and output are a generator.
                self._sizes.add(size := node.outputs[0].type.shape[0])
                batches = batches_of(substitute(node.inputs[:-1], new), size)
                new |= dict(zip(node.outputs, batches, strict=False)) | {x: x for x in counts_in(batches)}
            elif self._sizes:
                inputs = substitute(node.inputs, new)
                if self._is_loosened(node, inputs):
                    new |= zip(node.outputs, self.copy(node, inputs).outputs, strict=True)
        return substitute(outputs, new)

    def _is_loosened(self, node: Apply, inputs: Sequence[Variable]) -> bool:
        pairs = zip(inputs, node.inputs, strict=True)
        return bool(self._sizes) and not all(old.type.is_super(x.type) for x, old in pairs)

    def copy(self, node: Apply, inputs: list[Variable]) -> Apply:
        if not self._is_loosened(node, inputs):
            return node.clone_with_new_inputs(inputs)
        if isinstance(node.op, SpecifyShape):
            return inputs[0].copy().owner
        if isinstance(
            node.op, HasInnerGraph | MinibatchRandomVariable
        ):  # They would pin their inputs' types.
            return Apply(node.op, inputs, [_without(x.type, self._sizes)() for x in node.outputs])
        return node.clone_with_new_inputs(inputs, strict=False)


def _without(kind: object, sizes: Collection[int]) -> TensorType:
    if isinstance(kind, TensorType):
        return kind.clone(shape=tuple(None if n in sizes else n for n in kind.shape))
    return kind
