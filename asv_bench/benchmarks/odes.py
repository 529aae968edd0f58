"""Differential equations. `python -m race.odes` compares them with Stan and PyMC."""

import ppl_logp as ppl

from . import suite
from .suite.measures import gradient_seconds
from .suite.odes import problem
from .trial import cases


class Equations:
    params = cases(suite.ODES)
    param_names = ("model",)
    unit = "seconds"

    def track_gradient(self, name: str) -> float:
        return gradient_seconds(suite.build(ppl, name).value_and_grad(), at=problem(name)[2])
