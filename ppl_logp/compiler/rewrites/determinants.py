"""Keeps the logarithm and sign of a determinant right where the determinant overflows or underflows."""

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.linalg.summary import Det, SLogDet

from ppl_logp.compiler.rewrites.build import call
from ppl_logp.compiler.rewrites.graph import Graph
from ppl_logp.compiler.rewrites.match import argument_of, find, name_of
from ppl_logp.compiler.rewrites.rule import rule

__all__ = ["log_determinant"]


@rule(
    "Log", "Sign", valid="Always. Where the determinant overflows or underflows, the result is the true one."
)
def log_determinant(graph: Graph, node: Apply) -> Variable | None:
    """`log(det(A))`, `log(abs(det(A)))` and `sign(det(A))` are computed from the pivots, without `det(A)`."""
    signed = argument_of(node.inputs[0], "Abs") if name_of(node) == "Log" else None
    match = find(node.inputs[0] if signed is None else signed, "Det", "Blockwise")
    if match is None or type(getattr(match.node.op, "core_op", match.node.op)) is not Det:
        return None
    sign, logarithm = map(match.moved, Blockwise(SLogDet())(*match.node.inputs))
    if name_of(node) == "Sign":
        return sign
    return call(ps.switch, call(ps.lt, sign, 0), np.nan, logarithm) if signed is None else logarithm
