"""Forks beside threads, and a process whose settings are not the usual ones."""

import os
import subprocess
import sys
import threading
import warnings

import pytest

from ppl_logp.remote import Forks
from tests.store.helpers import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_forking_beside_an_idle_thread_gives_no_warning():
    done = threading.Event()
    threading.Thread(target=done.wait).start()
    try:
        with warnings.catch_warnings(record=True, action="always") as caught, Forks(2) as forks:
            assert forks.submit(os.getppid).result() == os.getpid()
    finally:
        done.set()
    assert [str(each.message) for each in caught] == []


WITHOUT_NUMBA = """
import numpy as np, pytensor.tensor as pt, scipy.linalg, scipy.special
from pytensor.graph import Op
import ppl_logp as ppl

class CubeRoot(Op):
    itypes = otypes = [pt.dmatrix]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.cbrt(inputs[0])

x, a = pt.dmatrix("x"), np.array([[1.0, 0.5], [0.5, 2.0]])
found = ppl.function([x], [pt.j0(x), pt.linalg.eigh(x)[0], CubeRoot()(x)])(a)
for ours, theirs in zip(found, [scipy.special.j0(a), scipy.linalg.eigvalsh(a), np.cbrt(a)]):
    np.testing.assert_allclose(ours, theirs, rtol=1e-13)
"""


def test_calls_to_scipy_and_to_pytensor_need_neither_numba_nor_a_c_compiler():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTENSOR_FLAGS": "cxx="}
    command = [sys.executable, "-c", WITHOUT_NUMBA]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
