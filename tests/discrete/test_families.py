"""Every discrete family that can be observed can be free, and its sum covers its whole support."""

import numpy as np
import pytest
from scipy import special

import ppl_logp as pm
from ppl_logp.graph.evaluation import evaluate
from tests.model.families import ROWS
from tests.model.helpers import norm

SINGLE = [
    name
    for name, row in ROWS.items()
    if (x := row.dist(1.2)).is_discrete and x.is_built_in and not x.event_ndim
]


@pytest.mark.parametrize("name", SINGLE)
def test_the_sum_is_that_over_all_integers(name):
    row, values = ROWS[name], np.arange(-20, 400)[:, None]
    with pm.Model() as model:
        z = row.family("z", *row.arguments(t := pm.Flat("t")), shape=4, **row.keywords(t))
        pm.Normal("y", z, 3.0, observed=(y := np.array([0.0, 1.0, 7.0, 30.0])))
    [terms] = evaluate([row.dist(1.2).logp(values + np.zeros(4, int))])
    expected = special.logsumexp(terms + norm(y, values, 3.0), axis=0).sum()
    assert model.value_and_grad()(np.array([1.2]))[0] == pytest.approx(expected, rel=1e-11)
