"""Sums and products taken apart and put together."""

from collections.abc import Container, Iterable

from ppl_logp.compiler.tensor.elementwise import f, name_of
from ppl_logp.compiler.tensor.node import FLOAT, Node
from ppl_logp.compiler.tensor.views import compact, constant, data_of, number_of
from ppl_logp.compiler.transformations.patterns import capture, like

Signed = tuple[Node, int]
"""A node and +1 or -1: the sign of an addend, or the power of a factor."""

_MAX_FACTORS = 16  # Shared factors are opened once for each use, which could take exponential time.


def _is_moderate(node: Node) -> bool:
    values = data_of(node)
    return values is not None and bool(values.ndim and values.min() > 1e-100 and values.max() < 1e100)


_A, _B = capture("a", _is_moderate), capture("b")
_ROOT_OF_KNOWN_MULTIPLE = like.sqrt(_A * _B | _A / _B | _B / _A)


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
        elif _ROOT_OF_KNOWN_MULTIPLE.match(node):
            a, b = node.args[0].args
            pair = (a, b if name_of(node.args[0]) == "mul" else 1 / b)
            stack += [(compact(f.sqrt(part)), power) for part in pair]
        elif name == "neg":
            stack += [(node.args[0], power), (constant(-1.0), 1)]
        else:
            found.append((node, power))
    return found


def linear_arguments(node: Node) -> tuple[int, ...]:
    """The positions of the arguments in which an elementwise node is linear, with scalar coefficients."""
    name = name_of(node)
    if name in ("mul", "div") and node.args[1].size == 1:
        return (0,)
    if name == "mul" and node.args[0].size == 1:
        return (1,)
    return {"add": (0, 1), "sub": (0, 1), "neg": (0,), "select": (1, 2)}.get(name or "", ())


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
