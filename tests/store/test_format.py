"""A store of format 1, which every later release must open. The fixture is never to be made again.

Its run was extended from four draws to five, and stopped before the second chain had counted its fifth.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ppl_logp as ppl

TAU = [
    [0.8439699503400943, 0.9401524668532797, 1.6077941715766193, 1.0499403927251956],
    [0.8929000622286739, 1.3516713176924033, 1.1973064779947575, 0.8054408365200996],
]


@pytest.fixture
def path(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    return tmp_path


def test_load(path):
    result = ppl.load(path)
    posterior, stats = result.posterior, result.sample_stats
    assert posterior["tau"].values.tolist() == TAU
    assert posterior["effect"].dims == ("chain", "draw", "site")
    assert posterior["site"].values.tolist() == ["north", "süd", "west"]
    np.testing.assert_array_equal(posterior["a\\b"].values, posterior["effect"].values > 0, strict=True)
    assert (stats["n_steps"] == 3).all() and stats["diverging"].dtype == bool
    expected = {"finished": 0, "sampler": "NUTS", "tuning_steps": 90, "warmup_gradients": 883}
    assert {key: stats.attrs[key] for key in expected} == expected
    np.testing.assert_allclose(stats.attrs["centring_effect"], [0.83203091] * 3)
    assert result.observed_data["y"].values.tolist() == [1.0, -2.0, 0.5]
    assert result.constant_data["noise"] == 0.5


def test_xarray_alone(path):
    assert xr.open_zarr(path, group="posterior", chunks=None)["tau"][:, :4].values.tolist() == TAU
