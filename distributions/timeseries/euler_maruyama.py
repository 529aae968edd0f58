"""A stochastic differential equation, in the steps of the Euler-Maruyama scheme."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Component, Distribution, Parameter
from ppl_logp.distributions.constraints import extended_real, positive, real
from ppl_logp.distributions.continuous.normal import Normal
from ppl_logp.distributions.derived.compound import Compound
from ppl_logp.distributions.discrete.dirac_delta import among_reals
from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.inputs import as_float, as_tensor
from ppl_logp.distributions.shapes import shape_of
from ppl_logp.distributions.timeseries.base import TimeSeries
from ppl_logp.graph.evaluation import Evaluator
from ppl_logp.graph.walk import frontier, substitute


class EulerMaruyama(TimeSeries, Compound):
    """x[t + 1] ~ Normal(x[t] + f dt, g sqrt(dt)), where f, g = sde_fn(x[t], *sde_pars).

    `dt` is one number, or a vector with the length of each step. The first value comes from `init_dist`, and
    `steps` more follow.
    """

    dt = Parameter(positive, ndim=1)
    init_dist = Component()

    def __init__(
        self, dt: Any, sde_fn: Callable[..., Any], sde_pars: Any, *, init_dist: Any = None, steps: Any = None
    ) -> None:
        self.dt = pt.atleast_1d(as_float(dt, f"dt of {self.label}"))
        self._set_steps(steps)
        if self.dt.type.shape[-1] != 1:
            self._vary_over(shape_of(self.dt)[-1], "dt")
        if isinstance(sde_pars, Variable) or not np.iterable(sde_pars):
            raise TypeError(f"sde_pars of {self.label} must be a tuple or a list, but is {sde_pars!r}")
        given = {f"sde_pars[{k}]": value for k, value in enumerate(sde_pars)}
        self.names = list(given)
        for name, value in given.items():
            self._add(name, Parameter(real), value)
        self._trace(sde_fn)
        if init_dist is None:
            self._warn_of_default_start("Normal.dist(0, 100)")
            init_dist = Normal.dist(0, 100)
        self.init_dist = init_dist = among_reals(init_dist)
        if not isinstance(init_dist, Distribution) or init_dist.is_discrete or init_dist.event_ndim:
            raise TypeError(f"init_dist of {self.label} must be one continuous distribution of numbers")

    def _trace(self, sde_fn: Any) -> None:
        """Keep the function's graph at one time. The variables that it closes over become parameters."""
        slots, label = [pt.dscalar() for _ in range(1 + len(self.names))], f"sde_fn of {self.label}"
        try:
            drift, diffusion = sde_fn(*slots)
        except (TypeError, ValueError, IndexError) as error:
            raise TypeError(
                f"{label} must take the state and {len(self.names)} parameters, each a number, "
                f"and return the drift and the diffusion: {error}"
            ) from error
        outputs = [as_float(as_tensor(x, label), label) for x in (drift, diffusion)]
        if any(x.ndim for x in outputs):
            raise ValueError(
                f"{label} gives arrays for one state: pass what differs between series in sde_pars"
            )
        roots = frontier(outputs, lambda x: hasattr(x.tag, "entry"))
        others = {x: x.type() for x in roots if x not in slots and not isinstance(x, Constant)}
        for x in others:
            self.names.append(f"{x.name or 'a variable'} in sde_fn ({len(self.names)})")
            self._add(self.names[-1], Parameter(extended_real, ndim=x.ndim), x)
        self._derived |= set(self.names[len(slots) - 1 :])
        self._slots, self._outputs = [*slots, *others.values()], substitute(outputs, dict(others))

    def _coefficients(self, arguments: Sequence[TensorVariable]) -> list[TensorVariable]:
        """The drift and the diffusion at a state and parameters with any batch axes."""
        pairs = zip(self._slots, arguments, strict=True)
        return vectorize_graph(self._outputs, {slot: x.astype(slot.dtype) for slot, x in pairs})

    def _logp(self, value: TensorVariable) -> TensorVariable:
        own = zip(self.names, self._slots[1:], strict=True)
        parameters = [pt.expand_dims(self.fields[name], -1 - slot.ndim) for name, slot in own]
        drift, diffusion = self._coefficients([value[..., :-1], *parameters])
        sigma = diffusion * pt.sqrt(self.dt)
        z = (value[..., 1:] - value[..., :-1] - self.dt * drift) / sigma
        steps = pt.switch(diffusion > 0, -0.5 * pt.square(z) - (pt.log(sigma) + HALF_LOG_2PI), -np.inf)
        return self.init_dist.logp(value[..., 0]) + steps.sum(axis=-1)

    def _support_point(self) -> Any:
        return self.init_dist.support_point()[..., None]

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        self._check_steps(self.dt.shape[-1], "dt", shape)
        series, arrays = rng.standard_normal(shape), [self.fields[name] for name in self.names]
        series[..., :1] = self._first(shape, lambda: self.init_dist.draw(rng, shape[:-1])[..., None])
        inputs = [pt.tensor(dtype="float64", shape=x.shape) for x in (series[..., 0], *arrays)]
        coefficients = Evaluator(inputs, self._coefficients(inputs))
        for t in range(1, shape[-1]):
            drift, diffusion = coefficients(state := series[..., t - 1], *arrays)
            if not np.all((diffusion >= 0) & ~np.isnan(drift)):
                raise ValueError(
                    f"cannot draw from {self.label}: in some draws, sde_fn gives NaN or a negative diffusion "
                    f"at step {t}. Take shorter steps, or make the function hold for every state"
                )
            dt = self.dt[..., (t - 1) * self.varies]
            series[..., t] = self._unless_known(
                t, state + drift * dt + diffusion * np.sqrt(dt) * series[..., t]
            )
        return series
