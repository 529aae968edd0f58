"""PyMC's stochastic optimizers, as values for `obj_optimizer=`. `fit` needs none, so they have no effect."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class _Optimizer:
    """A value for `obj_optimizer=`, as in PyMC. `fit` has no learning rate, so it has no effect."""

    name: str

    def __call__(self, *graphs: Any, **settings: Any) -> Self:
        if graphs or "params" in settings:
            raise TypeError(
                f"{self.name} gives no updates for a graph: it is only a value for obj_optimizer="
            )
        return self


adadelta, adagrad, adagrad_window = map(_Optimizer, ("adadelta", "adagrad", "adagrad_window"))
adam, adamax, rmsprop = map(_Optimizer, ("adam", "adamax", "rmsprop"))
sgd, momentum, nesterov_momentum = map(_Optimizer, ("sgd", "momentum", "nesterov_momentum"))
