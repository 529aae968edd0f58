"""The kernels are compiled once, and never stale or lost to a bad cache. Each run here is a new process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ppl_logp.samplers

# The package's own __init__ is left out, so that only the copied samplers are imported.
SCRIPT = """
from ppl_logp.samplers.kernels.entry import entry_point
print(sum(entry_point().stats.cache_hits.values()))
"""
# The real transitions would take ten seconds at each of the three compilations, and the cache is the same.
QUICK_TO_COMPILE = """
from ppl_logp.samplers.kernels.linking import kernel

@kernel
def run_transitions(chain) -> None:
    chain.stop = True

@kernel
def evaluate(chain, point) -> None:
    chain.stop = True

compute_slopes = run_transitions
"""


def test_cache_is_used_repaired_and_never_stale(tmp_path):
    source, package = Path(ppl_logp.samplers.__file__).parent, tmp_path / "ppl_logp"
    shutil.copytree(source, package / "samplers", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(Path(ppl_logp.__file__).with_name("blas.py"), package)
    (package / "__init__.py").touch()
    for name in ("commands.py", "integrator.py"):
        (package / "samplers" / "kernels" / name).write_text(QUICK_TO_COMPILE)

    def was_cached() -> bool:
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip() == "1"

    assert not was_cached()
    for entry in (tmp_path / "cache").rglob("*.nbc"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert not was_cached()
    assert was_cached()
    with (package / "samplers" / "kernels" / "nuts.py").open("a") as callee:
        callee.write("# An edit in a file that Numba does not watch.\n")
    assert not was_cached()


def test_importing_the_samplers_does_not_import_numba():
    script = "import sys, ppl_logp.samplers; sys.exit('ppl_logp.samplers.kernels' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(ppl_logp.__file__).parent.parent)
