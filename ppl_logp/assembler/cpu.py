"""The processor that code is generated for: the host, or a narrower one named by PPL_LOGP_CPU."""

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Cpu:
    name: str
    model: str
    features: str
    width: int
    """Doubles in one vector register."""
    has_fma: bool

    @property
    def lanes(self) -> int:
        """Rows in one step of a loop: two vectors in flight hide each other's latency."""
        return 1 if self.width == 1 else 2 * self.width


@functools.cache
def available_cpus() -> dict[str, Cpu]:
    """Every target that this machine can run, the widest last."""
    try:
        host = llvm.get_host_cpu_features()
    except RuntimeError:  # Not every platform reports its features.
        host = llvm.FeatureMap()
    model, features = llvm.get_host_cpu_name(), host.flatten()
    triple = llvm.get_process_triple()
    if triple.startswith("x86_64"):
        cpus = [Cpu("scalar", "x86-64", "", 1, False), Cpu("sse2", "x86-64", "", 2, False)]
        if host.get("avx512f") and host.get("avx512dq"):
            # With AVX-512's short vectors, LLVM 22 can narrow a shuffle to two lanes and misread its indices.
            wide = Cpu("avx512", model, f"{features},-avx512vl", 8, True)
            cpus += [Cpu("avx2", "x86-64-v3", "", 4, True), wide]
        elif host.get("avx2") and host.get("fma"):
            cpus.append(Cpu("avx2", model, features, 4, True))
    elif triple.startswith(("aarch64", "arm64")):
        cpus = [Cpu("scalar", model, features, 1, True), Cpu("neon", model, features, 2, True)]
    else:
        cpus = [Cpu("scalar", model, features, 1, False)]
    return {cpu.name: cpu for cpu in cpus}


def select_cpu() -> Cpu:
    cpus = available_cpus()
    name = os.environ.get("PPL_LOGP_CPU", "").strip().lower()
    if name in ("", "host"):
        return list(cpus.values())[-1]
    if name not in cpus:
        raise ValueError(f"PPL_LOGP_CPU is {name!r}, but this machine runs only: {', '.join(cpus)}.")
    return cpus[name]
