"""Small inputs of the kinds that users of probabilistic libraries report as bugs.

Long literals were computed with mpmath at 80 digits; the other references are SciPy or closed form.
Gradients are flat, in order of declaration.
"""

import signal

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl_logp as ppl
from ppl_logp.samplers import Chain
from tests.memory import traced_memory

norm = stats.norm.logpdf
QUICK = {
    "draws": 50,
    "tune": 100,
    "chains": 1,
    "random_seed": 7,
    "progressbar": False,
    "compute_convergence_checks": False,
}


def close(got, want, rtol=1e-9, atol=1e-10):
    got, want = np.asarray(got, dtype=float), np.asarray(want, dtype=float)
    assert got.shape == want.shape and np.allclose(got, want, rtol=rtol, atol=atol), (
        f"got {got.tolist()}, want {want.tolist()}"
    )


def check(model, point, logp, grad=None, rtol=1e-9):
    """Compare the joint logp and, if given, the flat gradient (variables in creation order)."""
    point = {k: np.asarray(v, dtype=float) for k, v in point.items()}
    close(model.compile_logp()(point), logp, rtol)
    if grad is not None:
        close(np.ravel(model.compile_dlogp()(point)), np.ravel(grad), max(rtol, 1e-7), 1e-8)


def start_logp(model):
    return model.compile_logp()(model.initial_point())


# ---- values and gradients


def test_lognormal_vector_sd():
    """A LogNormal with an all-ones vector scale next to a scalar HalfCauchy has a gradient and samples."""
    with ppl.Model() as m:
        ppl.LogNormal("widths", mu=np.zeros(4), sigma=np.ones(4), shape=4)
        ppl.HalfCauchy("spread", beta=5)
    u, v = np.array([0.3, -0.7, 1.1, 0.0]), 0.4
    s = np.exp(v)
    want = norm(u).sum() + stats.halfcauchy.logpdf(s, scale=5) + v
    check(m, {"widths_log__": u, "spread_log__": v}, want, [*-u, 1 - 2 * s**2 / (25 + s**2)])
    with m:
        assert ppl.sample(**QUICK).posterior["widths"].shape == (1, 50, 4)


def test_truncated_normal_far_tail():
    """A Normal truncated to 45..50 sd keeps a finite density on either side of the mean."""
    for lo, hi, x in [(45.0, 50.0, 45.02), (-50.0, -45.0, -45.02)]:
        d = ppl.TruncatedNormal.dist(mu=0.0, sigma=1.0, lower=lo, upper=hi)
        close(ppl.logp(d, x).eval(), 2.906955708747698)


def test_truncated_gamma_far_tail():
    """A Gamma truncated to an interval where its cdf rounds to 1 is still normalised."""
    d = ppl.Truncated.dist(ppl.Gamma.dist(alpha=3.0, beta=1.0), lower=60.0, upper=75.0)
    close(ppl.logp(d, 61.0).eval(), -1.0002682340575819)


def test_truncated_gamma_rate():
    """Truncating a Gamma does not confuse its rate with its scale."""
    d = ppl.Truncated.dist(ppl.Gamma.dist(alpha=2.5, beta=0.02), upper=200.0)
    g = stats.gamma(2.5, scale=50.0)
    close(ppl.logp(d, np.array([90.0, 201.0])).eval(), [g.logpdf(90.0) - g.logcdf(200.0), -np.inf])


def test_censored_normal_far_tail():
    """A reading censored about 45 sd above the mean gives a finite logp and gradient."""
    with ppl.Model() as m:
        loc = ppl.Normal("loc", mu=0, sigma=1)
        ppl.Censored("gauge", ppl.Normal.dist(mu=loc, sigma=1.0), lower=None, upper=45.0, observed=[45.0])
    check(m, {"loc": 0.5}, -995.88387060637915, 44.022449271171776)


def test_logcdf_heavy_tails():
    """Cauchy and StudentT log-cdfs stay accurate very far into the left tail."""
    got = [
        ppl.logcdf(ppl.Cauchy.dist(alpha=0.0, beta=1.0), -3e17).eval(),
        ppl.logcdf(ppl.StudentT.dist(nu=4.0, mu=0.0, sigma=1.0), -2e9).eval(),
    ]
    close(got, [-41.387288755416286, -84.567039781357316])


def test_switch_dead_branch_grad():
    """A NaN in the branch that switch did not pick, even a reused one, stays out of the gradient."""
    x, y = np.array([-2.0, 1.0, 4.0]), np.array([0.1, 0.9, 5.5])
    with ppl.Model() as m:
        knot = ppl.Normal("knot", mu=0, sigma=1)
        root = ppl.math.sqrt(x - knot)
        ppl.Normal("y", mu=ppl.math.switch(x - knot > 0, root + root**3, 0.0), sigma=1, observed=y)
    r = np.sqrt(x[1:] - 0.5)
    mu = np.r_[0.0, r + r**3]
    check(m, {"knot": 0.5}, norm(0.5) + norm(y, mu).sum(), -0.5 - ((y - mu)[1:] * (0.5 / r + 1.5 * r)).sum())


