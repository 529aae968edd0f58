"""A replayed stage gives what the stage itself would. With the verifiers on, each replay is compared too."""

import gc
import operator
import tracemalloc
import weakref

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import ppl_logp as ppl
from ppl_logp import compiler
from ppl_logp.compiler import pipeline, reuse
from ppl_logp.compiler.errors import CompileError
from ppl_logp.compiler.tensor.trace import Trace, UntraceableError, step


def recorded(stage, *lengths):
    trace = Trace(lengths, [True] * len(lengths))
    with trace.recording():
        return trace.finish(stage(*trace.inputs))


def _changed_in_place(n):
    np.add(values := step(np.ones, n), 1, out=values)


@pytest.mark.parametrize(
    ("stage", "holds_at"),
    [
        (lambda n: [n * 3 + 1], [17, 21, 40, 41, 100]),
        (lambda n: [n if n < 64 else -n], [17, 21, 40, 41]),
        (lambda n: [n % 2], [40, 100]),
        (lambda n: [n - 20], [40, 41, 100]),
        (lambda n: [step(np.arange, n)[::2].sum().item()], [17, 21, 40, 41, 100]),
        (lambda n: [len({n + 1, 2 * n - 20})], [40, 41, 100]),
        (lambda n: [len({n + 1, 2 * n - 39})], [40]),
        (lambda n: [len(range(n))], [40]),
        (lambda n: [f"{n}"], [40]),
        (lambda n: [np.zeros(n).size], [40]),
        (lambda n: [float(np.asarray(step(np.ones, n)).sum())], [40]),
        (lambda n: [step(lambda k: np.ones(k) if k < 50 else None, n) is None], [17, 21, 40, 41]),
        (lambda n: [n / 2 in {10.5, 50.0}], [40]),
        (lambda n: [isinstance(n, int) and n > 50], [17, 21, 40, 41]),
    ],
)
def test_a_replay_is_right_or_refuses(stage, holds_at):
    replay = recorded(stage, 40)
    found = {n: replay([n]) for n in (17, 21, 40, 41, 100)}
    assert all(result in (None, stage(n)) for n, result in found.items())
    assert [n for n, result in found.items() if result is not None] == holds_at


@pytest.mark.parametrize(
    "stage",
    [
        _changed_in_place,
        lambda n: step(np.ones, n).fill(2),
        lambda n: step(lambda: n + 1),
        lambda n: step(np.ones, -n),
        lambda n: operator.setitem(step(np.ones, n), 0, 2),
    ],
)
def test_what_a_trace_cannot_hold_ends_it(stage):
    with pytest.raises(UntraceableError):
        recorded(stage, 40)


def counts(x, group, y):
    with ppl.Model() as model:
        x, group = ppl.Data("x", x), ppl.Data("group", group)
        mean = ppl.Normal("slope") * x + (ppl.HalfNormal("scale") * ppl.Normal("z", shape=5))[group]
        ppl.Poisson("response", ppl.math.exp(mean), observed=ppl.Data("y", y), shape=x.shape)
    return model


def density_of_counts(q, x, group, y):
    prior = stats.norm.logpdf(q[[0, *range(2, 7)]]).sum() + stats.halfnorm.logpdf(np.exp(q[1])) + q[1]
    return prior + stats.poisson.logpmf(y, np.exp(q[0] * x + np.exp(q[1]) * q[2:][group])).sum()


def dataset(rng, n):
    return {"x": rng.normal(size=n), "group": rng.integers(5, size=n), "y": rng.poisson(2, n)}


_CHANGES = {
    "sorted groups": lambda d: {"group": np.sort(d["group"])},
    "one group": lambda d: {"group": 0 * d["group"] + 3},
    "groups from the end": lambda d: {"group": d["group"] - 5},
    "a constant column": lambda d: {"x": 0 * d["x"] + 0.3},
    "zeros": lambda d: {"x": 0 * d["x"]},
    "no counts": lambda d: {"y": 0 * d["y"]},
    "no zero count": lambda d: {"y": 1 + d["y"]},
    "duplicates": lambda d: {"x": np.sign(d["x"])},
    "equal columns": lambda d: {"x": d["y"] * 1.0},
    **{f"{n} rows": lambda d, n=n: {k: np.resize(x, n) for k, x in d.items()} for n in (0, 1, 5, 16, 17, 64)},
}


