"""Importing this skips a module's tests where JAX is absent."""

import os

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op

import ppl_logp as ppl

jax = pytest.importorskip("jax", reason="JAX is not installed: `make test-jax` runs these")

EVERYTHING = bool(os.environ.get("PPL_LOGP_TEST_EVERYTHING"))
QUIET = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1}
on_any_device = pytest.mark.filterwarnings("ignore:JAX finds no GPU")


def first_device_in_words():
    return f"1 × {jax.devices()[0].device_kind}"


def assert_agree(found, expected):
    """A value and a gradient, to 1e-9. An entry's rounding follows the largest of the gradient."""
    assert np.isfinite(expected[0])
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-9, atol=1e-12 * abs(expected[1]).max())


def assert_like_native(model):
    native, on_devices = model.value_and_grad(), model.value_and_grad(backend="jax")
    q = np.random.default_rng(0).uniform(-0.3, 0.3, native.ndim)
    assert_agree(on_devices(q), native(q))
    return on_devices


def logistic_data(rows, columns=40):
    rng = np.random.default_rng(rows)
    x, group = rng.normal(size=(rows, columns)), rng.integers(7, size=rows)
    return x, group, rng.binomial(1, 1 / (1 + np.exp(-x[:, 0] - group / 4)))


def logistic(x, group, y, spread=1.0):
    with ppl.Model() as model:
        effect = ppl.HalfNormal("scale") * ppl.Normal("z", shape=7)
        slope = ppl.Normal("slope", 0, spread, shape=x.shape[1])
        ppl.Bernoulli("y", logit_p=ppl.Data("x", x) @ slope + effect[group], observed=y)
    return model


class Root(Op):
    itypes, otypes = [pt.dvector], [pt.dvector]

    def __init__(self):
        self.seen = []

    def perform(self, node, inputs, outputs):
        self.seen.append(inputs[0])
        if (inputs[0] < -1).any():
            raise ArithmeticError("no root")
        outputs[0][0] = np.sqrt(1 + inputs[0])

    def infer_shape(self, *args):
        return args[-1]

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] / (2 * outputs[0])]
