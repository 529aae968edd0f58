"""Writing, extending and reading stores."""

import errno
import os
import shutil
import warnings
from pathlib import Path

import arviz
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppl_logp as ppl
from ppl_logp.inference.mcmc import segments, stored
from ppl_logp.results import group_of
from ppl_logp.store import Checkpoint, reader
from tests.memory import traced_memory
from tests.store.helpers import GROUPS, assert_same, contents, fit
from tests.store.program import build


@pytest.fixture(scope="module")
def model():
    return build()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.zarr"


def test_a_store_holds_what_memory_would_and_xarray_opens_it(model, path):
    expected = fit(model)
    with warnings.catch_warnings(action="error"):
        assert_same(fit(model, store=path), expected)
        loaded, tree = ppl.load(str(path)), xr.open_datatree(path, engine="zarr")
    assert_same(loaded, expected)
    assert type(loaded) is type(expected) and loaded.sample_stats.attrs["finished"] == 1
    for name in GROUPS:
        for key, values in group_of(expected, name).variables.items():
            assert tree[name][key].values.tolist() == values.values.tolist()
    pd.testing.assert_frame_equal(arviz.summary(loaded, "mu"), arviz.summary(expected, "mu"))
    loaded.to_netcdf(path.with_suffix(".nc"))
    assert not list(path.rglob("*.pkl")) and not list((path / "_ppl_logp/drafts").iterdir())


@pytest.mark.parametrize(
    "options", [{}, {"step": ppl.HMC(), "tune": 90}, {"metric": "dense"}, {"metric": "low_rank"}, {"tune": 0}]
)
def test_more_draws_extend_a_run(model, path, options):
    fit(model, store=path, draws=37, **options)
    assert_same(fit(model, store=path, draws=1111, cores=1, **options), fit(model, draws=1111, **options))


def test_fewer_draws_change_nothing(model, path):
    fit(model, store=path)
    before = contents(path)
    assert_same(fit(model, store=path, draws=20), fit(model, draws=20))
    assert contents(path) == before


@pytest.mark.parametrize("seed", [None, [3, 4], np.random.SeedSequence([2**40, 0, 7])])
def test_a_call_without_a_seed_takes_the_stored_one(model, path, seed):
    first = fit(model, store=path, draws=10, random_seed=seed)
    (path / "_ppl_logp/chain-1.npz").unlink()
    assert_same(fit(model, store=path, draws=10, random_seed=None), first)


@pytest.mark.filterwarnings("ignore:.*a slash would mean")
def test_names_and_labels_of_every_kind(path):
    names = ["a/b", "..", "zarr.json", "back\\slash", "__x", "é 'q' <b>", "Q", "q", "long" * 80, "c"]
    coords = {"da\\y": pd.date_range("2020", periods=2), "lag": pd.to_timedelta([1, 2], "h"), "none": []}
    with ppl.Model(coords=coords | {"text": ["", "ü/x"], "real": [0.5, np.nan]}) as model:
        for name in names:
            ppl.Normal(name)
        ppl.Normal("grid", dims=("da\\y", "lag", "text", "real"))
        ppl.Deterministic("empty", ppl.math.zeros(0), dims="none")
        ppl.Deterministic("zero", (model["c"] > 100).astype("int64"))
        ppl.Data("flag", [False, False])
        ppl.Data("number", 0)
        with pytest.warns(ppl.ImputationWarning):
            ppl.Normal("y", model["c"], observed=[1.0, np.nan, 0.0])
    assert_same(fit(model, store=path), fit(model))
    assert [entry.name for entry in path.parent.iterdir()] == [path.name]


def test_var_names_likelihood_and_predictions(model, path):
    options = {"var_names": ["theta"], "idata_kwargs": {"log_likelihood": True}}
    result, expected = fit(model, store=path, **options), fit(model, **options)
    assert_same(result, expected)
    xr.testing.assert_equal(result.log_likelihood["y"], expected.log_likelihood["y"])


def test_the_warnings_are_those_of_a_run_in_memory(model, path):
    def messages(**options):
        with pytest.warns(ppl.ConvergenceWarning) as caught:
            fit(model, compute_convergence_checks=True, reparameterize=False, **options)
        return [str(each.message) for each in caught]

    assert messages(store=path) == messages()


def test_memory_does_not_grow_with_the_draws(tmp_path, monkeypatch):
    for module, name in [(segments, "_SEGMENT_BYTES"), (reader, "_LOADED_BYTES"), (stored, "_EXCERPT_BYTES")]:
        monkeypatch.setattr(module, name, 2**21)
    monkeypatch.setattr(stored, "_READ_BYTES", 2**20)
    with ppl.Model() as model:
        ppl.Deterministic("wide", ppl.Normal("x") + np.arange(4000.0))

    def peak(draws):
        with traced_memory() as memory:
            result = fit(model, store=tmp_path / str(draws), draws=draws, chains=1)
            assert stored.excerpt(result, model.to_problem("wide").outputs).stats.size == draws
        return memory.peak, result

    peak(1)
    # Zarr reads several chunks at once, so both runs must be long enough to have them.
    (short, _), (long, result) = peak(400), peak(1600)
    assert long < short + result.posterior["wide"].nbytes / 5
    np.testing.assert_array_equal(result.posterior["wide"][0, :, 7], result.posterior["x"][0] + 7)


def test_ctrl_c_returns_the_draws_so_far_and_the_run_resumes(model, path, monkeypatch):
    write = Checkpoint.write

    def write_and_interrupt(checkpoint, folder, chain):
        write(checkpoint, folder, chain)
        if checkpoint.progress.draws:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="interrupted"):
        patch.setattr(Checkpoint, "write", write_and_interrupt)
        result = fit(model, store=path, cores=1)
    assert result.posterior.sizes["chain"] == 1 and result.sample_stats.attrs["finished"] == 0
    assert_same(fit(model, store=path), fit(model))


@pytest.mark.parametrize("file", ["zarr.json", "posterior/draw/c/0", "sample_stats/lp/c/1/0", "chain-1.npz"])
def test_a_full_disk_is_explained_and_the_run_resumes(model, path, monkeypatch, file):
    replace = os.replace

    def replace_until_full(source, target):
        if Path(target).as_posix().endswith(file):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space.*same call resumes") as error:
        patch.setattr(os, "replace", replace_until_full)
        fit(model, store=path)
    assert error.value.errno == errno.ENOSPC
    assert_same(fit(model, store=path), fit(model))


def test_a_write_that_the_kernel_cuts_short(model, path):
    resource = pytest.importorskip("resource")
    fit(model, store=path, draws=10)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="same call resumes"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
        try:
            fit(model, store=path, draws=1000)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same(fit(model, store=path, draws=10), fit(model, draws=10))
    assert_same(fit(model, store=path, draws=1000), fit(model, draws=1000))


def test_a_store_can_be_moved(model, path):
    fit(model, store=path, draws=10)
    assert_same(fit(model, store=shutil.move(path, path.with_name("other"))), fit(model))
