"""Machine code for loop programs. Equal programs are compiled once."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass

from ppl_logp.compiler.assembler.builder import Module
from ppl_logp.compiler.assembler.cpu import Cpu
from ppl_logp.compiler.loops.ir import Program
from ppl_logp.compiler.native.cache import object_code
from ppl_logp.compiler.native.jit import Library
from ppl_logp.compiler.native.program import ENTRY, ProgramWriter

__all__ = ["SIGNATURE", "Code", "code_for"]

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
#: The functions that programs share, which stay loaded.
_linked: dict[tuple[str, Cpu], Library] = {}


@dataclass(frozen=True)
class Code:
    library: Library
    address: int
    call: Callable[..., float]
    table_length: int


@functools.lru_cache(maxsize=64)
def code_for(program: Program, cpu: Cpu) -> Code:
    writer = ProgramWriter(program, cpu)
    library = _load(writer.module, lambda _: writer.write(), ENTRY)
    address = library.addresses[ENTRY]
    return Code(library, address, SIGNATURE(address), writer.table_length)


def _load(module: Module, write: Callable[[Module], object], export: str) -> Library:
    """Fill the module and load it, after those of the functions that it calls which are compiled apart."""
    module.linked = {}
    addresses: dict[str, int] = {}
    write(module)
    for symbol, define in module.linked.items():
        if (key := (symbol, module.cpu)) not in _linked:
            _linked.setdefault(key, _load(Module(module.cpu), define, symbol))
        addresses |= _linked[key].addresses
    return Library(object_code(str(module), module.cpu), module.cpu, [export], addresses)
