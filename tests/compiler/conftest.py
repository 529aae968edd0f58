import dataclasses

import pytest

from ppl_logp.assembler.cpu import available_cpus

# AVX-512's lanes in the host's instructions: LLVM splits each vector, and the loops are the same.
TARGETS = dict(available_cpus())
if "avx512" not in TARGETS:
    TARGETS["wide"] = dataclasses.replace(list(TARGETS.values())[-1], name="wide", width=8)


@pytest.fixture(params=TARGETS)
def cpu(request, monkeypatch):
    """Each target that this processor can run."""
    monkeypatch.setitem(available_cpus(), request.param, TARGETS[request.param])
    monkeypatch.setenv("PPL_LOGP_CPU", request.param)
    return TARGETS[request.param]
