"""The GARCH(1, 1) process."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import nonnegative, positive
from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.timeseries.base import TimeSeries


class GARCH11(TimeSeries):
    """y[t] ~ Normal(0, s[t]), where s[t]^2 = omega + alpha_1 y[t-1]^2 + beta_1 s[t-1]^2 from initial_vol.

    It has `steps` + 1 values.
    """

    omega = Parameter(positive)
    alpha_1 = Parameter(nonnegative)
    beta_1 = Parameter(nonnegative)
    initial_vol = Parameter(positive)
    is_markov = False

    def __init__(self, omega: Any, alpha_1: Any, beta_1: Any, initial_vol: Any, *, steps: Any = None) -> None:
        self.omega, self.alpha_1, self.beta_1, self.initial_vol = omega, alpha_1, beta_1, initial_vol
        self._set_steps(steps)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        padded = pt.atleast_Nd(value, n=len(self._implied_batch_shape()) + 1)
        squares = pt.square(pt.moveaxis(padded, -1, 0))
        # Only the recursion itself is sequential. Its last step is spare, so that there is always one.
        pushes = self.omega + self.alpha_1 * squares
        first = pt.broadcast_arrays(pt.square(self.initial_vol), pushes[0], self.beta_1)[0]
        later = pytensor.scan(
            lambda push, previous, beta: push + beta * previous,
            sequences=[pushes],
            outputs_info=[first],
            non_sequences=[self.beta_1],
            return_updates=False,
        )
        variance = pt.concatenate([first[None], later[:-1]])
        return (-0.5 * (squares / variance + pt.log(variance)) - HALF_LOG_2PI).sum(axis=0)

    def _support_point(self) -> Any:
        return 0.0

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        series, variance = rng.standard_normal(shape), np.square(self.initial_vol)
        for t in range(shape[-1]):
            series[..., t] = self._unless_known(t, series[..., t] * np.sqrt(variance))
            variance = self.omega + self.alpha_1 * np.square(series[..., t]) + self.beta_1 * variance
        return series
