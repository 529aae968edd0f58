"""The stack of open models, and what a distribution needs from one."""

import sys
from contextvars import ContextVar
from typing import Any, Protocol

from pytensor.tensor import TensorVariable


class ModelContext(Protocol):
    """The part of a model that declarations talk to."""

    @property
    def dim_lengths(self) -> dict[str, TensorVariable]:
        """The length of each named dimension."""

    def register(
        self, name: str, dist: Any, *, observed: Any, dims: Any, initval: Any, transform: Any
    ) -> Any:
        """Add a random variable. `transform` is final: the default and the user's are already combined."""

    def check_new_name(self, name: str) -> None:
        """Raise a ValueError if a variable or a dimension has the name."""

    def add_deterministic(self, name: str, value: TensorVariable, dims: Any = None) -> TensorVariable:
        """Record `value` under `name` in every draw."""


# Outermost first. Threads and tasks that build models at once do not see each other's.
open_models: ContextVar[tuple[ModelContext, ...]] = ContextVar("open_models", default=())


def open_pymc_model() -> Any:
    """PyMC's innermost open model, or None. This never imports PyMC."""
    core = sys.modules.get("pymc.model.core")
    return core and core.Model.get_context(error_if_none=False)


def current_model(needed_by: str, hint: str) -> ModelContext:
    """The innermost open model. `needed_by` and `hint` word the TypeError if there is none."""
    if not (models := open_models.get()):
        if open_pymc_model() is not None:
            raise TypeError(
                f"{needed_by} takes only a ppl.Model, and the open one is PyMC's: call PyMC's own"
            )
        raise TypeError(f"{needed_by} needs a model: put it inside a `with ppl.Model():` block{hint}")
    return models[-1]
