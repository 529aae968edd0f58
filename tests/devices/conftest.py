"""A test runs on JAX's first device, a GPU if there is one, unless it asks for one CPU device or three."""

import importlib.util
import os

import pytest

# Each of pytest's workers would take most of a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

if importlib.util.find_spec("jax"):
    import jax

    jax.config.update("jax_num_cpu_devices", 3)


@pytest.fixture(autouse=True)
def first_device():
    with jax.default_device(jax.devices()[0]):
        yield


@pytest.fixture
def one_cpu(first_device):
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def all_devices(first_device):
    with jax.default_device("cpu"):
        yield
