"""Patterns on the tensor IR, written as the expressions that they match, and rules that replace them.

`like.log(capture("x") * capture("k", is_data))` matches the logarithm of a product with data on either side.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ppl_logp.compiler.tensor.elementwise import Map
from ppl_logp.compiler.tensor.node import Node, Op, rebuild
from ppl_logp.compiler.tensor.routine import Result
from ppl_logp.compiler.tensor.views import number_of

Captures: TypeAlias = dict[str, Node]

_COMMUTATIVE = frozenset({"add", "mul", "max", "min", "eq", "ne", "and", "or", "xor", "logaddexp"})


def _operator(name: str) -> Callable[[Pattern, Pattern | float], Pattern]:
    return lambda a, b: operation(Map, a, b, name=name)


@dataclass(frozen=True)
class Pattern:
    """`+`, `-`, `*` and `/` match those functions, a number matches itself, and `a | b` matches either."""

    extend: Callable[[Node, Captures], Iterable[Captures]]
    """Each way in which a node matches, and agrees with what has been captured so far."""

    def matches(self, node: Node) -> Iterator[Captures]:
        return iter(self.extend(node, {}))

    def match(self, node: Node) -> Captures | None:
        return next(self.matches(node), None)

    def tuples(self, node: Node, *names: str) -> Iterator[list[Node]]:
        """These captures of each match."""
        return ([found[name] for name in names] for found in self.matches(node))

    def where(self, condition: Callable[[Node], Any]) -> Pattern:
        return Pattern(lambda node, known: (found for found in self.extend(node, known) if condition(node)))

    def named(self, name: str) -> Pattern:
        """A name that occurs twice stands for one node."""
        return Pattern(lambda x, known: self.extend(x, {name: x} | known) if known.get(name, x) is x else ())

    def __or__(self, other: Pattern) -> Pattern:
        return Pattern(lambda node, known: (found for p in (self, other) for found in p.extend(node, known)))

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "div"))


_ANY = Pattern(lambda node, known: [known])


def capture(name: str, condition: Callable[[Node], Any] | None = None) -> Pattern:
    """Any node, or any that meets the condition."""
    return (_ANY.where(condition) if condition else _ANY).named(name)


def operation(kind: type[Op], *args: Pattern | float, **settings: Any) -> Pattern:
    """A node whose op is of this kind, with these settings, on exactly these arguments."""
    parts = [x if isinstance(x, Pattern) else _number(x) for x in args]
    orders = [parts, parts[::-1]] if kind is Map and settings.get("name") in _COMMUTATIVE else [parts]

    def extend(node: Node, known: Captures) -> Iterator[Captures]:
        fits = isinstance(node.op, kind) and len(node.args) == len(parts)
        if fits and all(getattr(node.op, key) == value for key, value in settings.items()):
            for order in orders:
                yield from _each(order, node.args, known)

    return Pattern(extend)


def _number(number: float) -> Pattern:
    return _ANY.where(lambda node: number_of(node) == number)


def _each(patterns: Sequence[Pattern], nodes: Sequence[Node], known: Captures) -> Iterator[Captures]:
    if not patterns:
        yield known
        return
    for found in patterns[0].extend(nodes[0], known):
        yield from _each(patterns[1:], nodes[1:], found)


def result(routine: type[Op], *args: Pattern | float, **settings: Any) -> Pattern:
    """The first result of a routine."""
    return operation(Result, operation(routine, *args, **settings), position=0)


class _Elementwise:
    """`like.exp(x)` matches what `f.exp(x)` builds."""

    def __getattr__(self, name: str) -> Callable[..., Pattern]:
        return functools.partial(operation, Map, name=name)


like = _Elementwise()


class PatternRule(NamedTuple):
    pattern: Pattern
    replace: Callable[..., Node | None]
    """Gets the node and the captures, by name. Gives a node of the same shape and kind, or None to pass."""
    valid: str
    """When the rule applies, and where its result may differ from what it replaces."""


def rule(pattern: Pattern, *, valid: str) -> Callable[[Callable[..., Node | None]], PatternRule]:
    return lambda replace: PatternRule(pattern, replace, valid)


def apply_rules(outputs: Sequence[Node], rules: Sequence[PatternRule]) -> list[Node]:
    """One walk from the inputs, in which each node gives way to the first replacement that a rule offers."""

    def visit(old: Node, args: tuple[Node, ...]) -> Node:
        node = old.with_args(args)
        for each in rules:
            for found in each.pattern.matches(node):
                if new := each.replace(node, **found):
                    assert (new.shape, new.kind) == (node.shape, node.kind), f"{each.replace} gave {new}"
                    return new
        return node

    return rebuild(outputs, visit=visit)
