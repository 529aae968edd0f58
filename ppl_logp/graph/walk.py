"""Walking and rebuilding PyTensor graphs, without recursion."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.scalar.basic import AND
from pytensor.tensor.elemwise import Elemwise

#: The tags of `marks.py`, which hold for any inputs.
_MARKS = ("is_pairwise", "failure")


def ordered_nodes(outputs: Sequence[Variable], known: Any = ()) -> list[Apply]:
    """The nodes that compute `outputs` from the variables in `known`, each after its inputs."""
    order: list[Apply] = []
    seen: set[Apply] = set()
    stack: list[tuple[Any, Iterator[Variable]]] = [(None, iter(outputs))]
    while stack:
        for variable in stack[-1][1]:
            if (node := variable.owner) is not None and node not in seen and variable not in known:
                seen.add(node)
                stack.append((node, iter(node.inputs)))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def frontier(outputs: Iterable[Variable], stop: Callable[[Variable], bool]) -> Iterator[Variable]:
    """The nearest variables behind `outputs`, themselves included, that are roots or satisfy `stop`."""
    pending = list(dict.fromkeys(outputs))[::-1]
    seen = set(pending)
    while pending:
        variable = pending.pop()
        if variable.owner is None or stop(variable):
            yield variable
            continue
        for x in reversed(variable.owner.inputs):
            if x not in seen:
                seen.add(x)
                pending.append(x)


def roots_of(outputs: Iterable[Variable]) -> Iterator[Variable]:
    """The variables behind `outputs` that no node computes."""
    return frontier(outputs, lambda _: False)


def substitute(outputs: Sequence[Variable], replacements: dict[Variable, Variable]) -> list[Variable]:
    """`outputs` with each key of `replacements` replaced by its value. The dict keeps the work for reuse."""
    for node in ordered_nodes(outputs, replacements):
        inputs = [replacements.get(x, x) for x in node.inputs]
        changed = any(new is not old for new, old in zip(inputs, node.inputs, strict=True))
        if changed and op_name(node) == "Scan":
            inputs = list(map(_broadcasting_as, inputs, node.inputs))
        results = node.clone_with_new_inputs(inputs).outputs if changed else node.outputs
        for old, new in zip(node.outputs, results, strict=True):
            if new is not old:
                new.name, new.tag.trace = old.name, getattr(old.tag, "trace", [])
                vars(new.tag).update((key, x) for key, x in vars(old.tag).items() if key in _MARKS)
            replacements.setdefault(old, new)
    return [replacements.get(x, x) for x in outputs]


def _broadcasting_as(new: Variable, old: Variable) -> Variable:
    """A scan refuses an input in which a length that its step left open has become a static one."""
    if getattr(new.type, "broadcastable", ()) == getattr(old.type, "broadcastable", ()):
        return new
    return Apply(ViewOp(), [old.type.filter_variable(new)], [old.type()]).outputs[0]


def among(outputs: Iterable[Variable], known: Container[Variable]) -> list[Variable]:
    """The members of `known` that `outputs` read directly."""
    return [x for x in frontier(outputs, known.__contains__) if x in known]


def op_name(node: Apply) -> str:
    """The class of a node's Op, or of the one that it applies to each element or batch member."""
    # A reduction has a `scalar_op` too, but a sum is no addition of elements.
    op = node.op.scalar_op if isinstance(node.op, Elemwise) else getattr(node.op, "core_op", node.op)
    return type(op).__name__


def data_of(root: Variable) -> Any:
    """The array in a constant or a shared variable, not copied."""
    return root.data if isinstance(root, Constant) else root.container.storage[0]


def conjuncts(condition: Any) -> list[Variable]:
    """The tests that a condition joins with `&`. Plain True has none."""
    found, pending = [], [condition] if isinstance(condition, Variable) else []
    while pending:
        test = pending.pop()
        if test.owner and isinstance(test.owner.op, Elemwise) and isinstance(test.owner.op.scalar_op, AND):
            pending += test.owner.inputs
        else:
            found.append(test)
    return found
