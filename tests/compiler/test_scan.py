"""Scans of a fixed length, against unoptimized PyTensor."""

import numpy as np
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler import ValueGradFunction, function
from ppl_logp.compiler.tensor import scan as scans
from tests.compiler.compare import assert_compiles, normal, scan


def recursion(x, a):
    return scan(lambda x, h, a: x**2 + a * h, sequences=[x], outputs_info=[a * 2], non_sequences=[a])


def two_taps(x, a):
    start = {"initial": pt.stack([a, a**2]), "taps": [-2, -1]}
    return scan(lambda x, far, near: pt.tanh(a * far - near + x), sequences=[x], outputs_info=[start])


def several_outputs(x, a):
    def step(x, u, v):
        return pt.sin(v + x), u * a, u * v

    return pt.stack(scan(step, sequences=[x], outputs_info=[a, a + 1, None]))


def backwards(x, a):
    return scan(lambda x, h: pt.cos(h) * x, sequences=[x], outputs_info=[a], go_backwards=True)


def sequence_taps(x, a):
    padded = {"input": pt.concatenate([a[None], x]), "taps": [-1, 0]}
    return scan(lambda before, now, h: h * a + now * before, sequences=[padded], outputs_info=[a])


def last_only(x, a):
    return recursion(x, a)[-1]


def by_counter(x, a):
    return scan(lambda t, h: h * a + x[t], sequences=[pt.arange(x.shape[0])], outputs_info=[a])


def nested(x, a):
    def step(x, h):
        return scan(lambda g: pt.tanh(g * a + x), outputs_info=[h], n_steps=3)[-1]

    return scan(step, sequences=[x], outputs_info=[a])


@pytest.mark.parametrize("steps", [1, 3, 30])
@pytest.mark.parametrize(
    "build", [recursion, two_taps, several_outputs, backwards, sequence_taps, last_only, by_counter, nested]
)
def test_scalar_states(build, steps):
    assert "fallback" not in assert_compiles(build, normal(steps), 0.6).explain()


@pytest.mark.parametrize("size", [2, 5, 20])
def test_vector_state(size):
    def build(x, w):
        return scan(lambda x, h: pt.tanh(w @ h + x), sequences=[x], outputs_info=[pt.ones(size)])

    assert_compiles(build, normal(19, size), normal(size, size) / size)


@pytest.mark.parametrize("size", [2, 5])
def test_matrix_state(size):
    def build(x, w):
        return scan(lambda x, p: pt.tanh(w @ p @ w.T + x), sequences=[x], outputs_info=[w])

    assert_compiles(build, normal(7), normal(size, size) / size)


def test_forward_algorithm():
    def build(emissions, transitions):
        def step(emission, alpha):
            return pt.logsumexp(alpha[:, None] + transitions, axis=0) + emission

        return pt.logsumexp(scan(step, sequences=[emissions], outputs_info=[np.zeros(3)])[-1])

    assert_compiles(build, normal(25, 3), normal(3, 3))


def test_a_scan_of_data_runs_once():
    def build(x):
        return x * recursion(pt.constant(normal(30)), pt.constant(0.3, dtype="float64"))

    assert "scan over" not in assert_compiles(build, normal(30)).explain()


@pytest.mark.parametrize("limit", [0, 1000], ids=["long", "short"])
def test_a_scan_may_decide_a_shape(limit, monkeypatch):
    monkeypatch.setattr(scans, "_MAX_INTERPRETED", limit)
    x, start = pt.dvector("x"), pt.lscalar("start")

    def head(first):
        return x[: scan(lambda k: k + 1, outputs_info=[first], n_steps=3)[-1]]

    assert function([x, start], head(start))(np.arange(9.0), 2).tolist() == [0, 1, 2, 3, 4]
    assert ValueGradFunction(head(pt.constant(1, dtype="int64")).sum(), [x], [(9,)])(np.ones(9))[0] == 4
