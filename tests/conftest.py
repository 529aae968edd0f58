"""Every test runs with the verifiers on, and with a compile cache of its own."""

import gc
import os
import signal

import pytest

os.environ["PPL_LOGP_VERIFY"] = "1"
os.environ.setdefault("MPLBACKEND", "Agg")
# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C need it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PPL_LOGP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_collection_finish():
    """Graphs are cycles, and collecting them among all that is imported would take a tenth of the time."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="one case of each test that is not marked slow")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        firsts = {item.nodeid.partition("[")[0]: item for item in reversed(items)}
        items[:] = [item for item in reversed(firsts.values()) if not item.get_closest_marker("slow")]
