"""Elementwise Ops."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError, is_from_a_library
from ppl_logp.compiler.special import FUNCTIONS
from ppl_logp.compiler.tensor.broadcasts import unfolded
from ppl_logp.compiler.tensor.elementwise import apply, broadcast_shapes, cast, f, select
from ppl_logp.compiler.tensor.node import FLOAT, INT, Node, Shape
from ppl_logp.compiler.tensor.views import broadcast_to, full

__all__ = ["HANDLERS", "common_shape"]


def _fold(name: str) -> Callable[..., Node]:
    return lambda *args: functools.reduce(functools.partial(apply, name), args)


def _whole(name: str) -> Callable[[Node], Node]:
    return lambda x: apply(name, x) if x.kind == FLOAT else x


def _round_away(x: Node) -> Node:
    whole = f.trunc(x)
    return select(abs(x - whole) >= 0.5, whole + f.sign(x), whole)


def _integer_power(scope: Scope, node: Apply, base: Node, exponent: Node) -> Node:
    """By repeated squaring, which is exact where doubles would round."""
    scope.require(exponent >= 0, node, ValueError, "an integer cannot be raised to a negative integer power")
    # From here on only the powers of 0, 1 and -1 fit in 64 bits, and they repeat.
    exponent = select(exponent < 64, exponent, 62 + f.mod(exponent, 2))
    result = full((), 1, INT)
    for bit in range(6):
        result, base = select(f.mod(f.floordiv(exponent, 2**bit), 2), result * base, result), base * base
    return result


def _same(x: Node) -> Node:
    return x


_SCALAR_OPS: dict[str, Callable[..., Node]] = {
    "Add": _fold("add"),
    "Mul": _fold("mul"),
    "Maximum": _fold("max"),
    "Minimum": _fold("min"),
    "AND": _fold("and"),
    "OR": _fold("or"),
    "XOR": _fold("xor"),
    "Sub": f.sub,
    "TrueDiv": f.div,
    "IntDiv": f.floordiv,
    "Mod": f.mod,
    "Pow": f.pow,
    "Neg": f.neg,
    "Abs": f.abs,
    "Sign": f.sign,
    "Sqr": f.square,
    "Sqrt": f.sqrt,
    "Reciprocal": lambda x: 1.0 / x,
    "Ceil": _whole("ceil"),
    "Floor": _whole("floor"),
    "Trunc": _whole("trunc"),
    "RoundHalfToEven": _whole("rint"),
    "RoundHalfAwayFromZero": _round_away,
    "LT": Node.__lt__,
    "LE": Node.__le__,
    "GT": Node.__gt__,
    "GE": Node.__ge__,
    "EQ": f.eq,
    "NEQ": f.ne,
    "IsNan": f.isnan,
    "IsInf": f.isinf,
    "Invert": Node.__invert__,
    "Switch": select,
    "Clip": lambda x, low, high: select(x < low, low, select(x > high, high, x)),
    "Second": lambda _, x: x,
    "Identity": _same,
    "Cast": _same,
    "Real": _same,
    "Conj": _same,
    "Imag": lambda x: full(x.shape, 0.0),
    "Deg2Rad": lambda x: x * (math.pi / 180),
    "Rad2Deg": lambda x: x * (180 / math.pi),
    "MulWithoutZeros": lambda a, b: select(f.eq(a, 0), b, select(f.eq(b, 0), a, a * b)),
    **{fn.scalar_op: functools.partial(apply, name) for name, fn in FUNCTIONS.items() if fn.scalar_op},
}


def common_shape(node: Apply, shapes: Sequence[Shape]) -> Shape:
    """As in PyTensor, only an axis that is declared to have length 1 may stretch."""
    shape = broadcast_shapes(shapes)
    for variable, own in zip(node.inputs, shapes, strict=True):
        if own != shape and any(
            n != m and declared != 1 for n, m, declared in zip(own, shape, variable.type.shape, strict=False)
        ):
            raise ValueError(
                f"shape {own} does not match {shape}: only an axis declared to have length 1 can stretch"
            )
    return shape


def _scalar(scope: Scope, node: Apply, op: Any, args: Sequence[Any]) -> list[Node]:
    name = type(op).__name__
    if not is_from_a_library(op):
        raise UnsupportedError("it has no native form")
    if name == "Pow" and all(arg.kind != FLOAT for arg in args):
        return [_integer_power(scope, node, *args)]
    if name in _SCALAR_OPS:
        return [_SCALAR_OPS[name](*args)]
    if getattr(op, "native_name", None) in FUNCTIONS:
        return [apply(op.native_name, *args)]
    if name == "Composite":
        return scope.inner(op.inputs, args, op.outputs)
    raise UnsupportedError("it has no native form")


def _elemwise(scope: Scope, node: Apply, *args: Node) -> list[Node]:
    results = _scalar(scope, node, node.op.scalar_op, unfolded(args))
    shape = common_shape(node, [arg.shape for arg in args])
    return [broadcast_to(result, shape) for result in results]


def _function(build: Callable[..., Node]) -> Handler:
    def handler(scope: Scope, node: Apply, *args: Node) -> Node:
        common_shape(node, [arg.shape for arg in args])
        return build(*unfolded(args))

    return handler


def _variadic(name: str) -> Handler:
    def fold(*args: Node) -> Node:
        # Integers are converted first, as they are in the Op's own fold.
        is_float = any(arg.kind == FLOAT for arg in args)
        return _fold(name)(*[cast(arg, FLOAT) if is_float else arg for arg in args])

    return _function(fold)


HANDLERS: dict[str, Handler] = {
    "Elemwise": _elemwise,
    "ScalarOp": lambda scope, node, *args: _scalar(scope, node, node.op, args),
    "VariadicSum": _variadic("add"),
    "VariadicProduct": _variadic("mul"),
    "XLogY": lambda scope, node, x, y: f.xlogy(*unfolded([x, y])),
    "XLog1PY": lambda scope, node, x, y: f.xlog1py(*unfolded([x, y])),
    "LogAddExp": lambda scope, node, *args: _fold("logaddexp")(*unfolded(args)),
    "ZeroGrad": lambda scope, node, x: f.stop_gradient(x),
    "DisconnectedGrad": lambda scope, node, x: f.stop_gradient(x),
}
