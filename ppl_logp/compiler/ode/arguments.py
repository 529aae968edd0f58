"""The arguments of a solve, checked, with their times as rows that each belong to a subject."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.ode.schedule import Moments
from ppl_logp.compiler.tensor.elementwise import cast
from ppl_logp.compiler.tensor.node import FLOAT, Node
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import broadcast_to, data_of, subscript

_MOST_SUBJECTS = 10_000_000


class Table(NamedTuple):
    """Outputs, doses, jumps or an input. `shape` is that of its rows as they were given."""

    label: str
    moments: Moments
    fields: dict[str, Node]
    shape: tuple[int, ...]

    def known(self, name: str) -> np.ndarray:
        array = data_of(self.fields[name])
        assert array is not None
        return array


def require(holds: np.ndarray, values: np.ndarray, complaint: str) -> None:
    """`complaint` is followed by the first value for which it does not hold."""
    if not np.all(holds):
        values, holds = np.broadcast_arrays(values, holds)
        place = [int(k) for k in np.argwhere(~holds)[0]]
        where = f" at position {place[0] if len(place) == 1 else place}" if place else ""
        raise ValueError(f"{complaint}, but is {values[tuple(place)]:g}{where}")


def as_indices(values: np.ndarray, count: int, label: str, what: str) -> np.ndarray:
    is_valid = (values >= 0) & (values < count) & (values == np.floor(1.0 * values))
    require(is_valid, values, f"{label} must be the number of a {what}, from 0 to {count - 1:,}")
    return values.astype(np.int64)


def count_subjects(lengths: Mapping[str, int], indices: Mapping[str, np.ndarray]) -> int:
    """From the lengths of the axes of subjects, or else from the largest index."""
    telling = {label: n for label, n in lengths.items() if n != 1}
    if len(set(telling.values())) > 1:
        listed = ", ".join(f"{label} has {n:,}" for label, n in telling.items())
        raise ValueError(
            f"the arguments of a differential equation disagree on the number of subjects: {listed}"
        )
    if telling:
        return next(iter(telling.values()))
    every = [as_indices(x, _MOST_SUBJECTS, label, "subject") for label, x in indices.items()]
    return 1 + max((int(x.max(initial=0)) for x in every), default=0)


def columns(block: Node, subjects: int) -> list[Node]:
    """Each entry of the last axis, for every subject."""
    whole = broadcast_to(cast(block, FLOAT), (subjects, block.shape[-1]))
    return [subscript(whole, slice(None), k) for k in range(block.shape[-1])]


def table_of(label: str, fields: Mapping[str, Node], subjects: int) -> Table:
    """`fields` hold "times", which are data. Without a "subject", every subject has each row."""
    prefix, shapes = f"{label}." if label else "", {name: x.shape for name, x in fields.items()}
    try:
        shape = np.broadcast_shapes(*shapes.values(), () if "subject" in fields else (subjects, 1))
    except ValueError:
        listed = ", ".join(f"{prefix}{name} has shape {each}" for name, each in shapes.items() if each)
        raise ValueError(
            f"the rows of a differential equation's arguments do not line up: {listed}"
        ) from None
    rows = {
        name: reshape(broadcast_to(cast(x, FLOAT), shape), (int(np.prod(shape)),))
        for name, x in fields.items()
    }
    table = Table(prefix, Moments(np.zeros(0), np.zeros(0)), rows, shape)
    for name in ("times", "amounts", "values"):
        if name in fields and (given := data_of(fields[name])) is not None:
            require(np.isfinite(given), given, f"{prefix}{name} must be finite")
    if "subject" in fields:
        who = as_indices(table.known("subject"), subjects, f"{prefix}subject", "subject")
    else:
        who = np.repeat(np.arange(subjects), shape[1])
    return table._replace(moments=Moments(who, table.known("times")))
