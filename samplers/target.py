"""What a sampler knows of a model: a C function pointer and a dimension."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable


class Workspace(Protocol):
    """One chain's scratch memory. It keeps the code and the data alive while it lives."""

    @property
    def address(self) -> int:
        """The third argument of the native function."""

    def raise_if_failed(self) -> None:
        """Raise the exception, if any, that made an earlier call return NaN."""


class HoldingWorkspace(Workspace, Protocol):
    """That of a target with held variables."""

    def hold(self, array: Any) -> None:
        """Read those from this array at every call."""


@runtime_checkable
class SolvingWorkspace(Protocol):
    """That of a target which may solve differential equations, and so may take long, or fail."""

    @property
    def failed_solves(self) -> int:
        """The calls that returned -inf for such a failure."""

    def watch(self, check: Callable[[], None]) -> None:
        """Call this now and then during a long call, which fails with whatever it raises."""


@dataclass(frozen=True)
class Target:
    """A log density on the unconstrained space.

    `address` is that of `double f(const double *q, double *gradient, void *workspace)`. It returns
    the log density and overwrites the gradient, which means nothing when the density is not finite.
    `cost` is one call's work in operations, about a processor cycle each. It is counted, not timed,
    so that choices made from it reproduce.
    """

    ndim: int
    address: int
    new_workspace: Callable[[], Workspace]
    cost: float
