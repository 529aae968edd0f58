"""Replacing data and labels."""

import numpy as np
import pandas as pd
import pytest

import ppl_logp as ppl
from tests.model.helpers import fit, grouped_model, logp_at, norm

POINT = {"a": [0.0, 1.0, 2.0], "slope": 0.5, "sigma_log__": 0.0}


def test_new_lengths_and_labels_reach_the_density_and_the_result():
    model = grouped_model()
    logp = model.compile_logp(vars="y")
    new = {"x": [2.0, 4.0], "group": [3, 0], "response": [1, 2]}
    ppl.set_data(new, model, coords={"row": ["p", "q"], "farm": list("abcd")})
    assert logp({**POINT, "a": [0, 1, 2, 3]}) == pytest.approx(norm([1, 2], [4, 2]).sum())
    result = fit(model)
    assert list(result.posterior["farm"].values) == list("abcd")
    assert list(result.observed_data["row"].values) == ["p", "q"]


ROWS = {"row": range(30)}
REFUSALS = {
    r"'xx'.*did you mean 'x'": ({"xx": [1]}, {}),
    r"Normal 'slope' is not": ({"slope": 1}, {}),
    r"'x' has 1 dimension": ({"x": np.ones((30, 1))}, {}),
    r"'x' holds text": ({"x": ["a"] * 30}, {}),
    r"'x' now has 2 entries along 'row'": ({"x": [1, 2]}, {}),
    r"'group' has 3 entries along 'row'": ({"x": [1, 2], "group": [0, 1, 2]}, {"row": [0, 1]}),
    r"'group' was declared with integers.*rows 0": ({"x": np.ones(30), "group": np.full(30, 0.5)}, {}),
    r"'y' depends on 'x'.*row 29": ({"x": np.r_[np.ones(29), np.nan]}, ROWS),
    r"'mu'.*out of range.*one-based": ({"group": np.arange(30) % 3 + 1}, ROWS),
    r"'mu'.*out of range": ({}, {"farm": ["only"]}),
    r"'y' must be finite.*row 29": ({"response": np.r_[np.ones(29), np.inf]}, {}),
    r"no dimension 'rows'": ({}, {"rows": [1]}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refused_data_change_nothing(message):
    model = grouped_model()
    before = logp_at(model, **POINT), model.coords
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        ppl.set_data(REFUSALS[message][0], model, coords=REFUSALS[message][1])
    assert (logp_at(model, **POINT), model.coords) == before


@pytest.mark.parametrize("rows", [1, 2])
def test_lengths_may_disagree_between_calls_but_not_in_a_fit(rows):
    with ppl.Model() as model:
        mean = ppl.Normal("b") * ppl.Data("x", [1.0, 2.0, 3.0])
        ppl.Normal("y", mean, observed=ppl.Data("seen", [1.0, 2.0, 3.0]))
        ppl.set_data({"x": np.ones(rows)})
        with pytest.raises(ValueError, match=rf"'y' now has shape \({rows},\).*'seen' has shape \(3,\)"):
            ppl.sample()
        ppl.set_data({"seen": np.zeros(rows)})
    assert logp_at(model, b=1.0) == pytest.approx((rows + 1) * norm(1.0))


def test_a_filler_response_serves_predictions_but_not_a_fit():
    with ppl.Model():
        ppl.LogNormal("y", ppl.Normal("b"), observed=ppl.Data("seen", [1.0, 2.0, 3.0]))
        ppl.set_data({"seen": np.zeros(2)})
        assert ppl.sample_posterior_predictive([{"b": 0.0}]).posterior_predictive["y"].shape == (1, 1, 2)
        with pytest.raises(ValueError, match="'y' must be positive"):
            ppl.sample()


def test_a_missing_code_in_new_data_is_warned_of():
    with grouped_model(), pytest.warns(UserWarning, match="'group'.*-1 at row 29"):
        ppl.set_data({"group": np.r_[np.zeros(29), -1]})


def test_dimensions_without_labels_follow_their_data():
    with ppl.Model() as model:
        ppl.Data("x", [1, 2], dims="row")
        ppl.Normal("effect", dims="row")
        ppl.set_data({"x": [1, 2, 3]})
    assert model.initial_point()["effect"].shape == (3,)
    model.set_dim("row", 5)
    assert model.initial_point()["effect"].shape == (5,)


def test_data_can_bring_its_own_labels():
    frame = pd.DataFrame(np.ones((2, 3)), index=pd.Index(["p", "q"], name="row"), columns=list("abc"))
    with ppl.Model() as model:
        ppl.Data("x", frame, dims=("row", "column"), infer_dims_and_coords=True)
    assert model.coords == {"row": ("p", "q"), "column": ("a", "b", "c")}
