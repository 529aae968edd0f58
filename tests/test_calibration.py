"""A short run of tools/calibrate.py: whole fits give uniform ranks, and a wrong density does not."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import ppl_logp as ppl

TOOL = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "calibrate.py"))


def is_calibrated(model, fits):
    return TOOL["calibrate"](model, fits, seed=0, false_alarm_rate=TOOL["FALSE_ALARM_RATE"])


def test_the_true_values_have_uniform_ranks():
    """`make calibrate` has the other models, and ten times the fits."""
    assert is_calibrated("centred_schools", 60)


def test_a_wrong_jacobian_is_caught(monkeypatch):
    monkeypatch.setattr(ppl.distributions.transforms.scalar.Log, "log_jac_det", lambda self, x, *_: 4 * x)
    assert not is_calibrated("centred_schools", 50)


def test_uniform_ranks_pass_and_a_shift_or_a_wrong_width_fails():
    rng = np.random.default_rng(0)

    def p_value(shift, width):
        draws = shift + width * rng.normal(size=(500, 99))
        return TOOL["uniformity"]((draws < rng.normal(size=(500, 1))).sum(axis=1))

    assert p_value(0, 1) > 1e-4 > max(p_value(0.35, 1), p_value(0, 0.75), p_value(0, 1.4))


@pytest.mark.parametrize("name", TOOL["CASES"])
def test_every_case_runs(name):
    ranks, _ = TOOL["ranks_of_one_fit"](TOOL["CASES"][name], np.random.default_rng(0))
    assert len(ranks) > 3 and all(0 <= rank <= 99 for rank in ranks.values())
