"""Code for each system is emitted and loaded here, and run where this machine's instructions are the same."""

import ctypes
import math
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import linalg, special

from ppl_logp.assembler import cpu as cpus
from ppl_logp.assembler import jit
from ppl_logp.assembler.builder import FLOAT, POINTER, Builder, Module
from ppl_logp.assembler.symbols import resolve, undefined_symbols
from ppl_logp.compiler import ValueGradFunction, function
from ppl_logp.compiler.native.team import Team
from ppl_logp.samplers.kernels.entry import entry_point

LINUX, WINDOWS = "x86_64-unknown-linux-gnu", "x86_64-pc-windows-msvc"
ARM, APPLE, INTEL_MAC = "aarch64-unknown-linux-gnu", "arm64-apple-macosx14.0", "x86_64-apple-macosx14.0"
AVX2 = dict.fromkeys(["avx", "avx2", "fma"], True)
MACHINES = {
    "Linux without AVX": (LINUX, "nehalem", {}),
    "Windows": (WINDOWS, "haswell", AVX2),
    "Windows with AVX-512": (WINDOWS, "skylake-avx512", AVX2 | {"avx512f": True, "avx512dq": True}),
    "Arm Linux": (ARM, "neoverse-v1", {}),
    "Apple silicon": (APPLE, "apple-m1", {}),
    "Intel Mac": (INTEL_MAC, "penryn", {}),
}
ROOM = "@room = global i8 1"


@pytest.fixture(params=MACHINES)
def machine(request, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    targets = cpus.cpus_for(*MACHINES[request.param])
    monkeypatch.setattr(cpus, "available_cpus", lambda: targets)
    monkeypatch.delenv("PPL_LOGP_CPU", raising=False)
    if not runs_here(cpus.select_cpu()):
        # Another system's C library has functions that this one's lacks. Any distant address will do.
        monkeypatch.setattr(jit, "resolve", lambda name: 0x7000_0000_0000)
    return cpus.select_cpu()


def runs_here(cpu):
    """The targets for x86 Unix ask for no more than NumPy does. Windows passes arguments in its own way."""
    host = llvm.get_process_triple()
    return cpu.triple in (LINUX, INTEL_MAC) and host.startswith("x86_64") and "windows" not in host


def test_a_gradient_that_calls_the_c_library_scipy_lapack_and_our_shared_functions(machine):
    x, data = pt.dvector("x"), np.linspace(0.5, 2.0, 37)
    matrix = pt.stack([x[:2], x[1:]])
    terms = [pt.sin(x[0] * 1e9 * data), pt.floor(x[1] * data) % 0.7, pt.j0(x[2] * data), pt.log(x[0] * data)]
    total = sum(term.sum() for term in terms) + pt.linalg.eigh(matrix)[0][0] + pt.gammainc(x[0], x[1])
    compiled = ValueGradFunction(total, [x], [(3,)])
    assert compiled.address and Team(machine, 1).address
    if runs_here(machine):
        a, b, c = point = [1.0, 2.5, 0.3]
        terms = [np.sin(a * 1e9 * data), np.floor(b * data) % 0.7, special.j0(c * data), np.log(a * data)]
        expected = np.sum(terms) + linalg.eigvalsh([[a, b], [b, c]])[0] + special.gammainc(a, b)
        assert compiled(point)[0] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("machine", ["Windows", "Arm Linux", "Apple silicon"], indirect=True)
def test_the_sampler_loads(machine):
    assert entry_point()


def test_the_calls_that_llvm_adds_are_found_before_loading(machine):
    module = Module(machine)
    builder = Builder(module, "f", [(FLOAT, 1), (POINTER, 1)])
    x, source = builder.arguments
    large = builder.allocate("[4096 x double]")
    builder.call(
        "llvm.memcpy.p0.p0.i64", [large, source, *map(builder.constant, (2**15, 0), ("i64", "i1"))], "void"
    )
    builder.call("keep", [large], "void")
    builder.finish(builder.binary("frem", x, 3.0), exported=True)
    code = jit.compile_module(str(module), machine)
    probe = ["__chkstk"] if machine.triple == WINDOWS else []
    assert sorted(undefined_symbols(code)) == [*probe, "fmod", "keep", "memcpy"]
    assert jit.Library(code, machine, ["f"], {"keep": resolve("labs")}).addresses["f"]


def test_a_frame_of_many_pages_and_the_c_librarys_mathematics():
    cpu, module = cpus.select_cpu(), Module(cpus.select_cpu())
    builder = Builder(module, "f", [(FLOAT, 1)])
    large, total = builder.allocate("[20000 x double]"), builder.arguments[0]
    builder.write(f"store volatile {total}, {large}")
    names = ["exp", "log", "log1p", "expm1", "sin", "cos", "tan", "tanh", "erfc", "lgamma"]
    for name in names:
        total += builder.call(name, [builder.effect(f"load volatile double, {large}", FLOAT)], FLOAT)
    builder.finish(total, exported=True)
    library = jit.Library(jit.compile_module(str(module), cpu), cpu, ["f"])
    found = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library.addresses["f"])(0.3)
    assert found == pytest.approx(0.3 + sum(getattr(math, name)(0.3) for name in names), rel=1e-14)


