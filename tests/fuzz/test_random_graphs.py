"""Random graphs, compiled for each target and with each rule on and off, against unoptimized PyTensor.

By default a small share runs, the same each time. `PPL_LOGP_FUZZ_GRAPHS=20000` runs that many new graphs.
"""

import os
import random
import tempfile

import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st
from pytensor.printing import debugprint

from ppl_logp.compiler.assembler.cpu import available_cpus
from ppl_logp.compiler.rewrites import RULES, rewrite
from tests.fuzz.graphs import Draft, random_graph
from tests.fuzz.judge import check_graph
from tests.fuzz.steps import STEPS

LONG_RUN = int(os.environ.get("PPL_LOGP_FUZZ_GRAPHS", "0"))
CPUS = list(available_cpus())

# Setting positions that are given at run time goes through the fallback, which warns.
pytestmark = pytest.mark.filterwarnings("ignore")


def check_on(cpu, draft, outputs):
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as cache:
        patch.setenv("PPL_LOGP_CACHE_DIR", cache)
        patch.setenv("PPL_LOGP_CPU", cpu)
        check_graph(draft, outputs)


# Hypothesis mixes constants from whichever modules are loaded into its draws, so it cannot repeat a run.
@pytest.mark.parametrize("seed", range(160))
def test_a_seeded_graph_agrees_with_the_reference(seed):
    check_on(CPUS[seed % len(CPUS)], *random_graph(random.Random(seed), STEPS))


@pytest.mark.skipif(not LONG_RUN, reason="`make fuzz` runs the search")
@pytest.mark.parametrize("cpu", CPUS)
@settings(
    max_examples=max(LONG_RUN // len(CPUS), 1),
    database=None,
    deadline=None,
    print_blob=True,
    suppress_health_check=list(HealthCheck),
)
@given(choices=st.randoms(use_true_random=False, note_method_calls=False))
def test_new_graphs_agree_with_the_reference(cpu, choices):
    draft, outputs = random_graph(choices, STEPS)
    note(debugprint(outputs, print_type=True, file="str"))
    check_on(cpu, draft, outputs)


@pytest.mark.parametrize("step", dict.fromkeys(STEPS))
def test_every_step_mostly_succeeds(step):
    drafts = [Draft(random.Random(seed)) for seed in range(12)]
    for draft in drafts:
        draft.grow(step)
    assert sum(len(draft.results) for draft in drafts) >= 6


def test_the_graphs_fire_every_rule():
    waiting = set(RULES)
    for seed in range(3000):
        draft, outputs = random_graph(random.Random(seed), STEPS)
        waiting -= set(rewrite(outputs, shapes={x: draft.shape(x) for x in draft.inputs}).fired)
        if not waiting:
            break
    assert not waiting
