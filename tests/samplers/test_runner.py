"""Chains on threads."""

import numpy as np
import pytest

from ppl_logp.samplers import NUTS, Chain, Settings, run_chains

from . import targets
from .targets import buffers


def draws_with(cores: int) -> np.ndarray:
    target, hierarchy = targets.schools(True)
    chains = [Chain(target, Settings(hierarchy=hierarchy), np.zeros(10), seed) for seed in range(5)]
    rooms = [buffers(200, 10) for _ in chains]
    assert run_chains(chains, lambda index: chains[index].advance(*rooms[index]), cores=cores)
    return np.array([positions for positions, _ in rooms])


def test_draws_do_not_depend_on_cores():
    alone = draws_with(1)
    assert alone.all()
    for cores in (2, 9):
        np.testing.assert_array_equal(draws_with(cores), alone)


def endless_chains() -> list[Chain]:
    """On a flat target no path turns, so one transition takes a billion steps."""
    settings = Settings(step=NUTS(max_treedepth=30), tune=0)
    return [
        Chain(targets.independent_normal(np.zeros(50), np.inf), settings, np.zeros(50), i) for i in range(3)
    ]


def test_ctrl_c_stops_chains_inside_a_transition():
    chains, written = endless_chains(), []

    def poll():
        if chains[0].progress.gradients > 1:
            with pytest.raises(RuntimeError, match="another thread"):
                chains[0].state()
            raise KeyboardInterrupt

    assert not run_chains(
        chains, lambda i: written.append(chains[i].advance(*buffers(1, 50))), cores=1, poll=poll
    )
    assert written == [0]


def test_a_failure_in_one_chain_stops_the_others():
    chains = endless_chains()

    def work(index):
        if index == 1:
            raise OSError("disk full")
        chains[index].advance(*buffers(1, 50))

    with pytest.raises(OSError, match="disk full"):
        run_chains(chains, work, cores=2)
    assert all(chain.interrupted for chain in chains)
