"""Each family of index rewrites, and each data reduction, with its rule on and off."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

import ppl_logp as ppl

from . import suite
from .suite.measures import gradient_seconds
from .trial import cases

_SIDE = 2000
_MANY = np.random.default_rng(0).integers(0, _SIDE, 200_000)

_EXPRESSIONS: dict[str, Callable[[Any], Any]] = {
    "lift_elementwise": lambda x: pt.exp(x)[0],
    "lift_reduction": lambda x: pt.exp(x).sum(axis=1)[0],
    "lift_transpose": lambda x: pt.exp(x).T[0],
    "lift_reshape": lambda x: pt.exp(x).reshape((_SIDE, 2, -1))[0],
    "lift_join": lambda x: pt.concatenate([pt.exp(x), x])[0],
    "lift_product": lambda x: (x @ x[:, :50])[0],
    "lift_assertion": lambda x: pt.specify_shape(pt.exp(x), (_SIDE, _SIDE))[0],
    "lift_index": lambda x: x[_MANY[:1000]][0],
    "sink_elementwise": lambda x: pt.gammaln(x[0][_MANY]),
    "sink_reduction": lambda x: x[:, :20][_MANY].sum(axis=1),
}


class Indexing:
    params = (cases(_EXPRESSIONS), ["on", "off"])
    param_names = ("rule", "state")

    def setup(self, rule: str, state: str) -> None:
        x = pt.dmatrix("x")
        self.function = ppl.function([x], _EXPRESSIONS[rule](x), exclude=[rule] if state == "off" else [])
        self.x = np.random.default_rng(0).random((_SIDE, _SIDE))
        self.function(self.x)

    def time_call(self, rule: str, state: str) -> None:
        self.function(self.x)


class DataReduction:
    params = (cases(["radon", "diamonds", "election"]), ["on", "off"])
    param_names = ("model", "state")
    unit = "seconds"

    def track_gradient(self, name: str, state: str) -> float:
        exclude = ["data_reduction"] if state == "off" else []
        return gradient_seconds(suite.build(ppl, name).value_and_grad(exclude=exclude))
