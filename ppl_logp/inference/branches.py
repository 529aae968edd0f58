"""The branches of a density that is a sum of a few terms, as a mixture over the parameters is.

Among many dimensions a narrow term is higher than a wide one only near its own peak, where no path would
start. Each term alone leads straight there.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import Elemwise

from ppl_logp import compiler
from ppl_logp.graph.walk import substitute
from ppl_logp.problem import JointDensity

_MOST_BRANCHES = 24
#: The inputs that each Op passes on to the log density with a plus sign.
_PASSED = {"Add": slice(None), "Switch": slice(1, 3)}
_PASSED |= dict.fromkeys(("Sub", "Sum", "Identity", "DimShuffle", "Cast", "SpecifyShape"), slice(1))


def _kind(x: Variable) -> str:
    op = x.owner and x.owner.op
    if isinstance(op, Elemwise) and str(op.scalar_op).lower() == "logaddexp":  # Ours has no class of its own.
        return "LogAddExp"
    return type(op.scalar_op if isinstance(op, Elemwise) else op).__name__


def _log_sums(logp: Variable) -> Iterator[Variable]:
    pending, seen = [logp], set()
    while pending:
        if (x := pending.pop()) in seen:
            continue
        seen.add(x)
        if (kind := _kind(x)) in _PASSED:
            pending += x.owner.inputs[_PASSED[kind]]
        elif kind in ("LogSumExp", "LogAddExp") or (kind == "Log" and _is_exponential_sum(x.owner.inputs[0])):
            yield from [x] if set(x.type.shape) <= {1, None} else []


def _is_exponential_sum(x: Variable) -> bool:
    def has_exp(term: Variable) -> bool:
        is_product = _kind(term) in ("Mul", "TrueDiv", "Add")
        return _kind(term) == "Exp" or (is_product and any(map(has_exp, term.owner.inputs)))

    return _kind(x) in ("Sum", "Add") and all(map(has_exp, x.owner.inputs))


def _terms(x: Variable, density: JointDensity) -> list[Variable]:
    """The logs of those that `x` is the log of the sum of."""

    def elements(array: Variable) -> list[Variable]:
        count = _size(array, density)
        return [array.ravel()[k] for k in range(count)] if count <= _MOST_BRANCHES else []

    def summands(total: Variable) -> list[Variable]:
        if _kind(total) == "Add":
            return [term for part in total.owner.inputs for term in summands(part)]
        return elements(total.owner.inputs[0]) if _kind(total) == "Sum" else [total]

    if _kind(x) == "LogAddExp":
        nested = (_terms(y, density) if _kind(y) == "LogAddExp" else [y] for y in x.owner.inputs)
        return [term for terms in nested for term in terms]
    return (
        elements(x.owner.inputs[0])
        if _kind(x) == "LogSumExp"
        else list(map(pt.log, summands(x.owner.inputs[0])))
    )


def _size(x: Variable, density: JointDensity) -> int:
    if None not in x.type.shape:
        return math.prod(x.type.shape)
    return math.prod(compiler.infer_shapes([x], {y.value: y.value_shape for y in density.free})[0])


def branches_of(density: JointDensity) -> list[JointDensity]:
    """The density with one term in place of such a sum, for each term. A prior's own draws find its terms."""
    branches = []
    for k, factor in enumerate(density.factors):
        if factor.normalises or factor.role == "jacobian" or math.prod(factor.shape[:-1]) > 1:
            continue
        for x in _log_sums(factor.logp):
            for term in _terms(x, density) if _size(x, density) == 1 else ():
                [logp] = substitute([factor.logp], {x: term.reshape((1,) * x.ndim).astype(x.dtype)})
                factors = (*density.factors[:k], replace(factor, logp=logp), *density.factors[k + 1 :])
                branches.append(JointDensity(density.free, factors, density.summation))
    return branches if len(branches) <= _MOST_BRANCHES else []
