"""The front half of the pipeline: from a PyTensor graph to the tensor IR."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable

from ppl_logp.compiler import reduction, rewrites
from ppl_logp.compiler.lowering import Deferred, Lowering, new_lowering
from ppl_logp.compiler.lowering.scope import is_real
from ppl_logp.compiler.tensor.interpret import verify_graph
from ppl_logp.compiler.tensor.node import Node, Shape, kind_of, placeholder
from ppl_logp.compiler.verifying import is_verifying
from ppl_logp.graph.walk import ordered_nodes

__all__ = ["BACKENDS", "Provenance", "checked_options", "infer_shapes", "lower", "with_root_inputs"]

BACKENDS = ("llvm", "pytensor")


def checked_options(backend: str, exclude: str | Iterable[str]) -> frozenset[str]:
    """The names to exclude, once they and the back end are known to exist."""
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}.")
    names = frozenset([exclude] if isinstance(exclude, str) else exclude)
    known = sorted(rewrites.NAMES | reduction.NAMES)
    for name in sorted(names.difference(known), key=str):
        close = difflib.get_close_matches(str(name), known, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The names are: {', '.join(known)}."
        raise ValueError(f"exclude: no rule or phase is named {name!r}. {hint}")
    return names


@dataclass
class Provenance:
    """What compiled code was made from, and what was done on the way."""

    shared: Mapping[SharedVariable, Any]
    notes: list[str] = field(default_factory=list)

    def is_current(self) -> bool:
        return all(variable.container.storage[0] is value for variable, value in self.shared.items())


def with_root_inputs(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """The same function, of inputs that have no history or value for a rewrite to look at."""
    new = {x: x.type.make_variable(x.name) for x in inputs if x.owner or isinstance(x, SharedVariable)}
    if new:
        for node in ordered_nodes(outputs, set(inputs)):
            if any(x in new for x in node.inputs):
                clone = node.clone_with_new_inputs([new.get(x, x) for x in node.inputs])
                for old, fresh in zip(node.outputs, clone.outputs, strict=True):
                    new.setdefault(old, fresh)
    return [new.get(x, x) for x in inputs], [new.get(x, x) for x in outputs]


def lower(
    outputs: Sequence[Variable],
    bindings: Mapping[Variable, Node],
    exclude: frozenset[str],
    specialisable: Iterable[Node] = (),
) -> tuple[list[Any], Lowering, Provenance]:
    """Rewrite and lower a graph, with each of its inputs bound to a node. A result may be `Deferred`."""
    shapes = {variable: node.shape for variable, node in bindings.items()}
    rewritten = rewrites.rewrite(outputs, shapes=shapes, exclude=exclude.intersection(rewrites.NAMES))
    # A rewrite may have used a shared variable's shape and then dropped the variable.
    roots = [*outputs, *(x for node in ordered_nodes(outputs) for x in node.inputs)]
    shared = {x: x.container.storage[0] for x in roots if isinstance(x, SharedVariable)}
    lowering = new_lowering(specialisable)
    nodes = lowering.run(rewritten.outputs, bindings)
    for variable, node in zip(outputs, nodes, strict=True):
        if not isinstance(node, Node | Deferred):
            raise TypeError(f"{variable} is not a dense array of real numbers, so it cannot be an output.")
    if is_verifying():
        verify_graph([node for node in nodes if isinstance(node, Node)], "lowering")
    notes = [_listed("Rewrites", rewritten.fired), _listed("Done once, on data alone", lowering.folded)]
    return nodes, lowering, Provenance(shared | lowering.shared, notes)


def _listed(title: str, counts: Mapping[str, int]) -> str:
    items = [name if count == 1 else f"{name} ({count} times)" for name, count in counts.items()]
    return f"{title}: {', '.join(items) or 'none'}"


def infer_shapes(outputs: Sequence[Variable], shapes: Mapping[Variable, Shape]) -> list[Shape]:
    """The outputs' shapes, given those of the inputs. Mismatched shapes and bad indices raise.

    A length that depends on the inputs' values is None.
    """
    bindings = {
        x: placeholder(tuple(map(int, shape)), kind_of(x.type.dtype))
        if is_real(x) and None not in shape
        else Deferred(x.type.make_variable(), shape)
        for x, shape in shapes.items()
    }
    return [tuple(value.shape) for value in new_lowering().run(outputs, bindings)]
