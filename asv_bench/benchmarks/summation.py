"""The stable sum against the flat add, on a hierarchical model."""

import ppl_logp as ppl

from . import suite
from .sampling import measured_fit
from .suite.measures import gradient_seconds


class Radon:
    params = (["stable", "flat"],)
    param_names = ("summation",)

    def setup(self, summation: str) -> None:
        self.model = suite.build(ppl, "radon", summation=summation)

    def track_ess_per_second(self, summation: str) -> float:
        figures = measured_fit(self.model)
        return figures["bulk_ess"] / figures["seconds"]

    def track_gradient(self, summation: str) -> float:
        return gradient_seconds(self.model.value_and_grad())

    track_ess_per_second.unit, track_gradient.unit = "ESS/s", "seconds"
