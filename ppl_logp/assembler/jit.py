"""Compiles LLVM assembly to an object file, and loads object files into this process."""

import functools
from collections.abc import Iterable, Mapping

import llvmlite.binding as llvm

from ppl_logp.assembler.cpu import Cpu
from ppl_logp.assembler.passes import optimize
from ppl_logp.assembler.symbols import resolve, undefined_symbols
from ppl_logp.locks import fork_safe_lock

# An execution engine and its target machine are not safe to share between threads.
_LOCK = fork_safe_lock()


def _new_machine(cpu: Cpu) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # On Windows the loader can reach a distant function only from an ELF object.
    triple = f"{cpu.triple}-elf" if "-windows" in cpu.triple else cpu.triple
    # The small code model addresses constants relative to the code, which keeps them out of registers.
    # But the loader builds no stubs for Mach-O, where a call must therefore hold the whole address.
    code_model = "large" if "-apple-" in triple else "small"
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu.model, features=cpu.features, opt=2, reloc="pic", codemodel=code_model, jit=True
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
    """Loaded machine code, which stays callable while this object lives.

    A function that the code calls comes from `imports`, or else from `symbols.resolve`.
    """

    def __init__(
        self, code: bytes, cpu: Cpu, exports: Iterable[str], imports: Mapping[str, int] | None = None
    ):
        called = {name: (imports or {}).get(name) or resolve(name) for name in undefined_symbols(code)}
        with _LOCK:
            llvm.check_jit_execution()
            # The engine takes ownership of its machine. Its own memory manager keeps code and
            # constants adjacent, as the small code model needs.
            machine = _new_machine(cpu)
            # In the global context, since the cycle collector could free another before the engine.
            declared = llvm.parse_assembly("\n".join(f'declare void @"{name}"()' for name in called))
            self._engine = llvm.create_mcjit_compiler(declared, machine, use_lmm=True)
            for name, address in called.items():
                self._engine.add_global_mapping(declared.get_function(name), address)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.addresses = {name: self._engine.get_function_address(name) for name in exports}
