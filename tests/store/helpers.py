"""What the tests of stores and executors share."""

from pathlib import Path

import xarray as xr

import ppl_logp as ppl
from ppl_logp.results import group_of
from tests.store.program import OPTIONS

ROOT = Path(__file__).resolve().parents[2]
GROUPS = ("posterior", "sample_stats", "observed_data", "constant_data")


def fit(model, **options):
    return ppl.sample(model=model, **OPTIONS | {"draws": 60, "chains": 2} | options)


def assert_same(result, expected):
    """Equal to the last bit, in values, types, labels and what warm-up chose."""
    for name in GROUPS:
        ours, theirs = group_of(result, name), group_of(expected, name)
        assert (ours is None) == (theirs is None)
        if theirs is not None:
            xr.testing.assert_equal(ours, theirs)
            assert [(k, x.dtype) for k, x in ours.items()] == [(k, x.dtype) for k, x in theirs.items()]
    for key, value in expected.sample_stats.attrs.items():
        if key not in ("sampling_time", "finished"):
            assert repr(result.sample_stats.attrs[key]) == repr(value), key


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
