"""The routines through which native code has PyTensor evaluate an expression, or its gradient."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pytensor
from pytensor.compile.ops import FromFunctionOp
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.graph.utils import MethodNotDefined
from pytensor.tensor.elemwise import Elemwise

from ppl_logp.compiler.lowering.deferred import Deferred, merged
from ppl_logp.compiler.lowering.notices import Notice, innermost, op_and_line
from ppl_logp.compiler.lowering.scope import is_complex
from ppl_logp.compiler.tensor.elementwise import f, guard
from ppl_logp.compiler.tensor.gradient import differentiable
from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node, NoDerivativeError, Shape, kind_of, postorder
from ppl_logp.compiler.tensor.routine import PythonRoutine, Results, call, result_of
from ppl_logp.compiler.tensor.scan import Scan
from ppl_logp.compiler.tensor.views import is_data
from ppl_logp.graph.evaluation import Evaluator, is_from_a_library
from ppl_logp.graph.walk import ordered_nodes
from ppl_logp.locks import Turns

# Chains are threads here, but Ops are written for PyTensor's callers, who give each chain a process.
_TURNS = Turns()

_CYCLES_PER_CALL = 50_000
"""Roughly the interpreter's overhead for a few Ops."""
_RELATIVE_STEP = float(np.finfo(float).eps) ** (1 / 3)
"""It balances the truncation error of a central difference against its rounding error."""


def _has_python_form(op: Op) -> bool:
    own = [cls for cls in type(op).__mro__ if cls.__module__ not in (Op.__module__, "pytensor.link.c.op")]
    return any("perform" in vars(cls) or "make_thunk" in vars(cls) for cls in own)


