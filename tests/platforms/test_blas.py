"""Other builds of BLAS: with 64-bit integers, and with a limit on threads that each thread has to set."""

import ctypes
import threading
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytensor.tensor as pt
import pytest
import threadpoolctl

from ppl_logp import blas
from ppl_logp.assembler import jit
from ppl_logp.compiler import function
from ppl_logp.compiler.native.code import code_for
from ppl_logp.samplers.runner import run_chains


def wide_blas():
    """The OpenBLAS in NumPy's wheels has 64-bit integers."""
    for library in threadpoolctl.threadpool_info():
        with suppress(AttributeError):
            return (found := ctypes.CDLL(library["filepath"])).scipy_dgetrf_64_ and found
    pytest.skip("this NumPy has no OpenBLAS with 64-bit integers")


@pytest.mark.parametrize("bits", [32, 64])
def test_the_same_code_serves_integers_of_either_width(bits, monkeypatch, request):
    called, library, resolve = set(), bits == 64 and wide_blas(), jit.resolve

    def redirect(symbol):
        if symbol.startswith("scipy.linalg."):
            called.add(name := symbol.partition(":")[2])
            if library:
                return ctypes.cast(library[f"scipy_{name}_64_"], ctypes.c_void_p).value
        return resolve(symbol)

    monkeypatch.setattr(jit, "resolve", redirect)
    code_for.cache_clear()
    request.addfinalizer(code_for.cache_clear)
    x, a = pt.dmatrix("x"), np.random.default_rng(0).normal(size=(130, 130))
    square = x @ x.T + np.eye(130)
    large = pt.linalg.cholesky(pt.linalg.block_diag(*[square] * 7))  # A smaller one needs no library.
    ones = pt.linalg.solve_triangular(large, large[:, :2], lower=True)
    outputs = [pt.linalg.solve(x, a.T), large[-130:, -130:], ones, pt.linalg.eigh(square)[0]]
    solution, factor, identity, eigenvalues = function([x], outputs)(a)
    np.testing.assert_allclose(identity, np.eye(910, 2), atol=1e-11)
    np.testing.assert_allclose(a @ solution, a.T, atol=1e-10)
    np.testing.assert_allclose(factor, np.linalg.cholesky(a @ a.T + np.eye(130)), atol=1e-11)
    np.testing.assert_allclose(eigenvalues, np.linalg.svdvals(a)[::-1] ** 2 + 1, rtol=1e-11)
    assert called >= {"dgemm", "dgetrf", "dpotrf", "dsyevr", "dtrsm"}


class Limits(threading.local):
    """Stands in for MKL and for Accelerate."""

    num_threads, accelerate = 8, 0

    def set_num_threads(self, count):
        self.num_threads = count


def test_each_chains_thread_sets_its_own_limit(monkeypatch):
    libraries, seen = [state := Limits()], []
    accelerate = SimpleNamespace(
        BLASGetThreading=lambda: state.accelerate,
        BLASSetThreading=lambda mode: setattr(state, "accelerate", mode),
    )
    monkeypatch.setattr(blas, "_libraries", lambda _: libraries)
    monkeypatch.setattr(blas, "_accelerate", lambda: accelerate)
    assert run_chains([None] * 2, lambda _: seen.append((state.num_threads, state.accelerate)), cores=2)
    assert seen == [(1, 1)] * 2 and (state.num_threads, state.accelerate) == (8, 0)


def test_the_installed_blas_is_limited_on_a_chains_thread_and_then_restored():
    def threads():
        return {x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"):
        if (before := threads()) <= {1}:
            pytest.skip("threadpoolctl finds no BLAS with threads")
        seen = []
        run_chains([None] * 2, lambda _: seen.append(threads()), cores=2)
        assert seen == [{1}] * 2 and threads() == before
