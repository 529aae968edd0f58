"""The kernels' machine code, which is the same for all models."""

import ctypes
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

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


def entry_point(
    kernel: Callable[[Any, int], None] = obey, structure: type = layout.NativeChain
) -> Callable[[int, int], None]:
    """The kernel as a function of its structure's address and a command. It releases the GIL."""
    return _SIGNATURE(address_of_kernel(kernel, structure, INT))


def address_of_kernel(kernel: Callable[..., Any], *arguments: str | type) -> int:
    """Each argument is a kind of number, or the ctypes type that a pointer points to."""
    with _LOCK:
        return _library(select_cpu(), kernel, arguments).addresses[kernel.__name__]


@cache
def _library(cpu: Cpu, kernel: Callable[..., Any], arguments: tuple[str | type, ...]) -> Library:
    def assembly() -> str:
        translate(module := Module(cpu), kernel, *arguments)
        return str(module)

    # Reading the sources takes a fiftieth of the time that translating them does.
    folders = Path(__file__).parent, Path(assembler.__file__).parent
    structures = [x for x in arguments if isinstance(x, type) and issubclass(x, ctypes.Structure)]
    own = [Path(inspect.getfile(part)) for part in list[Any]([layout, kernel, *structures])]
    sources = dict.fromkeys([*own, *(path for folder in folders for path in sorted(folder.glob("*.py")))])
    source = kernel.__name__ + "".join(path.read_text(encoding="utf-8") for path in sources)
    return Library(object_code(source, cpu, assembly), cpu, [kernel.__name__])
