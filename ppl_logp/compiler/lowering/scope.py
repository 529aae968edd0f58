"""The walk over a PyTensor graph, and the services that the handlers of its Ops share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.scalar import ScalarType
from pytensor.tensor.type import TensorType

from ppl_logp.compiler.errors import CompileError
from ppl_logp.compiler.lowering.deferred import Deferred
from ppl_logp.compiler.lowering.notices import describe_place, innermost
from ppl_logp.compiler.tensor.elementwise import cast
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import FLOAT, Input, Node, kind_of, postorder
from ppl_logp.compiler.tensor.reductions import all_of
from ppl_logp.compiler.tensor.trace import step
from ppl_logp.compiler.tensor.views import constant, data_of, is_data, number_of
from ppl_logp.graph.dtypes import require_float64, wide_array, with_numpy_types
from ppl_logp.graph.evaluation import LIBRARIES, node_kernel

Handler: TypeAlias = Callable[..., Any]
"""`handler(scope, node, *args)` gives a value, or a list with one for each output. A value is a `Node`, a
`Deferred`, or for data of any other type, the object itself. Only these Ops' handlers get more than nodes."""
_TAKE_ANY_VALUE = ("Scan", "OpFromGraph")
_TAKE_ANY_DATA = ("Blockwise", "CheckAndRaise", "DeepCopyOp", "Dot", "ViewOp")


class UnsupportedError(Exception):
    """A handler has no native form for this use of its Op."""


class NotStaticError(UnsupportedError):
    """A shape depends on a value that is not known while compiling."""

    def __init__(self, node: Node):
        super().__init__("its shape depends on the values of variables")
        self.node = node


class NeedsValuesError(Exception):
    """Lowering would succeed if these inputs were constants."""

    def __init__(self, inputs: set[Node]):
        self.inputs = inputs


def static(value: Node) -> np.ndarray:
    """The array behind a value that has to be known while compiling."""
    array = data_of(value)
    if array is not None:
        return array
    if any(isinstance(node.op, Input) for node in postorder([value])):
        raise NotStaticError(value)
    return interpret([value], {})[0]  # A long scan of data.


def static_int(value: Node) -> int:
    return step(int, static(value).item())


def is_complex(variable: Variable) -> bool:
    return str(getattr(variable.type, "dtype", "")).startswith("complex")


def is_real(variable: Variable) -> bool:
    """Whether the variable is a dense array, or a scalar, of real numbers or booleans."""
    return type(variable.type) in (TensorType, ScalarType) and not is_complex(variable)


@dataclass(frozen=True)
class Check:
    """A condition that only the running code can test."""

    passed: Node
    error: Callable[[], Exception]


@dataclass
class Lowering:
    """One translation, and what it learned."""

    handlers: Mapping[str, Handler]
    fall_back: Callable[[Scope, Apply, list[Any], UnsupportedError], list[Any]]
    specialisable: frozenset[Node]
    """Inputs that the caller could make constants."""
    data_rows: frozenset[Node] = frozenset()
    """Inputs that an enclosing scan could make constants."""
    checks: list[Check] = field(default_factory=list)
    shared: dict[SharedVariable, Any] = field(default_factory=dict)
    """The values that shared variables had."""
    origins: dict[Node, Variable] = field(default_factory=dict)
    folded: Counter[str] = field(default_factory=Counter)
    """The Ops that were computed now, on arrays of data, rather than in the compiled code."""
    outputs: Sequence[Variable] = ()
    fallbacks: int = 0
    needs_positive_definite: bool = False
    """Whether there is a factorisation that gives NaN for any other matrix."""
    integrates: bool = False
    """Whether there is a differential equation, which gives NaN where it cannot be solved."""
    keeps_pairs: bool = False
    """Whether even a narrow table of data stays a formula, in which a prediction's route can be found."""
    run_late: Callable[[], object] | None = None
    """After a replay, which leaves no origins: what does the translation after all."""

    def place_of(self, node: Node) -> str:
        if self.run_late:
            self.run_late()
        return self.place(self.origins[node]) if node in self.origins else ""

    def run(self, outputs: Sequence[Variable], bindings: Mapping[Variable, Any]) -> list[Any]:
        require_float64()
        self.outputs = with_numpy_types(outputs, bindings)
        scope = Scope(self, bindings, self.checks)
        return [scope.value(x) for x in self.outputs]

    def place(self, variable: Variable) -> str:
        return describe_place(variable, self.outputs)

    def handler(self, op: Any) -> Handler | None:
        for cls in type(op).__mro__:
            if cls.__module__.startswith(LIBRARIES):
                if cls.__name__ in self.handlers:
                    return self.handlers[cls.__name__]
            elif not {"perform", "make_thunk", "pullback", "L_op", "grad"}.isdisjoint(vars(cls)):
                break  # A user's subclass that behaves in its own way.
        return None

    def is_for(self, handler: Handler, names: Sequence[str]) -> bool:
        return any(handler is self.handlers[name] for name in names)