def test_power_of_zero_grad():
    """(scale * spend) ** 0.6 has a finite gradient in scale when some spend is exactly zero."""
    spend, y = np.array([0.0, 2.0, 5.0]), np.array([0.2, 1.0, 3.0])
    with ppl.Model() as m:
        u = ppl.Normal("u", mu=0, sigma=1)
        ppl.Normal("sales", mu=(ppl.math.exp(u) * spend) ** 0.6, sigma=1, observed=y)
    mu = (np.exp(0.2) * spend) ** 0.6
    check(m, {"u": 0.2}, norm(0.2) + norm(y, mu).sum(), -0.2 + ((y - mu) * 0.6 * mu).sum())


def test_negbin_huge_alpha():
    """NegativeBinomial glides into its Poisson limit as alpha grows, within 1e-7 relative."""
    d = ppl.NegativeBinomial.dist(mu=12.0, alpha=np.array([1e4, 9e9, 1e13, 1e18]))
    want = [-3.2612614021858071, -3.2616604032964392, -3.2616604037404836, -3.2616604037408836]
    close(ppl.logp(d, np.full(4, 17)).eval(), want, rtol=1e-7)


def test_counts_beyond_int32():
    """A count of five billion passed through Data does not wrap around (tolerance 1e-5 relative)."""
    with ppl.Model() as m:
        u = ppl.Normal("u", mu=0, sigma=1)
        reads = ppl.Data("reads", np.array([5_000_070_000]))
        ppl.Poisson("y", mu=5e9 * ppl.math.exp(u), observed=reads)
    check(m, {"u": 0.0}, norm(0.0) - 12.575295121211935, 70_000.0, rtol=1e-5)


def test_int_literal_precision():
    """Logs and roots of integer literals are folded in double precision."""
    with ppl.Model() as m:
        x = ppl.Normal("x", mu=0, sigma=1)
        ppl.Potential("extra", ppl.math.log(x / 3) + ppl.math.log(7) + x * ppl.math.sqrt(2))
    check(m, {"x": 3.0}, norm(3.0) + np.log(7) + 3 * np.sqrt(2), rtol=1e-12)


def test_many_operands():
    """Seventy scalar variables added up in one mean compile, with the right logp and gradient."""
    v = np.linspace(-1, 1.2, 70)
    with ppl.Model() as m:
        terms = [ppl.Normal(f"b{i:02d}", mu=0, sigma=1) for i in range(70)]
        ppl.Normal("total", mu=sum(terms), sigma=2, observed=3.0)
    point = {f"b{i:02d}": x for i, x in enumerate(v)}
    check(m, point, norm(v).sum() + norm(3.0, v.sum(), 2), -v + (3.0 - v.sum()) / 4)


# ---- shapes, indices and data


def test_column_against_flat():
    """An (n, 1) response against an (n,) mean is reported rather than blown up to (n, n)."""
    x = np.arange(5.0)
    with pytest.raises(ValueError, match=r"crop_yield.*\(n, 1\) column"):
        with ppl.Model() as m:
            slope = ppl.Normal("slope", mu=0, sigma=1)
            ppl.Normal("crop_yield", mu=slope * x, sigma=1, observed=2 * x[:, None])
        start_logp(m)


def test_index_one_based():
    """Group codes that run from 1 to k are refused by name, never read past the end."""
    with pytest.raises(IndexError, match="crop_yield.*one-based.*farm_effect"):
        with ppl.Model() as m:
            effect = ppl.Normal("farm_effect", mu=0, sigma=1, shape=3)
            ppl.Normal("crop_yield", mu=effect[np.array([1, 2, 3, 1])], sigma=1, observed=np.zeros(4))
        start_logp(m)


def test_index_missing_label():
    """The code -1 that factorize gives a missing label is reported, not taken as the last group."""
    codes, farms = pd.factorize(pd.Series(["north", None, "south", "north"]))
    with pytest.warns(UserWarning, match="farm_code.*farm_effect.*row 1"):
        with ppl.Model(coords={"farm": list(farms)}) as m:
            effect = ppl.Normal("farm_effect", mu=0, sigma=1, dims="farm")
            ppl.Normal("crop_yield", mu=effect[ppl.Data("farm_code", codes)], sigma=1, observed=np.zeros(4))
        start_logp(m)


