"""Printing, drawing and debugging a model."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import ppl_logp as ppl
from tests.model.helpers import grouped_model

AWKWARD = ['say "hi"', "<b>σ</b>", "a:b", "back\\N", "$x_1$ &amp;"]


def awkward_model():
    with ppl.Model(coords={"<i>": [1, 2]}) as model:
        parent = 0
        for name in AWKWARD:
            parent = ppl.Normal(name, parent, dims="<i>")
    return model


def test_a_model_prints_as_its_equations():
    assert [line.strip() for line in str(grouped_model()).splitlines()] == [
        "a[farm] ~ Normal(mu=0, sigma=5)",
        "slope ~ Normal(mu=0, sigma=5)",
        "group[row] = Data(<array 30>)",
        "x[row] = Data(<array 30>)",
        "mu[row] = Deterministic(a[group] + slope * x)",
        "sigma ~ HalfNormal(sigma=1)",
        "response[row] = Data(<array 30>)",
        "y[row] ~ Normal(mu=mu, sigma=sigma), observed",
    ]


@pytest.mark.parametrize(
    "text", ["a - (b - a)", "a / (b * a)", "(a + b) * a", "(a ** b) ** a", "(-a) ** 2", "-(a + b)", "-a ** b"]
)
def test_expressions_keep_their_brackets(text):
    with ppl.Model() as model:
        ppl.Potential("p", eval(text, {"a": ppl.Normal("a"), "b": ppl.Normal("b")}))
    assert str(model).endswith(f"Potential({text})")


@pytest.mark.parametrize("text", ["X @ b", "b + X @ b", "b * (X @ b)", "X @ (b * b)", "b @ b", "X.T @ X"])
def test_matrix_products_are_written_out(text):
    with ppl.Model() as model:
        ppl.Potential("p", eval(text, {"X": ppl.Data("X", np.eye(2)), "b": ppl.Normal("b", shape=2)}))
    assert str(model).endswith(f"Potential({text})")


def test_names_stay_text_in_a_notebook():
    model = awkward_model()
    page = ElementTree.fromstring(model._repr_html_())
    assert len(page) == 0 and page.text == str(model)
    latex = model._repr_latex_().strip("$")
    assert "<" not in latex and latex.count("$") == latex.count("\\$") and "\\N" not in latex


def test_the_diagram_has_plates_and_edges():
    source = ppl.model_to_graphviz(grouped_model()).source
    for text in ('label="farm (3)"', 'label="row (30)"', "a -> mu", "mu -> y", "y -> response", "x -> mu"):
        assert text in source
    assert "\ta -> y" not in source
    assert "sigma" not in grouped_model().to_graphviz(var_names=["mu"]).source


def test_names_stay_text_in_a_diagram():
    source = awkward_model().to_graphviz().source
    assert "label=<" not in source and '"node 1" -> "node 2"' in source


@pytest.mark.skipif(shutil.which("dot") is None, reason="Graphviz's dot program is not installed")
def test_a_rendered_diagram_shows_the_names(tmp_path):
    awkward_model().to_graphviz(save=tmp_path / "model.svg")
    shown = {node.text for node in ElementTree.parse(tmp_path / "model.svg").findall(".//{*}text")}
    assert {*AWKWARD, "<i> (2)"} <= shown


def report(model, capsys, point=None):
    model.debug(point)
    return capsys.readouterr().out


def test_debug_names_the_rows_and_parameters_of_a_bad_density(capsys):
    with ppl.Model() as model:
        b = ppl.Normal("b", 2)
        ppl.Normal("y", 7, b - np.array([0.0, 5.0, 1.0, 6.0]), observed=[1, 2, 3, 4])
    text = report(model, capsys)
    for part in (
        "Normal 'y' has a logp of -inf at rows 1, 3",
        "sigma = [-3., -4.]",
        "must be positive",
        "b = 2",
    ):
        assert part in text
    assert "No problems" in report(model, capsys, {"b": 10.0})


def test_debug_names_the_rows_of_a_bad_gradient(capsys):
    x = np.arange(100.0) + 1
    x[[17, 80]] = 0
    with ppl.Model() as model:
        ppl.Normal("y", ppl.math.sqrt(x + ppl.Normal("shift")) + ppl.Normal("other"), observed=np.ones(100))
    assert "Normal 'y' has no finite gradient in 'shift' at rows 17, 80\n" in report(model, capsys)


def test_debug_counts_rows_as_the_user_does(capsys):
    with ppl.Model() as model, pytest.warns(ppl.ImputationWarning):
        ppl.Poisson("y", ppl.Normal("b") + [1, 1, -1], observed=[None, 1, 1])
    assert "at row 2\n" in report(model, capsys)


def test_a_check_of_a_length_is_not_printed():
    with ppl.Model(coords={"axis": list("ab")}) as model:
        ppl.MvNormal("x", ppl.Normal("mu", dims="axis"), cov=[[1.0, 0.0], [0.0, 1.0]])
    assert "MvNormal(mu=mu, " in repr(model)
