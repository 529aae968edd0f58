"""What can be known of a model's expressions before sampling: their sources, shapes and fixed values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape as ShapeOp
from pytensor.tensor.subtensor import Subtensor
from pytensor.tensor.type import TensorType

from ppl_logp import compiler
from ppl_logp.distributions import Distribution
from ppl_logp.distributions.shapes import Shape
from ppl_logp.graph.marks import is_pairwise
from ppl_logp.graph.walk import among, data_of, frontier, ordered_nodes

Lengths = tuple[int, ...]


class _Facts(NamedTuple):
    """What holds for a variable or for anything behind it."""

    is_random: bool = False
    #: Only lowering can vouch for its shape: a length is not static, or an array indexes it.
    is_unchecked: bool = False
    is_pairwise: bool = False


def _has_open_shape(variable: Variable) -> bool:
    return None in getattr(variable.type, "shape", ())


def _axis_behind(length: Variable) -> tuple[Variable, int] | None:
    """`x` and `k`, if the length is `x.shape[k]` for a dense `x`."""
    node = length.owner
    if length.ndim or node is None or type(node.op) is not Subtensor or len(node.inputs) != 2:
        return None
    shape, axis = node.inputs
    if not (shape.owner and type(shape.owner.op) is ShapeOp and isinstance(axis, Constant)):
        return None
    [x] = shape.owner.inputs
    return (x, int(axis.data)) if type(x.type) is TensorType and 0 <= axis.data < x.ndim else None


class StaticAnalysis:
    """Facts about expressions under the present data. Each node is looked at once."""

    def __init__(self) -> None:
        self._facts: dict[Variable, _Facts] = {}
        self._shapes: dict[Variable, Lengths] = {}
        self._shared: dict[SharedVariable, tuple[Any, bytes | None]] = {}
        self._own_data: set[Variable] = set()
        self._clean: set[Variable] = set()
        #: The random variables that have no shape under the present data, with the reason.
        self._failures: dict[Variable, Exception] = {}
        #: The distributions whose parameters' shapes were found to agree, by their ids.
        self.fitting: dict[int, object] = {}
        #: By a distribution's id. These expressions hold for any data, so a renewed analysis shares them.
        self._batch_shapes: dict[int, tuple[Distribution, dict[str, Shape]]] = {}

    def is_current(self) -> bool:
        """Whether every shared variable still holds the array that it held, with the same contents."""
        for x, (array, contents) in self._shared.items():
            if contents is not None and data_of(x) is array and array.tobytes() != contents:
                x.set_value(array.view(), borrow=True)  # Compiled code tells new data by its identity.
        return all(data_of(x) is array for x, (array, _) in self._shared.items())

    def renewed(self) -> "StaticAnalysis":
        """A blank analysis that watches the same shared variables. Those with new values are tagged so."""
        fresh = StaticAnalysis()
        fresh._batch_shapes = self._batch_shapes
        for x, (array, contents) in self._shared.items():
            is_sealed, now = isinstance(array, np.ndarray) and contents is None, data_of(x)
            if now is not array and not (is_sealed and np.array_equal(now, array, equal_nan=True)):
                x.tag.was_replaced = True
            fresh._watch(x)
        return fresh

    def _watch(self, x: SharedVariable) -> None:
        may_change = isinstance(array := data_of(x), np.ndarray) and array.flags.writeable
        self._shared[x] = array, array.tobytes() if may_change else None

    def batch_shapes(self, dist: Distribution) -> dict[str, Shape]:
        """The symbolic one that each field implies. A user's code may look at the data, so it runs anew."""
        if not dist.is_built_in:
            return dist._batch_shapes()
        if id(dist) not in self._batch_shapes:  # While it is held, no other can have its id.
            self._batch_shapes[id(dist)] = dist, dist._batch_shapes()
        return self._batch_shapes[id(dist)][1]

    def replaced_names(self) -> set[str | None]:
        """Those of the shared variables that have ever had other values."""
        return {x.name for x in self._shared if hasattr(x.tag, "was_replaced")}

    def add_data(self, variable: SharedVariable) -> None:
        self._own_data.add(variable)
        self._facts[variable] = self._root_facts(variable, "")

    def add_random(self, variable: Variable, shape: Shape, label: str) -> None:
        try:
            self._shapes[variable] = self.lengths(shape, label)
        except (ValueError, IndexError) as error:
            self._failures[variable] = error  # Data may disagree between calls of set_data; only use raises.
        self._facts[variable] = _Facts(is_random=True, is_unchecked=_has_open_shape(variable))

    def visit(self, outputs: Sequence[Variable], label: str) -> list[Apply]:
        """Learn the facts of `outputs`, refuse sources from outside the model, and return the new nodes."""
        facts = self._facts
        nodes = ordered_nodes(outputs, facts)
        for x in (*outputs, *(x for node in nodes for x in node.inputs)):
            if x.owner is None and x not in facts:
                facts[x] = self._root_facts(x, label)
        for node in nodes:
            behind = [facts[x] for x in node.inputs]
            found = _Facts(
                any(x.is_random for x in behind),
                any(x.is_unchecked for x in behind)
                or "Subtensor" in type(node.op).__name__
                or any(map(_has_open_shape, node.outputs)),
                any(x.is_pairwise for x in behind) or any(map(is_pairwise, node.outputs)),
            )
            facts.update(dict.fromkeys(node.outputs, found))
            self._clean.update(filter(is_pairwise, node.outputs))
        return nodes

    def forget(self, nodes: Sequence[Apply]) -> None:
        """Undo a visit, so that a declaration that is tried again gets the same warnings."""
        for node in nodes:
            for x in node.outputs:
                self._facts.pop(x, None)
                self._shapes.pop(x, None)

    def _root_facts(self, root: Variable, label: str) -> _Facts:
        if hasattr(root.tag, "entry") and root not in self._own_data:
            raise ValueError(
                f"{label} uses {root.name!r}, which belongs to another model; declare it again in this one"
            )
        if hasattr(root.tag, "drawn"):
            raise ValueError(
                f"{label} uses an unnamed {root.tag.drawn}. Declare that in the model, with a name; or make "
                "the expression one variable with CustomDist(dist=); or draw it with ppl.draw"
            )
        if isinstance(root.type, RandomType):
            raise ValueError(
                f"{label} draws random numbers with PyTensor, which would be the same at every evaluation; "
                "declare a named variable instead, as in ppl.Normal('noise')"
            )
        if not isinstance(root, Constant | SharedVariable):
            raise ValueError(f"{label} uses the symbolic input {root}, which has no value; make it a Data")
        if isinstance(root, SharedVariable):
            self._watch(root)
        return _Facts(False, _has_open_shape(root))

    def has_unnamed_draws(self, variable: Variable) -> bool:
        """Whether it is computed from a `.dist()`. Nothing that was visited is."""
        return any(hasattr(x.tag, "drawn") for x in frontier([variable], self._facts.__contains__))

    def is_random(self, variable: Variable, label: str) -> bool:
        self.visit([variable], label)
        return self._facts[variable].is_random

    def data_uses(self, expression: Variable) -> tuple[list[Apply], list[tuple[Variable, Apply | None]]]:
        """The random nodes behind a visited expression that are not marked clean, and the data they read.

        What comes from a table of pairs counts as random here, so that only the data beside it are computed.
        """

        def is_data(x: Variable) -> bool:
            return not (self._facts[x].is_random or self._facts[x].is_pairwise)

        if is_data(expression):
            return [], [(expression, None)]
        nodes = [node for node in ordered_nodes([expression], self._clean) if not is_data(node.outputs[0])]
        return nodes, [(x, node) for node in nodes for x in node.inputs if is_data(x)]

    def mark_clean(self, nodes: Sequence[Apply]) -> None:
        self._clean.update(x for node in nodes for x in node.outputs)

    def shapes(self, outputs: Sequence[Variable], label: str) -> list[Lengths]:
        """The shapes of `outputs`. Lengths that disagree and indices out of range raise, naming `label`."""
        self.visit(outputs, label)
        pending = [x for x in outputs if x not in self._shapes and self._facts[x].is_unchecked]
        if pending:
            self._infer(pending, label)
        return [self._shapes.get(x, x.type.shape) for x in outputs]

    def _infer(self, outputs: list[Variable], label: str) -> None:
        def is_known(x: Variable) -> bool:
            return x in self._shapes and self._facts[x].is_random

        sources = list(frontier(outputs, is_known))
        for x in sources:
            if x in self._failures:
                raise self._failures[x]
        try:
            shapes = compiler.infer_shapes(outputs, {x: self._shapes[x] for x in sources if is_known(x)})
        except (ValueError, IndexError) as error:
            kind = IndexError if isinstance(error, IndexError) else ValueError
            kind = type(error) if isinstance(error, MemoryError) else kind
            raise kind(f"{label}: {error}{self.describe_data(outputs)}") from None
        self._shapes.update(zip(outputs, shapes, strict=True))

    def describe_data(self, outputs: Sequence[Variable]) -> str:
        """The present shapes of the Data behind `outputs`, as the end of a sentence."""
        shapes = [f"{x.name!r} has shape {data_of(x).shape}" for x in among(outputs, self._own_data)]
        return f"; {', '.join(shapes[:6])}" if shapes else ""

    def known_lengths(self, shape: Shape, label: str) -> Lengths | None:
        """The present value of a symbolic shape, or None if only running the model can tell."""
        shape = tuple([self._length_at_hand(n, label) for n in shape])
        symbolic = [n for n in shape if isinstance(n, Variable)]
        if (values := self.fixed_values(symbolic, label) if symbolic else []) is None:
            return None
        found = dict(zip(symbolic, values, strict=True))
        return tuple(int(found[n] if isinstance(n, Variable) else n) for n in shape)

    def _length_at_hand(self, length: Any, label: str) -> Any:
        """Most lengths are `x.shape[k]`, which need not be computed. Any other is returned as it is."""
        if not isinstance(length, Variable) or (found := _axis_behind(length)) is None:
            return length
        x, axis = found
        self.visit([length], label)
        if self._facts[x].is_random:
            known = self.shapes([x], label)[0]
            return length if None in known else known[axis]
        return length if x.owner else np.shape(data_of(x))[axis]

    def lengths(self, shape: Shape, label: str) -> Lengths:
        if (lengths := self.known_lengths(shape, label)) is None:
            raise ValueError(f"the shape of {label} depends on the values of variables; give it a shape=")
        return lengths

    def fixed_values(self, outputs: Sequence[Variable], label: str) -> list[np.ndarray] | None:
        """The values of expressions, or None if they need more of a random variable than its shape."""

        def is_shape(x: Variable) -> bool:
            return x.owner is not None and type(x.owner.op).__name__ in ("Shape", "Shape_i")

        self.visit(outputs, label)
        random = [x for x in frontier(outputs, is_shape) if self._facts[x].is_random]
        if not all(map(is_shape, random)):
            return None
        shapes = self.shapes([x.owner.inputs[0] for x in random], label)
        if any(None in shape for shape in shapes):
            return None
        givens = {
            x: np.array(shape[x.owner.op.i] if x.ndim == 0 else shape, dtype=np.int64)
            for x, shape in zip(random, shapes, strict=True)
        }
        return compiler.evaluate_data(outputs, givens)
