"""Digests of a Problem's parts, which are equal from one process to the next."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph

from ppl_logp.graph.walk import data_of, ordered_nodes
from ppl_logp.problem.core import Problem

#: How the label of a part begins, if it holds observations or other data.
DATA_PARTS = ("the observations of ", "Data ")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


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


def _graph_digests(outputs: Sequence[Variable], known: dict[Variable, str]) -> list[str]:
    """`known` holds the inputs' digests at first, and gains the rest, so that what is shared is read once."""

    def digest_of(variable: Variable) -> str:
        if variable not in known:
            has_value = isinstance(variable, Constant | SharedVariable)
            known[variable] = _value_digest(data_of(variable)) if has_value else str(variable.type)
        return known[variable]

    for node in ordered_nodes(outputs, known):
        digest = _digest(_op_digest(node.op), *map(digest_of, node.inputs))
        for position, output in enumerate(node.outputs):
            known.setdefault(output, _digest(digest, position))
    return list(map(digest_of, outputs))


def function_digests(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[str]:
    return _graph_digests(outputs, {x: _digest(k) for k, x in enumerate(inputs)})


def _op_digest(op: Any) -> str:
    if isinstance(op, HasInnerGraph):
        inner = function_digests(op.inner_inputs, op.inner_outputs)
        return _digest(type(op).__name__, str(getattr(op, "info", "")), inner)
    if (core := getattr(op, "core_op", None)) is not None:
        return _digest(type(op).__name__, _op_digest(core))
    properties: Iterable[Any] = (getattr(op, name) for name in getattr(op, "__props__", ()))
    return _ADDRESS.sub("", " ".join(map(str, (type(op).__name__, op, *properties))))


def fingerprint(problem: Problem) -> dict[str, str]:
    """A digest for each part, by its label. Data come first, so that the first difference is the cause."""
    known = {free.value: _digest(free.value.name) for free in problem.density.free}
    found = {}
    for item in problem.data:
        found[DATA_PARTS[item.group != "observed_data"] + repr(item.name)] = _value_digest(item.values)
    for name, axis in problem.axes:
        found[f"the dimension {name!r}"] = _digest(axis.length, _value_digest(axis.labels))
    for factor in problem.density.factors:
        found[factor.label] = _digest(_graph_digests([factor.logp], known), factor.dims, factor.shape)
    for x in problem.outputs:
        if not x.is_free:
            found[f"Deterministic {x.name!r}"] = _digest(_graph_digests([x.variable], known), x.dims, x.shape)
    return found


def data_digest(values: np.ndarray) -> str:
    """Of the numbers, whatever their type. A posterior keeps one for each Data of its fit."""
    return _value_digest(np.asarray(values, np.float64))
