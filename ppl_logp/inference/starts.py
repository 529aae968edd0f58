"""Where each chain starts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl_logp.model import start
from ppl_logp.model.debugging import find_faults
from ppl_logp.model.registry import Registry

__all__ = ["StartError", "find_start", "initvals_by_chain"]

Density = Callable[[np.ndarray], tuple[float, np.ndarray]]

# Half-widths of the jitter. Narrow ones suit a badly scaled model, and wide ones a start outside the support.
_WIDTHS = (1.0,) * 10 + (0.3, 0.1, 1e-2, 1e-4, 0.0) + (2.0,) * 20 + (4.0,) * 20


class StartError(ValueError):
    """No point with a finite log density and gradient was found."""


def initvals_by_chain(initvals: Any, chains: int) -> Sequence[Any]:
    if not isinstance(initvals, list | tuple):
        return [initvals] * chains
    if len(initvals) != chains:
        raise ValueError(f"initvals lists {len(initvals)} starts, but there are {chains} chains")
    return initvals


def _centre(
    registry: Registry, initvals: Mapping[Any, Any] | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The flat starting point, and ones where it may be jittered: a value that the caller gave is kept."""

    def build() -> tuple[np.ndarray, np.ndarray]:
        overrides = {} if initvals is None else start.read_initvals(registry, initvals)
        values = start.start_values(registry, overrides, rng)
        loose = {
            entry.value: np.full(shape, entry.value not in overrides and entry.variable not in overrides)
            for entry, shape in start.value_shapes(registry).items()
        }
        return start.flatten(values), start.flatten(loose)

    is_random = registry.cached(
        "random start", lambda: any(isinstance(x.initval, str) for x in start.value_shapes(registry))
    )
    return registry.cached("start", build) if initvals is None and not is_random else build()


def find_start(
    registry: Registry, density: Density, initvals: Any, rng: np.random.Generator, jitter: bool = True
) -> np.ndarray:
    """A point near the initial one at which the log density and its gradient are finite."""
    centre, loose = _centre(registry, initvals, rng)
    for width in _WIDTHS if jitter else (0.0, *_WIDTHS):
        point = centre + loose * rng.uniform(-width, width, len(centre))
        logp, gradient = density(point)
        if np.isfinite(logp) and np.isfinite(gradient).all():
            return point
    faults = find_faults(registry, start.unflatten(registry, centre))
    more = f"\n... and {len(faults) - 3} more, which model.debug() lists" if len(faults) > 3 else ""
    report = "\n".join(faults[:3]) or "The factors are finite, but their sum overflows."
    raise StartError(
        f"no start was found with a finite log density and gradient. At the initial point:\n{report}{more}\n"
        "Check the data and the parameters, or pass initvals."
    )
