"""Elementwise nodes, and the simplifications that hold at zero, infinity and NaN too."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.special import ScalarFunction, special_function
from ppl_logp.compiler.tensor.arithmetic import ARITHMETIC, KEEPS_KIND, RESULT_KINDS
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, INT, ChainRule, Node, NoDerivativeError, Op, Shape
from ppl_logp.compiler.tensor.trace import one_step
from ppl_logp.compiler.tensor.views import broadcast_to, compact, constant, is_data, make, number_of

_KINKS: dict[str, Any] = {"abs": lambda r: 1.0, "log_i0e": lambda r: -1.0, "ive": lambda r: -r}
"""What the slope to the right of zero adds to that at zero, given the result. Higher derivatives keep to that
side, or else a smooth function of `abs` would have no curvature at zero."""


def definition(name: str) -> ScalarFunction:
    return ARITHMETIC.get(name) or special_function(name)


@dataclass(frozen=True)
class Map(Op):
    """A function applied elementwise, with NumPy's broadcasting."""

    name: str

    def build(self, *args: Node) -> Node:
        return apply(self.name, *args)

    def evaluate(self, *arrays: np.ndarray) -> np.ndarray:
        return definition(self.name).reference(*arrays)

    def pullback(self, node: Node, cotangent: Node, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        shares: list[Node | None]
        if self.name == "select":
            if accepted := chain.accepted_branch(node):  # The gradient of a rejected point is never used.
                return [cotangent if position == accepted else None for position in range(3)]
            shares = [None, select(node.args[0], cotangent, 0.0), select(node.args[0], 0.0, cotangent)]
        elif self.name == "div":
            # Dividing last keeps the quotient's square, which may overflow, out of it.
            scaled = chain.times(cotangent, 1 / node.args[1])
            shares = [scaled, -chain.times(scaled, node) if wanted[1] else None]
        else:
            partials = list(definition(self.name).partials(f, node, *node.args))
            if chain.higher_order and self.name in _KINKS:
                partials[-1] += select(f.eq(node.args[-1], 0), _KINKS[self.name](node), 0.0)
            shares = [None] * len(wanted)
            for k, partial in enumerate(partials):
                if wanted[k] and partial is None:
                    raise NoDerivativeError(f"{self.name} has no derivative in its argument {k + 1}", node)
                if wanted[k] and number_of(partial := _as_node(partial)) != 0:
                    shares[k] = chain.times(cotangent, cast(partial, FLOAT))
        return [share and broadcast_to(share, node.shape) for share in shares]


_map = functools.cache(Map)


def name_of(node: Node) -> str | None:
    """The function that an elementwise node applies."""
    return node.op.name if isinstance(node.op, Map) else None


class _Functions:
    """`f.exp(x)` is `apply("exp", x)`."""

    def __getattr__(self, name: str) -> Callable[..., Node]:
        return vars(self).setdefault(name, functools.partial(apply, name))


f = _Functions()


def select(condition: Any, if_true: Any, if_false: Any) -> Node:
    return apply("select", condition, if_true, if_false)


def guard(is_zero: Node, value: Node) -> Node:
    """A value that vanishes where `is_zero`, even if it comes out as NaN there. Its slope need not vanish."""
    return f.surrogate(select(is_zero, 0.0, value), value)


def cast(node: Node, kind: str) -> Node:
    if node.kind == kind:
        return node
    if kind == BOOL:
        return apply("ne", node, 0)
    return apply("to_float" if kind == FLOAT else "to_int", node)


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    lengths = [1] * max(map(len, distinct))
    for shape in distinct:
        for axis, n in enumerate(shape, len(lengths) - len(shape)):
            if lengths[axis] == 1:
                lengths[axis] = n
            elif n not in (1, lengths[axis]):
                listed = " and ".join(str(x) for x in dict.fromkeys(shapes) if math.prod(x) != 1)
                raise ValueError(f"shapes {listed} cannot be broadcast together")
    return tuple(lengths)


def _as_node(operand: Any) -> Node:
    return operand if isinstance(operand, Node) else constant(operand)


def common_kind(args: Sequence[Node]) -> str:
    kinds = [arg.kind for arg in args]
    return FLOAT if FLOAT in kinds else INT if INT in kinds else BOOL


def _promote(name: str, args: list[Node]) -> list[Node]:
    if name == "select":
        kind = common_kind(args[1:])
        return [cast(args[0], BOOL), cast(args[1], kind), cast(args[2], kind)]
    if name in ("to_float", "to_int", "copy", "stop_gradient"):
        return args
    if name in ("and", "or", "xor", "not"):
        kind = common_kind(args)
    else:
        kind = INT if name in KEEPS_KIND and common_kind(args) != FLOAT else FLOAT
    return [arg if arg.kind == kind else cast(arg, kind) for arg in args]


def apply(name: str, *operands: Any) -> Node:
    """The function `name` of nodes, numbers or arrays, computed once for each distinct element."""
    args = [x if type(x) is Node else constant(x) for x in operands]
    shape: Shape = ()
    is_plain = name != "select"  # Of floats, only a condition is converted.
    for x in args:
        shape, is_plain = shape or x.shape, is_plain and x.kind == FLOAT
    if shape:
        shape, args = broadcast_shapes([x.shape for x in args]), list(map(compact, args))
    args = args if is_plain else _promote(name, args)
    simplify = _SIMPLIFIERS.get(name)
    node = simplify(*args) if simplify else None
    if node is None:
        kind = RESULT_KINDS.get(name, args[-1].kind)
        node = make(_map(name), args, broadcast_shapes([x.shape for x in args]) if shape else (), kind)
    return node if node.shape == shape else broadcast_to(node, shape)


def _add(a: Node, b: Node) -> Node | None:
    if number_of(a) == 0:
        return b
    if number_of(b) == 0:
        return a
    if name_of(b) == "neg":
        return a - b.args[0]
    return b - a.args[0] if name_of(a) == "neg" else None


def _sub(a: Node, b: Node) -> Node | None:
    if number_of(b) == 0:
        return a
    return a + b.args[0] if name_of(b) == "neg" else None


@one_step
def _is_power_of_two(number: Any) -> bool:
    return number is not None and 2.0**-64 <= abs(number) <= 2.0**64 and abs(math.frexp(number)[0]) == 0.5


_MANY = 16
"""A power of two moves onto a factor that is so many times smaller, where it costs next to nothing."""


def _mul(a: Node, b: Node) -> Node | None:
    if a is b:
        return f.square(a)
    factor = number_of(a)
    if factor is None and number_of(b) is not None:
        return b * a
    if factor == 1:
        return b
    if factor == -1:
        return -b
    # Signs move outward, where an addition absorbs them.
    if name_of(a) == "neg":
        return -(a.args[0] * b)
    if name_of(b) == "neg":
        return -a * b.args[0] if factor is not None else -(a * b.args[0])
    if name_of(b) == "mul" and _is_power_of_two(number_of(b.args[0])):
        is_cheaper = a.size * _MANY < b.size if factor is None else abs(factor) < 1e280
        return (a * b.args[0]) * b.args[1] if is_cheaper else None
    return None


def _div(a: Node, b: Node) -> Node | None:
    if _is_power_of_two(number_of(b)):
        return a * (1 / number_of(b))
    return -(a.args[0] / b) if name_of(a) == "neg" else None


def _pow(base: Node, exponent: Node) -> Node | None:
    power = number_of(exponent)
    if power == 0:
        return constant(1.0)
    if power == 0.5:
        return f.sqrt(base)
    if power == -1:
        return 1 / base
    if power == -2:
        return f.square(1 / base)
    if power in (1, 2, 3, 4):
        return base if power == 1 else base * f.square(base) if power == 3 else f.square(base) ** (power / 2)
    return None


def _select(condition: Node, a: Node, b: Node) -> Node | None:
    flag = number_of(condition)
    if flag is not None:
        return a if flag else b
    if name_of(condition) == "not":
        return select(condition.args[0], b, a)
    return a if a is b else None


def _surrogate(value: Node, smooth: Node) -> Node | None:
    # A choice that the data make is the same near the point.
    is_fixed = is_data(value.args[0] if name_of(value) == "select" else value)
    return value if is_fixed or value is smooth else None


def _logical(neutral: bool) -> Callable[[Node, Node], Node | None]:
    def simplify(a: Node, b: Node) -> Node | None:
        for one, other in ((a, b), (b, a)):
            if one.kind == BOOL and (flag := number_of(one)) is not None:
                return other if flag == neutral else one
        return a if a is b else None

    return simplify


def _without_sign(name: str) -> Callable[[Node], Node | None]:
    return lambda x: apply(name, x.args[0]) if name_of(x) == "neg" else None


_SIMPLIFIERS: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "pow": _pow,
    "neg": lambda x: x.args[0] if name_of(x) == "neg" else None,
    "not": lambda x: x.args[0] if name_of(x) == "not" else None,
    "abs": _without_sign("abs"),
    "square": _without_sign("square"),
    "lt": lambda a, b: constant(False) if number_of(a) == math.inf else None,
    "select": _select,
    "surrogate": _surrogate,
    "and": _logical(True),
    "or": _logical(False),
    "to_float": lambda x: f.to_float(*x.args) if name_of(x) == "to_int" and x.args[0].kind == BOOL else None,
}
