"""Native Hessians of random graphs, at points with many zeros, against differences of PyTensor's gradient."""

import os
import random

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.replace import graph_replace

from ppl_logp.compiler import ValueGradFunction
from ppl_logp.compiler.hessian import HessianFunction
from ppl_logp.graph.walk import ordered_nodes
from tests.fuzz.graphs import Draft
from tests.fuzz.steps import STEPS

GRAPHS = int(os.environ.get("PPL_LOGP_FUZZ_GRAPHS", "0")) or 30
MOST_UNJUDGED = 0.1
STEP, RTOL = 1e-5, 1e-4


class WithZeros(Draft):
    def leaf(self, shape):
        array = self.numbers.normal(size=shape) * (self.numbers.random(shape) > self.choice([0, 0.3]))
        return self.holding(np.asarray(array), self.choice(["input", "input", "input", "constant"]))


def example(seed):
    """A cost with curvature in the last finite result, its real inputs, and the values of all inputs."""
    draft = WithZeros(random.Random(seed))
    draft.results.append(draft.holding(draft.numbers.normal(size=3), "input"))
    for _ in range(draft.random.randint(2, 6)):
        draft.grow(draft.choice(STEPS))
        # Differences see through a stopped gradient.
        is_stopped = any(type(x.op).__name__.endswith("Grad") for x in ordered_nodes(draft.results[-1:]))
        if is_stopped or not (abs(draft.value(draft.results[-1])) < 1e6).all():
            draft.results.pop()
    result = draft.results[-1]
    weights = draft.numbers.uniform(0.5, 1.5, draft.shape(result))
    cost = (weights * result**2).sum() + draft.like(result, broadcast=False).ravel() @ result.ravel()
    return cost, draft


def is_judged(seed):
    """Checks the Hessian, if the gradient's slopes from both sides agree."""
    cost, draft = example(seed)
    variables = [x for x in draft.inputs if x.dtype == "float64"]
    fixed = {
        x: x.type.filter_variable(pt.constant(draft.value(x), dtype=x.dtype))
        for x in draft.inputs
        if x not in variables
    }
    cost, shapes = graph_replace(cost, fixed, strict=False), [draft.shape(x) for x in variables]
    q = np.concatenate([draft.value(x).ravel() for x in variables])
    chosen = draft.numbers.permutation(q.size)[:40]
    direction = np.zeros(q.size)
    direction[chosen] = draft.numbers.normal(size=chosen.size)
    reference = ValueGradFunction(cost, variables, shapes, backend="pytensor")
    results = {k: reference(q + k * STEP * direction) for k in (-2, -1, 0, 1, 2)}
    g = {k: gradient[chosen] for k, (_, gradient) in results.items()}
    # PyTensor's gradient is not always that of its value, as for a clip whose bounds cross.
    if not np.isclose((results[1][0] - results[-1][0]) / (2 * STEP), g[0] @ direction[chosen], RTOL, RTOL):
        return False
    sides = [(4 * g[s] - 3 * g[0] - g[2 * s]) / (2 * s * STEP) for s in (-1, 1)]
    tolerance = RTOL * (abs(sides[1]) + 1e-2 * abs(np.nan_to_num(g[0], posinf=0, neginf=0)).max() + 1e-2)
    if not (abs(sides[0] - sides[1]) < tolerance).all():
        return False
    actual = HessianFunction(cost, variables, shapes)(q, chosen) @ direction[chosen]
    assert (abs(actual - sides[1]) < 10 * tolerance).all(), f"seed {seed}: {actual} != {sides[1]}"
    return True


@pytest.mark.filterwarnings("ignore")
def test_hessians_of_random_graphs():
    unjudged = [seed for seed in range(GRAPHS) if not is_judged(seed)]
    assert len(unjudged) <= MOST_UNJUDGED * GRAPHS, unjudged