@pytest.mark.parametrize("name", ["no_such_function", "scipy.special.cython_special:no_such_function"])
def test_a_missing_function_is_an_error(name):
    cpu = cpus.select_cpu()
    text = f'{ROOM} declare void @"{name}"() define void @f() {{ call void @"{name}"() ret void }}'
    with pytest.raises(RuntimeError, match="calls 'no_such_function'"):
        jit.Library(jit.compile_module(text, cpu), cpu, ["f"])


def test_what_one_library_imports_stays_its_own():
    cpu, signature = cpus.select_cpu(), ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
    call = "define double @f(double %x) { %y = call double @cos(double %x) ret double %y }"
    code = jit.compile_module(f"{ROOM} declare double @cos(double) {call}", cpu)
    libraries = [jit.Library(code, cpu, ["f"], imports) for imports in ({"cos": resolve("sin")}, None)]
    assert [signature(library.addresses["f"])(0.0) for library in libraries] == [0.0, 1.0]


@pytest.mark.parametrize(
    "triple",
    ["i686-pc-windows-msvc", "aarch64-pc-windows-msvc", "armv7l-linux-gnueabihf", "s390x-unknown-linux-gnu"],
)
def test_the_first_compile_refuses_a_machine_that_is_not_served(triple, monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.setattr(cpus, "available_cpus", cpus.available_cpus.__wrapped__)
    x = pt.dscalar("x")
    with pytest.raises(RuntimeError, match=f"cannot make machine code for {triple}"):
        function([x], x + 1)(1.0)


@pytest.mark.parametrize(
    ("features", "widest"),
    [("", "sse2"), ("avx", "sse2"), ("avx fma", "sse2"), ("avx avx2", "sse2"), ("avx avx2 fma", "avx2")],
)
def test_a_target_needs_all_of_its_features(features, widest):
    assert list(cpus.cpus_for(LINUX, "generic", dict.fromkeys(features.split(), True)))[-1] == widest


NO_EXECUTABLE_MEMORY = """
import ctypes, sys
from ppl_logp.assembler import cpu, jit

code = jit.compile_module("@room = global i8 1 define void @f() { ret void }", cpu.select_cpu())
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (REFUSE_EXEC_GAIN, 0, 0, 0))):
    sys.exit(77)
jit.Library(code, cpu.select_cpu(), ["f"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_a_system_that_forbids_executable_memory_is_an_error():
    result = subprocess.run([sys.executable, "-c", NO_EXECUTABLE_MEMORY], capture_output=True, text=True)
    if result.returncode == 77:
        pytest.skip("this kernel cannot forbid it")
    assert result.returncode == 1 and "cannot allocate executable memory" in result.stderr
