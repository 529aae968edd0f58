"""The kernels' machine code, which is the same for all models."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path

from ppl_logp import assembler
from ppl_logp.assembler.builder import INT, Module
from ppl_logp.assembler.cache import object_code
from ppl_logp.assembler.cpu import Cpu, select_cpu
from ppl_logp.assembler.jit import Library
from ppl_logp.assembler.translator import translate
from ppl_logp.locks import fork_safe_lock
from ppl_logp.samplers import layout
from ppl_logp.samplers.kernels.commands import obey

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_LOCK = fork_safe_lock()


def entry_point() -> Callable[[int, int], None]:
    """A function of a `NativeChain`'s address and a command. It releases the GIL."""
    with _LOCK:
        return _SIGNATURE(_library(select_cpu()).addresses[obey.__name__])


@cache
def _library(cpu: Cpu) -> Library:
    def assembly() -> str:
        translate(module := Module(cpu), obey, layout.NativeChain, INT)
        return str(module)

    # Reading the sources takes a fiftieth of the time that translating them does.
    folders = Path(__file__).parent, Path(assembler.__file__).parent
    sources = [Path(layout.__file__), *(path for folder in folders for path in sorted(folder.glob("*.py")))]
    source = "".join(path.read_text(encoding="utf-8") for path in sources)
    return Library(object_code(source, cpu, assembly), cpu, [obey.__name__])
