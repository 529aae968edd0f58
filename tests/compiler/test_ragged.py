"""Scans in which a row of data decides a shape. The judge is the same steps written out."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler import FallbackWarning, ValueGradFunction

pytestmark = pytest.mark.filterwarnings("error::ppl_logp.FallbackWarning")
START, STOP = np.array([0, 2, 2, 0, 5, 2, 0]), np.array([2, 5, 2, 2, 7, 4, 2])


def mapped(step, *sequences):
    return pytensor.scan(step, list(map(pt.as_tensor, sequences)), return_updates=False)


STEPS = {
    "a range": lambda x, a, b, own: pt.logsumexp(own * pt.arange(1.0 * b - a + 1)),
    "a slice": lambda x, a, b, own: (x[a:b] ** 2).sum() * own,
    "each in turn": lambda x, a, b, own: pt.cumsum(x[:b])[-1] * x[:2] + pt.arange(a).sum() * own,
    "nested": lambda x, a, b, own: mapped(lambda k: (x[: k + a] * own).prod(), np.array([1, 2, 1])).sum(),
}


@pytest.mark.parametrize("step", STEPS)
def test_value_and_gradient(step):
    x, point = pt.dvector("x"), np.linspace(-1.1, 1.3, 7)
    ragged = mapped(lambda *row: STEPS[step](x, *row), START, STOP, x)
    plain = pt.stack([STEPS[step](x, a, b, x[k]) for k, (a, b) in enumerate(zip(START, STOP, strict=True))])
    found = ValueGradFunction(pt.sin(ragged.T + np.arange(7)).sum(), [x], [(7,)])(point)
    expected = ValueGradFunction(pt.sin(plain.T + np.arange(7)).sum(), [x], [(7,)], backend="pytensor")(point)
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-12)


def test_too_many_shapes_run_in_python():
    x = pt.dvector("x")
    with pytest.warns(FallbackWarning):
        compiled = ValueGradFunction(mapped(lambda n: x[:n].sum(), np.arange(300)).sum(), [x], [(300,)])
    np.testing.assert_allclose(compiled(np.ones(300))[1], np.arange(300)[::-1])


def test_results_of_different_shapes_are_refused():
    x = pt.dvector("x")
    with pytest.raises(ValueError, match="different shapes"):
        ValueGradFunction(mapped(lambda n: x[:n], STOP).sum(), [x], [(7,)])
