"""What a wheel would hold, and what importing it does."""

import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def test_every_sub_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(path.parent.relative_to(ROOT).parts).removeprefix("ppl_logp").lstrip(".")
        for top in ("ppl_logp", "distributions", "samplers")
        for path in (ROOT / top).rglob("*.py")
    }
    assert sorted(listed) == sorted(f"ppl_logp.{name}".rstrip(".") for name in found)


def test_importing_leaves_the_heavy_libraries_alone():
    heavy = "{'arviz', 'matplotlib', 'numba', 'pandas', 'pymc', 'scipy.stats', 'xarray'}"
    program = f"import sys, ppl_logp; print(sorted({heavy} & set(sys.modules)))"
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == "[]"
