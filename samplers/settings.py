"""What a user may choose about a chain, as validated plain data.

The frozen classes keep Python's own numbers in place of those given, so that equal settings print alike.
"""

import math
from dataclasses import dataclass, field
from numbers import Integral, Real

from ppl_logp.samplers.groups import Group

METRICS = ("auto", "diag", "low_rank", "dense")
DEFAULT_TARGET_ACCEPT = 0.8
# A tree this deep takes a billion gradients for one draw.
DEEPEST_TREE = 30
#: In a chain's warm-up, and again in its draws.
MOST_TRANSITIONS = 10**9


def checked_count(name: str, value: object, least: int, most: int = 2**62) -> int:
    """`value` as an int, or an error that says what `name` must be."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value}")
    return int(value)


def _checked_positive(name: str, value: object, below: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < below:
        wanted = "positive and finite" if below == math.inf else f"strictly between 0 and {below:g}"
        raise ValueError(f"{name} must be {wanted}, not {value}")
    return float(value)


def _checked_target(value: object) -> float | None:
    return None if value is None else _checked_positive("target_accept", value, below=1)


@dataclass(frozen=True, kw_only=True)
class NUTS:
    """The multinomial No-U-Turn sampler. A trajectory doubles at most `max_treedepth` times."""

    max_treedepth: int = 10
    target_accept: float | None = None

    def __post_init__(self) -> None:
        vars(self).update(
            max_treedepth=checked_count("max_treedepth", self.max_treedepth, 1, DEEPEST_TREE),
            target_accept=_checked_target(self.target_accept),
        )


@dataclass(frozen=True, kw_only=True)
class HMC:
    """Hamiltonian Monte Carlo that integrates for about `path_length`, in at most `max_steps` steps."""

    path_length: float = 2.0
    max_steps: int = 1024
    target_accept: float | None = None

    def __post_init__(self) -> None:
        vars(self).update(
            path_length=_checked_positive("path_length", self.path_length),
            max_steps=checked_count("max_steps", self.max_steps, 1, 2**DEEPEST_TREE),
            target_accept=_checked_target(self.target_accept),
        )


HamiltonianMC = HMC


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything but the target, the start and the seed that shapes a chain's draws.

    `tune` is the number of warm-up transitions; with None, warm-up decides for itself.
    `target_accept` may be given here or on the step. `hierarchy` is what `find_groups` gives, and brings the
    coordinates that warm-up may choose; with none, the chain moves in the target's own.
    """

    step: NUTS | HMC = field(default_factory=NUTS)
    tune: int | None = None
    target_accept: float | None = None
    metric: str = "auto"
    hierarchy: tuple[Group, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.step, NUTS | HMC):
            raise TypeError(f"step must be NUTS(...) or HMC(...), not {self.step!r}")
        if not isinstance(self.metric, str) or self.metric not in METRICS:
            raise ValueError(f"metric must be one of {', '.join(map(repr, METRICS))}, not {self.metric!r}")
        target, of_step = _checked_target(self.target_accept), self.step.target_accept
        if None not in (target, of_step) and target != of_step:
            raise ValueError(f"target_accept is given twice, as {target} and, on the step, as {of_step}")
        vars(self).update(
            tune=None if self.tune is None else checked_count("tune", self.tune, 0, MOST_TRANSITIONS),
            target_accept=target or of_step or DEFAULT_TARGET_ACCEPT,
            hierarchy=tuple(self.hierarchy),
        )
