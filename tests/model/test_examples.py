"""The examples run, draw their plots and reach their conclusions."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

from ppl_logp.__main__ import main

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run_example(name, plots):
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path)])
        names = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        plt.close("all")
        assert len(list(tmp_path.glob("*.png"))) == plots
        return names

    return run_example


def assert_recovers_the_truth(names):
    for name, value in names["truth"].items():
        draws = names["fit"].posterior[name].values
        assert abs(draws.mean() - value) < 4 * draws.std()


def test_hierarchical_regression(run):
    names = run("hierarchical_regression.py", plots=2)
    assert_recovers_the_truth(names)
    known, new = names["bands"][2] - names["bands"][0]
    assert (new > 1.5 * known).all()


def test_model_comparison(run):
    assert run("model_comparison.py", plots=1)["ranking"].index[0] == "zero-inflated Poisson"


def test_time_series(run):
    names = run("time_series.py", plots=1)
    assert_recovers_the_truth(names)
    spread = names["forecast"].std(("chain", "draw")).values
    assert spread[0] < spread[-1]
    assert (np.abs(names["middle"] - names["sales"].iloc[120:]) < 4 * spread).all()


def test_carbon_dioxide(run):
    names = run("carbon_dioxide.py", plots=1)
    assert names["coverage"] > 0.8 and (names["high"] - names["low"]).max() < 15
    assert names["fit"].sample_stats["diverging"].values.mean() < 0.01


def test_pharmacokinetics(run):
    names = run("pharmacokinetics.py", plots=1)
    assert_recovers_the_truth(names)
    # Before the second tablet, a patient's curve is the first one's closed form.
    (ka, cl, v), hours = names["own"][0], names["grid"][1:36]
    exact = 200 * ka / (ka * v - cl) * (np.exp(-cl / v * hours) - np.exp(-ka * hours))
    levels = names["levels"][:, 0, 1:36]
    assert (abs(levels.mean(axis=0) - exact) < 4 * levels.std(axis=0)).all()


def test_the_demo(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ppl_logp", "demo"])
    main()
    lines = capsys.readouterr().out.splitlines()
    rows = [line.split() for line in lines if line.startswith(("mu ", "tau ", "slope ", "sigma "))]
    assert len(rows) == 4 and "ESS/s" in lines[-1]
    for _, truth, mean, sd, *_ in rows:
        assert abs(float(mean) - float(truth)) < 4 * float(sd)
