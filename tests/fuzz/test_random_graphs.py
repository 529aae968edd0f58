"""Random graphs, compiled for each target and with each rule on and off, against unoptimized PyTensor.

A small share of `make fuzz` runs here. With `PPL_LOGP_FUZZ_GRAPHS=2000`, Hypothesis also draws that many new
graphs, and shrinks one that fails.
"""

import os
import random

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st
from pytensor.printing import debugprint

from ppl_logp.compiler.lowering import HANDLERS
from ppl_logp.compiler.rewrites import RULES, rewrite
from ppl_logp.compiler.tensor.elementwise import f
from ppl_logp.compiler.tensor.node import FLOAT
from ppl_logp.graph import evaluation
from tests.fuzz import judge
from tests.fuzz.graphs import Draft, random_graph
from tests.fuzz.judge import Tally, check_graph
from tests.fuzz.seeds import CPUS, check_on, check_seeds
from tests.fuzz.steps import STEPS, along_axis, branch, linear_algebra, matrix_part, plain_formula

LONG_RUN = int(os.environ.get("PPL_LOGP_FUZZ_GRAPHS", "0"))

pytestmark = pytest.mark.filterwarnings("ignore")


# Hypothesis mixes constants from whichever modules are loaded into its draws, so it cannot repeat a run.
def test_seeded_graphs_agree_with_the_reference():
    check_seeds(range(160)).check()


@pytest.mark.skipif(not LONG_RUN, reason="PPL_LOGP_FUZZ_GRAPHS is not set")
@pytest.mark.parametrize("cpu", CPUS)
def test_new_graphs_agree_with_the_reference(cpu):
    tally = Tally()

    @settings(
        max_examples=max(LONG_RUN // len(CPUS), 1),
        database=None,
        deadline=None,
        print_blob=True,
        suppress_health_check=list(HealthCheck),
    )
    @given(choices=st.randoms(use_true_random=False, note_method_calls=False))
    def search(choices):
        draft, outputs = random_graph(choices, STEPS)
        note(debugprint(outputs, print_type=True, file="str"))
        check_on(cpu, draft, outputs, tally)

    search()
    tally.check()


def test_a_wrong_value_is_caught(monkeypatch):
    monkeypatch.setitem(HANDLERS, "CumOp", lambda scope, node, x: x)
    with pytest.raises(AssertionError, match="the compiled value"):
        check_seeds(range(20), [along_axis])


def test_a_slope_that_is_wrong_by_a_millionth_is_caught(monkeypatch):
    right = HANDLERS["CAReduce"]

    def wrong(scope, node, x):
        result = right(scope, node, x)
        return result + 1e-6 * (result - f.stop_gradient(result)) if result.kind == FLOAT else result

    monkeypatch.setitem(HANDLERS, "CAReduce", wrong)
    with pytest.raises(AssertionError, match="the gradient"):
        check_seeds(range(20), [matrix_part])


def test_a_fault_in_the_products_evaluator_is_caught(monkeypatch):
    right = evaluation.node_kernel
    monkeypatch.setattr(evaluation, "node_kernel", lambda node: lambda *args: right(node)(*args[::-1]))
    draft = Draft(random.Random(0))
    x, y = (draft.holding(np.array(value), "input") for value in (1.0, 2.0))
    with pytest.raises(AssertionError, match="the rewritten graph"):
        check_graph(draft, [x / y], Tally())


def test_a_run_that_the_reference_cannot_judge_fails():
    tally, draft = Tally(), Draft(random.Random(0))
    x = draft.holding(np.array([1.0, 2.0]), "input")
    check_graph(draft, [pt.sin(x)], tally)
    tally.check()
    check_graph(draft, [pt.sin(x * 1e18)], tally)  # Rounding in the product decides the sine.
    with pytest.raises(AssertionError, match="'examples': 0.5"):
        tally.check()


@pytest.mark.parametrize("step", dict.fromkeys(STEPS))
def test_every_step_mostly_succeeds(step):
    drafts = [Draft(random.Random(seed)) for seed in range(12)]
    for draft in drafts:
        draft.grow(step)
    assert sum(len(draft.results) for draft in drafts) >= 6


def test_the_graphs_fire_every_rule():
    waiting = set(RULES)
    for seed in range(3000):
        # Many rules match one formula each, which a graph of all steps seldom holds.
        steps = [STEPS, [plain_formula], STEPS, [branch, linear_algebra]][seed % 4]
        draft, outputs = random_graph(random.Random(seed), steps)
        waiting -= set(rewrite(outputs, shapes={x: draft.shape(x) for x in draft.inputs}).fired)
        if not waiting:
            break
    assert not waiting


def _chaotic(x):
    return pytensor.scan(lambda s: 3.9 * s * (1 - s), outputs_info=[x], n_steps=120, return_updates=False)


@pytest.mark.parametrize(
    ("build", "point", "kind"), [(lambda x: pt.arctan2(x, x), 0.0, "gradients"), (_chaotic, 0.3, "values")]
)
def test_the_reference_is_no_judge_of_a_jump_or_of_chaos(build, point, kind):
    tally, draft = Tally(), Draft(random.Random(0))
    check_graph(draft, [build(draft.holding(np.array(point), "input"))], tally)
    assert tally.unjudged[kind][0] > 0.5


def test_one_slope_that_is_nan_is_seldom_excused(monkeypatch):
    spoiled, compiled = [], judge.ValueGradFunction

    def spoil(value, gradient):
        spoiled.append(is_usable := np.isfinite(gradient).all() and gradient.any())
        if is_usable:
            gradient[np.argmax(abs(gradient))] = np.nan
        return value, gradient

    def faulty(*args, **options):
        function = compiled(*args, **options)
        return lambda q: spoil(*function(q))

    monkeypatch.setattr(judge, "ValueGradFunction", faulty)
    missed = []
    for seed in range(40):
        try:
            check_seeds([seed])
        except AssertionError:
            missed.append(False)
        else:
            missed += [True] * bool(spoiled[-1])
    assert len(missed) > 20 and np.mean(missed) <= 2 * judge.MOST_UNJUDGED["gradients"]
