"""The package's version, and what importing it does."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import ppl_logp as ppl

ROOT = Path(__file__).resolve().parent.parent


def test_the_version_is_that_of_the_installed_package():
    assert ppl.__version__ == version("ppl_logp")


def test_importing_leaves_the_heavy_libraries_alone():
    heavy = "{'arviz', 'matplotlib', 'numba', 'pandas', 'pymc', 'scipy.stats', 'xarray'}"
    program = f"import sys, ppl_logp; print(sorted({heavy} & set(sys.modules)))"
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == "[]"
