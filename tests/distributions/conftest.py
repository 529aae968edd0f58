import pytensor
import pytest


@pytest.fixture(autouse=True)
def untraced():
    """These tests build long formulas, and PyTensor would record a stack for every node of them."""
    with pytensor.config.change_flags(traceback__limit=0):
        yield