def test_fractional_counts():
    """Counts such as 2.6 are refused rather than rounded down."""
    with pytest.raises(ValueError, match="bird_count.*rows 1, 2"):
        with ppl.Model() as m:
            ppl.Poisson("bird_count", mu=ppl.Exponential("rate", lam=1), observed=np.array([1.0, 2.6, 0.4]))
        start_logp(m)


def test_nan_in_data():
    """A NaN that reaches observed through Data is left out of the likelihood."""
    with pytest.warns(ppl.ImputationWarning, match="body_mass.*row 1"), ppl.Model() as m:
        y = ppl.Data("weighings", np.array([1.0, np.nan, 2.0]))
        ppl.Normal("body_mass", mu=ppl.Normal("loc", mu=0, sigma=1), sigma=1, observed=y)
    close(start_logp(m), norm([0.0, 1.0, 2.0]).sum())


def test_pandas_columns():
    """A Series works on the left of a product, as categorical codes and as a nullable-integer response."""
    df = pd.DataFrame(
        {
            "x": [0.5, 1.0, -1.0],
            "g": pd.Categorical(["b", "a", "b"]),
            "y": pd.array([2, 0, 1], dtype="Int64"),
        },
        index=[30, 10, 20],
    )
    with ppl.Model() as m:
        b = ppl.Normal("b", mu=0, sigma=1, shape=2)
        ppl.Poisson("y", mu=ppl.math.exp(df["x"] * b[df["g"].cat.codes]), observed=df["y"])
    v = np.array([0.2, -0.4])
    mu = np.exp(np.array([0.5, 1.0, -1.0]) * v[[1, 0, 1]])
    check(m, {"b": v}, norm(v).sum() + stats.poisson.logpmf([2, 0, 1], mu).sum())


# ---- sampling workflow


def test_set_data_new_length():
    """After set_data with fewer rows, predictions have the new length and use the fitted slope."""
    x = np.linspace(-1, 1, 12)
    with ppl.Model():
        slope = ppl.Normal("slope", mu=0, sigma=5)
        ppl.Normal("y", mu=slope * ppl.Data("x", x), sigma=0.1, observed=3 * x)
        fit = ppl.sample(**QUICK)
        ppl.set_data({"x": np.array([1.0, 2.0, 4.0])})
        new = ppl.sample_posterior_predictive(fit, random_seed=1, progressbar=False)
    close(new.posterior_predictive["y"].values.mean(axis=(0, 1)), [3.0, 6.0, 12.0], atol=0.3)


def test_seed_reproducible():
    """The same seed repeats the draws exactly, while other chains and other seeds differ."""
    with ppl.Model():
        ppl.Normal("x", mu=0, sigma=1)
        a, b, c = (
            ppl.sample(**{**QUICK, "chains": 2, "random_seed": s}).posterior["x"].values for s in (11, 11, 12)
        )
    assert np.array_equal(a, b), "same seed, different draws"
    assert not any(np.array_equal(a[i], other) for i, other in [(0, a[1]), (0, c[0]), (1, c[0])])


def test_bad_start_names_culprit():
    """A negative waiting time makes sample fail with an error that names the variable."""
    with pytest.raises(ValueError, match="wait_minutes.*row 1"), ppl.Model():
        rate = ppl.HalfNormal("rate", sigma=1)
        ppl.Exponential("wait_minutes", lam=rate, observed=np.array([2.0, -1.0, 0.5]))
        ppl.sample(**QUICK)


def test_interrupt_keeps_draws(monkeypatch):
    """Ctrl-C after tuning returns the draws made so far."""
    y = np.random.default_rng(0).normal(size=30_000)
    advance, sent = Chain.advance, []

    def advance_then_signal(chain, *buffers):
        count = advance(chain, *buffers)
        if not sent:
            sent.append(signal.raise_signal(signal.SIGINT))
        return count

    monkeypatch.setattr(Chain, "advance", advance_then_signal)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ppl.Model(), pytest.warns(UserWarning, match="interrupted"):
            ppl.StudentT("y", nu=4, mu=ppl.Normal("loc", mu=0, sigma=1), sigma=1, observed=y)
            kept = ppl.sample(**{**QUICK, "draws": 1_000_000}).posterior["loc"].values
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert 0 < kept.size < 1_000_000
    assert np.abs(kept).max() < 0.1


def test_deterministic_memory():
    """Storing 64 MB of Deterministic draws takes little more memory than that."""
    grid = np.linspace(0, 1, 20_000)
    with ppl.Model():
        ppl.Deterministic("curve", ppl.Normal("slope", mu=0, sigma=1) * grid)
        ppl.sample(**{**QUICK, "draws": 5, "tune": 5})
        with traced_memory() as memory:
            fit = ppl.sample(**{**QUICK, "draws": 400, "tune": 400})
    close(fit.posterior["curve"][0, :, -1], fit.posterior["slope"][0])
    assert 64e6 <= memory.peak < 80e6
