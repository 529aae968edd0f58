"""The functions that an object file calls, and where they are in this process.

LLVM's loader ends the process at a symbol that it cannot find, so every one is found here first.
"""

import contextlib
import ctypes
import functools
import importlib
import struct
import sys
from collections.abc import Iterator

_ELF, _MACH_O = b"\x7fELF", b"\xcf\xfa\xed\xfe"
_SYMBOL_TABLE = 2  # Its kind of section in ELF, and of load command in Mach-O.
_MACH_O_UNDEFINED = 1  # An external symbol in no section.


def undefined_symbols(code: bytes) -> list[str]:
    """They include what LLVM calls of its own accord: `memset`, `floor` without SSE4, a stack probe."""
    read = {_ELF: _undefined_in_elf, _MACH_O: _undefined_in_mach_o}[code[:4]]
    return [name for at in read(code) if (name := code[at : code.index(0, at)].decode())]


def _undefined_in_elf(code: bytes) -> Iterator[int]:
    first, size, count = struct.unpack_from("<40xQ10xHH", code)
    sections = [struct.unpack_from("<4xI16xQQI", code, first + k * size) for k in range(count)]
    for kind, start, length, names in sections:
        if kind == _SYMBOL_TABLE:
            for name, section in struct.iter_unpack("<I2xH16x", code[start : start + length]):
                if section == 0:
                    yield sections[names][1] + name


def _undefined_in_mach_o(code: bytes) -> Iterator[int]:
    command = 32
    for _ in range(*struct.unpack_from("<16xI", code)):
        kind, size = struct.unpack_from("<II", code, command)
        if kind == _SYMBOL_TABLE:
            start, count, names = struct.unpack_from("<8xIII", code, command)
            for name, flags in struct.iter_unpack("<IB11x", code[start : start + 16 * count]):
                if flags == _MACH_O_UNDEFINED:
                    yield names + name + 1  # Past the underscore that Mach-O puts before each name.
        command += size


def resolve(symbol: str) -> int:
    """The address of a function of the C library, or of `module:name`, which a Cython module exports."""
    if ":" in symbol:
        return _from_cython(*symbol.split(":"))
    for library in _c_libraries():
        with contextlib.suppress(AttributeError):
            return ctypes.cast(library[symbol], ctypes.c_void_p).value or 0
    raise RuntimeError(f"Compiled code calls {symbol!r}, which this machine's C library lacks.")


@functools.cache
def _c_libraries() -> list[ctypes.CDLL]:
    """Windows has older copies of the mathematical functions in other DLLs. The stack probe is in ntdll."""
    return [ctypes.CDLL(name) for name in (("ucrtbase", "ntdll") if sys.platform == "win32" else (None,))]


def _from_cython(module: str, name: str) -> int:
    if (capsule := importlib.import_module(module).__pyx_capi__.get(name)) is None:
        raise RuntimeError(f"Compiled code calls {name!r}, which the installed {module} lacks.")
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, get_name(capsule))
