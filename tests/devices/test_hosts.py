"""Rows that are split between two processes, which talk over the loopback interface."""

import ipaddress
import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.devices.helpers import on_any_device  # isort: skip

import ppl_logp as ppl
from tests.devices.host import OPTIONS, regression

pytestmark = on_any_device


def on_two_hosts(folder, *cases):
    """For each case, each host's draws or error."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, root = [sys.executable, "-m", "tests.devices.host", str(port)], Path(__file__).parents[2]
    hosts = [
        subprocess.Popen([*command, index, str(folder), *cases], stdout=subprocess.PIPE, text=True, cwd=root)
        for index in "01"
    ]
    try:
        lines = [host.communicate(timeout=150)[0].splitlines() for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    found = [dict(json.loads(x[8:]) for x in each if x.startswith("outcome ")) for each in lines]
    return {case: [each.get(case, "no outcome") for each in found] for case in cases}


def is_own_name_loopback():
    try:
        return all(
            ipaddress.ip_address(x[4][0]).is_loopback for x in socket.getaddrinfo(socket.gethostname(), 0)
        )
    except OSError:
        return False


@pytest.mark.skipif(not is_own_name_loopback(), reason="JAX would listen on this machine's own address")
def test_two_hosts(tmp_path):
    found = on_two_hosts(
        tmp_path, "prior", "labels", "unnamed", "misspelt", "twice", "index", "whole", "lost"
    )
    for case, text in {
        "prior": "ValueError: Hosts 0 and 1 differ in Normal 'slope'",
        "labels": "ValueError: Hosts 0 and 1 differ in the labels",
        "unnamed": "Poisson 'y'. Name it in split_rows",
        "twice": "seem to hold the same rows",
    }.items():
        assert all(text in error for error in found[case]), found[case]
    for case, text in {"misspelt": "did you mean 'y'", "index": "IndexError"}.items():
        assert "HostError: Host 1 failed" in found[case][0] and text in found[case][1]

    # One host with all the rows takes the same path from this seed. The prior and `expert` count once.
    alone = ppl.sample(50, 30, model=regression(slice(None)), reparameterize=False, **OPTIONS)
    assert found["whole"][1] is None
    np.testing.assert_allclose(
        np.array(found["whole"][0])[:, :10], alone.posterior["slope"][:, :10], atol=1e-4
    )

    assert "HostError: Another host was lost" in found["lost"][0]
    assert 0 < ppl.load(tmp_path / "run").posterior.sizes["draw"] < 50
    assert on_two_hosts(tmp_path, "resumed")["resumed"] == found["whole"]


def test_what_cannot_be_split_is_refused():
    with ppl.Model() as model, pytest.warns(ppl.ImputationWarning):
        ppl.Normal("y", ppl.Normal("x") + ppl.Bernoulli("label", 0.5), observed=[1.0])
        ppl.Normal("gaps", observed=[1.0, np.nan])
    for names, error, text in [
        ("x", ValueError, "'x', which is no observed variable"),
        ("gaps", ValueError, "gaps are imputed"),
        (model["y"], ValueError, "there is none in 'label'"),
        ([], TypeError, "one or more"),
    ]:
        with pytest.raises(error, match=text):
            ppl.sample(model=model, backend="jax", split_rows=names)
