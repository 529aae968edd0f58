"""Scans that stop at a condition. The judge is the same loop with its true length written in."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.raise_op import Assert
from pytensor.scan.utils import until

import ppl_logp as ppl
from ppl_logp.compiler import FallbackWarning, ValueGradFunction, function
from tests.compiler.compare import assert_same_values, scan

pytestmark = pytest.mark.filterwarnings("error::ppl_logp.FallbackWarning")


def growth(x, most, stops=True):
    """A vector state with two taps, a sequence and a collected output. It grows until it passes 20."""

    def step(shock, far, near, rate):
        new = near * (1 + rate) + far / 10 + shock
        results = [new, pt.log(new).sum()]
        return (results, until(new.max() > 20)) if stops else results

    start, shocks = {"initial": pt.stack([x[:2], x[1:3]]), "taps": [-2, -1]}, x[0] / (1 + np.arange(50))
    return scan(step, [shocks], [start, None], [x[3]], n_steps=most)


USES = {
    "the last": lambda path, logs: path[-1].sum() * logs[-1],
    "others": lambda path, logs: path[0, 1] * path[-2, 0] + logs[1],
    "sums": lambda path, logs: pt.log(path).sum() + path.sum(axis=0).prod() + path.sum(axis=1)[-1],
    "a product": lambda path, logs: (logs / 3).prod(),
    "extremes": lambda path, logs: (-path).max() * logs.min(),
    "flags": lambda path, logs: (path > 0).all() * logs[0] + (path <= 0).any() + (path < 5).sum(),
    "means": lambda path, logs: path.mean() * logs.shape[0] + logs.var(),
    "both outputs": lambda path, logs: (path / logs[:, None]).sum(),
    "slices": lambda path, logs: (
        ((path[1:] - path[:-1]) ** 2).sum() + logs[:3].sum() + logs[1:99, None].sum()
    ),
}


@pytest.mark.parametrize("use", USES)
def test_value_and_gradient(use):
    x = pt.dvector("x")
    compiled = {most: ValueGradFunction(USES[use](*growth(x, most)), [x], [(4,)]) for most in (4, 50)}
    lengths = set()
    for most, rate in [(50, 0.1), (50, 2.0), (50, 0.4), (4, 0.1)]:
        point = np.array([1.1, 1.3, 1.2, rate])
        lengths.add(taken := len(function([x], growth(x, most)[1], backend="pytensor")(point)))
        plain = ValueGradFunction(USES[use](*growth(x, taken, False)), [x], [(4,)], backend="pytensor")
        for found, expected in zip(compiled[most](point), plain(point), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-12)
    assert len(lengths) == 4


def root(square, most=1000):
    def step(old, square):
        return (new := (old + square / old) / 2), until(abs(new - old) < 1e-14)

    return scan(step, outputs_info=[pt.ones(())], non_sequences=[square], n_steps=most)


def test_second_derivatives():
    with ppl.Model() as model:
        ppl.Potential("root", root(ppl.Flat("x"))[-1])
    assert model.compile_d2logp(negate_output=False)({"x": 3.0}).item() == pytest.approx(-(3**-1.5) / 4)


def test_one_in_each_step_of_another():
    x, point = pt.dvector("x"), np.array([1.0, 1e6, 0.3, 2.0])
    value, gradient = ValueGradFunction(scan(lambda x: root(x)[-1], [x]).sum(), [x], [(4,)])(point)
    np.testing.assert_allclose([value, *gradient], [np.sqrt(point).sum(), *(0.5 / np.sqrt(point))])


def halves(x):
    def step(x):
        return Assert("too small")(x, x > 0.7) / 2, until(x < 2)

    return scan(step, outputs_info=[x], n_steps=30)


def test_only_the_steps_taken_are_checked():
    compiled = assert_same_values(lambda x: halves(x)[-1], 12.0)
    with pytest.raises(AssertionError, match="too small"):
        compiled(0.5)


def test_lengths_are_checked():
    third = assert_same_values(lambda x: halves(x)[2], 12.0)
    with pytest.raises(IndexError, match="past the steps"):
        third(3.0)
    weighted = assert_same_values(lambda x: halves(x) * np.arange(4), 12.0)
    with pytest.raises(ValueError, match="differ in length"):
        weighted(3.0)


def test_a_huge_limit_takes_no_memory_in_native_code():
    x = pt.dscalar("x")
    with pytest.warns(FallbackWarning, match="room for 4,000,000 steps"):
        assert function([x], root(x, 4_000_000)[-1])(4.0) == pytest.approx(2)
