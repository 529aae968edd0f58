"""Reading `random_seed`."""

from numbers import Integral
from typing import Any

import numpy as np


def seed_sequence(random_seed: Any) -> np.random.SeedSequence:
    if isinstance(random_seed, np.random.SeedSequence):
        # A copy, since spawning changes a sequence and the same seed must give the same draws.
        return np.random.SeedSequence(random_seed.entropy, spawn_key=random_seed.spawn_key)
    if isinstance(random_seed, np.random.Generator | np.random.RandomState):
        return np.random.SeedSequence(int.from_bytes(random_seed.bytes(16), "little"))
    if random_seed is None:
        return np.random.SeedSequence()
    if isinstance(random_seed, bool) or not isinstance(random_seed, Integral):
        raise TypeError(f"random_seed must be an integer, a NumPy Generator or None, not {random_seed!r}")
    if int(random_seed) < 0:
        raise ValueError(f"random_seed cannot be negative, but is {random_seed}")
    return np.random.SeedSequence(int(random_seed))


def generator(random_seed: Any) -> np.random.Generator:
    return np.random.default_rng(seed_sequence(random_seed))


def chain_seeds(random_seed: Any, chains: int) -> list[np.random.SeedSequence]:
    """A seed for each chain, from one seed or from a list of them. Adding chains leaves the first alone."""
    if not isinstance(random_seed, list | tuple | range | np.ndarray):
        return seed_sequence(random_seed).spawn(chains)
    if len(random_seed) != chains:
        raise ValueError(f"random_seed lists {len(random_seed)} seeds, but there are {chains} chains")
    return [seed_sequence(seed) for seed in random_seed]
