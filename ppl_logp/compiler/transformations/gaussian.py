"""Finds the two terms of a multivariate normal density, whose gradients have short formulas."""

from ppl_logp.compiler.linalg.cholesky import Cholesky
from ppl_logp.compiler.linalg.gaussian import HalfLogDeterminant, SquaredDistances
from ppl_logp.compiler.linalg.triangular import TriangularSolve
from ppl_logp.compiler.tensor.elementwise import f
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.reductions import Reduce, sum_of
from ppl_logp.compiler.tensor.views import Step, View, aligned, diagonal, view
from ppl_logp.compiler.transformations.patterns import apply_rules, capture, like, operation, result, rule

_FACTOR = result(Cholesky, capture("matrix"))
_WHITENED = result(TriangularSolve, _FACTOR, capture("right")).where(
    lambda node: node.args[0].op == TriangularSolve(node.shape, True, False, True)
)


def with_gaussian_formulas(density: Node) -> Node:
    return apply_rules([density], [half_log_determinant, squared_distances])[0]


@rule(operation(Reduce, like.log(_FACTOR.named("factor").or_view().named("x")), name="add"), valid="Always.")
def half_log_determinant(node: Node, matrix: Node, factor: Node, x: Node) -> Node | None:
    """`sum(log(diagonal(cholesky(matrix))))`."""
    return HalfLogDeterminant().build(node, matrix) if x is diagonal(factor) else None


@rule(
    operation(Reduce, like.square(_WHITENED.named("z").or_view().named("x")), name="add"),
    valid="Where each column is summed whole, so that its entries share one cotangent.",
)
def squared_distances(node: Node, matrix: Node, right: Node, z: Node, x: Node) -> Node | None:
    """`sum(square(z))`, where `z = solve(cholesky(matrix), right)`."""
    assert isinstance(total := node.op, Reduce)
    down, *across = x.op.index if isinstance(x.op, View) else aligned(x.shape)
    axis = down.axis
    is_whole = down == Step(0, axis, 1) and x.shape[axis] == z.shape[0]
    if axis not in total.axes or not is_whole or any(position.axis == axis for position in across):
        return None
    squares = sum_of(f.square(z), [0], keepdims=True, compensated=total.compensated)
    distances = SquaredDistances().build(squares, matrix, right)
    return total.build(view(distances, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), (Step(0), *across)))
