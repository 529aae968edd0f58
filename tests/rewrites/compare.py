"""Rewrites an expression and checks it against the expression as written."""

import mpmath as mp
import numpy as np
from pytensor.graph.traversal import explicit_graph_inputs

from ppl_logp.compiler.lowering import new_lowering
from ppl_logp.compiler.pipeline import lower
from ppl_logp.compiler.reference import Reference
from ppl_logp.compiler.rewrites import rewrite
from ppl_logp.compiler.tensor.node import Input, kind_of, placeholder, postorder
from ppl_logp.compiler.tensor.shaping import Reshape
from ppl_logp.compiler.tensor.views import View, is_data
from ppl_logp.graph.evaluation import evaluate
from tests.compiler.compare import symbols


class Exact:
    """mpmath, under the names of `pytensor.tensor`."""

    log, exp, log1p, expm1, erf, erfc, tanh, sin = map(
        staticmethod, (mp.log, mp.exp, mp.log1p, mp.expm1, mp.erf, mp.erfc, mp.tanh, mp.sin)
    )

    @staticmethod
    def sigmoid(x):
        return 1 / (1 + mp.exp(-x))


def rewritten(build, *arrays, exclude=()):
    """The result of `rewrite`, once its value is known to be that of `build`'s expression."""
    givens = dict(zip(symbols(arrays := [np.asarray(x) for x in arrays]), arrays, strict=True))
    output = build(*givens)
    result = rewrite([output], shapes={x: array.shape for x, array in givens.items()}, exclude=exclude)
    [actual], [expected] = evaluate(result.outputs, givens), Reference(list(givens), [output])(*arrays)
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-13, strict=True)
    return result


def lowered(build, *arrays, exclude=()):
    """The nodes of the expression, and the line of `explain()` that names its rewrites."""
    inputs = symbols(arrays := [np.asarray(x) for x in arrays])
    nodes = {x: placeholder(a.shape, kind_of(a.dtype)) for x, a in zip(inputs, arrays, strict=True)}
    outputs, _, provenance = lower([build(*inputs)], nodes, frozenset(exclude))
    return postorder(outputs), provenance.notes[0]


def entries_computed(build, *arrays, exclude=()):
    return _entries(lowered(build, *arrays, exclude=exclude)[0])


def entries_in(result, *arrays):
    """The same for a result of `rewritten`, which is not rewritten again."""
    shapes = {x.name: array.shape for x, array in zip(symbols(arrays), arrays, strict=True)}
    inputs = {x: placeholder(shapes[x.name]) for x in explicit_graph_inputs(result.outputs)}
    return _entries(postorder(new_lowering().run(result.outputs, inputs)))


def _entries(nodes):
    """How many entries the steps of a lowered graph read or write, whichever is more for each."""
    return sum(
        node.args[0].size if type(node.op).__name__ == "Reduce" else node.size
        for node in nodes
        if not (isinstance(node.op, Input | Reshape | View) or is_data(node))
    )
