"""Stores on the file systems of Windows and macOS."""

import os
import threading

import numpy as np
import pytest

import ppl_logp as ppl
from ppl_logp.store import Folder, sharing
from ppl_logp.store.spelling import stand_ins
from tests.store.helpers import assert_same, contents, fit

pytest.importorskip("zarr")

RESERVED = ["aux", "CON", "nul.x", "Com1", "lpt³", "x.", "x ", "a::b", "why?", "Zarr.json", "long" * 20]
LOOKALIKES = ["sigma", "Sigma", "\N{LATIN SMALL LETTER E WITH ACUTE}", "e\N{COMBINING ACUTE ACCENT}"]


@pytest.fixture(scope="module")
def model():
    with ppl.Model() as model:
        x = ppl.Normal("x")
        for number, name in enumerate([*RESERVED, *LOOKALIKES, "auxiliary"]):
            ppl.Deterministic(name, x + number)
        ppl.Data("X", [1.0, 2.0])
    return model


def test_a_disk_that_folds_case_gets_stand_ins_for_what_windows_or_macos_would_refuse(
    model, tmp_path, monkeypatch
):
    monkeypatch.setattr(Folder, "folds_case", lambda _: True)
    assert_same(fit(model, store=tmp_path), fit(model))
    assert set(Folder(tmp_path).read_manifest()["names"]) == {*RESERVED, *LOOKALIKES[1::2]}


def test_other_disks_keep_the_names():
    assert stand_ins([RESERVED + LOOKALIKES], folds_case=False) == {}


def test_names_that_merged_when_a_store_was_copied_are_an_error(tmp_path, monkeypatch):
    if (tmp_path.parent / tmp_path.name.upper()).exists():
        pytest.skip("this disk cannot hold the original")
    with ppl.Model() as model:
        ppl.Deterministic("Sigma", ppl.Normal("sigma") ** 2)
    fit(model, store=tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(Folder, "folds_case", lambda _: True)
    for use in (lambda: ppl.load(tmp_path), lambda: fit(model, store=tmp_path, draws=70)):
        with pytest.raises(ppl.StoreError, match="cannot tell 'posterior/.igma' from 'posterior/.igma'"):
            use()
    assert contents(tmp_path) == before


def test_a_file_is_replaced_once_its_reader_has_closed_it(tmp_path, monkeypatch):
    folder, path, replace = Folder(tmp_path), tmp_path / "zarr.json", os.replace

    def replace_as_windows_does(source, target):
        if not reader.closed:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    with folder.locked():
        folder.replace(path, b"old")
        if os.name != "nt":
            monkeypatch.setattr(os, "replace", replace_as_windows_does)
            monkeypatch.setattr(sharing, "_PAUSES", [0.01] * 6000)
        with open(path, "rb") as reader:
            threading.Timer(0.1, reader.close).start()
            folder.replace(path, b"new")
            assert reader.closed and path.read_bytes() == b"new"


def test_a_refusal_that_lasts_is_raised(monkeypatch):
    tries = []

    def refuse():
        tries.append(None)
        raise PermissionError

    monkeypatch.setattr(sharing, "_PAUSES", [0, 0])
    with pytest.raises(PermissionError):
        sharing.when_free(refuse)
    assert len(tries) == 3


def test_a_store_and_a_cache_in_a_folder_whose_name_is_not_ascii(tmp_path, monkeypatch):
    folder = tmp_path / "Zoë 数据"
    monkeypatch.setenv("PPL_LOGP_CACHE_DIR", str(folder))
    with ppl.Model(coords={"地方": ["süd", "北"]}) as model:
        ppl.Deterministic("θ²", ppl.math.tanh(ppl.Normal("θ", dims="地方")) ** 2, dims="地方")
    fit(model, store=folder / "run")
    draws = ppl.load(folder / "run").posterior.sel({"地方": "北"})
    np.testing.assert_allclose(draws["θ²"], np.tanh(draws["θ"]) ** 2)
    assert any((folder / "code").iterdir())
