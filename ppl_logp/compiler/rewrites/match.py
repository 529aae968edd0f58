"""Recognises expressions, however they are laid out."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.scalar import ScalarOp
from pytensor.tensor.elemwise import Elemwise

from ppl_logp.compiler.rewrites.build import to_float, typed

SUMS = ("Add", "VariadicSum")
PRODUCTS = ("Mul", "VariadicProduct")
INDEXING = ("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1")

# Each entry of their result is an entry of their first input, so elementwise functions commute with them.
_MOVES = frozenset(
    [*INDEXING, "DimShuffle", "Reshape", "JoinDims", "SplitDims", "SpecifyShape", "Alloc", "CheckAndRaise"]
    + ["Assert", "Identity", "Cast"]
)
_MAX_MOVES = 12  # This keeps rewriting linear in the graph.
_ELEMENTWISE = frozenset(["Elemwise", "VariadicSum", "VariadicProduct", "ZeroGrad", "DisconnectedGrad"])
# Sparse and labelled Ops have the same class names as dense ones.
_DENSE_MODULES = (
    *(f"pytensor.{part}" for part in ("tensor", "scalar", "scan", "compile", "raise_op", "gradient")),
    "ppl_logp.",
)


def name_of(node: Apply | None) -> str | None:
    """The class name of the node's Op or scalar Op, or our special function's name. None for a user's Op."""
    if node is None:
        return None
    op = node.op.scalar_op if type(node.op) is Elemwise else node.op
    kind: type = type(op)
    name = _class_name(kind, op is node.op)
    return op.native_name if name == "SpecialOp" else name


@functools.lru_cache(maxsize=1024)
def _class_name(kind: type, is_bare: bool) -> str | None:
    # The operands of a scalar Op outside an Elemwise are not tensors.
    is_ours = kind.__module__.startswith(_DENSE_MODULES) and not (is_bare and issubclass(kind, ScalarOp))
    return kind.__name__ if is_ours else None


def is_float(x: Variable) -> bool:
    return bool(getattr(x.type, "dtype", "").startswith("float"))


def is_elementwise(node: Apply) -> bool:
    return type(node.op).__name__ in _ELEMENTWISE and name_of(node) is not None and len(node.outputs) == 1


def is_matrix_product(node: Apply) -> bool:
    name = name_of(node)
    return name == "Dot" or (name == "Blockwise" and type(node.op.core_op).__name__ == "Dot")


def reduced_axes(node: Apply) -> tuple[int, ...]:
    axis, ndim = node.op.axis, node.inputs[0].type.ndim
    return tuple(range(ndim) if axis is None else sorted(a % ndim for a in np.atleast_1d(axis).tolist()))


def first_piece(node: Apply) -> int:
    """Where the pieces of a join begin among its inputs. PyTensor 3.0 passes the axis before them."""
    return int(name_of(node) == "Join" and not hasattr(node.op, "axis"))


def uncopied(x: Variable) -> Variable:
    while name_of(x.owner) == "Identity":
        x = x.owner.inputs[0]
    return x


def number_of(x: Variable) -> float | None:
    """The value of a constant with one entry."""
    for _ in range(_MAX_MOVES):
        if x.owner is None and isinstance(x, Constant):
            return np.asarray(x.data).item() if np.size(x.data) == 1 else None
        name = name_of(x.owner)
        if name not in ("DimShuffle", "Identity") and not (name == "Cast" and is_float(x)):
            break
        x = x.owner.inputs[0]
    return None


class Match(NamedTuple):
    """A node that was found, and the way from its result to the variable where the search began."""

    node: Apply
    moves: Sequence[Apply]

    def moved(self, x: Variable) -> Variable:
        """`x`, which has the shape of the node's result, put through the same moves."""
        x = to_float(x)
        for move in reversed(self.moves):
            if name_of(move) not in ("Identity", "Cast"):
                x = typed(move.op, [x, *move.inputs[1:]], x.type.dtype, move.outputs[0].type.shape)
        return x


def find(x: Variable, *names: str) -> Match | None:
    """The node, one of `names`, whose float result `x` is: perhaps copied, indexed, reshaped or checked."""
    moves: list[Apply] = []
    while is_float(x) and len(moves) < _MAX_MOVES:
        name = name_of(x.owner)
        if name in names:
            return Match(x.owner, moves)
        if name not in _MOVES:
            break
        moves.append(x.owner)
        x = x.owner.inputs[0]
    return None


def argument_of(x: Variable, name: str) -> Variable | None:
    """`y` such that `x` is the elementwise function `name` of `y`."""
    match = find(x, name)
    return None if match is None else match.moved(match.node.inputs[0])


def beside(x: Variable, names: Sequence[str], number: float) -> Variable | None:
    """`y` such that `x` is the commutative function `names` of `number` and `y`."""
    match = find(x, *names)
    if match is not None and len(match.node.inputs) == 2:
        for one, other in (match.node.inputs, match.node.inputs[::-1]):
            if number_of(one) == number:
                return match.moved(other)
    return None


def negated(x: Variable) -> Variable | None:
    """`y` such that `x` is `-y`."""
    y = argument_of(x, "Neg")
    return beside(x, PRODUCTS, -1) if y is None else y
