"""Compares a reduced density with the same one as it was written."""

import re

import numpy as np
import pytensor.tensor as pt

from ppl_logp.compiler import ValueGradFunction
from ppl_logp.compiler.reduction import RULES

RTOL = 1e-9


def fired(function):
    """The reductions that `explain()` names."""
    return set(re.findall(rf"^    ({'|'.join(RULES)}):", function.explain(), re.MULTILINE))


def assert_same_result(actual, expected, rtol=RTOL):
    """A gradient's entries are sums that may cancel, so they are measured against the largest."""
    np.testing.assert_allclose(actual[0], expected[0], rtol)
    if np.isfinite(expected[0]):
        np.testing.assert_allclose(actual[1], expected[1], rtol, 1e-3 * rtol * np.abs(expected[1]).max())


def points(ndim, count=3):
    return np.random.default_rng(ndim).uniform(-1, 1, (count, ndim))


def compile_sum(build, size, **options):
    """The sum of `build(q)`, for a vector q of parameters."""
    q = pt.dvector("q")
    return ValueGradFunction(build(q).sum(), [q], [(size,)], **options)


def assert_reduces(build, size, rule, at=()):
    """`rule` fires, and the results are those of the unreduced sum at random points and those in `at`."""
    reduced, plain = compile_sum(build, size), compile_sum(build, size, exclude="data_reduction")
    assert rule is None or rule in fired(reduced), reduced.explain()
    for q in [*points(size), *at]:
        assert_same_result(reduced(np.array(q, float)), plain(np.array(q, float)))
    return reduced
