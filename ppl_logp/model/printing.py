"""A model as its equations: plain text and LaTeX."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant, Variable

from ppl_logp.distributions import Distribution
from ppl_logp.graph.walk import among
from ppl_logp.model.entries import DataEntry, DeterministicEntry, Entry, Free, Part, PotentialEntry, Random
from ppl_logp.model.registry import Registry

_INFIX = {"Add": ("+", 1), "Sub": ("-", 1), "Mul": ("*", 2), "TrueDiv": ("/", 2), "Pow": ("**", 4)}
_PRODUCT, _NEGATION, _ATOM = 2, 3, 5
_TRANSPARENT = ("Assert", "Cast", "CheckAndRaise", "Identity", "ScalarFromTensor", "SpecifyShape", "Squeeze")
_LONGEST = 72
_MOST_NODES = 40


class _TooComplexError(Exception):
    """An expression that would not read well written out."""


class _Writer:
    """Writes one expression in Python's notation, down to the model's names."""

    def __init__(self, entries: Mapping[Variable, Entry]) -> None:
        self.entries, self.budget = entries, _MOST_NODES

    def operand(self, variable: Variable, least: int) -> str:
        text, precedence = self.write(variable)
        return text if precedence >= least else f"({text})"

    def write(self, x: Variable) -> tuple[str, int]:
        """The text, and how tightly it binds."""
        self.budget -= 1
        if x in self.entries:
            return self.entries[x].name, _ATOM
        if isinstance(x, Constant):
            text = x.name or _constant(x.data)
            return text, _NEGATION if text.startswith("-") else _ATOM
        if x.owner is None:
            return x.name or "<shared>", _ATOM
        if self.budget < 0:
            raise _TooComplexError
        if factors := _factors_of_product(x):
            first, second = self.operand(factors[0], _PRODUCT), self.operand(factors[1], _PRODUCT + 1)
            return f"{first} @ {second}", _PRODUCT
        op, inputs = x.owner.op, x.owner.inputs
        kind = type(getattr(op, "scalar_op", op) if type(op).__name__ == "Elemwise" else op).__name__
        if kind in _TRANSPARENT or getattr(op, "is_left_expand_dims", False):
            return self.write(inputs[0])
        if kind in _INFIX:
            symbol, level = _INFIX[kind]
            left, right = (level + 1, level) if kind == "Pow" else (level, level + (kind != "Add"))
            parts = [self.operand(inputs[0], left), *(self.operand(y, right) for y in inputs[1:])]
            return f" {symbol} ".join(parts), level
        if getattr(op, "is_matrix_transpose", False) and x.ndim == 2:
            return f"{self.operand(inputs[0], _ATOM)}.T", _ATOM
        if kind == "Neg":
            return f"-{self.operand(inputs[0], _NEGATION)}", _NEGATION
        is_indexing = kind.endswith(("Subtensor", "Subtensor1")) and "Inc" not in kind
        if is_indexing and getattr(op, "idx_list", (0,)) == (0,):
            return f"{self.operand(inputs[0], _ATOM)}[{self.operand(inputs[1], 0)}]", _ATOM
        if type(op).__name__ == "Elemwise":
            return f"{kind.lower()}({', '.join(self.operand(y, 0) for y in inputs)})", _ATOM
        raise _TooComplexError


def _factors_of_product(x: Variable) -> list[Variable]:
    """The operands of a matrix product, less the axes of length 1 that PyTensor gives a vector in one."""

    def without(kind: str, y: Variable) -> Variable:
        while y.owner is not None and getattr(y.owner.op, kind, False):
            y = y.owner.inputs[0]
        return y

    node = without("is_squeeze", x).owner
    if node is None or type(getattr(node.op, "core_op", node.op)).__name__ != "Dot":
        return []
    return [without("is_expand_dims", y) for y in node.inputs]


def _constant(value: Any) -> str:
    value = np.squeeze(value) if np.size(value) == 1 else np.asarray(value)
    if value.ndim == 0:
        return f"{value.item():.6g}"
    if value.ndim == 1 and len(value) <= 4:
        return f"[{', '.join(map(_constant, value))}]"
    return f"<array {'x'.join(map(str, value.shape))}>"


def _argument(registry: Registry, value: Any) -> str:
    if isinstance(value, Distribution):
        arguments = (f"{name}={_argument(registry, x)}" for name, x in value.arguments.items())
        return f"{value.name}({', '.join(arguments)})"
    if isinstance(value, tuple):
        return f"[{', '.join(_argument(registry, part) for part in value)}]"
    if not isinstance(value, Variable):
        return str(value)
    with suppress(_TooComplexError):
        text, _ = _Writer(registry.by_variable).write(value)
        if len(text) <= _LONGEST or value in registry.by_variable:
            return text
    names = [registry.by_variable[x].name for x in among([value], registry.by_variable)]
    return f"f({', '.join(names[:8])}{', ...' if len(names) > 8 else ''})" if names else "<constant>"


def _equations(
    registry: Registry, escape: Callable[[str], str], in_full: bool = True
) -> list[tuple[str, str, str]]:
    def clean(text: str) -> str:
        return escape("".join(c if c.isprintable() else repr(c)[1:-1] for c in text))

    rows = []
    for entry in registry.entries.values():
        if isinstance(entry, Part):
            continue
        left = entry.name + (f"[{', '.join(dim or ':' for dim in entry.dims)}]" if entry.dims else "")
        if not in_full:
            rows.append((left, "~" if isinstance(entry, Random) else "=", entry.kind))
        elif isinstance(entry, Random):
            note = ", observed" if hasattr(entry, "data") else ""
            rows.append((left, "~", _argument(registry, entry.dist) + note))
        elif isinstance(entry, DataEntry):
            rows.append((left, "=", f"Data({_constant(entry.variable.get_value(borrow=True))})"))
        else:
            rows.append((left, "=", f"{entry.kind}({_argument(registry, entry.inputs[0])})"))
    return [(clean(left), sign, clean(right)) for left, sign, right in rows]


def as_text(registry: Registry, in_full: bool = True) -> str:
    rows = _equations(registry, str, in_full)
    width = max((len(left) for left, _, _ in rows), default=0)
    lines = [f"{left:>{width}} {sign} {right}" for left, sign, right in rows]
    return "\n".join(lines) or "Model with no variables"


def as_table(registry: Registry, by_kind: bool, longest: int | None, with_count: bool) -> Any:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    def rank(entry: Entry) -> int:
        kinds = (DataEntry, Free, DeterministicEntry, PotentialEntry, Entry)
        return by_kind * next(index for index, kind in enumerate(kinds) if isinstance(entry, kind))

    count = sum(math.prod(registry.shape(entry)) for entry in registry.of_kind(Free))
    table = Table("Variable", "Expression", "Shape", box=box.SIMPLE_HEAD)
    table.caption = f"{count:,} parameters" if with_count else None
    entries = [entry for entry in registry.entries.values() if not isinstance(entry, Part)]
    rows = sorted(zip(entries, _equations(registry, str), strict=True), key=lambda row: rank(row[0]))
    for _, group in groupby(rows, lambda row: rank(row[0])):
        for entry, (left, sign, right) in group:
            if longest is not None and isinstance(entry, DeterministicEntry) and len(right) > longest:
                right = right[:longest] + "..."
            shape = " x ".join(map(str, registry.shape(entry)))
            table.add_row(Text(f"{left} {sign}"), Text(right), shape)
        table.add_section()
    return table


_LATEX = {"\\": r"\backslash ", "^": r"\hat{}", "~": r"\sim ", "<": r"\lt ", ">": r"\gt "}


def _latex_text(text: str) -> str:
    """Special characters are set outside \\text, where every renderer reads their escapes alike."""
    pieces = re.split(r"([\\^~<>{}$&#%_])", text)
    return "".join(
        _LATEX.get(piece, "\\" + piece) if index % 2 else rf"\text{{{piece}}}"
        for index, piece in enumerate(pieces)
        if piece
    )


def as_latex(registry: Registry, in_full: bool = True) -> str:
    signs = {"~": r"\sim", "=": "="}
    lines = [
        f"{left} &{signs[sign]}& {right}" for left, sign, right in _equations(registry, _latex_text, in_full)
    ]
    return "$$\n\\begin{array}{rcl}\n" + " \\\\\n".join(lines) + "\n\\end{array}\n$$"
