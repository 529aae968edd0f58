"""What a user may choose about a chain, as validated plain data.

The frozen classes keep Python's own numbers in place of those given, so that equal settings print alike.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from ppl_logp.messages import suggest
from ppl_logp.samplers.groups import Group

METRICS = ("auto", "diag", "low_rank", "dense")
DEFAULT_TARGET_ACCEPT = 0.8
# A tree this deep takes a billion gradients for one draw.
DEEPEST_TREE = 30
#: In a chain's warm-up, and again in its draws.
MOST_TRANSITIONS = 10**9
#: Options of PyMC's NUTS, and of the samplers that it hands over to, that are taken and have no effect.
HOW_OF_NUTS = frozenset(
    """adapt_mass_matrix adapt_step_size adaptation backend chain_method dense_mass early_max_treedepth gamma
    gradient_backend is_cov k low_rank_modified_mass_matrix postprocessing_backend postprocessing_vectorize
    potential scaling step_rand step_scale t0""".split()  # noqa: SIM905
)


def checked_count(name: str, value: object, least: int, most: int = 2**62) -> int:
    """`value` as an int, or an error that says what `name` must be."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value}")
    return int(value)


def checked_positive(name: str, value: object, below: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < below:
        wanted = "positive and finite" if below == math.inf else f"strictly between 0 and {below:g}"
        raise ValueError(f"{name} must be {wanted}, not {value}")
    return float(value)


def _checked_target(value: object) -> float | None:
    return None if value is None else checked_positive("target_accept", value, below=1)


def variable_names(vars: Any) -> tuple[str, ...] | None:
    """Of one variable or several, each of which may be given by its name."""
    if vars is None:
        return None
    names: Any = tuple(
        getattr(x, "name", x) for x in (vars if isinstance(vars, list | tuple | set) else [vars])
    )
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"a step takes a list of free variables or of their names, not {vars!r}")
    return names


class _Hamiltonian:
    """`vars` names variables that it must move. It also moves all others that no other step takes."""

    vars: tuple[str, ...] | None = None

    def _set(self, variables: Any, how: Mapping[str, Any], **settings: Any) -> None:
        known = [*settings, *HOW_OF_NUTS, "model", "blocked", "rng", "initial_point", "compile_kwargs"]
        for name in how.keys() - known:
            raise TypeError(f"{type(self).__name__} has no option {name!r}{suggest(name, known)}")
        self.__dict__.update(settings, vars=variable_names(variables))


@dataclass(frozen=True, init=False)
class NUTS(_Hamiltonian):
    """The multinomial No-U-Turn sampler. A trajectory doubles at most `max_treedepth` times.

    `target_accept` is as in `sample`. It moves `vars`, and all others that no other step takes.
    """

    max_treedepth: int = 10
    target_accept: float | None = None

    def __init__(
        self, vars: Any = None, *, max_treedepth: int = 10, target_accept: float | None = None, **how: Any
    ) -> None:
        self._set(
            vars,
            how,
            max_treedepth=checked_count("max_treedepth", max_treedepth, 1, DEEPEST_TREE),
            target_accept=_checked_target(target_accept),
        )


@dataclass(frozen=True, init=False)
class HMC(_Hamiltonian):
    """Hamiltonian Monte Carlo that integrates for about `path_length`, in at most `max_steps` steps.

    `target_accept` is as in `sample`. It moves `vars`, and all others that no other step takes.
    """

    path_length: float = 2.0
    max_steps: int = 1024
    target_accept: float | None = None

    def __init__(
        self,
        vars: Any = None,
        *,
        path_length: float = 2.0,
        max_steps: int = 1024,
        target_accept: float | None = None,
        **how: Any,
    ) -> None:
        self._set(
            vars,
            how,
            path_length=checked_positive("path_length", path_length),
            max_steps=checked_count("max_steps", max_steps, 1, 2**DEEPEST_TREE),
            target_accept=_checked_target(target_accept),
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
