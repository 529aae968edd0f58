"""Chains on executors, and on spare cores, give the draws of a plain run."""

import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil
import pytest

import ppl_logp as ppl
from ppl_logp.compiler.native import team
from ppl_logp.inference.mcmc import segments
from ppl_logp.inference.mcmc.fit import Run
from tests.store.helpers import assert_same, fit
from tests.store.program import build


@pytest.fixture(scope="module")
def model():
    return build()


def after_segment(monkeypatch, number, action):
    """Cut the chains into short segments, and call `action` when segment `number` has come back."""
    keep, seen = Run.keep, []

    def keep_and_act(*arguments):
        seen.append(keep(*arguments))
        if len(seen) == number:
            action()

    monkeypatch.setattr(segments, "SEGMENT_SECONDS", 0.0005)
    monkeypatch.setattr(Run, "keep", keep_and_act)
    return seen


@pytest.mark.parametrize("options", [{}, {"step": ppl.HMC(), "var_names": "mixed", "draws": 1300}])
def test_threads_in_many_segments(model, monkeypatch, options):
    monkeypatch.setattr(segments, "SEGMENT_SECONDS", 0.0005)
    options = options | {"initvals": {model["mu"]: 3.0}, "chains": 3}
    with ThreadPoolExecutor(3) as pool:
        assert_same(fit(model, executor=pool, **options), fit(model, **options))


def test_dask_with_a_store(model, client, tmp_path):
    fit(model, executor=client, store=tmp_path, draws=25)
    assert_same(fit(model, executor=client, store=tmp_path), fit(model))


def test_a_model_that_holds_a_local_function(client):
    with ppl.Model() as model:
        ppl.CustomDist("y", ppl.Normal("x"), logp=lambda y, x: -(abs(y - x) ** 1.5), observed=[1.0, 2.0])
    assert_same(fit(model, executor=client), fit(model))


def test_a_lost_dask_worker(model, client, monkeypatch):
    pids = client.run(os.getpid)

    def kill_one():
        busy = [address for address, tasks in client.processing().items() if tasks]
        psutil.Process(pids[(busy or list(pids))[0]]).kill()

    seen = after_segment(monkeypatch, 3, kill_one)
    assert_same(fit(model, executor=client, chains=4), fit(model, chains=4))
    assert len(seen) > 3 and set(pids.values()) - set(client.run(os.getpid).values())


def test_a_process_pool_that_loses_its_worker(model, monkeypatch):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pid = pool.submit(os.getpid).result()
        after_segment(monkeypatch, 3, psutil.Process(pid).kill)
        with pytest.warns(UserWarning, match="lost a worker"):
            result = fit(model, executor=pool)
    assert_same(result, fit(model))


def test_ctrl_c_keeps_the_segments_that_came_back(model, monkeypatch):
    after_segment(monkeypatch, 2, lambda: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr(segments, "SEGMENT_SECONDS", 60.0)
    with ThreadPoolExecutor(1) as pool, pytest.warns(UserWarning, match="interrupted"):
        result = fit(model, executor=pool, draws=20_001)
    assert_same(result, fit(model, draws=20_000))


def test_a_worker_s_error_names_the_chain(model, monkeypatch):
    def fail(*_):
        raise MemoryError("no room")

    monkeypatch.setattr(segments, "next_segment", fail)
    with ThreadPoolExecutor(1) as pool, pytest.raises(MemoryError, match="chain 0 ran on the executor"):
        fit(model, executor=pool)


def test_spare_cores_share_a_long_loop_and_change_no_draw(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150_000, 3))
    with ppl.Model() as model:
        ppl.Bernoulli("y", logit_p=x @ ppl.Normal("b", shape=3), observed=rng.random(len(x)) < 0.5)
    helpers, helper = [], team._help

    def noting_helper(*arguments):
        helpers.append(threading.current_thread())
        helper(*arguments)

    monkeypatch.setattr(team, "_help", noting_helper)
    alone = fit(model, chains=1, cores=1, draws=8, tune=20)
    assert not helpers
    assert_same(fit(model, chains=1, cores=3, draws=8, tune=20), alone)
    assert len(helpers) == 2
    for thread in helpers:
        thread.join(60)
        assert not thread.is_alive()
