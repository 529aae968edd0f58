"""Value and gradient against the native back end: the benchmark suite, its transport maps, and the fuzzer.

With PPL_LOGP_TEST_EVERYTHING=1 that is every model, and 500 random graphs.
"""

import random

import numpy as np
import pytest

from tests.devices.helpers import EVERYTHING, assert_agree, on_the_cpu  # isort: skip

import ppl_logp as ppl
from asv_bench.benchmarks import suite
from ppl_logp.compiler import ValueGradFunction
from ppl_logp.compiler.on_devices import DeviceFunction, new_lanes
from ppl_logp.hierarchy.maps import maps_of
from ppl_logp.inference.starts import find_starts
from ppl_logp.problem.scheme import scheme_of
from tests.fuzz import judge
from tests.fuzz.graphs import random_graph
from tests.fuzz.steps import STEPS

pytestmark = on_the_cpu

# Their covariances are all but singular, so the last bits of a point move the native results by over 1e-9.
ILL_CONDITIONED = ("gp_classifier", "centred_process", "long_latent")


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
        for spread in (0.3, 0.03, 0.003):  # Wide draws can give a stand-in under which the density overflows.
            draws = [np.append(rng.normal(0, spread, len(moved)), held) for _ in range(6)]
            function = source.transported.density(source.learn(np.array(draws)))
            if np.isfinite(function(q := rng.normal(0, 0.1, function.size), len(q), held)[0]):
                break
        cases.append((function, q))
    for native, q in cases:
        found, expected = lanes.function(native)(q, [held]), native(q, len(q), held)
        if name in ILL_CONDITIONED:
            moved = [np.append(*native(q * (1 + k * 2.0**-51), len(q), held)) for k in range(-4, 5)]
            errors, exact = abs(np.append(*found) - np.append(*expected)), abs(np.append(*expected))
            print(
                "largest error",
                errors.max() / exact.max(),
                "noise",
                np.ptp(moved, axis=0).max() / exact.max(),
            )
            assert (errors <= 1e-9 * exact + 10 * np.ptp(moved, axis=0)).all()
        else:
            assert_agree(found, expected)


@pytest.mark.filterwarnings("ignore")
def test_random_graphs(monkeypatch):
    """The fuzzer's judge holds each back end to 1e-9, and to more only where the graph is ill conditioned."""
    monkeypatch.setattr(
        judge,
        "ValueGradFunction",
        lambda *args, **options: DeviceFunction(ValueGradFunction(*args, **options)),
    )
    tally = judge.Tally()
    for seed in range(500 if EVERYTHING else 40):
        try:
            judge.check_graph(*random_graph(random.Random(seed), STEPS), tally)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
    tally.check()
