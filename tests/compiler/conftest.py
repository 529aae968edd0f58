import pytest

from ppl_logp.compiler.native.cpu import available_cpus


@pytest.fixture(params=available_cpus())
def cpu(request, monkeypatch):
    """Each target that this processor can run."""
    monkeypatch.setenv("PPL_LOGP_CPU", request.param)
    return available_cpus()[request.param]
