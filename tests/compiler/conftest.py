import pytest

from ppl_logp.compiler.native.cpu import available_cpus


@pytest.fixture(params=["scalar", "sse2", "neon", "avx2", "avx512"])
def cpu(request, monkeypatch):
    if request.param not in available_cpus():
        pytest.skip(f"this processor cannot run {request.param} code")
    monkeypatch.setenv("PPL_LOGP_CPU", request.param)
    return available_cpus()[request.param]
