"""What a store refuses, and that it then changes nothing."""

import json
import shutil

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr

import ppl_logp as ppl
from ppl_logp.store import model_digests
from tests.store.helpers import assert_same, contents, fit
from tests.store.program import build


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    fit(build(), store=(path := tmp_path_factory.mktemp("stores") / "run.zarr"))
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run.zarr")


def assert_refused(path, reason, model=None, **options):
    before = contents(path.parent)
    with pytest.raises(ppl.StoreError, match=reason):
        fit(model or build(), store=path, draws=80, **options)
    assert contents(path.parent) == before


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"chains": 3}, "chains=2, not 3"),
        ({"chains": 1, "random_seed": None}, "chains=2, not 1"),
        ({"tune": 100}, "tune=None, not 100"),
        ({"random_seed": 12}, "random_seed"),
        ({"target_accept": 0.9}, "target_accept=0.8, not 0.9"),
        ({"step": ppl.HMC()}, "step='NUTS', not 'HMC'"),
        ({"step": ppl.NUTS(max_treedepth=5)}, "max_treedepth=10, not 5"),
        ({"metric": "diag"}, "metric"),
        ({"reparameterize": False}, "reparameterize"),
        ({"var_names": ["mu"]}, "var_names"),
        ({"initvals": {"mu": 1.0}}, "initvals"),
    ],
)
def test_different_settings(path, options, reason):
    assert_refused(path, f"different settings.*{reason}", **options)


def test_a_different_model_or_different_data(path):
    assert_refused(path, "different model.*Normal 'mu'", build(prior_scale=5.5))
    assert_refused(path, "different data.*observations of 'y'", build(shift=1e-12))
    with build() as model:
        ppl.set_data({"errors": np.full(8, 10.0)})
        assert_refused(path, "different data.*Data 'errors'", model)
    with build() as model:
        ppl.set_data({}, coords={"school": list("HGFEDCBA")})
        assert_refused(path, "dimension 'school'", model)
    with build() as model:
        ppl.Deterministic("twice", 2 * model["mu"])
        assert_refused(path, "different model, without Deterministic 'twice'", model)


def _recurrence(x, rate):
    return pytensor.scan(lambda last: rate * last, outputs_info=[x[0]], n_steps=3, return_updates=False)


def test_digests_tell_expressions_apart_and_repeat():
    long = np.arange(5000.0)
    other = np.where(long == 2500, 0, long)
    expressions = [
        *(lambda x, data=data: x[0] * data for data in (long, other, long.reshape(50, 100))),
        *(lambda x, key=key: x[key] for key in (np.s_[:2], np.s_[1:], np.s_[::2], [0, 1], [1, 0])),
        *(lambda x, axis=axis: pt.outer(x, x**2).sum(axis) for axis in (0, 1)),
        *(lambda x, rate=rate: _recurrence(x, rate) for rate in (0.5, 0.25)),
        *(lambda x, lower=lower: pt.linalg.cholesky(pt.diag(x**2) + 1, lower=lower) for lower in (0, 1)),
        lambda x: x - x**2,
        lambda x: x**2 - x,
    ]

    def digest(expression):
        with ppl.Model() as model:
            ppl.Deterministic("d", expression(ppl.Normal("x", shape=3)))
        return model_digests(model.registry)["Deterministic 'd'"]

    digests = list(map(digest, expressions))
    assert len(set(digests)) == len(digests)
    assert digests == list(map(digest, expressions))


@pytest.mark.parametrize("kind", ["notes", "zarr", "file", "broken json"])
def test_a_place_that_is_not_our_store(tmp_path, kind):
    path = tmp_path / "place"
    if kind == "zarr":
        xr.Dataset({"x": ("n", [1.0])}).to_zarr(path, group="posterior", consolidated=False)
    elif kind == "file":
        path.write_text("mine")
    else:
        path.mkdir()
        (path / ("notes.txt" if kind == "notes" else "zarr.json")).write_text("{mine")
    assert_refused(path, "not a ppl_logp store")
    with pytest.raises(ppl.StoreError, match="not a ppl_logp store"):
        ppl.load(path)


def test_paths_that_lead_nowhere(tmp_path):
    with pytest.raises(FileNotFoundError, match="no store"):
        ppl.load(tmp_path / "absent")
    with pytest.raises(ppl.StoreError, match="no run yet"):
        ppl.load(tmp_path)
    with pytest.raises(TypeError, match="path of a folder"):
        fit(build(), store=True)
    for text in ("", "memory://run"):
        with pytest.raises(ppl.StoreError, match="local or mounted"):
            ppl.load(text)


def test_a_model_that_cannot_start_leaves_no_store(tmp_path):
    with ppl.Model() as model:
        ppl.Potential("never", pt.log(-(ppl.Normal("x") ** 2) - 1))
    with pytest.raises(ValueError, match="no start"):
        fit(model, store=tmp_path / "run.zarr")
    assert not contents(tmp_path)


def test_a_later_format(path):
    root = json.loads((path / "zarr.json").read_text())
    root["attributes"]["ppl_logp"]["format"] = 2
    (path / "zarr.json").write_text(json.dumps(root))
    assert_refused(path, "format version 2")


def test_state_from_another_release_cannot_resume_but_its_draws_load(path):
    with np.load(file := path / "_ppl_logp/chain-1.npz") as arrays:
        changed = {**arrays, "state.version": np.array([-1])}
    np.savez(file, **changed)
    assert_refused(path, "another release.*still reads its draws")
    assert_same(ppl.load(path), fit(build()))


def test_a_lost_manifest_does_not_cost_the_draws(path):
    (path / "zarr.json").unlink()
    assert_refused(path, "damaged")


def test_a_broken_checkpoint_says_how_to_go_on(path):
    file = path / "_ppl_logp/chain-0.npz"
    file.write_bytes(file.read_bytes()[:-100])
    assert_refused(path, "chain-0.npz is unreadable")
    file.unlink()
    assert_same(fit(build(), store=path), fit(build()))


@pytest.mark.parametrize("harm", ["lost", "changed"])
def test_a_damaged_chunk_is_never_read_as_draws(path, harm):
    chunk = path / "posterior/mu/c/1/0"
    data = bytearray(chunk.read_bytes())
    data[len(data) // 2] ^= 1
    chunk.unlink() if harm == "lost" else chunk.write_bytes(data)
    with pytest.raises(ppl.StoreError, match="damaged"):
        ppl.load(path)
    with pytest.raises(ppl.StoreError, match="damaged"):
        fit(build(), store=path, draws=80)
