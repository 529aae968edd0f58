"""What makes a run the same run, in a form that is equal from one process to the next."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph

from ppl_logp.graph.walk import data_of, ordered_nodes
from ppl_logp.model.entries import DataEntry, DeterministicEntry, Observed
from ppl_logp.model.factors import factors_of
from ppl_logp.model.registry import Registry

__all__ = ["Identity", "model_digests"]

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


@dataclass(frozen=True)
class Identity:
    """Plain JSON. `model` has a digest for each part of the model, under the words that name that part.

    `starts` has a weighted sum of each chain's start and the log density there. The density stands in for
    what no digest can see, such as the body of a Python Op.
    """

    settings: dict[str, Any]
    seeds: list[list[Any]]
    model: dict[str, str]
    starts: list[list[float]]

    def difference(self, stored: Identity) -> str | None:
        """The first thing in which the stored run differs from this one."""
        if added := [part for part in self.model if part not in stored.model]:
            return f"a different model, without {added[0]}"
        if removed := [part for part in stored.model if part not in self.model]:
            return f"a different model, with {removed[0]}"
        if list(self.model) != list(stored.model):
            return "a different model, whose variables are declared in another order"
        if changed := [part for part, digest in self.model.items() if digest != stored.model[part]]:
            return f"a different model or different data, which shows in {changed[0]}"
        for name, value in self.settings.items():
            if value != stored.settings.get(name):
                return f"different settings: {name}={stored.settings.get(name)!r}, not {value!r}"
        if self.seeds != stored.seeds:
            return "different settings: another random_seed"
        reasons = ("different settings: other initvals", "a different model, with another log density")
        for ours, theirs in zip(self.starts, stored.starts, strict=True):
            for now, then, reason in zip(ours, theirs, reasons, strict=True):
                # Another processor rounds differently, and may still go on with the run.
                if not math.isclose(now, then, rel_tol=1e-9, abs_tol=1e-9):
                    return reason
        return None


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _value_digest(value: Any) -> str:
    if hasattr(value, "tocoo"):
        sparse = value.tocoo()
        return _digest(sparse.shape, *map(_value_digest, (sparse.row, sparse.col, sparse.data)))
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
        return _digest(_ADDRESS.sub("", repr(value)))
    contents = hashlib.sha256(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
    return _digest(value.dtype.str, value.shape, contents.hexdigest())


class _Graphs:
    """Digests of expressions. One that is shared is read once."""

    def __init__(self, roots: Mapping[Variable, object]) -> None:
        self._known = {variable: _digest(name) for variable, name in roots.items()}

    def digests(self, outputs: Sequence[Variable]) -> list[str]:
        for node in ordered_nodes(outputs, self._known):
            digest = _digest(_op_digest(node.op), *map(self._of, node.inputs))
            for position, output in enumerate(node.outputs):
                self._known.setdefault(output, _digest(digest, position))
        return list(map(self._of, outputs))

    def _of(self, variable: Variable) -> str:
        if variable not in self._known:
            has_value = isinstance(variable, Constant | SharedVariable)
            self._known[variable] = _value_digest(data_of(variable)) if has_value else str(variable.type)
        return self._known[variable]


def _op_digest(op: Any) -> str:
    if isinstance(op, HasInnerGraph):
        inner = _Graphs({variable: position for position, variable in enumerate(op.inner_inputs)})
        return _digest(type(op).__name__, str(getattr(op, "info", "")), inner.digests(op.inner_outputs))
    if (core := getattr(op, "core_op", None)) is not None:
        return _digest(type(op).__name__, _op_digest(core))
    properties: Iterable[Any] = (getattr(op, name) for name in getattr(op, "__props__", ()))
    return _ADDRESS.sub("", " ".join(map(str, (type(op).__name__, op, *properties))))


def model_digests(registry: Registry) -> dict[str, str]:
    """Data come first, and then the variables in order, so that the first difference is the cause."""

    def build() -> dict[str, str]:
        graphs = _Graphs({free.value: name for name, free in registry.by_value_name.items()})
        found = {x.label: graphs.digests([x.variable])[0] for x in registry.of_kind(DataEntry)}
        for observed in registry.of_kind(Observed):
            found[f"the observations of {observed.name!r}"] = _value_digest(registry.observations(observed))
        for name, dimension in registry.dimensions.items():
            found[f"the dimension {name!r}"] = _digest(dimension.size, _value_digest(dimension.labels))
        recorded = registry.of_kind(DeterministicEntry)
        expressions = dict(factors_of(registry))
        expressions.update(zip(recorded, registry.in_values([x.variable for x in recorded]), strict=True))
        for entry in registry.entries.values():
            if entry in expressions:
                digests = graphs.digests([expressions[entry]])
                found[entry.label] = _digest(digests, entry.dims, registry.shape(entry))
        return found

    return registry.cached("digests", build)
