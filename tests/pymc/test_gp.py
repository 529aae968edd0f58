"""`ppl.gp` against `pymc.gp`: signatures, kernels, and the density of each process and of its conditional."""

import inspect

import numpy as np
import pytensor
import pytest
from numpy.testing import assert_allclose

import ppl_logp as ppl
from tests.gp.kernels import KERNELS, points

# Earlier versions differ in a Latent's conditional, and in the harmonics of a Periodic kernel.
pm = pytest.importorskip("pymc", "6.5", reason="PyMC 6.5 is not installed; `make test-pymc` runs these tests")

from tests.pymc.compare import MODE  # noqa: E402

RNG = np.random.default_rng(0)
X, NEW, Y = RNG.uniform(0, 6, (7, 2)), RNG.uniform(1, 5, (3, 2)), RNG.normal(size=7)
AXES, GRID_Y = [np.array([[0.0], [1], [3]]), np.array([[0.5], [2]])], RNG.normal(size=6)


def values(*graphs):
    return pytensor.function([], graphs, mode="FAST_COMPILE")()


def calls(module):
    """Each public class, its methods, and each function that PyMC defines there."""
    for name, item in vars(module).items():
        if not name.startswith("_") and getattr(item, "__module__", "").startswith("pymc.gp"):
            yield [name]
            for method in vars(item) if inspect.isclass(item) else ():
                if inspect.isfunction(getattr(item, method)) and not method.startswith("_"):
                    yield [name, method]


@pytest.mark.parametrize("path", ["", "cov", "mean", "util"])
def test_names_and_signatures(path):
    theirs, ours = (getattr(library.gp, path, library.gp) for library in (pm, ppl))
    for names in calls(theirs):
        if names[0] in ("handle_args", "conditioned_vars"):  # Decorators for PyMC's own classes.
            continue
        old, new = theirs, ours
        for name in names:
            old, new = getattr(old, name), getattr(new, name)
        old, new = (
            [x for x in inspect.signature(f).parameters.values() if "VAR" not in x.kind.name]
            for f in (old, new)
        )
        assert [x.name for x in new[: len(old)]] == [x.name for x in old], names
        for a, b in zip(old, new, strict=False):
            assert a.kind == b.kind, names
            if isinstance(a.default, int | float | str | None):
                assert a.default == b.default, names


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(name):
    """PyMC adds 1e-12 to each squared distance, which moves a kernel with a kink by 1e-6."""
    old, new, (build, _) = points(6, 0), points(4, 1), KERNELS[name]
    theirs, ours = ([k(old), k(old, new), k(old, diag=True)] for k in (build(pm.gp.cov), build(ppl.gp.cov)))
    has_kink = name in ("Matern12", "Exponential", "own distance")
    for found, expected in zip(ours, values(*theirs), strict=True):
        assert_allclose(found.eval(), expected, rtol=1e-9, atol=1.1e-6 if has_kink else 1e-10)


def test_spectra():
    def spectra(cov):
        kernels = [
            cov.ExpQuad(2, [1.0, 2]),
            cov.RatQuad(2, 2.5, 0.7),
            3 * cov.Matern52(2, 0.5) + cov.Matern32(2, 1.5),
        ]
        series = cov.Periodic(1, 2.0, 0.4).power_spectral_density_approx(np.arange(5))
        return [*(k.power_spectral_density(NEW) for k in kernels), series]

    assert_allclose(
        np.hstack([x.eval() for x in spectra(ppl.gp.cov)]), np.hstack(values(*spectra(pm.gp.cov)))
    )


def parts(lib):
    kernel = lib.HalfNormal("eta") ** 2 * lib.gp.cov.Matern52(2, lib.Gamma("ls", 2, 1, shape=2))
    return {"mean_func": lib.gp.mean.Linear(np.array([0.3, -0.1]), lib.Normal("level")), "cov_func": kernel}


