"""The kernels are compiled once, and never stale or lost to a bad cache. Each run here is a new process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ppl_logp.samplers

SCRIPT = """
from ppl_logp.samplers.kernels import entry
translate = entry.translate
entry.translate = lambda *arguments: (print("translated"), translate(*arguments))
entry.entry_point()
"""


def test_cache_is_used_repaired_and_never_stale(tmp_path):
    # The package's own __init__ is left out, so that only the copied layers are imported.
    package, root = tmp_path / "ppl_logp", Path(ppl_logp.__file__).parent
    for source in (Path(ppl_logp.samplers.__file__).parent, root / "assembler"):
        shutil.copytree(source, package / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    for source in root.glob("[a-z]*.py"):
        shutil.copy(source, package)
    (package / "__init__.py").touch()

    def was_cached():
        environment = os.environ | {"PPL_LOGP_CACHE_DIR": str(tmp_path / "cache"), "PPL_LOGP_CACHE_MB": "8"}
        return not subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment)

    assert not was_cached()
    (entry,) = (tmp_path / "cache").rglob("*.bin")
    damaged = bytearray(entry.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    entry.write_bytes(damaged)
    assert not was_cached()
    assert was_cached()
    for edited in ("samplers/kernels/nuts.py", "samplers/layout.py", "assembler/operands.py"):
        with (package / edited).open("a") as source:
            source.write("# An edit.\n")
        assert not was_cached()
