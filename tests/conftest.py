"""Every test runs with the verifiers on, and with a compile cache of its own."""

import gc
import os
import re
import signal
import sys
from collections import Counter

import pytensor
import pytest

os.environ["PPL_LOGP_VERIFY"] = "1"
os.environ.setdefault("MPLBACKEND", "Agg")
# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C need it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Graphs are cycles. Collecting them often, among all that is imported, would take a tenth of the time.
gc.set_threshold(200_000, 20, 20)

# JAX starts threads, and other tests fork. So these run when they are named, as by `make test-jax`.
collect_ignore = ["devices"]

_MANY_GRAPHS = tuple(
    f"tests/{name}"
    for name in (
        "composite",
        "distributions",
        "fuzz",
        "reduction",
        "special",
        "model/test_missing",
        "compiler/test_dtypes",
    )
)
#: Tests that start processes, fit whole analyses or fuzz, and single ones that take seconds.
_SLOW = re.compile(
    "remote/|test_(kills|runs|docs|examples|an_analysis|arviz|calibration|random_|cache|import)|fuzz"
    "|no_depth|deep|long_chain|loo_pit|memory|dask|while_sampling|entry_by_entry"
)
#: `--thin` keeps every case of these, since each tries another part of a library's interface.
_MEETS_LIBRARIES = re.compile(
    r"arviz|analyses/|store/|remote/|test_(docs|input|data|imputation|coverage)\."
    r"|pymc/test_(families|names|patch|features.py::test_feature)"
)
#: A prime, so that the cases that are kept go through all the targets, and through all of a table's checks.
_STRIDE = 7


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PPL_LOGP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_earlier_replays():
    """A test may change a constant of the compiler, or count its steps."""
    if reuse := sys.modules.get("ppl_logp.compiler.reuse"):
        reuse.history_of.cache_clear()


@pytest.fixture(scope="module", autouse=True)
def source_lines_only_where_read(request):
    """PyTensor records a stack trace for each variable, which takes time, and these tests read none."""
    is_unread = request.node.nodeid.startswith(_MANY_GRAPHS)
    with pytensor.config.change_flags(**({"traceback__limit": 0} if is_unread else {})):
        yield


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="one case of each test, less the slow ones")
    parser.addoption("--thin", action="store_true", help="every test, but a seventh of a long table's cases")


def _thinned(items):
    """For a second run, under other versions of the libraries. Those mostly break all cases of a test."""
    seen = Counter()
    for item in items:
        name = item.nodeid.partition("[")[0]
        if seen[name] % _STRIDE == 0 or _MEETS_LIBRARIES.search(name):
            yield item
        seen[name] += 1


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        firsts = {item.nodeid.partition("[")[0]: item for item in reversed(items)}
        items[:] = [item for name, item in reversed(firsts.items()) if not _SLOW.search(name)]
    elif config.getoption("--thin"):
        items[:] = list(_thinned(items))


def pytest_collection_finish():
    gc.freeze()
