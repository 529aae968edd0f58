"""A fit that is past a limit of size, or whose executor is gone."""

import threading

import numpy as np
import pytest

import ppl_logp as ppl
from tests.memory import traced_memory
from tests.model.helpers import fit


@pytest.fixture(scope="module")
def small():
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Normal("x", shape=200).sum(), observed=ppl.Data("seen", 1.0))
    fit(model, 10)
    return model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 10**9}, "chains must be at most 100,000"),
        ({"tune": 10**12}, "tune must be at most 1,000,000,000"),
        ({"draws": 10**30}, "draws must be at most"),
        ({"chains": 10**5, "draws": 10**6}, "TB of memory.*'x' alone"),
        ({"chains": 10**5, "draws": 10**9, "store": "run"}, "on disk, and the limit is 100.0 TB"),
        ({"chains": 1, "draws": 2 * 10**9, "store": "run"}, "draws must be at most 1,000,000,000"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_any_allocation(
    small, options, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with traced_memory() as memory:
        with pytest.raises(ValueError, match=message):
            ppl.sample(model=small, **options)
        if "store" not in options:
            with pytest.raises(ValueError, match=message):
                ppl.sample_many(small, [{}], **options)
    assert memory.peak < 2**22 and not list(tmp_path.iterdir())


def test_many_small_results_count_together(small):
    with pytest.raises(MemoryError, match="TB of memory"):
        ppl.sample_many(small, [{}] * 300_000)


def test_any_number_of_cores_gives_the_same_draws(small):
    np.testing.assert_array_equal(*(fit(small, 10, cores=n).posterior["x"] for n in (1, 10**9)))


def test_a_closed_dask_client_says_so(small):
    distributed = pytest.importorskip("distributed")
    client = distributed.Client(processes=False, n_workers=0, dashboard_address=None)
    # With no worker its tasks wait, so it is closed in the middle of the call.
    submit = client.submit
    client.submit = lambda *task, **options: (
        submit(*task, **options),
        threading.Timer(0.2, client.close).start(),
    )[0]
    with pytest.warns(UserWarning, match="Dask client .* is closed"):
        assert isinstance(ppl.sample_many(small, [{}], executor=client)[0], ppl.FitError)
    with pytest.raises(RuntimeError, match="Dask client .* is closed"):
        fit(small, executor=client)
    with pytest.raises(RuntimeError, match="Dask client .* is closed"):
        ppl.sample_many(small, [{}], executor=client)
