"""A real Dask cluster of two worker processes, on loopback."""

import pytest


@pytest.fixture(scope="package")
def client(private_compile_cache):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None, memory_limit=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
