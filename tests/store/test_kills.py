"""Real processes, killed at random moments."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import xarray as xr

import ppl_logp as ppl
from ppl_logp.results import group_of
from ppl_logp.store import Checkpoint, Folder
from tests.store.helpers import ROOT, assert_same
from tests.store.program import OPTIONS, build

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the writers are forks")


@pytest.fixture(scope="module")
def expected():
    return ppl.sample(model=build(), **OPTIONS)


@pytest.fixture(scope="module")
def writer():
    """`with writer(path) as pid` runs a fit, and ends by killing it."""
    command, pipes = [sys.executable, "-m", "tests.store.program"], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipes, stdout=pipes, text=True) as server:

        @contextmanager
        def running(path):
            print(path, file=server.stdin, flush=True)
            pid = int(server.stdout.readline())
            try:
                yield pid
            finally:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                assert int(server.stdout.readline()) in (0, -signal.SIGKILL)

        yield running


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.004)


def gradients(path):
    saved = (Checkpoint.read(Folder(path), chain) for chain in range(OPTIONS["chains"]))
    return sum(x.progress.gradients for x in saved if x)


def assert_part_of(result, expected):
    for name in ("posterior", "sample_stats"):
        part = group_of(result, name)
        xr.testing.assert_equal(part, group_of(expected, name).sel(chain=part.chain, draw=part.draw))


def test_a_run_killed_again_and_again_ends_with_the_same_draws(writer, expected, tmp_path):
    path, rng, lengths = tmp_path / "run.zarr", np.random.default_rng(0), []
    while np.count_nonzero(lengths) < 5:
        goal = gradients(path) + rng.integers(1, 400)
        with writer(path):
            wait_for(lambda goal=goal: gradients(path) >= goal)
            time.sleep(rng.uniform(0, 0.02))
        result = ppl.load(path)
        assert_part_of(result, expected)
        assert result.sample_stats.attrs["finished"] == 0
        lengths.append(result.posterior.sizes["draw"])
    assert lengths[0] == 0, "kills should fall both in warm-up and after it"
    assert_same(ppl.sample(model=build(), store=path, **OPTIONS), expected)


@pytest.mark.parametrize("moment", ["_ppl_logp", "posterior/theta", "constant_data", "posterior/draw/c"])
def test_a_kill_while_the_store_is_made(writer, expected, tmp_path, moment):
    path = tmp_path / "run.zarr"
    with writer(path):
        wait_for((path / moment).exists)
    result = ppl.sample(model=build(), store=path, **OPTIONS | {"draws": 20})
    assert dict(result.sample_stats.sizes) == {"chain": 3, "draw": 20}
    assert_part_of(result, expected)


def test_a_running_store_can_be_read_but_not_written(writer, expected, tmp_path):
    path = tmp_path / "run.zarr"
    with writer(path) as pid:
        wait_for(lambda: gradients(path))
        wait_for(lambda: ppl.load(path).posterior.sizes["draw"])
        assert_part_of(ppl.load(path), expected)
        os.kill(pid, signal.SIGSTOP)
        with pytest.raises(ppl.StoreError, match="another run is writing"):
            ppl.sample(model=build(), store=path, **OPTIONS)
    assert_same(ppl.sample(model=build(), store=path, **OPTIONS), expected)
