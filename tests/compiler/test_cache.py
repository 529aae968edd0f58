"""The disk cache never changes a result, and nothing that happens to it costs more than a recompile."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytensor.tensor as pt
import pytest

from ppl_logp.assembler import cache, jit
from ppl_logp.assembler.cpu import select_cpu
from ppl_logp.compiler import function
from ppl_logp.compiler.native import code
from tests.compiler.compare import normal
from tests.memory import traced_memory

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PPL_LOGP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "code"


@pytest.fixture
def compiles(folder, monkeypatch):
    """The texts that LLVM was asked to compile."""
    texts, real = [], jit.compile_module
    monkeypatch.setattr(jit, "compile_module", lambda text, cpu: texts.append(text) or real(text, cpu))
    return texts


def assembly(number):
    return f"define i64 @f() {{ ret i64 {number} }}"


def fetch(number=0, cpu=None):
    return cache.object_code(assembly(number), cpu or select_cpu())


def in_a_new_process(statements):
    script = f"from tests.compiler.cache_workers import *; {statements}"
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-B", "-c", script], cwd=root, check=True, timeout=600)


def test_new_data_reuses_the_code_with_its_calls_to_lapack(compiles):
    x = pt.dmatrix("x")
    for seed in (1, 2):
        code.code_for.cache_clear()
        right, matrix = normal(70, seed=seed), normal(70, 70) + 20 * np.eye(70)
        solved = function([x], pt.linalg.solve(x, right))(matrix)
        np.testing.assert_allclose(matrix @ solved, right, atol=1e-12)
    assert len(compiles) == 1


def test_the_key_holds_the_text_the_processor_and_the_versions(compiles, monkeypatch):
    assert fetch() == fetch() != fetch(1)
    fetch(cpu=dataclasses.replace(select_cpu(), model="generic"))
    monkeypatch.setattr(cache.llvmlite, "__version__", "0.0")
    monkeypatch.setattr(cache, "_toolchain", cache._toolchain.__wrapped__)
    fetch()
    assert len(compiles) == 4


def test_reading_a_small_entry_takes_little_memory(compiles):
    fetch()
    with traced_memory() as memory:
        fetch()
    assert len(compiles) == 1
    assert memory.peak < 2**20


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:40],
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
        lambda data: bytes([data[0] ^ 1]) + data[1:],
    ],
)
def test_a_damaged_entry_is_compiled_again_and_mended(folder, compiles, damage):
    expected = fetch()
    [entry] = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert fetch() == fetch() == expected
    assert len(compiles) == 2


def test_an_entry_under_another_name_is_not_used(folder):
    fetch(1)
    [first] = folder.iterdir()
    expected = fetch(2)
    [second] = set(folder.iterdir()) - {first}
    first.replace(second)
    assert fetch(2) == expected


def test_a_folder_that_cannot_be_made_costs_a_recompile(folder, compiles):
    folder.parent.write_text("a file is in the way")
    assert fetch() == fetch()
    assert len(compiles) == 2


def test_a_read_only_folder_still_serves_what_it_has(folder, compiles, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    fetch(1)
    # Permissions would not stop a test that runs as root.
    for module, name in ((cache.tempfile, "mkstemp"), (os, "utime")):
        monkeypatch.setattr(module, name, refuse)
    assert fetch(1) != fetch(2) == fetch(2)
    assert len(compiles) == 3


@posix_only
def test_a_full_disk_leaves_nothing_behind(folder):
    in_a_new_process("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); work()")
    assert list(folder.iterdir()) == []


@posix_only
def test_it_is_private_whatever_the_umask(folder):
    previous = os.umask(0)
    try:
        fetch()
    finally:
        os.umask(previous)
    assert [path.stat().st_mode & 0o777 for path in (folder.parent, folder, *folder.iterdir())] == [
        0o700,
        0o700,
        0o600,
    ]


@posix_only
def test_what_others_could_have_written_is_not_run(folder, compiles, monkeypatch):
    fetch()
    next(folder.iterdir()).chmod(0o666)
    fetch()
    folder.chmod(0o777)
    fetch()
    folder.chmod(0o700)
    fetch()
    assert len(compiles) == 3
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    fetch()
    assert len(compiles) == 4


def test_the_entries_used_longest_ago_go_first(folder, compiles, monkeypatch):
    fetch(1)
    [first] = folder.iterdir()
    monkeypatch.setenv("PPL_LOGP_CACHE_MB", f"{3.5 * first.stat().st_size / 2**20:.8f}")
    (folder / "notes.txt").write_text("not ours")
    (folder / f"{'0' * 64}.abandoned.tmp").write_bytes(first.read_bytes())
    for number in range(2, 9):
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        fetch(1)
        fetch(number)
    assert len(compiles) == 8
    assert sorted(path.suffix for path in folder.iterdir()) == [".bin"] * 3 + [".txt"]


def test_a_crowded_folder_is_tidied_now_and_then(folder, monkeypatch):
    fetch()
    monkeypatch.setattr(cache, "_MAX_ENTRIES", 110)
    for number in range(300):
        (folder / f"{number:064x}.bin").touch()
    tidying = next(k for k in range(1, 999) if cache._key(assembly(k), select_cpu()).startswith("0"))
    fetch(tidying)
    assert len(list(folder.iterdir())) == 110


def test_the_size_can_turn_it_off_and_must_be_a_number(folder, monkeypatch):
    monkeypatch.setenv("PPL_LOGP_CACHE_MB", "0")
    fetch()
    assert not folder.exists()
    monkeypatch.setenv("PPL_LOGP_CACHE_MB", "-1")
    with pytest.raises(ValueError, match="PPL_LOGP_CACHE_MB is '-1'"):
        fetch()


def test_eight_processes_at_once_and_then_one_that_never_compiles(folder):
    in_a_new_process("work_together(8)")
    assert [path.suffix for path in folder.iterdir()] == [".bin"] * 12
    in_a_new_process("del jit.compile_module; work()")


def test_processes_that_evict_each_others_entries(folder, monkeypatch):
    monkeypatch.setenv("PPL_LOGP_CACHE_MB", "0.002")
    in_a_new_process("work_together(3)")
    assert 0 < len(list(folder.iterdir())) < 12
