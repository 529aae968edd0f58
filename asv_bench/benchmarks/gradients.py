"""One value and gradient, called from a compiled loop."""

import ppl_logp as ppl

from . import suite
from .suite.measures import gradient_seconds
from .trial import cases


def _time_each(names: list[str]) -> dict[str, float]:
    return {name: gradient_seconds(suite.build(ppl, name).value_and_grad()) for name in names}


class Models:
    params = (cases([*suite.TEN, *suite.EXTRA]),)
    param_names = ("model",)
    unit = "seconds"

    def setup_cache(self) -> dict[str, float]:
        return _time_each(self.params[0])

    def track_gradient(self, seconds: dict[str, float], name: str) -> float:
        return seconds[name]


class Distributions:
    """On 10,000 observations."""

    params = (cases(suite.FAMILIES),)
    param_names = ("distribution",)
    unit = "seconds"

    def setup_cache(self) -> dict[str, float]:
        return _time_each(self.params[0])

    def track_gradient(self, seconds: dict[str, float], name: str) -> float:
        return seconds[name]
