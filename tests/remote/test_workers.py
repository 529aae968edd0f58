"""The shared object reaches each worker once, and errors come back."""

import os
import tempfile
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest

from ppl_logp.remote import Workers, check_executor


def _arrive(log):
    with open(log, "a") as file:
        print(os.getpid(), file=file)
    return 100


class Parcel:
    """Becomes the number 100 in each process that unpickles it, and notes that process."""

    def __init__(self, log):
        self.log = log

    def __reduce__(self):
        return _arrive, (self.log,)


def outcomes_of(workers):
    found = []
    while workers.pending:
        found += filter(None, [workers.wait(1)])
    return sorted(found, key=lambda outcome: outcome.key)


def assert_sent_once(executor, log):
    with Workers(executor, Parcel(log), 1) as workers:
        for key in range(12):
            workers.submit(key, lambda shared, n: (shared // n, os.getpid()), key)
        failed, *outcomes = outcomes_of(workers)
    assert isinstance(failed.error, ZeroDivisionError)
    assert [outcome.value[0] for outcome in outcomes] == [100 // n for n in range(1, 12)]
    arrivals = list(map(int, log.read_text().split()))
    assert len(arrivals) == len(set(arrivals))
    assert {outcome.value[1] for outcome in outcomes} <= set(arrivals) - {os.getpid()}


def test_dask_workers_fetch_the_object_once(client, tmp_path):
    assert_sent_once(client, tmp_path / "log")
    assert not client.list_datasets()


def test_processes_fetch_the_object_once(tmp_path, monkeypatch):
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        assert_sent_once(pool, tmp_path / "log")
    assert not list(tmp_path.glob("ppl_logp-*"))


@pytest.mark.parametrize("fault", ["unseen", "changed", "unwritable"])
def test_a_worker_that_cannot_use_the_file_is_sent_the_object(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent" if fault == "unwritable" else tmp_path))
    shared = uuid.uuid4()
    with ThreadPoolExecutor(1) as pool, Workers(pool, shared, 1) as workers:
        for file in tmp_path.iterdir():
            file.unlink() if fault == "unseen" else file.write_bytes(b"other")
        workers.submit(0, str)
        assert outcomes_of(workers) == [(0, str(shared), None)]


@pytest.mark.parametrize("executor", [4, "dask", ThreadPoolExecutor])
def test_what_is_not_an_executor(executor):
    with pytest.raises(TypeError, match="executor must be"):
        check_executor(executor)
