"""Machine code for a loop program, loaded into this process."""

import ctypes
import functools
from collections.abc import Callable

from ppl_logp.assembler.builder import Module
from ppl_logp.assembler.cache import object_code
from ppl_logp.assembler.cpu import Cpu
from ppl_logp.assembler.jit import Library
from ppl_logp.compiler.loops.ir import Program
from ppl_logp.compiler.native.program import ENTRY, ProgramWriter

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
#: The functions that programs share, which stay loaded.
_linked: dict[tuple[str, Cpu], Library] = {}


class Code:
    def __init__(self, program: Program, cpu: Cpu):
        writer = ProgramWriter(program, cpu)
        self._library = _load(writer.module, lambda _: writer.write(), ENTRY)
        self.address, self.table_length = self._library.addresses[ENTRY], writer.table_length
        self.call: Callable[..., float] = SIGNATURE(self.address)


code_for = functools.lru_cache(maxsize=64)(Code)
"""Equal programs are compiled once."""


def _load(module: Module, write: Callable[[Module], object], export: str) -> Library:
    """Fill the module and load it, after those of the functions that it calls which are compiled apart."""
    module.linked = {}
    write(module)
    addresses: dict[str, int] = {}
    for symbol, define in module.linked.items():
        if (key := (symbol, module.cpu)) not in _linked:
            _linked.setdefault(key, _load(Module(module.cpu), define, symbol))
        addresses |= _linked[key].addresses
    return Library(object_code(str(module), module.cpu), module.cpu, [export], addresses)
