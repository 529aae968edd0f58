"""Sums and products taken apart and put together."""

from __future__ import annotations

from collections.abc import Container, Iterable

from ppl_logp.compiler.tensor.elementwise import f, name_of
from ppl_logp.compiler.tensor.node import FLOAT, Node
from ppl_logp.compiler.tensor.views import compact, constant, data_of, number_of

__all__ = ["Signed", "addends", "factors", "is_sum", "product", "signed_sum"]

Signed = tuple[Node, int]
"""A node and +1 or -1: the sign of an addend, or the power of a factor."""

_MAX_FACTORS = 16


def is_sum(node: Node) -> bool:
    return bool(node.shape) and node.kind == FLOAT and name_of(node) in ("add", "sub", "neg")


def addends(root: Node, whole: Container[Node]) -> list[Signed]:
    """The terms of a sum, left to right. Below the root, scalars and the `whole` nodes are not opened."""
    found, stack = [], [(root, 1)]
    while stack:
        node, sign = stack.pop()
        if is_sum(node) and (node is root or node not in whole):
            stack.append((node.args[-1], sign if name_of(node) == "add" else -sign))
            stack.extend((arg, sign) for arg in node.args[:-1])
        else:
            found.append((node, sign))
    return found


def factors(root: Node) -> list[Signed]:
    """The factors of a product or quotient, left to right. Scalars are not opened."""
    found: list[Signed] = []
    stack = [(root, 1)]
    while stack:
        node, power = stack.pop()
        name = name_of(node)
        if not node.shape and number_of(node) == 1:
            continue
        if not node.shape or node.kind != FLOAT or len(found) + len(stack) >= _MAX_FACTORS:
            found.append((node, power))
        elif name in ("mul", "div"):
            stack += [(node.args[1], power if name == "mul" else -power), (node.args[0], power)]
        elif name == "sqrt" and (pair := _known_factor(node.args[0])):
            stack += [(compact(f.sqrt(part)), power) for part in pair]
        elif name == "neg":
            stack += [(node.args[0], power), (constant(-1.0), 1)]
        else:
            found.append((node, power))
    return found


def _known_factor(node: Node) -> tuple[Node, Node] | None:
    """A product or quotient as moderate positive data times the rest."""
    if name_of(node) in ("mul", "div"):
        for position, arg in enumerate(node.args):
            values = data_of(arg)
            if values is not None and values.ndim and values.min() > 1e-100 and values.max() < 1e100:
                first, second = node.args
                parts = (first, second if name_of(node) == "mul" else 1 / second)
                return parts[position], parts[1 - position]
    return None


def signed_sum(terms: Iterable[Signed]) -> Node:
    result = constant(0.0)
    for node, sign in terms:
        result = result + (node if sign > 0 else -node)
    return compact(result)


def product(parts: Iterable[Signed]) -> Node:
    result = constant(1.0)
    for node, power in sorted(parts, key=lambda part: -part[1]):
        result = result * node if power > 0 else result / node
    return result
