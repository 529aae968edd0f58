"""The manual's snippets run and draw its plots, and its links lead somewhere."""

import re
import runpy
import subprocess
import sys

import matplotlib.pyplot as plt
import pytest

from tools.manual import PAGES, ROOT, plots_of, program_of

#: tests/pymc runs the page that needs PyMC.
PROGRAMS = [page for page in PAGES if program_of(page) and page.name != "pymc-models.md"]


@pytest.mark.parametrize("page", PROGRAMS, ids=lambda page: page.name)
def test_snippets_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "snippets.py").write_text(program_of(page), "utf-8")
    monkeypatch.chdir(tmp_path)
    # The first example needs a fresh process to prove anything, and one that starts workers needs its own.
    if page.name == "README.md" or "__main__" in program_of(page):
        result = subprocess.run([sys.executable, "snippets.py"], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    else:
        runpy.run_path("snippets.py")
        plt.close("all")
    assert sorted(path.name for path in tmp_path.glob("*.png")) == sorted(plots_of(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