def other(lib):
    return {"mean_func": lib.gp.mean.Constant(0.4), "cov_func": lib.gp.cov.ExpQuad(2, 0.8)}


def on_grid(lib):
    kernels = [
        lib.HalfNormal("eta") * lib.gp.cov.Matern32(1, 2.0),
        lib.gp.cov.ExpQuad(1, lib.Gamma("ls", 2, 1)),
    ]
    return {"mean_func": parts_mean(lib), "cov_funcs": kernels}


def parts_mean(lib):
    return lib.gp.mean.Linear(np.array([0.3, -0.1]), 0.2)


def latent(lib, **options):
    gp = lib.gp.Latent(**parts(lib))
    gp.prior("f", X, **options)
    gp.conditional("new", NEW, jitter=1e-3)


def latent_part(lib):
    first = lib.gp.Latent(**parts(lib))
    whole = first + lib.gp.Latent(**other(lib))
    first.conditional("new", NEW, given={"gp": whole, "X": X, "f": whole.prior("f", X)})


def student(lib, **options):
    made = parts(lib)
    gp = lib.gp.TP(mean_func=made["mean_func"], scale_func=made["cov_func"], nu=3 + lib.HalfNormal("nu"))
    gp.prior("f", X, **options)
    gp.conditional("new", NEW, jitter=0.0)  # PyMC's scale gets none, so it fails on close points.


def marginal(lib, noise=None, **options):
    gp, sigma = lib.gp.Marginal(**parts(lib)), lib.HalfNormal("sigma")
    gp.marginal_likelihood("y", X, Y, sigma if noise is None else noise(sigma), jitter=1e-3)
    gp.conditional("new", NEW, jitter=1e-2, **options)
    return gp


def marginal_part(lib):
    first, sigma = lib.gp.Marginal(**parts(lib)), lib.HalfNormal("sigma")
    whole = first + lib.gp.Marginal(**other(lib))
    whole.marginal_likelihood("y", X, Y, sigma)
    first.conditional("new", NEW, given={"gp": whole, "X": X, "y": Y, "sigma": sigma})


def sparse(lib, approx, **options):
    gp = lib.gp.MarginalApprox(approx, **parts(lib))
    gp.marginal_likelihood("y", X, lib.Normal("Xu", X[:4], 0.1), Y, lib.HalfNormal("sigma"), jitter=1e-3)
    gp.conditional("new", NEW, **options)
    return gp


def latent_grid(lib):
    gp = lib.gp.LatentKron(**on_grid(lib))
    gp.prior("f", AXES, jitter=1e-3)
    gp.conditional("new", NEW, jitter=1e-3)


def marginal_grid(lib):
    gp = lib.gp.MarginalKron(**on_grid(lib))
    gp.marginal_likelihood("y", AXES, GRID_Y, lib.HalfNormal("sigma"))
    return gp  # Only our conditional has jitter, so `predict` compares the moments.


def basis(lib, **options):
    gp = lib.gp.HSGP(m=[3, 4], **options, **parts(lib))
    lib.Normal("y", gp.prior("f", X), observed=Y)
    lib.Normal("z", gp.conditional("new", NEW), observed=Y[:3])


def harmonics(lib):
    kernel = lib.gp.cov.Periodic(1, lib.Gamma("period", 5, 2), lib.Gamma("ls", 2, 2))
    gp = lib.gp.HSGPPeriodic(4, lib.HalfNormal("eta"), mean_func=lib.gp.mean.Constant(0.3), cov_func=kernel)
    lib.Normal("y", gp.prior("f", X[:, :1]), observed=Y)
    lib.Normal("z", gp.conditional("new", NEW[:, :1]), observed=Y[:3])


