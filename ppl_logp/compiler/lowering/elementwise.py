"""Elementwise Ops."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError, is_from_a_library
from ppl_logp.compiler.special import FUNCTIONS
from ppl_logp.compiler.tensor.elementwise import apply, broadcast_shapes, cast, f, select
from ppl_logp.compiler.tensor.node import FLOAT, INT, Node, Shape
from ppl_logp.compiler.tensor.views import broadcast_to, full, number_of

__all__ = ["HANDLERS", "common_shape"]


def _fold(name: str) -> Callable[..., Node]:
    return lambda *args: functools.reduce(functools.partial(apply, name), args)


def _whole(name: str) -> Callable[[Node], Node]:
    return lambda x: apply(name, x) if x.kind == FLOAT else x


def _round_away(x: Node) -> Node:
    whole = f.trunc(x)
    return select(abs(x - whole) >= 0.5, whole + f.sign(x), whole)


def _power(base: Node, exponent: Node) -> Node:
    if FLOAT in (base.kind, exponent.kind):
        return base**exponent
    power = number_of(exponent)
    if power is not None and 0 <= power < 64:  # Exact, where doubles would round.
        return functools.reduce(Node.__mul__, [base] * power, full(base.shape, 1, INT))
    return f.rint(base**exponent)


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
    "Pow": _power,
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


def _scalar(scope: Scope, op: Any, args: Sequence[Any]) -> list[Node]:
    name = type(op).__name__
    if not is_from_a_library(op):
        raise UnsupportedError("it has no native form")
    if name in _SCALAR_OPS:
        return [_SCALAR_OPS[name](*args)]
    if getattr(op, "native_name", None) in FUNCTIONS:
        return [apply(op.native_name, *args)]
    if name == "Composite":
        return scope.inner(op.inputs, args, op.outputs)
    raise UnsupportedError("it has no native form")


def _elemwise(scope: Scope, node: Apply, *args: Node) -> list[Node]:
    results = _scalar(scope, node.op.scalar_op, args)
    shape = common_shape(node, [arg.shape for arg in args])
    return [broadcast_to(result, shape) for result in results]


def _function(build: Callable[..., Node]) -> Handler:
    def handler(scope: Scope, node: Apply, *args: Node) -> Node:
        common_shape(node, [arg.shape for arg in args])
        return build(*args)

    return handler


def _variadic(name: str) -> Handler:
    def fold(*args: Node) -> Node:
        # Integers are converted first, as they are in the Op's own fold.
        is_float = any(arg.kind == FLOAT for arg in args)
        return _fold(name)(*[cast(arg, FLOAT) if is_float else arg for arg in args])

    return _function(fold)


HANDLERS: dict[str, Handler] = {
    "Elemwise": _elemwise,
    "ScalarOp": lambda scope, node, *args: _scalar(scope, node.op, args),
    "VariadicSum": _variadic("add"),
    "VariadicProduct": _variadic("mul"),
    "XLogY": lambda scope, node, x, y: f.xlogy(x, y),
    "XLog1PY": lambda scope, node, x, y: f.xlog1py(x, y),
    "LogAddExp": lambda scope, node, *args: _fold("logaddexp")(*args),
    "ZeroGrad": lambda scope, node, x: f.stop_gradient(x),
    "DisconnectedGrad": lambda scope, node, x: f.stop_gradient(x),
}
