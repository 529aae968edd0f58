"""Has Arm Linux make, load and run code as for Apple silicon, whose calling convention is nearly the same.

Numba cannot work under this pretence, so the core has no test that uses it.
"""

import llvmlite.binding as llvm

llvm.get_process_triple = lambda: "arm64-apple-darwin24.0.0"
llvm.get_host_cpu_name = lambda: "apple-m1"