MODELS = {
    "Latent": latent,
    "Latent, centred": lambda lib: latent(lib, reparameterize=False, jitter=1e-3),
    "Latent, two outputs": lambda lib: latent(lib, n_outputs=2),
    "Latent, part": latent_part,
    "TP": student,
    "TP, centred": lambda lib: student(lib, reparameterize=False),
    "Marginal": marginal,
    "Marginal, noise": lambda lib: marginal(lib, lambda s: s * lib.gp.cov.Matern32(2, 0.3), pred_noise=True),
    "Marginal, part": marginal_part,
    "VFE": lambda lib: sparse(lib, "VFE"),
    "FITC": lambda lib: sparse(lib, "FITC", pred_noise=True),
    "DTC": lambda lib: sparse(lib, "DTC"),
    "LatentKron": latent_grid,
    "MarginalKron": marginal_grid,
    "HSGP": lambda lib: basis(lib, c=1.5),
    "HSGP, centred": lambda lib: basis(lib, L=[4.0, 5.0], parametrization="centered"),
    "HSGPPeriodic": harmonics,
    "HSGP, free ends": lambda lib: basis(lib, c=1.5, boundary=["neumann", "neumann-dirichlet"]),
    "HSGP, one free end": lambda lib: basis(lib, c=1.5, boundary="dirichlet-neumann"),
}


@pytest.mark.parametrize("name", MODELS)
def test_names_and_density_of_each_variable(name):
    with pm.Model() as theirs:
        MODELS[name](pm)
    with ppl.Model() as ours:
        MODELS[name](ppl)
    assert list(ours.named_vars) == list(theirs.named_vars)
    rng = np.random.default_rng(1)
    point = {key: x + rng.normal(0, 0.3, x.shape) for key, x in ours.initial_point().items()}
    names = [x.name for x in (*theirs.basic_RVs, *theirs.potentials)]
    expected = theirs.compile_logp(sum=False, mode=MODE)(point)
    for key, a, b in zip(names, ours.compile_logp(names, sum=False)(point), expected, strict=True):
        assert_allclose(a, b, rtol=1e-8, err_msg=key)


@pytest.mark.parametrize("diag", [False, True])
@pytest.mark.parametrize("name", ["Marginal", "FITC", "MarginalKron"])
def test_predict(name, diag):
    point = {"eta": 1.3, "ls": np.array(0.9 if "Kron" in name else [0.9, 2]), "level": 0.2, "sigma": 0.4}
    found = []
    noises = [False] if "Kron" in name else [False, True]  # There PyMC adds sigma, and not its square.
    for lib in (pm, ppl):
        with lib.Model(), pytensor.config.change_flags(mode="FAST_COMPILE"):
            gp = MODELS[name](lib)
            found.append([x for noise in noises for x in gp.predict(NEW, point | {"Xu": X[:4]}, diag, noise)])
    for expected, ours in zip(*found, strict=True):
        assert_allclose(ours, expected, rtol=1e-8)


def test_settings_of_a_basis():
    for kind in ("expquad", "Matern52", "matern32"):
        for ranges in (([0, 10], [1, 5]), ([-3, 97], [2, 3]), ([0, 1], [0.013, 7])):
            expected = pm.gp.hsgp_approx.approx_hsgp_hyperparams(*ranges, kind)
            assert_allclose(ppl.gp.hsgp_approx.approx_hsgp_hyperparams(*ranges, kind), expected)
    for scale in (0.01, 0.07, 0.3, 1, 50):
        assert ppl.gp.approx_hsgp_periodic_m(scale) == pm.gp.approx_hsgp_periodic_m(scale)


def test_linearized():
    def pieces(lib):
        phi, scales = lib.gp.HSGP([3, 2], c=2.0, cov_func=lib.gp.cov.Matern32(2, 1.5)).prior_linearized(X)
        periodic = lib.gp.HSGPPeriodic(4, 2.0, cov_func=lib.gp.cov.Periodic(1, 5.0, 0.7))
        waves, amplitudes = periodic.prior_linearized(X[:, :1])
        return phi, scales, *waves, amplitudes

    for found, expected in zip(pieces(ppl), values(*pieces(pm)), strict=True):
        assert_allclose(found.eval(), expected, atol=1e-12)
