"""Compiles LLVM assembly to an object file, and loads object files into this process."""

import ctypes
import functools
import importlib
from collections.abc import Iterable, Mapping

import llvmlite.binding as llvm

from ppl_logp.assembler.cpu import Cpu
from ppl_logp.assembler.passes import optimize
from ppl_logp.locks import fork_safe_lock

# An execution engine and its target machine are not safe to share between threads.
_LOCK = fork_safe_lock()


def resolve(symbol: str) -> int:
    """The address of `module:name`, a function that a Cython module such as SciPy's exports."""
    module, _, name = symbol.partition(":")
    capsule = importlib.import_module(module).__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, get_name(capsule))


def _new_machine(cpu: Cpu) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The small code model addresses constants relative to the code, which keeps them out of registers.
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=cpu.model, features=cpu.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


_machine = functools.cache(_new_machine)


def compile_module(text: str, cpu: Cpu) -> bytes:
    # A context frees its modules, so it must close last. The cycle collector would close it first.
    with _LOCK, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine(cpu)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        optimize(module, machine)
        return machine.emit_object(module)


class Library:
    """Loaded machine code, which stays callable while this object lives."""

    def __init__(
        self, code: bytes, cpu: Cpu, exports: Iterable[str], imports: Mapping[str, int] | None = None
    ):
        with _LOCK:
            for symbol, address in (imports or {}).items():
                llvm.add_symbol(symbol, address)
            # The engine takes ownership of its machine. Its own memory manager keeps code and
            # constants adjacent, as the small code model needs.
            machine = _new_machine(cpu)
            # In the global context, since the cycle collector could free another before the engine.
            empty = llvm.parse_assembly("")
            self._engine = llvm.create_mcjit_compiler(empty, machine, use_lmm=True)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.addresses = {name: self._engine.get_function_address(name) for name in exports}
