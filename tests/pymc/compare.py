"""PyMC is the judge: its own compiled density and gradient, at points in its own coordinates."""

import numpy as np
import pytensor

from ppl_logp.from_pymc import PyMCFrontEnd

# PyMC's rewrites and gradient, run in Python, which is quicker than compiling them for a few calls.
MODE = pytensor.compile.Mode("py", "fast_run").excluding("fusion", "inplace", "BlasOpt")


def routes(model):
    """The names of the variables whose density is PyMC's own graph."""
    labels = PyMCFrontEnd(model).routes
    return {
        x.name for x in model.basic_RVs if any(k.startswith("PyMC") and repr(x.name) in k for k in labels)
    }


def assert_same_density(model, points=2, spread=0.4, jacobian=True, gradient=True, rtol=1e-7):
    """Factor by factor for the value, so that a failure names the variable."""
    problem = PyMCFrontEnd(model).problem(jacobian=jacobian)
    density, rng = problem.density, np.random.default_rng(0)
    names = [x.value.name for x in density.free]
    assert names == [x.name for x in model.value_vars]
    with model:
        logp = model.compile_logp(jacobian=jacobian, sum=False, mode=MODE)
        dlogp = model.compile_dlogp(jacobian=jacobian, mode=MODE) if gradient else None
    for _ in range(points):
        q = problem.starts[0].point + rng.uniform(-spread, spread, density.ndim)
        point = dict(zip(names, density.unflatten(q).values(), strict=True))
        terms = zip([*model.basic_RVs, *model.potentials], logp(point), strict=True)
        expected = {x.name: np.sum(term) for x, term in terms}
        value, slope = density.value_and_grad()(q)
        assert np.isfinite(total := sum(expected.values())), expected
        if not np.isclose(value, total, rtol=1e-9, atol=1e-9):
            found = density.factor_values(q)
            for name, term in expected.items():
                own = sum(x.sum() for factor, x in found.items() if factor.label.endswith(repr(name)))
                np.testing.assert_allclose(own, term, rtol=rtol, atol=rtol, err_msg=name)
        if gradient:
            theirs = density.unflatten(dlogp(point))
            for x, own in density.unflatten(slope).items():
                np.testing.assert_allclose(own, theirs[x], rtol=10 * rtol, atol=10 * rtol, err_msg=x.name)
