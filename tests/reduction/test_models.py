"""Whole models, against unoptimized PyTensor."""

import numpy as np
import pytest

import ppl_logp as ppl
from ppl_logp.compiler import pipeline
from ppl_logp.compiler.reduction import PHASE, RULES
from tests.reduction.compare import assert_same_result, fired, points
from tests.reduction.models import CASES, Data, build_case


@pytest.mark.parametrize("name", CASES)
def test_reduced_model_matches_the_reference(name, monkeypatch):
    model, rule = build_case(name), CASES[name][1]
    reduced, reference = model.value_and_grad(), model.value_and_grad(backend="pytensor")
    if rule:
        assert rule in fired(reduced), reduced.explain()
        monkeypatch.setattr(pipeline, "code_for", lambda *_: None)  # A cost needs no machine code.
        assert reduced.cost < model.value_and_grad(exclude=PHASE).cost
    else:
        assert fired(reduced) <= {"split_sums"}
    for q in points(reduced.ndim, 2):
        assert_same_result(reduced(q), reference(q))


EXAMPLES = {
    "sparse_products": "dummy_variables",
    "split_sums": "random_slopes",
    "gaussian_qr": "table_of_cells",
    "sufficient_statistics": "gamma",
    "merge_rows": "student_t",
    "joint_gathers": "logistic_with_crossed_groups",
    "sort_rows": "logistic_with_groups",
}


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_can_be_turned_off(rule):
    model = build_case(EXAMPLES[rule])
    on, off = model.value_and_grad(), model.value_and_grad(exclude=rule)
    assert rule in fired(on) - fired(off)
    [q] = points(on.ndim, 1)
    assert_same_result(on(q), off(q))


def test_the_phase_can_be_turned_off_and_a_misspelling_is_refused():
    model = build_case("dot")
    assert "Data reduction: none" in model.value_and_grad(exclude=PHASE).explain()
    with pytest.raises(ValueError, match="Did you mean 'gaussian_qr'"):
        model.value_and_grad(exclude="gausian_qr")


def test_explain_gives_the_row_counts():
    text = build_case("poisson").value_and_grad().explain()
    assert "sum over 3,000 rows" in text
    assert "sufficient_statistics: 60 distinct rows" in text


@pytest.mark.parametrize("name", ["dot", "random_slopes", "scale_by_group", "poisson_with_offset"])
def test_cost_and_machine_code_do_not_depend_on_the_rows(name):
    few, many = build_case(name, 1000).value_and_grad(), build_case(name, 200_000, seed=1).value_and_grad()
    assert many.cost == few.cost
    assert many.address == few.address


def test_a_few_more_distinct_values_need_no_new_code():
    def compiled(largest):
        with ppl.Model() as model:
            counts = 1 + np.arange(500) ** 2 % 97 % largest
            ppl.StudentT("y", nu=3, mu=ppl.Normal("mu"), sigma=1.0, observed=counts + 0.25)
        return model.value_and_grad()

    first, second = compiled(10), compiled(13)
    assert "merge_rows: 10 distinct rows" in first.explain()
    assert "merge_rows: 13 distinct rows" in second.explain()
    assert first.address == second.address


def test_each_side_of_a_branch_runs_on_its_own_rows():
    censored = int((Data(3000).y <= -1).sum())
    text = build_case("censored").value_and_grad().explain()
    assert f"gaussian_qr: {3000 - censored:,} rows" in text
    assert f"a branch on data takes {censored:,} rows" in text


@pytest.mark.parametrize("name", ["random_slopes", "bernoulli", "logistic_with_groups"])
def test_plain_summation(name):
    model = build_case(name)
    reduced = model.value_and_grad("flat")
    assert CASES[name][1] in fired(reduced)
    [q] = points(reduced.ndim, 1)
    assert_same_result(reduced(q), model.value_and_grad(backend="pytensor")(q))


def test_new_data_is_prepared_again():
    first, second = Data(500), Data(800, seed=1)
    with ppl.Model() as model:
        x, group, y = ppl.Data("x", first.x), ppl.Data("group", first.h), ppl.Data("y", first.y)
        ppl.Normal("obs", ppl.Normal("a", shape=7)[group] + ppl.Normal("b") * x, 1.0, observed=y)
        [q] = points(8, 1)
        before = model.value_and_grad()(q)
        ppl.set_data({"x": second.x, "group": second.h, "y": second.y})
    reduced = model.value_and_grad()
    assert "800 rows" in reduced.explain()
    assert reduced(q)[0] != before[0]
    assert_same_result(reduced(q), model.value_and_grad(backend="pytensor")(q))


def test_rows_keep_their_order_and_the_data_is_not_changed():
    d = Data(500)
    x, group, y = d.x.copy(), d.h.copy(), d.y.copy()
    with ppl.Model() as model:
        a = ppl.Normal("a", shape=7)
        ppl.Normal("y", a[d.h] * d.x, 1.0, observed=d.y)
    assert "gaussian_qr" in fired(model.value_and_grad())
    [q] = points(7, 1)
    rows = ppl.compiler.function(model.value_vars, model.logp(vars=["y"], sum=False)[0])(q)
    np.testing.assert_allclose(rows, -0.5 * (y - q[group] * x) ** 2 - 0.5 * np.log(2 * np.pi), 1e-13)
    for now, before in ((d.x, x), (d.h, group), (d.y, y)):
        np.testing.assert_array_equal(now, before)
