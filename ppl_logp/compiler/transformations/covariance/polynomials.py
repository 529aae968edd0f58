"""Polynomials with numbers for coefficients and scalar nodes for variables."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from ppl_logp.compiler.tensor.elementwise import f, name_of
from ppl_logp.compiler.tensor.node import FLOAT, Node
from ppl_logp.compiler.tensor.views import constant, number_of

Powers: TypeAlias = dict[Node, int]

_CANCELLED = 1e-14
"""A coefficient that falls to this share of its parts is what rounding left of zero."""
_MAX_TERMS = 1000


class NoStructureError(Exception):
    """A formula does not have the form that is looked for."""


class Polynomial:
    """Terms and variables keep the order in which they came, so a model always gives the same code."""

    def __init__(self, terms: Iterable[tuple[float, Powers]] = ()):
        merged: dict[frozenset[tuple[Node, int]], tuple[float, float, Powers]] = {}
        for number, given in terms:
            key = frozenset((x, power) for x, power in given.items() if power)
            total, size, powers = merged.get(key) or (0.0, 0.0, {x: k for x, k in given.items() if k})
            merged[key] = total + number, size + abs(number), powers
            if len(merged) > _MAX_TERMS or not math.isfinite(number):
                raise NoStructureError
        self.terms = [(x, powers) for x, size, powers in merged.values() if abs(x) > _CANCELLED * size]

    @classmethod
    def of(cls, node: Node) -> Polynomial:
        number = number_of(node)
        return cls([(1.0, {node: 1}) if number is None else (float(number), {})])

    def __iter__(self) -> Iterator[tuple[float, Powers]]:
        return iter(self.terms)

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial([*self, *other])

    def __neg__(self) -> Polynomial:
        return Polynomial((-number, powers) for number, powers in self)

    def __mul__(self, other: Polynomial) -> Polynomial:
        return Polynomial(
            (a * b, first | {x: first.get(x, 0) + power for x, power in second.items()})
            for a, first in self
            for b, second in other
        )

    def collected(self, is_kept: Callable[[Node], object]) -> list[tuple[Powers, Polynomial]]:
        """Each product of the kept variables, with its coefficient: a polynomial in the others."""
        groups: dict[frozenset[tuple[Node, int]], tuple[Powers, list[tuple[float, Powers]]]] = {}
        for number, powers in self:
            kept = {x: power for x, power in powers.items() if is_kept(x)}
            rest = {x: power for x, power in powers.items() if x not in kept}
            groups.setdefault(frozenset(kept.items()), (kept, []))[1].append((number, rest))
        return [(kept, Polynomial(terms)) for kept, terms in groups.values()]

    def is_sum_of_squares(self) -> bool:
        return all(number > 0 and not any(k % 2 for k in powers.values()) for number, powers in self)

    def node(self) -> Node:
        return sum((number * product_of(powers) for number, powers in self), constant(0.0))


def product_of(powers: Powers) -> Node:
    result = constant(1.0)
    for x, power in powers.items():
        result = result * f.pow(x, power) if power > 0 else result / f.pow(x, -power)
    return result


def arithmetic(
    node: Node, args: Callable[[Node], Polynomial], varies: Callable[[Node], object]
) -> Polynomial | None:
    """The polynomial of a sum, a product, or a quotient by what does not vary. None for any other node.

    A sum that does not vary stays whole, since multiplying it out could only cost accuracy.
    """
    name = name_of(node) if node.kind == FLOAT else None
    if name == "neg":
        return -args(node.args[0])
    if name in ("add", "sub") and varies(node):
        a, b = map(args, node.args)
        return a + (b if name == "add" else -b)
    if name in ("mul", "square"):
        return args(node.args[0]) * args(node.args[-1])
    if name == "div" and not varies(node.args[1]) and len(terms := args(node.args[1]).terms) == 1:
        [(number, powers)] = terms
        return args(node.args[0]) * Polynomial([(1 / number, {x: -k for x, k in powers.items()})])
    return None


def multiplied(factors: Sequence[Polynomial]) -> Polynomial:
    return math.prod(factors, start=Polynomial([(1.0, {})]))
