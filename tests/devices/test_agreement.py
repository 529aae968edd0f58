"""Value and gradient against the native back end: the benchmark suite, its transport maps, and the fuzzer.

With PPL_LOGP_TEST_EVERYTHING=1 that is every model, and 500 random graphs.
"""

import random

import numpy as np
import pytest

from tests.devices.helpers import EVERYTHING, assert_agree, on_any_device  # isort: skip

import ppl_logp as ppl
from asv_bench.benchmarks import suite
from ppl_logp.compiler import ValueGradFunction
from ppl_logp.compiler.on_devices import DeviceFunction, new_lanes
from ppl_logp.compiler.xla import sweeps
from ppl_logp.hierarchy.maps import maps_of
from ppl_logp.inference.starts import find_starts
from ppl_logp.problem.scheme import scheme_of
from tests.devices.exact import covariance, exact
from tests.fuzz import judge
from tests.fuzz.graphs import random_graph
from tests.fuzz.steps import STEPS

pytestmark = on_any_device

# In its own coordinates float64 cannot give its gradient to 1e-9, so that has a test of its own below.
SINGULAR = "centred_process"


@pytest.mark.parametrize(
    "name", [*suite.POSTERIORS, *suite.FAMILIES] if EVERYTHING else suite.TEN + suite.DISCRETE
)
def test_the_suite(name):
    problem = suite.build(ppl, name).to_problem()
    scheme, lanes = scheme_of(problem.density), new_lanes(2)
    [start] = find_starts(problem, [0])
    (moved, held), rng = scheme.divided(start), np.random.default_rng(0)
    cases = [(scheme.function.bound(), moved)]
    for source in maps_of(scheme.moving) if EVERYTHING or name in ("radon", "item_response") else ():
        # Wide draws can give a stand-in under which the density overflows, or its gradient is all rounding.
        for spread in (0.3, 0.03, 0.003):
            draws = [np.append(rng.normal(0, spread, len(moved)), held) for _ in range(6)]
            function = source.transported.density(source.learn(np.array(draws)))
            q = rng.normal(0, 0.1, function.size)
            here, beside = (np.append(*function(x, len(q), held)) for x in (q, q + 1e-12))
            if np.isfinite(here).all() and np.allclose(here, beside, rtol=1e-6):
                break
        cases.append((function, q))
    for native, q in cases:
        if name != SINGULAR or native is not cases[0][0]:
            assert_agree(lanes.function(native)(q, [held]), native(q, len(q), held))


def at_a_start(name):
    """The response, a point, and each back end's result there."""
    problem = (model := suite.build(ppl, name)).to_problem()
    [y], [q] = [x.values for x in problem.data if x.group == "observed_data"], find_starts(problem, [0])
    return y, q, [model.value_and_grad(backend=x)(q) for x in ("llvm", "jax")]


@pytest.mark.parametrize("name", ["gp_classifier", "long_latent"] if EVERYTHING else ["gp_classifier"])
def test_a_filter_that_is_all_but_singular_keeps_its_digits(name):
    y, q, found = at_a_start(name)
    expected = exact(name, y, q)
    for each in found:
        assert_agree(each, expected)


def test_a_dense_covariance_that_is_all_but_singular():
    """Storing it in float64 already fails the others' test. A factor's n roundings add as a random walk."""
    y, q, found = at_a_start(SINGULAR)
    value, gradient = expected = exact(SINGULAR, y, q)
    with pytest.raises(AssertionError):
        assert_agree(stored := exact(SINGULAR, y, q, rounded=True), expected)
    condition = np.linalg.cond(covariance(*np.exp(q[:2] * [2, 1])).astype(float))
    for title, each in zip(("stored", "llvm", "jax"), (stored, *found), strict=True):
        errors = abs(each[0] / value - 1), abs(each[1] - gradient).max() / abs(gradient).max()
        print(title, "is off in value and gradient by", *errors)
        assert max(errors) < np.sqrt(len(y)) * np.finfo(float).eps * condition


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("in_blocks", [False, True])
def test_random_graphs(in_blocks, monkeypatch, request):
    """The fuzzer's judge holds each back end to 1e-9, and to more only where the graph is ill conditioned."""
    monkeypatch.setattr(
        judge,
        "ValueGradFunction",
        lambda *args, **options: DeviceFunction(ValueGradFunction(*args, **options)),
    )
    if in_blocks:
        request.getfixturevalue("one_cpu")
        monkeypatch.setattr(sweeps, "_FEWEST_ROWS", 2)
        monkeypatch.setattr(sweeps, "_FEWEST_BLOCKS", 1)
        monkeypatch.setattr(sweeps.Sweep, "block_rows", lambda self, width: max(self.length // 9, 2))
    tally = judge.Tally()
    for seed in range(in_blocks, 500 if EVERYTHING else 40, 2):
        try:
            judge.check_graph(*random_graph(random.Random(seed), STEPS), tally)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
    tally.check()
