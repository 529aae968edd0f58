"""Second derivatives of a model, against closed forms."""

import numpy as np
import pytest

import ppl_logp as ppl

X = np.array([[1.0, 0.0], [1.0, 2.0], [1.0, -1.0]])


@pytest.fixture(scope="module")
def model():
    with ppl.Model() as model:
        rate, beta = ppl.Gamma("rate", 3, 2), ppl.Normal("beta", 0, 2, shape=2)
        ppl.Poisson("y", rate * ppl.math.exp(ppl.Data("x", X) @ beta), observed=[1, 0, 4])
    return model


def curvature(x, log_rate, beta):
    design = np.c_[np.ones(len(x)), x]
    means = np.exp(design @ np.r_[log_rate, beta])
    return design.T * means @ design + np.diag([2 * np.exp(log_rate), 0.25, 0.25])


@pytest.mark.parametrize("beta", [[0.0, 0.0], [0.3, -0.7]])
def test_the_whole_matrix_and_its_blocks(model, beta):
    point, want = {"rate_log__": 0.4, "beta": beta}, curvature(X, 0.4, beta)
    np.testing.assert_allclose(model.compile_d2logp()(point), want)
    np.testing.assert_allclose(model.compile_d2logp(jacobian=False, negate_output=False)(point), -want)
    order = [1, 2, 0]
    np.testing.assert_allclose(
        model.compile_d2logp([model["beta"], "rate"])(point), want[np.ix_(order, order)]
    )
    np.testing.assert_allclose(ppl.find_hessian(point, vars=model["beta"], model=model), want[1:, 1:])


def test_it_takes_the_mode_and_follows_new_data(model):
    model = model.copy()
    hessian, mode = model.compile_d2logp(), ppl.find_MAP(model=model)
    with model:
        np.testing.assert_allclose(ppl.find_hessian(mode), curvature(X, mode["rate_log__"], mode["beta"]))
        ppl.set_data({"x": 2 * X})
    np.testing.assert_allclose(hessian(mode), curvature(2 * X, mode["rate_log__"], mode["beta"]))
    with pytest.raises(ValueError, match="'y', which is not a free variable"):
        model.compile_d2logp("y")
