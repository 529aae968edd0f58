"""HSGP and HSGPPeriodic: the covariance that they imply, their boundary, and the warning after a fit."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ppl_logp as ppl
from ppl_logp import gp
from tests.gp.dense import conditional

RNG = np.random.default_rng(0)
X = np.r_[0, 10, RNG.uniform(0, 10, 58)]
Y = np.sin(2 * X) + RNG.normal(0, 0.2, 60)


def implied(phi, scales):
    weighted = phi.eval() * scales.eval()
    return weighted @ weighted.T


@pytest.mark.parametrize("boundary", ["dirichlet", "neumann", "dirichlet-neumann", "neumann-dirichlet"])
def test_a_large_basis_gives_the_kernel(boundary):
    kernel = 2 * gp.cov.ExpQuad(3, [1.0, 2.0], active_dims=[2, 0])
    points = np.random.default_rng(1).uniform(0, 4, (8, 3)) + 1.7e9
    process = gp.HSGP([40, 30], L=[7.0, 11.0], boundary=boundary, cov_func=kernel)
    assert_allclose(implied(*process.prior_linearized(points)), kernel(points).eval(), atol=1e-9)


def test_harmonics_give_the_periodic_kernel():
    kernel = gp.cov.Periodic(2, 3.0, 0.4, active_dims=[1])
    points = np.column_stack([Y, X + 1.7e9])
    waves, scales = gp.HSGPPeriodic(20, 2.0, cov_func=kernel).prior_linearized(points)
    assert_allclose(sum(implied(x, scales) for x in waves), 4 * kernel(points).eval(), atol=1e-12)


@pytest.mark.parametrize("kind", ["noncentered", "centered", "periodic"])
def test_the_mode_and_its_conditional_are_the_exact_process(kind):
    new, mean = np.array([-0.5, 5.0, 10.5]), gp.mean.Constant(0.5)
    kernel = gp.cov.Periodic(1, np.pi, 0.7) if kind == "periodic" else gp.cov.ExpQuad(1, 1.0)
    with ppl.Model():
        if kind == "periodic":
            process = gp.HSGPPeriodic(10, mean_func=mean, cov_func=kernel)
        else:
            process = gp.HSGP([32], c=1.8, parametrization=kind, mean_func=mean, cov_func=kernel)
        ppl.Normal("y", process.prior("f", X), 0.2, observed=Y)
        process.conditional("new", new)
        found = ppl.find_MAP(method="BFGS", tol=1e-10, progressbar=False)["new"]
    shift, _ = conditional(kernel(X).eval() + 0.04 * np.eye(60), kernel(X, new).eval(), 0, Y - 0.5)
    assert_allclose(found, 0.5 + shift, atol=2e-3)


def test_gradient_where_the_spectrum_underflows():
    with ppl.Model() as model:
        process = gp.HSGP([200], c=1.5, cov_func=gp.cov.ExpQuad(1, ppl.Gamma("ls", 20, 10)))
        ppl.Normal("y", process.prior("f", X), observed=Y)
    q = np.full(201, 0.3)
    gradients = [model.value_and_grad(backend=backend)(q)[1] for backend in ("llvm", "pytensor")]
    assert np.isfinite(gradients).all()
    assert_allclose(*gradients, atol=1e-9)


def test_points_outside_the_boundary_are_refused():
    with ppl.Model():
        x, process = ppl.Data("x", X), gp.HSGP([10], c=1.2, cov_func=gp.cov.ExpQuad(1, 1.5))
        ppl.Normal("y", process.prior("f", x), observed=Y)
        process.conditional("ends", [-1.0, 11.0])
        with pytest.raises(
            ValueError, match=r"Xnew of 'new' must be inside .*\[-1, 11\].*\[1, 0\].*larger c"
        ):
            process.conditional("new", [3.0, 11.1])
        ppl.set_data({"x": [2.0, 12.0]})
        with pytest.raises(ValueError, match="X of 'f' must be inside the HSGP's boundary"):
            ppl.sample_prior_predictive(2, var_names="f")


def test_new_data_keep_the_basis_in_place():
    with ppl.Model():
        phi, _ = gp.HSGP([5], c=1.5, cov_func=gp.cov.ExpQuad(1, 1)).prior_linearized(ppl.Data("x", X))
        before = phi.eval()
        ppl.set_data({"x": X[5:8]})
    assert_allclose(phi.eval(), before[5:8])


def model_with(m, c, scale, linearized=False):
    with ppl.Model() as model:
        kernel = gp.cov.Matern52(1, ppl.LogNormal("ell", np.log(scale), 0.05))
        process = gp.HSGP([m], c=c, cov_func=ppl.HalfNormal("eta") ** 2 * kernel)
        if linearized:
            phi, scales = process.prior_linearized(X)
            f = phi @ (scales * ppl.Normal("z", shape=m))
        else:
            f = process.prior("f", X)
        ppl.Normal("y", f, 0.5, observed=ppl.Data("data", Y))
    return model


def doubts(fit):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit()
    return [str(x.message) for x in caught if "An HSGP" in str(x.message)]


def fitted(model, **options):
    return doubts(lambda: ppl.sample(100, 100, 1, model=model, random_seed=1, progressbar=False, **options))


def test_a_fit_warns_of_length_scales_beyond_the_basis():
    (short,), (long,) = fitted(model_with(8, 1.5, 1.0, linearized=True)), fitted(model_with(30, 1.2, 4.0))
    assert "m=8 and c=1.5" in short and "Matern52 ('ell')" in short and "100% are below 2.48" in short
    assert "100% are above 1.46" in long
    m, c = gp.approx_hsgp_hyperparams([0, 10], [0.8, 1.2], "matern52")
    assert fitted(model_with(m, c, 1.0)) == []


def test_every_kind_of_fit_warns():
    model = pickle.loads(pickle.dumps(model_with(8, 1.5, 1.0)))
    assert len(doubts(lambda: ppl.find_MAP(model=model, progressbar=False))) == 1
    sets = {"a": {"data": Y}, "b": {"data": -Y}}
    (doubt,) = doubts(lambda: ppl.sample_many(model, sets, 50, 50, 1, 1, random_seed=1, progressbar=False))
    assert doubt.startswith("Data set 'a': ")


def test_too_few_harmonics_warn():
    with ppl.Model():
        kernel = gp.cov.Periodic(1, np.pi, ppl.LogNormal("ell", np.log(0.2), 0.01))
        ppl.Normal("y", gp.HSGPPeriodic(4, cov_func=kernel).prior("f", X), observed=Y)
        (doubt,) = doubts(lambda: ppl.find_MAP(progressbar=False))
    assert "m=4" in doubt and "at least m=11" in doubt


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"m": 10, "c": 2}, "must list a count"),
        ({"m": [0], "c": 2}, "m must be at least 1"),
        ({"m": [5]}, "exactly one of c and L"),
        ({"m": [5], "L": 3.0}, "L of HSGP must list"),
        ({"m": [5], "c": -1}, "c of HSGP must be a positive number"),
        ({"m": [5], "L": [2.0]}, r"inside the HSGP's boundary, \[3, 7\]"),
        ({"m": [5], "c": 2, "boundary": "open"}, "boundary is 'open'"),
        ({"m": [5], "c": 2, "parametrization": "centred"}, "did you mean 'centered'"),
        ({"m": [5], "c": 2, "cov_func": gp.cov.Periodic(1, 1, 1)}, "Periodic has no power spectral density"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        gp.HSGP(**{"cov_func": gp.cov.ExpQuad(1, 1), **options}).prior_linearized(X)