class Scope:
    """The values of one graph's variables. The body of a scan or of an OpFromGraph has its own."""

    def __init__(self, lowering: Lowering, bindings: Mapping[Variable, Any], checks: list[Check]):
        self.lowering, self.checks = lowering, checks
        self.values: dict[Variable, Any] = dict(bindings)

    def inner(
        self,
        inputs: Sequence[Variable],
        args: Sequence[Any],
        outputs: Sequence[Variable],
        checks: list[Check] | None = None,
    ) -> list[Any]:
        """Lower another graph, on these values of its inputs."""
        bindings = dict(zip(inputs, args, strict=True))
        scope = Scope(self.lowering, bindings, self.checks if checks is None else checks)
        return [scope.value(x) for x in with_numpy_types(outputs, bindings, is_body=True)]

    def require(self, condition: Node, node: Apply, error: type[Exception], message: str) -> None:
        """Raise `error` unless every element of `condition` holds: now, or else when the code runs."""
        passed = all_of(condition)
        if number_of(passed) is None:
            lowering = self.lowering
            self.checks.append(Check(passed, lambda: error(message + lowering.place(node.outputs[0]))))
        elif not number_of(passed):
            raise error(message)

    def value(self, variable: Variable) -> Any:
        values, stack = self.values, [variable]
        while stack:
            current = stack[-1]
            if current in values:
                stack.pop()
            elif current.owner is None:
                values[current] = self._root(current)
            elif missing := [x for x in self._needed(current.owner) if x not in values]:
                stack.extend(reversed(missing))
            else:
                self._visit(current.owner)
        return values[variable]

    def _needed(self, node: Apply) -> Sequence[Variable]:
        """The inputs to lower first. A branch that data rules out may not even be valid."""
        if type(node.op).__name__ not in ("IfElse", "LazyIfElse"):
            return node.inputs
        condition, *branches = node.inputs
        if condition not in self.values:
            return [condition]
        flag, half = number_of(self.values[condition]), len(node.outputs)
        return branches if flag is None else branches[:half] if flag else branches[half:]

    def _root(self, variable: Variable) -> Any:
        if isinstance(variable, SharedVariable):
            value = self.lowering.shared[variable] = variable.container.storage[0]
        elif isinstance(variable, Constant):
            value = variable.data
        else:
            raise CompileError(f"{variable} is needed, but is not an input{self.lowering.place(variable)}")
        return constant(wide_array(value)) if is_real(variable) else value

    def _visit(self, node: Apply) -> None:
        try:
            results = self.lower(node, [self.values.get(x) for x in node.inputs])
        except (ValueError, IndexError, TypeError, AssertionError) as error:
            if not getattr(error, "has_place", False) and len(error.args) == 1:
                error.args = (f"{error.args[0]}{self.lowering.place(node.outputs[0])}",)
                error.has_place = True  # type: ignore[union-attr]
            raise
        for variable, result in zip(node.outputs, results, strict=True):
            self.values.setdefault(variable, result)
            if not isinstance(result, Node):
                continue
            if not is_data(result):
                self.lowering.origins.setdefault(result, variable)
            elif number_of(result) is None and not node.op.view_map:
                self.lowering.folded[type(innermost(node.op)).__name__] += 1

    def lower(self, node: Apply, args: list[Any]) -> list[Any]:
        """The values of a node's outputs, given those of its inputs."""
        checks = len(self.checks)
        try:
            handler = self.lowering.handler(node.op)
            if handler is None:
                raise UnsupportedError("it has no native form")
            if any(map(is_complex, (*node.inputs, *node.outputs))):
                raise UnsupportedError("it works on complex numbers")
            others = [arg for arg in args if not (arg is None or isinstance(arg, Node))]
            if others and not self.lowering.is_for(handler, _TAKE_ANY_VALUE):
                if any(isinstance(arg, Deferred) for arg in others):
                    raise UnsupportedError("an operand is only known to Python")
                if not self.lowering.is_for(handler, _TAKE_ANY_DATA):
                    raise UnsupportedError("an operand is not a dense array of real numbers")
            results = handler(self, node, *args)
        except UnsupportedError as reason:
            del self.checks[checks:]
            results = self._without_handler(node, args, reason)
        pairs = zip(node.outputs, results if isinstance(results, list) else [results], strict=True)
        return [cast(r, kind_of(x.type.dtype)) if isinstance(r, Node) and is_real(x) else r for x, r in pairs]

    def _without_handler(self, node: Apply, args: list[Any], reason: UnsupportedError) -> list[Any]:
        if isinstance(reason, NotStaticError):
            inputs = {x for x in postorder([reason.node]) if isinstance(x.op, Input)}
            # New code for each value suits lengths and masks, but not real numbers.
            others = inputs - self.lowering.data_rows
            if others <= self.lowering.specialisable and all(x.kind != FLOAT for x in others):
                raise NeedsValuesError(inputs)
        if all(is_data(x) if isinstance(x, Node) else not isinstance(x, Deferred) for x in args):
            arrays = [_as_input(x, arg) for x, arg in zip(node.inputs, args, strict=True)]
            with np.errstate(all="ignore"):
                results = node_kernel(node)(*arrays)
            return [constant(r) if is_real(x) else r for x, r in zip(node.outputs, results, strict=True)]
        self.lowering.fallbacks += 1
        return self.lowering.fall_back(self, node, args, reason)


def _as_input(variable: Variable, value: Any) -> Any:
    if not isinstance(value, Node):
        return value
    array = np.array(data_of(value))
    return array[()] if isinstance(variable.type, ScalarType) else array
