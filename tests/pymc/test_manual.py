"""The manual's snippets that need PyMC."""

import pytest

from tools.manual import ROOT, program_of

pytest.importorskip("pymc")


def test_the_page_on_pymcs_models_runs():
    names = {}
    exec(program_of(ROOT / "docs" / "pymc-models.md"), names)
    assert names["fit"].posterior_predictive["y"].shape == (4, 1000, 3)
