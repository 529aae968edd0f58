"""Elementwise Ops."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError
from ppl_logp.compiler.special import FUNCTIONS
from ppl_logp.compiler.tensor.broadcasts import unfolded
from ppl_logp.compiler.tensor.elementwise import apply, broadcast_shapes, cast, f, select
from ppl_logp.compiler.tensor.node import FLOAT, INT, Node, Shape
from ppl_logp.compiler.tensor.views import broadcast_to, full
from ppl_logp.graph.evaluation import is_from_a_library


def _fold(name: str) -> Callable[..., Node]:
    return lambda *args: functools.reduce(lambda a, b: apply(name, *unfolded([a, b])), args)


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


_SCALAR_OPS: dict[str, Callable[..., Node]] = {
    **{op: _fold(op.lower()) for op in ("Add", "Mul", "AND", "OR", "XOR")},
    **{op: getattr(f, op.lower()) for op in ("Sub", "Mod", "Neg", "Abs", "Sign", "Sqrt")},
    **{op: getattr(f, op.lower()) for op in ("LT", "LE", "EQ", "IsNan", "IsInf")},
    **{op: _whole(op.lower()) for op in ("Ceil", "Floor", "Trunc")},
    **dict.fromkeys(("Identity", "Cast", "Real", "Conj"), lambda x: x),
    "Maximum": _fold("max"),
    "Minimum": _fold("min"),
    "TrueDiv": f.div,
    "IntDiv": f.floordiv,
    "Sqr": f.square,
    "Reciprocal": lambda x: 1.0 / x,
    "RoundHalfToEven": _whole("rint"),
    "RoundHalfAwayFromZero": _round_away,
    "GT": Node.__gt__,
    "GE": Node.__ge__,
    "NEQ": f.ne,
    "Invert": Node.__invert__,
    "Switch": select,
    "Clip": lambda x, low, high: select(x < low, low, select(x > high, high, x)),
    "Second": lambda _, x: x,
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
        axes = zip(own, shape, variable.type.shape, strict=False)
        if own != shape and any(n != m and declared != 1 for n, m, declared in axes):
            reason = "only an axis declared to have length 1 can stretch"
            raise ValueError(f"shape {own} does not match {shape}: {reason}")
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
    results = _scalar(scope, node, node.op.scalar_op, unfolded(args, scope.lowering.keeps_pairs))
    shape = common_shape(node, [arg.shape for arg in args])
    return [broadcast_to(result, shape) for result in results]


def _variadic(name: str, scope: Scope, node: Apply, *args: Node) -> Node:
    common_shape(node, [arg.shape for arg in args])
    # Integers are converted first, as they are in the Op's own fold.
    is_float = any(arg.kind == FLOAT for arg in args)
    return _fold(name)(*[cast(arg, FLOAT) if is_float else arg for arg in args])


HANDLERS: dict[str, Handler] = {
    "Elemwise": _elemwise,
    "ScalarOp": lambda scope, node, *args: _scalar(scope, node, node.op, args),
    "VariadicSum": functools.partial(_variadic, "add"),
    "VariadicProduct": functools.partial(_variadic, "mul"),
    "XLogY": lambda scope, node, x, y: f.xlogy(*unfolded([x, y])),
    "XLog1PY": lambda scope, node, x, y: f.xlog1py(*unfolded([x, y])),
    "LogAddExp": lambda scope, node, *args: _fold("logaddexp")(*args),
    "ZeroGrad": lambda scope, node, x: f.stop_gradient(x),
    "DisconnectedGrad": lambda scope, node, x: f.stop_gradient(x),
}