def test_data_of_another_structure_get_their_own_program():
    rng, q = np.random.default_rng(0), np.linspace(-0.4, 0.5, 7)
    model = counts(**dataset(rng, 90))
    usual = [dataset(rng, n) for n in (100, 110, 120, 105)]
    for name, change in [*(("usual", lambda _, x=x: x) for x in usual), *_CHANGES.items()]:
        data = dataset(rng, 101)
        ppl.set_data(data := data | change(data), model=model)
        value, gradient = model.value_and_grad()(q)
        np.testing.assert_allclose(value, density_of_counts(q, **data), rtol=1e-12, err_msg=name)
        expected = model.value_and_grad(backend="pytensor")(q)[1]
        np.testing.assert_allclose(gradient, expected, rtol=1e-11, atol=1e-11, err_msg=name)


def test_similar_data_sets_are_neither_lowered_nor_scheduled_again(monkeypatch):
    monkeypatch.setenv("PPL_LOGP_VERIFY", "0")
    rng, calls = np.random.default_rng(1), []
    model, datasets = counts(**dataset(rng, 90)), [dataset(rng, n) for n in range(101, 122, 3)]
    options = {
        "draws": 20,
        "chains": 1,
        "cores": 1,
        "progressbar": False,
        "compute_convergence_checks": False,
    }
    ppl.sample_many(model, datasets[:4], random_seed=1, **options)
    for name in ("_rewrite_and_lower", "build_block", "find_roles"):
        stage = getattr(pipeline, name)
        monkeypatch.setattr(pipeline, name, lambda *args, stage=stage: calls.append(stage) or stage(*args))
    fits = ppl.sample_many(model, datasets[4:], random_seed=[1, 2, 3], **options)
    assert not calls
    for seed, (data, fit) in enumerate(zip(datasets[4:], fits, strict=True), 1):
        reuse.history_of.cache_clear()
        fresh = ppl.sample(model=counts(**data), random_seed=seed, **options)
        assert fit.posterior["z"].equals(fresh.posterior["z"])
    assert calls


def gradient_of(build, data):
    x = pt.tensor("x", shape=(3,))
    return compiler.ValueGradFunction(
        build(x, pytensor.shared(data, name="data", borrow=True)).sum(), [x], [(3,)]
    )


@pytest.mark.parametrize("odd", [0.0, -0.0, 1.0, 0.25, np.inf, -np.inf, np.nan])
def test_a_number_that_rules_single_out_is_not_taken_for_any_other(odd):
    q = np.array([0.3, -1.2, 2.0])
    for number in (1.3, 2.7, -0.9, 3.1, odd, 1.7):
        value, gradient = gradient_of(lambda x, c: pt.sigmoid(c * x) + 0.25 * x, np.array(number))(q)
        np.testing.assert_allclose(value, (special.expit(number * q) + 0.25 * q).sum(), rtol=1e-14)
        if np.isfinite(value):
            slope = special.expit(number * q) * special.expit(-number * q)
            np.testing.assert_allclose(gradient, 0.25 + np.where(slope, number, 0) * slope, rtol=1e-13)


def test_errors_are_the_same_after_replays():
    for n in range(20, 25):
        gradient_of(lambda x, index: pt.exp(x[index]), np.arange(n) % 3)
    with pytest.raises(IndexError, match=r"index 3 is out of range.*'data'"):
        gradient_of(lambda x, index: pt.exp(x[index]), np.arange(25) % 4)
    for n in range(20, 25):
        with pytest.raises(CompileError, match=r"no derivative.*'x'"):
            gradient_of(lambda x, data: pt.iv(x[0], data), np.linspace(1, 2, n))


def test_a_replay_keeps_no_data_that_varied():
    kept = []
    for n in range(30, 35):
        function = gradient_of(lambda x, data: pt.exp(x[0] * data), data := np.linspace(1, 2, n))
        kept += [weakref.ref(x) for x in (data, *function.bound().executable.table.arrays.values())]
    del function, data
    gc.collect()
    assert all(x() is None for x in kept)


def test_an_array_that_the_user_changes_afterwards_does_not_reach_a_later_graph():
    q, y = np.array([0.3, -1.2, 2.0]), np.cos(np.arange(200))
    for _ in range(5):
        column = np.linspace(1, 2, 200)
        value, _ = gradient_of(lambda x, y, column=column: -((y - x[0] * column - x[1]) ** 2), y)(q)
        np.testing.assert_allclose(value, -((y - q[0] * column - q[1]) ** 2).sum(), rtol=1e-12)
        column -= column.mean()


@pytest.mark.parametrize(
    ("shape", "column"),
    [((100, 10_000), lambda a: a[:, 0]), ((900,), lambda a: pt.sort(a[:, None] * a)[:, 0])],
)
def test_a_replay_keeps_no_large_array(shape, column):
    tracemalloc.start()
    try:
        for _ in range(4):
            gradient_of(lambda x, a: pt.exp(x[0] * column(a)), np.random.default_rng(0).normal(size=shape))
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 4e6
    finally:
        tracemalloc.stop()
