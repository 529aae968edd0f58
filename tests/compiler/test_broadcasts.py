"""A reduction over a large broadcast needs no memory for the broadcast."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import ppl_logp as ppl
from ppl_logp.compiler import ValueGradFunction, batched_function, evaluate_data, function
from ppl_logp.compiler.tensor import broadcasts
from tests.compiler.compare import normal, symbols
from tests.memory import traced_memory

N, M = 96, 80
D, E = normal(N, seed=2), normal(M, seed=3)
GROUP = np.random.default_rng(0).integers(M, size=N)


def d():
    return pt.as_tensor(D)[:, None] - E


def bump(x):
    return pt.exp(-(x**2))


def offsets(x, y, dimensions=3):
    return pt.sin(x[:, None] * np.arange(1, dimensions + 1))[:, None] - y[:, None] * np.ones(dimensions)


def softly_nearest(z):
    return (pt.special.softmax(z, axis=1) * z).sum(axis=0)


CASES = {
    "sum": lambda x, y: bump(x[:, None] - x).sum(),
    "mean of rows": lambda x, y: bump(x[:, None] - y).mean(axis=1),
    "columns": lambda x, y: bump(x[:, None] - y).sum(axis=0) ** 2,
    "max": lambda x, y: pt.sin(x[:, None] * y).max(axis=1),
    "min": lambda x, y: abs(x[:, None] - y).min(),
    "prod": lambda x, y: (1 + bump(x[:, None] - y) / M).prod(axis=1),
    "any and all": lambda x, y: x * (x[:, None] > y + 2).any(axis=1) + (x[:, None] < y + 9).all(),
    "variance": lambda x, y: pt.tanh(x[:, None] + y).var(axis=0),
    "logsumexp": lambda x, y: pt.logsumexp(x[:, None] * y, axis=1),
    "log of a sum": lambda x, y: pt.log(pt.exp(x[:, None] - y).sum(axis=1)).sum(),
    "log of the total": lambda x, y: pt.log(bump(x[:, None] - y).sum()),
    "sum of logs": lambda x, y: pt.log1p((x[:, None] - y) ** 2).sum(),
    "softmax": lambda x, y: softly_nearest(x[:, None] * y),
    "outer": lambda x, y: pt.cos(pt.outer(x, y)).sum(),
    "times a vector": lambda x, y: bump(x[:, None] - y) @ y,
    "quadratic form": lambda x, y: x @ bump(x[:, None] - y) @ y,
    "transposed": lambda x, y: (pt.sin(x[:, None] - 2 * x) * pt.exp(x[:, None] * x).T).sum(),
    "sliced": lambda x, y: (pt.diff(bump(x[:, None] - y), axis=1) ** 2).sum(),
    "diagonal": lambda x, y: (k := pt.cos(x[:, None] * x)).sum() - pt.diagonal(k).sum(),
    "flattened": lambda x, y: bump((x[:, None] - y).ravel()).sum(),
    "gathered operand": lambda x, y: bump(y[GROUP][:, None] - x).sum(),
    "gathered rows": lambda x, y: bump(x[:, None] - y)[GROUP].sum(axis=1),
    "gathered by pairs": lambda x, y: (x[:, None] * y[(GROUP[:, None] + pt.arange(M)) % M]).sum(),
    "three axes": lambda x, y: pt.sin(x[:40, None, None] * y[:40, None] + x[:36]).sum(axis=(0, 2)),
    "distances": lambda x, y: pt.exp(-pt.sqrt((offsets(x, y) ** 2).sum(axis=-1))).sum(),
    "forces": lambda x, y: (bump(offsets(x, y)).prod(axis=-1)[..., None] * offsets(x, y)).sum(axis=1),
    "stacked": lambda x, y: pt.logsumexp(pt.stack([x[:, None] * y, x[:, None] - y, d()], -1), -1).sum(),
    "one is data": lambda x, y: pt.logsumexp(-((D[:, None] - y) ** 2), axis=1),
    "scaled data": lambda x, y: bump(d() / y[0]).sum(),
    "weighted data": lambda x, y: (bump(d()) * y).sum(axis=1) ** 2,
    "data times a vector": lambda x, y: bump(d()) @ y,
    "data alone": lambda x, y: x * bump(d()).sum(axis=1) + pt.logsumexp(d()) + bump(d()) @ E,
    "outer of data": lambda x, y: (
        pt.cos((table := pt.outer(*map(pt.as_tensor, (D, E)))) * y[0]).sum() + table.max()
    ),
    "data between": lambda x, y: x * (bump(d()) / bump(d()).sum(axis=0)).ravel().max(),
    "lower triangle": lambda x, y: pt.tril(bump(x[:, None] - x), -1).sum(),
    "off the diagonal": lambda x, y: (bump(x[:, None] - x) * (1 - pt.eye(N))).sum(),
    "density": lambda x, y: ppl.logp(ppl.StudentT.dist(4, mu=x[:, None], sigma=pt.exp(y)), D[:, None]).sum(),
    "mixture": lambda x, y: ppl.logp(ppl.NormalMixture.dist(pt.special.softmax(y), y, pt.exp(y)), x),
}


@pytest.fixture
def small_is_large(monkeypatch):
    monkeypatch.setattr(broadcasts, "_LARGE", N * M // 2)
    monkeypatch.setattr(broadcasts, "_GROWTH_OF_DATA", 16)
    monkeypatch.setattr(broadcasts, "_SIZE_TIMES_GROWTH", 0)


def assert_holds_no_table(executable):
    assert max(executable.table.lengths.values()) < N * M // 2


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient_store_nothing_for_each_pair(name, small_is_large):
    arrays = [normal(N), normal(M)]
    inputs, shapes, q = symbols(arrays), [(N,), (M,)], np.concatenate(arrays)
    cost = pt.sin(CASES[name](*inputs) / M).sum()
    compiled = ValueGradFunction(cost, inputs, shapes)
    for got, want in zip(
        compiled(q), ValueGradFunction(cost, inputs, shapes, backend="pytensor")(q), strict=True
    ):
        np.testing.assert_allclose(got, want, 1e-9, 1e-10)
    assert_holds_no_table(compiled._executable)


@pytest.mark.parametrize("name", ["softmax", "distances", "scaled data", "data alone"])
def test_functions_and_batches_store_nothing_for_each_pair(name, small_is_large):
    arrays = [normal(2, N), normal(2, M)]
    inputs = symbols([x[0] for x in arrays])
    output = CASES[name](*inputs)
    reference = function(inputs, output, backend="pytensor")
    expected = [reference(*row) for row in zip(*arrays, strict=True)]
    single, batched = function(inputs, output), batched_function(inputs, [output])
    np.testing.assert_allclose(single(*(x[0] for x in arrays)), expected[0], 1e-10)
    np.testing.assert_allclose(batched(*arrays)[0], expected, 1e-10)
    for compiled in (single, batched):
        assert_holds_no_table(compiled._latest.native.executable)


def test_a_table_of_data_that_is_factorised_is_still_done_once(small_is_large):
    x = pt.dvector("x")
    factor = pt.linalg.cholesky(bump(pt.as_tensor(D)[:, None] - D) + pt.eye(N))
    compiled = function([x], factor @ x)
    expected = np.linalg.cholesky(np.exp(-((D[:, None] - D) ** 2)) + np.eye(N)) @ D
    np.testing.assert_allclose(compiled(D), expected, 1e-9)
    assert "exp" not in compiled.explain().partition("cycles a call:")[2]
    assert "  call:" not in compiled.explain()


@pytest.mark.filterwarnings("ignore:These draws take no account")
def test_a_model_is_declared_compiled_and_recorded_without_memory_for_pairs():
    n = 1200
    data, point = normal(n, seed=5), normal(n)
    with ppl.Model():  # Imports are not to be counted.
        ppl.Normal("x")
        ppl.sample_prior_predictive(1)
    with traced_memory() as memory:
        with ppl.Model() as model:
            x, t = ppl.Normal("x", shape=n), ppl.Data("t", data)
            ppl.Potential("repulsion", -bump(x[:, None] - x).sum())
            ppl.Potential("pairs", ppl.logp(ppl.Normal.dist(x[:, None], 2), t) / n)
            crowding = ppl.Deterministic("crowding", bump((t[:, None] - t) * x[0]).sum(axis=1))
            ppl.Potential("relative", crowding / pt.logsumexp(t[:, None] * t, axis=1))
            ppl.Deterministic("neighbours", bump(t[:, None] - t).sum(axis=0))
            ppl.Normal("z", 0, bump(t[:, None] * t).sum(axis=1), observed=data)
            ppl.Normal("y", bump(x[:, None] - t).mean(axis=1), observed=data)
        logp, _ = model.value_and_grad()(point)
        model.initial_point()
        recorded = ppl.sample_prior_predictive(
            1, model=model, var_names=["x", "crowding", "neighbours"]
        ).prior
    assert memory.peak < 8 * n * n / 2

    def crowding(x):
        return np.exp(-(((data[:, None] - data) * x[0]) ** 2)).sum(axis=1)

    np.testing.assert_allclose(recorded["crowding"][0, 0], crowding(recorded["x"].values[0, 0]), 1e-12)
    expected = stats.norm.logpdf(point).sum() - np.exp(-((point[:, None] - point) ** 2)).sum()
    expected += stats.norm.logpdf(data, point[:, None], 2).sum() / n
    expected += (crowding(point) / special.logsumexp(data[:, None] * data, axis=1)).sum()
    expected += stats.norm.logpdf(data, np.exp(-((point[:, None] - data) ** 2)).mean(axis=1)).sum()
    expected += stats.norm.logpdf(data, 0, np.exp(-((data[:, None] * data) ** 2)).sum(axis=1)).sum()
    np.testing.assert_allclose(logp, expected, 1e-12)


def test_data_alone_is_reduced_a_block_at_a_time():
    data = normal(1500)
    pairs = pt.as_tensor(data)[:, None] - data
    with traced_memory() as memory:
        nearby, is_finite = evaluate_data([bump(pairs).sum(axis=0), pt.isfinite(1 / pairs).all()])
    np.testing.assert_allclose(nearby, np.exp(-((data[:, None] - data) ** 2)).sum(axis=0), 1e-12)
    assert not is_finite and memory.peak < 8 * data.size**2 / 2


def test_a_recomputed_value_equals_the_extreme_that_was_found_among_them(small_is_large):
    x, y = symbols([D, E])
    product = x[:, None] * y
    cost = (product + y).max(axis=1).sum() + pt.sin(product).sum() / (product + y).min()
    q, arguments = np.concatenate([D, E]), (cost, [x, y], [(N,), (M,)])
    expected = ValueGradFunction(*arguments, backend="pytensor")(q)[1]
    np.testing.assert_allclose(ValueGradFunction(*arguments)(q)[1], expected, 1e-9)

    table = pt.gammaln(1 + bump(d()))
    nearest = function([y], (pt.eq(table, table.min(axis=1, keepdims=True)) * y).sum(axis=1))
    np.testing.assert_array_equal(
        nearest(E), E[special.gammaln(1 + np.exp(-((D[:, None] - E) ** 2))).argmin(1)]
    )
