import pytensor
import pytest


@pytest.fixture(scope="module", autouse=True)
def without_a_c_compiler():
    """PyMC's rewrites would compile C code just to fold constants."""
    with pytensor.config.change_flags(cxx=""):
        yield
