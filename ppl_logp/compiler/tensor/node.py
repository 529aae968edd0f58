"""Nodes and the walks over them."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from ppl_logp.locks import fork_safe_lock

Shape: TypeAlias = tuple[int, ...]

FLOAT, INT, BOOL = "double", "i64", "i1"
"""The kinds of element."""
DTYPES = {FLOAT: np.dtype("float64"), INT: np.dtype("int64"), BOOL: np.dtype("bool")}
_KINDS = {"f": FLOAT, "i": INT, "u": INT, "b": BOOL}


def kind_of(dtype: Any) -> str:
    """The kind that a NumPy dtype is widened to."""
    try:
        return _KINDS[np.dtype(dtype).kind]
    except KeyError:
        raise TypeError(f"Only real numbers and booleans can be compiled, not {dtype}.") from None


class NoDerivativeError(ValueError):
    """A derivative was needed through something that has none."""

    def __init__(self, message: str, node: Node):
        super().__init__(message)
        self.node = node


class ChainRule(Protocol):
    """What a pullback may use, so that an exactly zero factor cancels an infinite or NaN one."""

    higher_order: bool
    """The shares will be differentiated in turn, so they need no shortcuts."""

    def times(self, cotangent: Node, partial: Node) -> Node:
        """`cotangent * partial`, and zero wherever either is."""

    def is_finite(self, node: Node, *, may_overflow: bool = False) -> bool:
        """Whether the node is known to be finite wherever the log density is."""

    def clamped(self, cotangent: Node) -> Node:
        """The cotangent with infinities made finite, for sums of products that cannot guard each term."""

    def finite_part(self, factor: Node) -> Node:
        """A matrix factor with zeros for its infinite and NaN entries, which meet only zero cotangents."""

    def accepted_branch(self, node: Node) -> int | None:
        """For a select whose other branch would reject the point, the argument that it gives."""

    def within_loop(self, arguments: Sequence[tuple[Node, Node]]) -> ChainRule:
        """The rule for a scan's body, given pairs of a placeholder and the node that it stands for."""


class Op:
    """An operation with its settings. Equal ops on the same arguments give the same node."""

    def build(self, *args: Any, **_: Any) -> Node:
        """The simplest node for this op on these arguments."""
        raise NotImplementedError

    def evaluate(self, *arrays: Any, **_: Any) -> Any:
        """The op on NumPy arrays: its definition, which also folds constants."""
        raise NotImplementedError

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> Sequence[Any]:
        """Each wanted argument's share of `cotangent`: a node, a `Placement`, or None for zero.

        The caller sums it along any axis that repeats the argument. A share may be differentiated in turn,
        so it must hold near the point too: where a case is right only at the point, use `f.surrogate`.
        """
        raise NoDerivativeError(f"{self} has no derivative", node)

    def viewed(self, node: Node, shape: Shape, index: Any) -> Node | None:
        """A simpler node for this view of `node`, if the op knows one."""
        return None


def _operators(name: str) -> tuple[Callable[[Node, Any], Node], Callable[[Node, Any], Node]]:
    """The methods for `node * other` and `other * node`, or the like."""
    return lambda a, b: Node.apply(name, a, b), lambda a, b: Node.apply(name, b, a)


class Node:
    """One tensor. Its operators broadcast as NumPy's do; `==` is identity, which is structural equality."""

    __slots__ = ("__weakref__", "args", "kind", "op", "shape", "size")
    __array_ufunc__ = None
    apply: ClassVar[Callable[..., Node]]
    """`elementwise.apply`, which the package binds here."""

    def __init__(self, op: Op, args: tuple[Node, ...], shape: Shape, kind: str):
        self.op, self.args, self.shape, self.kind = op, args, shape, kind
        self.size: int = math.prod(shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def with_args(self, args: tuple[Node, ...]) -> Node:
        return self if args == self.args else self.op.build(*args)

    def __repr__(self) -> str:
        return f"<{self.op} {self.kind}{list(self.shape)}>"

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("div")
    __pow__, __rpow__ = _operators("pow")
    __lt__, __gt__ = _operators("lt")
    __le__, __ge__ = _operators("le")
    __and__, __rand__ = _operators("and")
    __or__, __ror__ = _operators("or")

    def __neg__(self) -> Node:
        return Node.apply("neg", self)

    def __abs__(self) -> Node:
        return Node.apply("abs", self)

    def __invert__(self) -> Node:
        return Node.apply("not", self)


_NODES: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()
_LOCK = fork_safe_lock()
"""Duplicates are not just waste: a routine fills one node for each of its results."""


def intern(op: Op, args: tuple[Node, ...], shape: Shape, kind: str) -> Node:
    # A live node keeps its arguments alive, so their ids cannot be reused while its entry stands.
    key = (op, *map(id, args))
    with _LOCK:
        node = _NODES.get(key)
        if node is None:
            node = _NODES[key] = Node(op, args, shape, kind)
    return node


@dataclass(frozen=True, eq=False)
class Input(Op):
    """A value that is given later. No two are equal."""


def placeholder(shape: Shape, kind: str = FLOAT) -> Node:
    """A new input."""
    return Node(Input(), (), shape, kind)


def postorder(outputs: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The nodes under `outputs`, arguments first, leaving out `known` ones and what only they need."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Any, Iterator[Node]]] = [(None, iter(outputs))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen and node not in known:
                seen.add(node)
                if node.args:
                    stack.append((node, iter(node.args)))
                    break
                order.append(node)
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def dependents(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """`sources`, and the nodes of a postorder that are computed from any of them."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def rebuild(
    outputs: Sequence[Node],
    replacements: Mapping[Node, Node] | None = None,
    visit: Callable[[Node, tuple[Node, ...]], Node] = Node.with_args,
) -> list[Node]:
    """`outputs` with some nodes replaced. `visit` gets each other node and its new arguments."""
    new = dict(replacements or {})
    for node in postorder(outputs, new):
        new[node] = visit(node, tuple([new[arg] for arg in node.args]))
    return [new[node] for node in outputs]
