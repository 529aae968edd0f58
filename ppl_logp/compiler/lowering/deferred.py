"""Expressions that PyTensor has to evaluate, because native code cannot compute or cannot hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable

from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.views import data_of, is_data

OpenShape: TypeAlias = tuple[int | None, ...]
"""None stands for a length that is only known by running."""


@dataclass(frozen=True, eq=False)
class Cause:
    """An Op of the user's graph that has no native form."""

    node: Apply
    reason: str


@dataclass(frozen=True, eq=False)
class Padded:
    """The first `length` of `rows`."""

    rows: Node
    length: Node


@dataclass(frozen=True, eq=False)
class Deferred:
    """A variable of a private graph, which grows until it gives a real array of a known shape again."""

    variable: Variable
    shape: OpenShape
    sources: Mapping[Variable, Any] = field(default_factory=dict)
    """The value of each root of that graph: a node, or data."""
    causes: tuple[Cause, ...] = ()
    padded: Padded | None = None
    """The same value in native code, for the Ops that can take it so."""

    def with_padded(self, padded: Padded) -> "Deferred":
        return replace(self, shape=(None, *padded.rows.shape[1:]), padded=padded)


def merged(values: Sequence[Deferred]) -> tuple[dict[Variable, Any], tuple[Cause, ...]]:
    """The sources and causes of several expressions together."""
    sources = {root: source for value in values for root, source in value.sources.items()}
    return sources, tuple(dict.fromkeys(cause for value in values for cause in value.causes))


def defer(node: Apply, args: Sequence[Any], cause: Cause | None) -> list[Deferred]:
    """The outputs of `node`, with the shapes that their types declare."""
    sources, causes = merged([arg for arg in args if isinstance(arg, Deferred)])
    inputs = []
    for variable, arg in zip(node.inputs, args, strict=True):
        if isinstance(arg, Deferred):
            inputs.append(arg.variable)
        elif isinstance(variable, Constant):
            inputs.append(variable)
        else:
            inputs.append(variable.type.make_variable(variable.name))
            sources[inputs[-1]] = np.array(data_of(arg)) if isinstance(arg, Node) and is_data(arg) else arg
    causes += () if cause is None else (cause,)
    outputs = Apply(node.op, inputs, [x.type.make_variable() for x in node.outputs]).outputs
    for output, original in zip(outputs, node.outputs, strict=True):
        output.tag.trace = getattr(original.tag, "trace", [])
    return [Deferred(x, getattr(x.type, "shape", ()), sources, causes) for x in outputs]
