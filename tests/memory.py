"""How much memory a block of code takes."""

import contextlib
import tracemalloc
from types import SimpleNamespace


@contextlib.contextmanager
def traced_memory():
    """After the block, `peak` is the most bytes that it held at once."""
    memory = SimpleNamespace()
    tracemalloc.start()
    try:
        yield memory
        memory.peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
