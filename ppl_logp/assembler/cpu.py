"""The processor that code is generated for: the host, or a narrower one named by PPL_LOGP_CPU."""

import functools
import os
from collections.abc import Mapping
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
    triple: str
    """LLVM's name for the architecture and the operating system."""

    @property
    def lanes(self) -> int:
        """Rows in one step of a loop: two vectors in flight hide each other's latency."""
        return 1 if self.width == 1 else 2 * self.width

    @property
    def wide_lanes(self) -> int:
        """The same for a long chain of arithmetic: four vectors, with AVX-512's 32 registers."""
        return 4 * self.width if self.width == 8 else self.lanes


def cpus_for(triple: str, model: str, has: Mapping[str, bool]) -> dict[str, Cpu]:
    """Every target that a machine with these features can run, the widest last."""
    features = llvm.FeatureMap(has).flatten()
    if triple.startswith("x86_64"):
        rows = [("scalar", "x86-64", "", 1, False), ("sse2", "x86-64", "", 2, False)]
        if has.get("avx512f") and has.get("avx512dq"):
            # With AVX-512's short vectors, LLVM 22 can narrow a shuffle to two lanes and misread its indices.
            rows += [("avx2", "x86-64-v3", "", 4, True), ("avx512", model, f"{features},-avx512vl", 8, True)]
        elif has.get("avx2") and has.get("fma"):
            rows.append(("avx2", model, features, 4, True))
    elif triple.startswith(("aarch64-", "arm64-")) and "-windows" not in triple:
        # A model's name implies SVE even where the system has switched it off.
        features = llvm.FeatureMap({**has, "sve": False, "sve2": False}).flatten()
        rows = [("scalar", model, features, 1, True), ("neon", model, features, 2, True)]
    else:
        raise RuntimeError(
            f"ppl_logp cannot make machine code for {triple}. It needs a 64-bit Python: for x86-64, or for "
            "Arm on Linux or macOS. Windows on Arm can run the one for x86-64."
        )
    return {row[0]: Cpu(*row, triple) for row in rows}


@functools.cache
def available_cpus() -> dict[str, Cpu]:
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # Not every platform reports its features.
        features = {}
    return cpus_for(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def select_cpu() -> Cpu:
    cpus = available_cpus()
    name = os.environ.get("PPL_LOGP_CPU", "").strip().lower()
    if name in ("", "host"):
        return list(cpus.values())[-1]
    if name not in cpus:
        raise ValueError(f"PPL_LOGP_CPU is {name!r}, but this machine runs only: {', '.join(cpus)}.")
    return cpus[name]
