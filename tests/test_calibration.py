"""A short run of tools/calibrate.py: whole fits give uniform ranks, and a wrong density does not."""

import runpy
from pathlib import Path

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
