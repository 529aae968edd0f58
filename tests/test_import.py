"""Importing the package changes nothing that PyTensor does, and its hooks act only on our own models."""

import json
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest

import ppl_logp as ppl
from ppl_logp.distributions.inputs import CONVERSIONS

# Other libraries are imported first, since what they do to the process is not our doing.
PROGRAM = """
import copyreg, importlib, json, logging, os, signal, sys, threading, warnings
for name in json.load(sys.stdin):
    importlib.import_module(name)
import numpy as np
from pytensor import config
from pytensor.graph.rewriting.db import RewriteDatabase

def state():
    found = {
        "warnings": list(warnings.filters), "environment": dict(os.environ), "NumPy's errors": np.geterr(),
        "recursion": sys.getrecursionlimit(), "pickling": dict(copyreg.dispatch_table),
        "hooks": [sys.excepthook, warnings.showwarning, *sys.meta_path], "threads": threading.enumerate(),
        "signals": list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))),
        "logging": [logging.root.level, *logging.root.handlers],
        # Reading the flags for BLAS starts a search.
        "configuration": [getattr(config, key) for key in config._config_var_dict if "blas" not in key],
    }
    for name in names:
        for key, value in list(vars(sys.modules[name]).items()):
            found[name, key] = id(value)
            if isinstance(value, type):
                found |= {(value.__name__, k): id(v) for k, v in vars(value).items() if "annot" not in k}
            elif isinstance(value, RewriteDatabase):
                found[name, key, "rewrites"] = {tag: len(each) for tag, each in value.__db__.items()}
            elif type(value) is type(state) and hasattr(value, "dispatch"):
                found |= {(value.__name__, kind.__name__): id(f) for kind, f in value.registry.items()}
    return found

names = [name for name in sys.modules if name.partition(".")[0] in ("pytensor", "pandas", "xarray")]
before = state()
import ppl_logp
after = state()
print(json.dumps([key for key in before | after if before.get(key) != after.get(key)]))
"""
LIBRARIES = ["numba", "pandas", "scipy.linalg", "pytensor.scan", "pytensor.tensor", "xarray"]
ALLOWED = [
    ["TensorVariable", "__pandas_priority__"],
    ["_as_tensor_variable", "Drawable"],
    ["_as_tensor_variable", "_ForeignArray"],
]


def test_import_only_adds_a_type_that_pytensor_did_not_know():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], input=json.dumps(LIBRARIES), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert sorted(json.loads(done.stdout), key=str) == ALLOWED


VALUES = np.array([1.0, 2.0])
REFUSED_BY_PYTENSOR = [np.ma.array(VALUES), VALUES.astype(object), VALUES.astype(">f8")]


@pytest.mark.parametrize("array", REFUSED_BY_PYTENSOR)
def test_pytensor_takes_more_arrays_only_inside_a_model(array):
    with ppl.Model():
        b = ppl.Flat("b")
        inside = [pt.exp(b) * array, array * pt.exp(b), pt.dot(array, np.eye(2)) + b]
    with pytest.raises((NotImplementedError, TypeError)):
        pt.as_tensor(array)
    outside = [(b + 1) * array, array * (b + 1), ppl.math.exp(b) * array]
    np.testing.assert_array_equal(ppl.function([b], inside + outside)(0.0), [VALUES] * 6)


def test_our_tensors_convert_a_column_whatever_another_library_registers():
    class Column(pd.Series):
        pass

    CONVERSIONS.register(Column, lambda *args, **options: pt.constant(0.0))
    with ppl.Model():
        b = ppl.Flat("b")
    np.testing.assert_array_equal((b * Column(VALUES)).eval({b: 1}), VALUES)


def test_importing_leaves_the_heavy_libraries_for_later():
    heavy = {"arviz", "xarray", "pandas", "numba", "rich", "matplotlib", "pymc", "scipy.stats"}
    code = f"import sys, ppl_logp; print(sorted({heavy!r} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_the_version_is_that_of_the_installed_package():
    assert ppl.__version__ == version("ppl_logp")
