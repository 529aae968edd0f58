"""Continuous variables that act only through steps, such as a change point or a threshold."""

import math

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.raise_op import CheckAndRaise

from ppl_logp.graph.walk import op_name, ordered_nodes
from ppl_logp.problem.core import JointDensity
from ppl_logp.problem.parts import FreeVariable, Support

_STEPS = frozenset(["Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero", "Sign"])
# A slice step takes several whole densities for each element.
_MOST_ELEMENTS = 64


def jumping_in(density: JointDensity) -> list[FreeVariable]:
    """Those that a factor reads with no slope, and that have none elsewhere but in each other's priors.

    A Hamiltonian path would not feel the data, and no step size is short enough for a jump.
    """
    return density.cached("jumping", lambda: _find(density))


def jumping_in_a_range(density: JointDensity) -> np.ndarray:
    """A flag for each element of a whole point. A sampler may try any place between fixed bounds."""
    bounded = [x for x in jumping_in(density) if _has_range(x.support)]
    sizes = [math.prod(x.value_shape) for x in density.free]
    return np.repeat([x in bounded for x in density.free], sizes)


def _has_range(support: Support) -> bool:
    return support.kind == "interval" and bool(np.isfinite(support.upper).all())


def _find(density: JointDensity) -> list[FreeVariable]:
    # A graph variable has a bit for each free variable that it reads, and for each that it has a slope in.
    reads = {x.value: 1 << k for k, x in enumerate(density.free) if not x.is_discrete}
    own, slopes = {x.name: reads.get(x.value, 0) for x in density.free}, dict(reads)
    for node in ordered_nodes([x.logp for x in density.factors]):
        read = slope = 0
        for x in node.inputs:
            read, slope = read | reads.get(x, 0), slope | slopes.get(x, 0)
        if read != slope:
            read = _read_by(node, reads, read)
        if read and (name := op_name(node)) not in ("Shape", "Shape_i"):
            for x in node.outputs:
                is_flat = name in _STEPS or not getattr(x.type, "dtype", "float").startswith("float")
                reads[x], slopes[x] = read, 0 if is_flat else slope
    jumps = felt = 0
    for factor in density.factors:
        jumps |= reads.get(factor.logp, 0) & ~slopes.get(factor.logp, 0)
    for factor in density.factors:
        felt |= 0 if own.get(factor.normalises or "", 0) & jumps else slopes.get(factor.logp, 0)
    found = [x for x in density.free if own[x.name] & jumps & ~felt]
    return found if sum(math.prod(x.value_shape) for x in found) <= _MOST_ELEMENTS else []


def _read_by(node: Apply, reads: dict[Variable, int], by_inputs: int) -> int:
    """A test that can only reject the point is a wall, and no jump."""
    if isinstance(node.op, CheckAndRaise):
        return reads.get(node.inputs[0], 0)
    if op_name(node) == "Switch" and any(map(_rejects, node.inputs[1:])):
        return reads.get(node.inputs[1], 0) | reads.get(node.inputs[2], 0)
    return by_inputs


def _rejects(x: Variable) -> bool:
    while x.owner and op_name(x.owner) in ("DimShuffle", "Cast"):
        x = x.owner.inputs[0]
    return isinstance(x, Constant) and not (x.data > -np.inf).any()
