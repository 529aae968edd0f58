"""Lowers the parameters of a model's distributions, and reads their structure."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.extra_ops import CumOp

from ppl_logp.compiler.lowering import new_lowering
from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.node import Node, placeholder, postorder
from ppl_logp.compiler.tensor.views import is_data
from ppl_logp.graph.walk import ordered_nodes
from ppl_logp.hierarchy.coordinates import Coordinates
from ppl_logp.hierarchy.correlations import is_small_mixing, mixings
from ppl_logp.hierarchy.forms import form_of
from ppl_logp.hierarchy.formulas import Formulas
from ppl_logp.hierarchy.scalings import Scalings
from ppl_logp.problem import JointDensity
from ppl_logp.problem.parts import Hints


class Reading:
    """`nodes` has each parameter of the priors that could be lowered, and `forms` what is known of them."""

    def __init__(self, density: JointDensity, hints: Hints) -> None:
        self.coordinates = Coordinates(density)
        parameters = [hints.data_scale, *(x for prior in hints.priors for x in prior.parameters)]
        outputs = [*parameters, *hints.parameters]
        inputs = {free: placeholder(free.shape) for free in density.free}
        variables = dict(zip(hints.inputs, inputs.values(), strict=True))
        sums = [node for node in ordered_nodes(outputs, variables) if _is_running_sum(node)]
        wanted = [*outputs, *(x for node in sums for x in (*node.inputs, *node.outputs))]
        pairs = zip(wanted, new_lowering().run(wanted, variables), strict=True)
        lowered = {tensor: node for tensor, node in pairs if isinstance(node, Node)}
        self.nodes = {x: lowered[x] for x in parameters if x in lowered}
        sums = [node for node in sums if node.inputs[0] in lowered and node.outputs[0] in lowered]
        summed = {lowered[node.outputs[0]]: lowered[node.inputs[0]] for node in sums}

        order = postorder(lowered.values())
        products = [
            node
            for node in order
            if (name_of(node) in ("mul", "div") and not any(map(is_data, node.args))) or is_small_mixing(node)
        ]
        steps = [(term, node.op.axis) for node in sums for term in _terms(lowered[node.inputs[0]])]
        self.forms = forms = {node: self.coordinates.forms[free.name] for free, node in inputs.items()}
        for node in postorder([*self.nodes.values(), *products, *(term for term, _ in steps)], forms):
            forms[node] = form_of(node, [forms[arg] for arg in node.args], self.coordinates.bounds > 0)
            # A scale that multiplies a running sum multiplies its steps.
            if node in summed and summed[node].shape == node.shape and summed[node] in forms:
                step = forms[summed[node]]
                forms[node] = replace(forms[node], standard=step.standard, log_scale=step.log_scale)
        self.scalings = Scalings(self.coordinates.ndim, list(forms.values()))
        self.mixings = list(mixings(order, forms))
        self.formulas = Formulas(self.coordinates, inputs)
        #: Whether a running sum adds each coordinate right after the one before it.
        self.follows = np.zeros(self.coordinates.ndim, dtype=bool)
        for term, axis in steps:
            if (standard := forms[term].standard) and standard.n_terms == 1:
                read = standard.columns[..., 0]
                read = read.ravel() if axis is None else np.moveaxis(read, axis, -1)
                self.follows[read[..., 1:][np.diff(read) == 1]] = True


def _is_running_sum(node: Apply) -> bool:
    return isinstance(node.op, CumOp) and node.op.mode == "add"


def _terms(total: Node) -> Iterator[Node]:
    """The terms that have the sum's own shape."""
    waiting, seen = [total], {total}
    while waiting:
        if name_of(node := waiting.pop()) in ("add", "sub"):
            terms = [arg for arg in node.args if arg.shape == total.shape and arg not in seen]
            waiting += terms
            seen.update(terms)
        else:
            yield node
