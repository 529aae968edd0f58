"""Long sums in blocks of rows, on several threads, against the native back end."""

import re

import numpy as np
import pytensor.tensor as pt
import pytest

from tests.devices.helpers import assert_agree, logistic, logistic_data, on_any_device  # isort: skip

import ppl_logp as ppl
from ppl_logp.compiler.xla import program, sweeps
from ppl_logp.compiler.xla.data import local_devices

pytestmark = [on_any_device, pytest.mark.usefixtures("one_cpu")]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(sweeps, "_FEWEST_BLOCKS", 1)
    monkeypatch.setattr(sweeps.Sweep, "block_rows", lambda self, width: 64)
    monkeypatch.setattr(program, "default_cores", lambda: 3)


def in_blocks(model, width=2):
    """The program, once it has agreed in every lane, and the rows of each of its passes."""
    native = model.value_and_grad()
    made = program.Program(native.bound().executable.source, local_devices(), width)
    points = dict(enumerate(np.random.default_rng(0).uniform(-0.3, 0.3, (width, native.ndim))))
    results, failures = made(points, {})
    for lane, q in points.items():
        assert_agree((results[lane, 0], results[lane, 1:]), native(q))
    assert not failures
    return made, re.findall(r"one pass over ([\d,]+) rows", "\n".join(made.describe()))


@pytest.mark.parametrize(("rows", "width", "order"), [(1280, 1, "C"), (1281, 3, "F"), (1343, 1, "F")])
def test_every_row_counts_once(rows, width, order, small_blocks):
    x, group, y = logistic_data(rows)
    made, passes = in_blocks(logistic(np.asarray(x, order=order), group, y), width)
    assert passes == [f"{rows:,}"] and max(step.shares for step in made.steps) == 3


def test_a_wide_matrix_is_read_once_and_no_row_is_stored():
    x, group, y = logistic_data(30_000)
    made, passes = in_blocks(logistic(x, group, y), 4)
    assert passes == ["30,000"] and made.data_bytes < 1.1 * x.nbytes
    assert max(node.size for step in made.steps for node in step.gives) < 100


def test_rows_with_several_columns(small_blocks):
    x, group, y = logistic_data(1100, columns=20)
    with ppl.Model() as model:
        scores = x @ ppl.Normal("slopes", shape=(20, 3)) + ppl.Normal("effects", shape=(7, 3))[group]
        ppl.Categorical("kind", logit_p=scores, observed=group % 3)
        means = pt.stack([x[:, 0] * ppl.Normal("a"), pt.exp(x[:, 1] * ppl.Normal("b"))], axis=1)
        ppl.NormalMixture("size", w=[0.3, 0.7], mu=means, sigma=1.0, observed=x[:, 2] + y)
    assert in_blocks(model)[1]


def test_rows_that_need_a_sum_or_each_other(small_blocks):
    x, _, y = logistic_data(1100, columns=20)
    with ppl.Model() as model:
        size = pt.tanh(x @ ppl.Normal("slope", shape=20))
        centre = pt.sin(x[:, 0] * ppl.Normal("turn")).mean()
        ppl.Poisson("y", pt.exp(pt.cos(x[:, 1] - centre) + size - size.max()), observed=y)
        ppl.StudentT("change", 4, size[1:] - size[:-1] + size[::-1][1:], observed=x[1:, 3])
        ppl.Potential("drift", pt.cos(pt.cumsum(size) / 50 + ppl.Normal("own", shape=1100)).sum())
    assert in_blocks(model)[1].count("1,100") > 1


def test_a_row_that_fails_in_one_lane(small_blocks):
    x, _, _ = logistic_data(1100, columns=2)
    with ppl.Model() as model:
        reach = ppl.Normal("reach")
        ppl.Potential("p", pt.constant([1.0, 2.0, 4.0])[abs(x[:, 0] * reach).astype("int64")].sum())
        ppl.Uniform("y", -9, 5 + reach * x[:, 0], observed=np.where(np.arange(1100) == 700, 5.0, 0.0))
    native, sign = model.value_and_grad(), np.sign(x[700, 0])
    made = program.Program(native.bound().executable.source, local_devices(), 3)
    results, failures = made({k: sign * np.array([q]) for k, q in enumerate([0.5, -0.5, 9.0])}, {})
    assert_agree((results[0, 0], results[0, 1:]), native([0.5 * sign]))
    assert results[1, 0] == -np.inf and list(failures) == [2] and isinstance(failures[2], IndexError)
    assert max(step.shares for step in made.steps) == 3
