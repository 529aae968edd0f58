"""JAX gets three CPU devices. A test runs on the first, unless it asks for `all_devices`."""

import importlib.util

import pytest

if importlib.util.find_spec("jax"):
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 3)


@pytest.fixture(autouse=True)
def devices(request):
    with jax.default_device(None if "all_devices" in request.fixturenames else jax.devices()[0]):
        yield


@pytest.fixture
def all_devices():
    return tuple(jax.devices())
