"""Settings, data, shards, memory and calls to Python, as `value_and_grad(backend="jax")` has them."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.scan.utils import until

from tests.devices.helpers import jax, on_any_device  # isort: skip

import ppl_logp as ppl
from ppl_logp.compiler.xla import program
from ppl_logp.compiler.xla.data import local_devices
from ppl_logp.hierarchy.maps import maps_of
from tests.devices.helpers import Root, assert_agree, assert_like_native, logistic, logistic_data

pytestmark = [on_any_device, pytest.mark.filterwarnings("ignore::ppl_logp.FallbackWarning")]


def program_of(model, width=1):
    return program.program_for(model.value_and_grad().bound().executable, local_devices(), width)


def text_of(made):
    return "".join(x.as_text() for x in made.compiled)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="JAX has a GPU")
def test_it_says_that_there_is_no_gpu():
    with ppl.Model() as model:
        ppl.Normal("x")
    with pytest.warns(UserWarning, match="JAX finds no GPU"):
        assert "1 × cpu, as JAX finds no GPU" in ppl.explain(model, backend="jax")


def test_the_users_settings_neither_change_nor_matter():
    before = dict(jax.config.values)
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.transfer_guard("disallow"),
    ):
        assert_like_native(logistic(*logistic_data(50)))
    assert jax.config.values == before and jax.numpy.ones(1).dtype == np.float32


def test_data_are_arguments_and_a_matrix_is_there_once(one_cpu):
    x, group, y = logistic_data(2000)
    first, second = program_of(logistic(x, group, y), 4), program_of(logistic(3 * x, group, y, spread=1.7), 4)
    assert x.nbytes < first.data_bytes < 1.1 * x.nbytes
    assert len(re.findall(r" dot\(", text_of(first))) == 2  # One product each way, for all four chains.
    assert "1.7" not in (text := text_of(second)) and "0.588" not in text and len(text) < 100_000


def test_new_data_are_noticed():
    x, group, y = logistic_data(50)
    old = assert_like_native(model := logistic(x, group, y))
    assert old is model.value_and_grad(backend="jax") and old.is_current()
    ppl.set_data({"x": 2 * x}, model=model)
    assert not old.is_current() and assert_like_native(model) is not old


@pytest.mark.parametrize("rows", [3000, 3001])
def test_rows_are_shared_among_devices(rows, all_devices):
    x, group, y = logistic_data(rows)
    with logistic(x, group, y) as model:  # A row of zeros would give this one -inf, and move the largest.
        size = pt.exp(x[:, 1] * model["scale"]) * abs(x[:, 2])
        ppl.Potential("more", pt.log(size).sum() + (-size).max() + pt.cumsum(size)[::7].mean())
    assert f"{rows:,} rows are shared among the devices" in assert_like_native(model).explain()
    matrix = max(program_of(model).data, key=np.size)
    assert [shard.data.shape for shard in matrix.addressable_shards] == [(-(-rows // 3), 40)] * 3


def test_no_device_gathers_the_rows(all_devices):
    made = program_of(logistic(*logistic_data(6001)), 4)
    assert "all-reduce" in (text := text_of(made)) and "all-gather" not in text
    assert made.data_bytes < 6001 * 40 * 8 / 2.7


def test_a_maps_circuits_do_not_stop_the_device():
    source = maps_of(logistic(*logistic_data(500, columns=2)).to_problem().density)[0]
    native = source.transported.density(source.learn(np.random.default_rng(0).normal(0, 0.3, (6, 10))))
    text = "\n".join(program.program_for(native.executable, local_devices(), 2).describe())
    assert text.count("outside the device's call") == 2 and "waits for the host" not in text


def test_too_little_memory_gives_the_size(monkeypatch):
    model = logistic(*logistic_data(5000))
    monkeypatch.setattr(program, "free_bytes", lambda devices: 10**6)
    with pytest.raises(
        MemoryError, match=r"needs \d\.\d MB on each device.*1\.0 MB is free.*1\.7 MB for its data"
    ):
        model.value_and_grad(backend="jax")
    monkeypatch.undo()
    assert_like_native(model)


def test_an_index_out_of_range_raises_as_in_native_code():
    with ppl.Model() as model:
        ppl.Potential("p", pt.constant([1.0, 2.0])[ppl.Normal("x").astype("int64")])
    function = model.value_and_grad(backend="jax")
    with pytest.raises(IndexError):
        function([5.0])
    assert_agree(function([1.5]), model.value_and_grad()([1.5]))


@pytest.mark.parametrize("several", [False, True])
def test_a_python_op_is_called_back(several):
    with jax.default_device("cpu" if several else jax.devices()[0]), ppl.Model() as model:
        mean = Root()(ppl.Normal("x", shape=2)) @ np.random.default_rng(0).normal(size=(2, 2000))
        ppl.Poisson("y", pt.exp(mean), observed=np.arange(2000) % 3)
        function = assert_like_native(model)
    assert re.search(
        r"about 450,000 cycles for each chain: fallback to Python: Root \(.*test_programs", function.explain()
    )
    with pytest.raises(ArithmeticError, match="no root"):
        function([0.0, -2.0])
    with ThreadPoolExecutor(3) as pool:
        points = np.linspace([0, 0], [1, 2], 6)
        for q, found in zip(points, pool.map(function, points), strict=True):
            assert_agree(found, model.value_and_grad()(q))


def test_in_a_batch_an_op_sees_no_idle_lane_and_no_skipped_step():
    root = Root()
    with ppl.Model() as model:

        def step(x):
            return root(x) - 2.5, until(root(x)[0] < 1.5)

        ppl.Potential(
            "p", pytensor.scan(step, None, ppl.Normal("x", shape=1), n_steps=5, return_updates=False)[-1]
        )
    made, points = program_of(model, 4), {0: np.array([0.5]), 1: np.array([-3.0]), 3: np.array([8.0])}
    results, failures = made(points, {})
    assert list(failures) == [1] and isinstance(failures[1], ArithmeticError)
    for lane in (0, 3):
        assert_agree((results[lane, 0], results[lane, 1:]), model.value_and_grad()(points[lane]))
    root.seen.clear()
    made({2: points[0]}, {})
    in_batch = len(root.seen)
    root.seen.clear()
    program_of(model, 1)({0: points[0]}, {})
    assert in_batch == len(root.seen) > 0
