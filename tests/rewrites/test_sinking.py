"""An index that repeats entries moves past the work on them, so that each is computed once."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler import ValueGradFunction, function
from tests.compiler.compare import assert_compiles, normal
from tests.rewrites.compare import entries_computed, lowered

V, W, M = normal(5), normal(5, seed=2), normal(5, 3)
BIG = np.random.default_rng(0).integers(-5, 5, 60)
COLUMNS = np.random.default_rng(1).integers(0, 3, 60)

CASES = {
    "function": lambda v, w, m: pt.exp(v[BIG]),
    "product": lambda v, w, m: v[BIG] * w[BIG.copy()],
    "chain": lambda v, w, m: pt.log1p(pt.exp(w.sum() + 2 * v[BIG]) ** 2),
    "shared_index": lambda v, w, m: v[(i := pytensor.shared(BIG + 1)) - 1] / w[i - 1],
    "leading_terms": lambda v, w, m: v[BIG] + w[BIG] + 3 + np.arange(60),
    "rows": lambda v, w, m: pt.exp(m[BIG] + w[:3]),
    "columns": lambda v, w, m: pt.exp(m[1:, COLUMNS] * v[1:, None]),
    "column_of_rows": lambda v, w, m: m[BIG, 0] * m[BIG, -1] * v[BIG],
    "expanded": lambda v, w, m: v[BIG][:, None] * pt.exp(m[BIG]),
    "pairs": lambda v, w, m: pt.tanh(m[BIG, COLUMNS]),
    "matrix_index": lambda v, w, m: pt.exp(v[BIG.reshape(6, 10)]) * w[BIG.reshape(6, 10)],
    "column_index": lambda v, w, m: pt.exp(v[BIG[:, None]] * w[:2]) + pt.sin(m[BIG[None]]).sum(),
    "comparison": lambda v, w, m: pt.switch(v[BIG] > 0, w[BIG], 1.0),
    "sum": lambda v, w, m: m[BIG].sum(1),
    "dot": lambda v, w, m: pt.exp(m[BIG] @ w[:3]),
    "gathered_data": lambda v, w, m: pt.exp(v[BIG] * pt.as_tensor(W)[BIG] + W[BIG] ** 2),
    "transposed_product": lambda v, w, m: pt.exp(m[:2] @ m[BIG].T),
    "batched": lambda v, w, m: pt.linalg.cholesky((pt.exp(m)[:, :, None] * np.eye(3) + 1)[BIG]),
    "large_batch": lambda v, w, m: pt.linalg.det((pt.exp(v)[:, None, None] * np.eye(9) + 1)[BIG]),
    "unread_rows": lambda v, w, m: pt.logsumexp(m[np.abs(BIG) % 3], axis=1),
    "softmax": lambda v, w, m: pt.special.softmax(m[BIG], axis=1),
}


@pytest.mark.parametrize("case", CASES)
def test_a_gather_that_makes_more_rows_sinks(case):
    build = CASES[case]
    assert "sink" in lowered(build, V, W, M)[1]
    assert "sink" not in lowered(build, V, W, M, exclude=["sink_elementwise", "sink_reduction"])[1]
    assert entries_computed(build, V, W, M) < entries_computed(build, V, W, M, exclude=["specialize"])
    assert_compiles(build, V, W, M)


@pytest.mark.parametrize(
    "build",
    [
        lambda v, w: v[BIG] * w[BIG[::-1]],
        lambda v, w: v[BIG] * pt.concatenate([w, w])[BIG],  # -1 means another row in each.
        lambda v, w: v[BIG] * np.arange(60),
        lambda v, w: pt.exp(v[np.array([4, 0, 0, 2, 1])]),
        lambda v, w: (g := v[BIG]) * np.arange(60) - (g + 1),  # A second gather costs more than it saves.
    ],
)
def test_a_gather_stays_where_moving_it_is_wrong_or_does_not_pay(build):
    assert "sink" not in lowered(build, V, W)[1]


def test_a_costly_function_sinks_though_others_read_the_gather():
    assert (
        "sink_elementwise (2 times)" in lowered(lambda v: (g := v[BIG]) * np.arange(60) - pt.exp(g + 1), V)[1]
    )


@pytest.mark.parametrize("unused", [0.0, -1.0, 800.0, 1e200, -np.inf, np.nan])
@pytest.mark.parametrize(
    "build",
    [
        lambda g, s: pt.log(g) * s,
        lambda g, s: pt.sqrt(g) + s / g,
        lambda g, s: pt.exp(g * s) * s,
        lambda g, s: g**s,
        lambda g, s: g * g * g * s,
        lambda g, s: pt.gammaln(g * s),
    ],
)
def test_an_entry_that_no_row_selects_leaves_the_gradient_alone(build, unused):
    v, s = pt.dvector("v"), pt.dscalar("s")
    logp, q = build(v[np.tile([0, 2], 20)], s).sum(), np.array([0.5, unused, 3.0, 1.5])
    f = ValueGradFunction(logp, [v, s], [(3,), ()])
    assert "sink_elementwise" in f.explain()
    for actual, expected in zip(
        f(q), ValueGradFunction(logp, [v, s], [(3,), ()], backend="pytensor")(q), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_entries_that_no_row_selects_take_the_parameters_and_the_data_of_one_row():
    index, floor = np.tile([2, 0], 20), np.array([0.0, 0.0, 5.0])
    f = assert_compiles(lambda v: pt.log(v[index] - floor[index]), np.array([1.0, np.nan, 6.0]))
    assert "sink_elementwise" in f.explain()


def test_a_nan_in_a_row_of_data_that_is_never_selected_stays_out_of_a_product():
    data = normal(4, 3)
    data[1] = np.nan
    assert_compiles(lambda b: pt.dot(pt.as_tensor(data)[np.tile([0, 2, 3], 9)], b), normal(3, 2))


def test_a_sunk_index_is_still_checked():
    v, i = pt.dvector("v"), pt.lvector("i")
    f = function([v, i], pt.exp(v[i]))
    np.testing.assert_allclose(f(V, BIG), np.exp(V[BIG]))
    assert "sink_elementwise" in f.explain()
    with pytest.raises(IndexError):
        f(V, np.abs(BIG))


@pytest.mark.parametrize("rows", [1, 4, 5, 6, 60])
def test_both_spellings_end_in_one_form_that_no_rule_moves_again(rows):
    index = np.arange(rows) * 2 % 5 if rows > 1 else 3
    spellings = lambda v: pt.exp(v)[index], lambda v: pt.exp(v[index])
    assert sum("none" not in lowered(build, V)[1] for build in spellings) == (rows != 5)
    assert entries_computed(spellings[0], V) == entries_computed(spellings[1], V)
