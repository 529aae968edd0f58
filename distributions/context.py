"""The stack of open models, and what a distribution needs from one."""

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


def current_model(needed_by: str, hint: str) -> ModelContext:
    """The innermost open model. `needed_by` and `hint` word the TypeError if there is none."""
    if not (models := open_models.get()):
        raise TypeError(f"{needed_by} needs a model: put it inside a `with ppl.Model():` block{hint}")
    return models[-1]