def _runner(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Any:
    if all(_has_python_form(node.op) for node in ordered_nodes(outputs, set(inputs))):
        return Evaluator(inputs, outputs)
    return pytensor.function(inputs, outputs, on_unused_input="ignore", allow_input_downcast=True)


class Evaluation:
    """Deferred expressions, as a function of the values of `nodes`."""

    def __init__(self, values: Sequence[Deferred]):
        sources, self.causes = merged(values)
        self.outputs = [value.variable for value in values]
        self.inputs = [x for x, source in sources.items() if isinstance(source, Node)]
        self.nodes: list[Node] = [sources[x] for x in self.inputs]
        self.data = {x: source for x, source in sources.items() if not isinstance(source, Node)}
        self._run: Any = None

    def __call__(self, *arrays: np.ndarray) -> list[Any]:
        with _TURNS.lock:
            self._run = self._run or _runner([*self.inputs, *self.data], self.outputs)
            return self._run(*arrays, *self.data.values())

    def pullback(self, seeded: Sequence[int], wanted: Iterable[int]) -> Evaluation:
        """The `wanted` inputs' shares, given the inputs, the outputs and the `seeded` outputs' cotangents."""
        seeds = {self.outputs[k]: self.outputs[k].type.make_variable() for k in seeded}
        inputs = [self.inputs[k] for k in wanted]
        shares = pytensor.grad(
            None, inputs, known_grads=seeds, disconnected_inputs="ignore", return_disconnected="zero"
        )
        result = copy.copy(self)
        result.inputs = [*self.inputs, *self.outputs, *seeds.values()]
        # Each output must be a variable of its own, to have a cotangent of its own.
        result.outputs = [x if x.owner and shares.count(x) == 1 else x.copy() for x in shares]
        result._run = _runner([*result.inputs, *self.data], result.outputs)
        return result

    def describe(self) -> str:
        return "; ".join(dict.fromkeys(map(op_and_line, self.causes)))

    def notices(self) -> list[Notice]:
        return [Notice(cause, has_gradient=True) for cause in self.causes]


class _Evaluated(PythonRoutine):
    """A routine that is differentiated by PyTensor where it can be, and else by finite differences."""

    evaluation: Evaluation

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        seeded = [k for k, share in enumerate(cotangent) if share is not None]
        shapes = {k: arg.shape for k, arg in enumerate(node.args) if wanted[k]}
        routine = self._pullback_routine(seeded, shapes)
        values = [result_of(node, k) for k in range(len(cotangent))]
        shares = call(routine, *node.args, *values, *(cotangent[k] for k in seeded))
        is_elementwise = all(isinstance(x.op, Elemwise) for x in ordered_nodes(self.evaluation.outputs))
        if len(cotangent) == 1 and is_elementwise:
            shares = [guard(f.eq(cotangent[0], 0), x) if x.shape == values[0].shape else x for x in shares]
        found = dict(zip(routine.shapes, shares, strict=True))
        return [found.get(k) for k in range(len(node.args))]

    def _pullback_routine(self, seeded: Sequence[int], shapes: Mapping[int, Shape]) -> _Pullback:
        nodes = ordered_nodes(self.evaluation.outputs)
        is_users = any(not is_from_a_library(innermost(node.op)) for node in nodes)
        # PyTensor's gradients do not hold for complex numbers.
        if is_users or not any(is_complex(x) for node in nodes for x in node.outputs):
            try:
                return _OwnGradient(self, seeded, shapes)
            except (NullTypeGradError, NotImplementedError, MethodNotDefined):
                pass
            except Exception:  # A fault in the user's gradient is theirs to see. PyTensor's we work around.
                if is_users:
                    raise
        return _Differences(self, seeded, shapes)


class Fallback(_Evaluated):
    def __init__(self, values: Sequence[Deferred]):
        self.evaluation = Evaluation(values)
        self._results = [(cast(Shape, x.shape), kind_of(x.variable.type.dtype)) for x in values]

    def results(self) -> Results:
        return self._results

    def cost(self) -> float:
        return _CYCLES_PER_CALL

    def describe(self) -> str:
        return self.evaluation.describe()

    def notices(self) -> list[Notice]:
        return self.evaluation.notices()

    def evaluate(self, *arrays: np.ndarray) -> list[np.ndarray]:
        results = self.evaluation(*arrays)
        for result, (shape, _) in zip(results, self._results, strict=True):
            if np.shape(result) != shape:
                raise ValueError(
                    f"{self.describe()} gave shape {np.shape(result)} where {shape} was expected. If it "
                    "depends on the inputs' values, give the Op an infer_shape that raises ShapeError."
                )
        return results


def feeds_black_box(root: Node, inputs: Sequence[Node]) -> list[Node]:
    """The inputs whose derivative would pass through a user's Op that has none."""

    def is_black_box(node: Node) -> bool:
        if isinstance(op := node.op, Scan):
            return any(map(is_black_box, postorder([*op.updates, *op.outputs])))
        if not isinstance(op, Fallback):
            return False
        seeded = [k for k, (_, kind) in enumerate(op.results()) if kind == FLOAT]
        shapes = {k: x.shape for k, x in enumerate(node.args) if x.kind == FLOAT and not is_data(x)}
        is_users = any(is_users_op(innermost(x.op)) for x in ordered_nodes(op.evaluation.outputs))
        return bool(is_users and seeded and shapes) and isinstance(
            op._pullback_routine(seeded, shapes), _Differences
        )

    order = postorder([root] if inputs else [])
    boxes = list(filter(is_black_box, differentiable(order, inputs)))
    return [x for x in inputs if boxes and not differentiable(order, [x]).isdisjoint(boxes)]


def is_users_op(op: Op) -> bool:
    return isinstance(op, FromFunctionOp) or not is_from_a_library(op)


class _Pullback(_Evaluated):
    """From a routine's arguments, its results and the `seeded` results' cotangents, to the wanted shares."""

    def __init__(self, forward: _Evaluated, seeded: Sequence[int], shapes: Mapping[int, Shape]):
        self.forward, self.seeded, self.shapes = forward, seeded, shapes

    def results(self) -> Results:
        return [(shape, FLOAT) for shape in self.shapes.values()]

    def evaluate(self, *arrays: np.ndarray) -> list[np.ndarray]:
        if not any(cotangent.any() for cotangent in arrays[-len(self.seeded) :]):
            return [np.zeros(shape) for shape in self.shapes.values()]
        return self._shares(arrays)

    def _shares(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        raise NotImplementedError


class _OwnGradient(_Pullback):
    def __init__(self, forward: _Evaluated, seeded: Sequence[int], shapes: Mapping[int, Shape]):
        # The graph of a gradient leads through the results that it is given, back to their arguments.
        roots = {k: shape for k, shape in shapes.items() if forward.evaluation.inputs[k].owner is None}
        super().__init__(forward, seeded, roots)
        self.evaluation = forward.evaluation.pullback(seeded, roots)

    def cost(self) -> float:
        return 2 * _CYCLES_PER_CALL

    def describe(self) -> str:
        return f"the gradient of {self.forward.describe()}"

    def _shares(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        shares = self.evaluation(*arrays)
        for share, shape in zip(shares, self.shapes.values(), strict=True):
            if np.shape(share) != shape:
                raise ValueError(f"{self.describe()} has shape {np.shape(share)}, but its input has {shape}.")
        return shares


class _Differences(_Pullback):
    """Central differences. HMC stays exact with an approximate gradient; it only accepts less often."""

    def cost(self) -> float:
        return 2 * _CYCLES_PER_CALL * sum(int(np.prod(shape)) for shape in self.shapes.values())

    def describe(self) -> str:
        return f"finite differences of {self.forward.describe()}"

    def notices(self) -> list[Notice]:
        return [Notice(cause, has_gradient=False) for cause in self.forward.evaluation.causes]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        reason = "has no gradient, and finite differences are too rough to take twice"
        raise NoDerivativeError(f"{self.forward.describe()} {reason}", node)

    def _shares(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        args, cotangents = arrays[: len(self.forward.evaluation.inputs)], arrays[-len(self.seeded) :]
        shares = []
        for position, shape in self.shapes.items():
            shares.append(np.zeros(shape))
            for at in np.ndindex(shape):
                centre = args[position][at]
                step = _RELATIVE_STEP * max(abs(centre), 1e-2)
                above, below = (self._moved(args, position, at, centre + x) for x in (step, -step))
                for k, cotangent in zip(self.seeded, cotangents, strict=True):
                    slopes = (above[k] - below[k]) / (2 * step)
                    shares[-1][at] += np.sum(cotangent * slopes, where=cotangent != 0)
        return shares

    def _moved(self, args: Sequence[np.ndarray], position: int, at: Shape, value: float) -> list[np.ndarray]:
        moved = [arg.copy() for arg in args]
        moved[position][at] = value
        return self.forward.evaluate(*moved)
