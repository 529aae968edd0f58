"""The race's command, with no peer."""

import math
import sys
import time

import pytest

pytest.importorskip("resource")

from race.__main__ import main
from race.process import EngineFailed, OutOfTime, Process, TooSlow


def race(monkeypatch, capsys, folder, *words):
    monkeypatch.setattr(sys, "argv", ["race", "gaussian_process", "--output", str(folder), *words])
    main()
    return capsys.readouterr().out


def test_a_second_run_goes_on_from_the_first(monkeypatch, capsys, tmp_path):
    monkeypatch.delenv("CMDSTAN", raising=False)
    said = race(monkeypatch, capsys, tmp_path, "--minutes", "1e-9")
    assert "ended early" in said and "Skipping CmdStan" in said and "| gaussian_process | not run" in said
    assert "ppl_logp, seed 2" in race(monkeypatch, capsys, tmp_path, "--seeds", "2", "--peers")
    said = race(monkeypatch, capsys, tmp_path, "--seeds", "2", "--peers")
    assert "seed 2" not in said and "2 of 2" in said


def test_a_worker_that_is_late_or_fails(tmp_path):
    with Process("cmdstan", "wells", tmp_path, tmp_path, math.inf) as process:
        with pytest.raises(TooSlow):
            process.answer(0.001)
        with pytest.raises(EngineFailed, match="FileNotFoundError"):
            process.answer(60)
    with (
        Process("cmdstan", "wells", tmp_path, tmp_path, time.monotonic()) as process,
        pytest.raises(OutOfTime),
    ):
        process.answer(60)
