"""Machine code for loop programs. Equal programs are compiled once."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass

from ppl_logp.compiler.assembler.cpu import Cpu
from ppl_logp.compiler.loops.ir import Program
from ppl_logp.compiler.native.cache import object_code
from ppl_logp.compiler.native.jit import Library
from ppl_logp.compiler.native.program import ENTRY, ProgramWriter

__all__ = ["SIGNATURE", "Code", "code_for"]

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


@dataclass(frozen=True)
class Code:
    library: Library
    address: int
    call: Callable[..., float]
    table_length: int


@functools.lru_cache(maxsize=64)
def code_for(program: Program, cpu: Cpu) -> Code:
    writer = ProgramWriter(program, cpu)
    library = Library(object_code(writer.write(), cpu), cpu, [ENTRY])
    address = library.addresses[ENTRY]
    return Code(library, address, SIGNATURE(address), writer.table_length)
