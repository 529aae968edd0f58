"""What is computed from a Cholesky factor L of K, as computed by a route that has no such factor.

Any route gives the determinant, solves with K, and sums of products of whitened columns, since those are the
same for every square root of K. The other uses need a route whose root is L itself.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ppl_logp.compiler.linalg.cholesky import Cholesky
from ppl_logp.compiler.linalg.kronecker import Kronecker
from ppl_logp.compiler.linalg.matrices import on_diagonal
from ppl_logp.compiler.linalg.semiseparable import Semiseparable
from ppl_logp.compiler.linalg.triangular import TriangularSolve, solve_triangular
from ppl_logp.compiler.tensor.elementwise import cast, name_of, select
from ppl_logp.compiler.tensor.node import FLOAT, Node, rebuild
from ppl_logp.compiler.tensor.products import MatMul, matmul
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.routine import Result
from ppl_logp.compiler.tensor.views import (
    Step,
    View,
    aligned,
    broadcast_to,
    compact,
    diagonal,
    transpose,
    view,
)
from ppl_logp.compiler.transformations.covariance.pencils import Pencil
from ppl_logp.compiler.transformations.covariance.predictions import smoother_for, whitened_products
from ppl_logp.compiler.transformations.patterns import capture, like

Route: TypeAlias = Semiseparable | Kronecker | Pencil

_NOT, _AND, _X = getattr(like, "not"), getattr(like, "and"), capture("x")
_FAILED = like.to_float(_NOT(like.lt(0, capture("diagonal"))))
_NOT_FINITE = like.to_float(_NOT(_AND(_NOT(like.isnan(_X)), _NOT(like.isinf(_X)))))
"""What `all(diagonal > 0)` and `all(isfinite(x))` count."""


def base_of(node: Node) -> Node:
    return node.args[0] if isinstance(node.op, View) else node


def is_factor(node: Node) -> bool:
    return isinstance(node.op, Result) and isinstance(node.args[0].op, Cholesky)


class _Solve(NamedTuple):
    route: Route
    right: Node
    is_forward: bool
    """It is with L, and not with its transpose."""


class Replacer:
    """`route_for` gets each upper factor, and gives its route or None."""

    def __init__(self, route_for: Callable[[Node], Route | None]):
        self._route_for = route_for

    def replaced(self, outputs: Sequence[Node]) -> list[Node]:
        return _applied(self._for_the_factor, _applied(self._for_any_root, outputs))

    def _route(self, node: Node) -> Route | None:
        return self._route_for(node) if is_factor(node) else None

    def _diagonal_route(self, node: Node) -> Route | None:
        base = base_of(node)
        return self._route(base) if is_factor(base) and node is diagonal(base) else None

    def _solve(self, node: Node) -> _Solve | None:
        if not (isinstance(node.op, Result) and isinstance(op := node.args[0].op, TriangularSolve)):
            return None
        stored, right = node.args[0].args
        route = self._route(stored) if op.lower == op.transposed and not op.unit else None
        return _Solve(route, right, op.lower) if route else None

    def _whitened(self, node: Node, axes: Sequence[int]) -> _Solve | None:
        """The solve with L that a node is a view of, if each column lies whole along one of these axes."""
        solve = self._solve(base := base_of(node))
        if solve is None or not solve.is_forward:
            return None
        down, *across = node.op.index if isinstance(node.op, View) else aligned(node.shape)
        is_whole = (
            down.axis in axes and down == Step(0, down.axis, 1) and node.shape[down.axis] == base.shape[0]
        )
        return solve if is_whole and all(position.axis != down.axis for position in across) else None

    def _for_any_root(self, node: Node) -> Node | None:
        op, args = node.op, node.args
        if isinstance(op, Reduce) and op.name == "add":
            return self._sum(node, op, args[0])
        if isinstance(op, MatMul):
            if solved := self._by_inverse(*args):
                return solved
            if solved := self._by_inverse(*map(transpose, args[::-1])):
                return transpose(solved)
            a, b = self._whitened(args[0], [1]), self._whitened(args[1], [0])
            if a and b and a.route is b.route:
                left, right = (_viewed(x, solve.right) for x, solve in zip(args, (a, b), strict=True))
                return _products(a.route, transpose(left), right)
        if (last := self._solve(node)) and not last.is_forward:
            first = self._whitened(last.right, [0])
            if first and first.route is last.route:
                return first.route.solve(_viewed(last.right, first.right))
        return None

    def _by_inverse(self, inverse: Node, right: Node) -> Node | None:
        """A product with the inverse of L, as a solve. For more columns than rows the product is better."""
        solve, n = self._solve(inverse), inverse.shape[0]
        if (
            solve
            and solve.is_forward
            and right.size <= n**2
            and solve.right is cast(on_diagonal(n, n), FLOAT)
        ):
            return solve_triangular(transpose(inverse.args[0].args[0]), right, lower=True)
        return None

    def _sum(self, node: Node, op: Reduce, terms: Node) -> Node | None:
        base = base_of(terms)
        name, is_whole = name_of(base), node.size == 1 and compact(terms).size == terms.size == base.size
        if is_whole and name == "log" and (route := self._diagonal_route(base.args[0])):
            return broadcast_to(0.5 * route.log_determinant(), node.shape)
        if is_whole and (found := _FAILED.match(base)) and (route := self._diagonal_route(found["diagonal"])):
            return broadcast_to(select(route.is_positive(), 0.0, float(terms.size)), node.shape)
        if is_whole and (found := _NOT_FINITE.match(base)) and (route := self._route(base_of(found["x"]))):
            return broadcast_to(select(route.is_positive(), 0.0, float(terms.size)), node.shape)
        if is_whole and name == "square" and (energy := self._energy(base_of(base.args[0]), base.size)):
            return broadcast_to(energy, node.shape)
        if name not in ("square", "mul"):
            return None
        x, y = sorted(
            (_viewed(terms, broadcast_to(base.args[k], base.shape)) for k in (0, -1)),
            key=lambda x: -base_of(x).ndim,
        )
        a = self._whitened(x, op.axes)
        if a is None:
            return None
        down, *across = x.op.index if isinstance(x.op, View) else aligned(x.shape)
        b = self._whitened(y, [down.axis])
        if b is None or a.route is not b.route or not (x is y or b.right.ndim == 1):
            return None
        sums = _products(a.route, a.right, None if x is y else b.right)
        return op.build(view(sums, (*x.shape[: down.axis], 1, *x.shape[down.axis + 1 :]), across))

    def _energy(self, product: Node, size: int) -> Node | None:
        """The sum of squares of `L.T @ vector`, as a density that is given a precision has it."""
        if isinstance(product.op, MatMul) and product.shape == (size,):
            route = self._route(product.args[0])
            return route.energy(product.args[1]) if isinstance(route, Pencil) else None
        return None

    def _for_the_factor(self, node: Node) -> Node | None:
        if isinstance(route := self._diagonal_route(node), Semiseparable) and route.is_triangular:
            return route.diagonal
        if (
            (solve := self._solve(node))
            and isinstance(route := solve.route, Semiseparable)
            and route.is_triangular
        ):
            return (route.whiten if solve.is_forward else route.weigh)(solve.right)
        if isinstance(node.op, MatMul):
            a, b = node.args
            if isinstance(route := self._route(transpose(a)), Semiseparable) and route.is_triangular:
                return route.colour(b)
            if isinstance(route := self._route(b), Semiseparable) and route.is_triangular:
                return transpose(route.colour(transpose(a)))
        return None


def _applied(rule: Callable[[Node], Node | None], outputs: Sequence[Node]) -> list[Node]:
    return rebuild(outputs, visit=lambda old, args: rule(new := old.with_args(args)) or new)


def _viewed(node: Node, other: Node) -> Node:
    """The view of `other` that the node is of its base."""
    return node.op.build(other) if isinstance(node.op, View) else other


def _products(route: Route, a: Node, b: Node | None) -> Node:
    """`a.T @ inverse(K) @ b`, or without b the diagonal of that for b = a."""
    if b is not None and a.ndim < b.ndim:
        return _products(route, b, a)
    if isinstance(route, Semiseparable):
        smoother = smoother_for(route, a)
        if smoother and b is None:
            return smoother.explained_variances()
        if smoother and b:
            return smoother.explained_covariance() if b is a else smoother.times(route.solve(b))
        if b is None or b is a:
            return whitened_products(route, a, pairs=b is a)
    elif b is None:
        return route.forms(a)
    return matmul(transpose(a), route.solve(b))
