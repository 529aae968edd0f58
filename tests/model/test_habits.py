"""What people type from habit with PyMC either works or says what to do instead."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import ppl_logp as ppl


def test_older_spellings_work():
    with ppl.Model() as model:
        scale = ppl.Lognormal("scale", 0, 1)
        ppl.Bernoulli("y", ppl.invlogit(scale), observed=[1, 1])
        ppl.Potential("extra", ppl.logsumexp(ppl.expand_packed_triangular(2, [scale, 2, 3])))
    expected = stats.norm.logpdf(0) + 2 * np.log(special.expit(1)) + special.logsumexp([1, 0, 2, 3])
    assert model.compile_logp()({"scale_log__": 0.0}) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("MutableData", "use Data"), ("summary", "ArviZ"), ("exp", "math.exp"), ("Halfnormal", "'HalfNormal'")],
)
def test_a_missing_name_says_what_to_use(name, advice):
    with pytest.raises(AttributeError, match=f"{name}.*{advice}"):
        getattr(ppl, name)


def test_a_parameter_that_needs_its_name_says_so():
    with pytest.raises(TypeError, match="with nu= by name only"):
        ppl.ExGaussian.dist(0, 1, 2)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: ppl.Normal("y", x, observed=0.0),
        lambda x: ppl.Deterministic("y", x),
        lambda x: ppl.Potential("y", x),
        lambda x: ppl.draw(x, 5),
    ],
)
def test_pytensor_random_numbers_are_refused_rather_than_frozen(use):
    _, noise = pt.random.normal(rng=pytensor.shared(np.random.default_rng(0)), return_next_rng=True)
    with ppl.Model() as model, pytest.raises(ValueError, match="draws random numbers with PyTensor"):
        use(ppl.Normal("a") + noise)
    assert list(model.named_vars) == ["a"]
