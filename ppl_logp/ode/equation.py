"""PyMC's class for one system at fixed times."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.inputs import as_tensor
from ppl_logp.distributions.shapes import format_shape, with_last_lengths
from ppl_logp.expression import Expression
from ppl_logp.ode.solving import MAX_STEPS, RIGHT_HAND_SIDE, RTOL, solve
from ppl_logp.ode.tracing import as_real, symbol, traced


class DifferentialEquation:
    """dy/dt = `func(y, t, p)`, with `n_states` states and `n_theta` parameters, from `t0` to each of `times`.

    The other arguments are `solve`'s.
    """

    def __init__(
        self,
        func: Callable[..., Any],
        times: Any,
        *,
        n_states: int,
        n_theta: int,
        t0: Any = 0,
        rtol: float = RTOL,
        atol: Any = None,
        max_steps: int = MAX_STEPS,
        longest_step: float | None = None,
        method: str = "auto",
    ) -> None:
        if not callable(func):
            raise ValueError(f"func must be a callable of (y, t, p), not {type(func).__name__}")
        for name, count, least in (("n_states", n_states, 1), ("n_theta", n_theta, 1)):
            if not isinstance(count, numbers.Integral) or count < least:
                raise ValueError(f"{name} must be a whole number, at least {least}, not {count!r}")
        self.func, self.times, self.t0 = func, times, t0
        self.n_states, self.n_theta, self.n_p = int(n_states), int(n_theta), int(n_states + n_theta)
        self._times = as_tensor(times, "times")
        if self._times.ndim != 1:
            raise ValueError(f"times must be a vector, but has shape {format_shape(self._times.type.shape)}")
        self.n_times = self._times.type.shape[0]
        self._options = {"rtol": rtol, "max_steps": max_steps, "longest_step": longest_step, "method": method}
        self._atol = atol
        traced(
            func,
            [symbol("y", self.n_states), symbol("t"), symbol("p", self.n_theta)],
            n_states,
            RIGHT_HAND_SIDE,
        )

    def __call__(self, y0: Any, theta: Any, return_sens: bool = False) -> Any:
        """The states, of shape (times, states).

        With `return_sens`, also their derivatives in `y0` and then `theta`, along one more axis.
        """
        y0, theta = _vector(y0, self.n_states, "y0"), _vector(theta, self.n_theta, "theta")
        states = self._solve(self.func, y0, theta, self._atol)
        return (states, self._sensitivities(y0, theta)) if return_sens else states

    def _solve(self, func: Callable[..., Any], y0: Any, theta: Any, atol: Any) -> TensorVariable:
        return solve(func, y0, self._times, theta, t0=self.t0, atol=atol, **self._options)  # type: ignore[arg-type]

    def _sensitivities(self, y0: TensorVariable, theta: TensorVariable) -> TensorVariable:
        n, width = self.n_states, self.n_p

        def augmented(z: TensorVariable, t: TensorVariable, p: TensorVariable) -> list[TensorVariable]:
            y, table = pt.specify_shape(z[:n], n), z[n:].reshape((n, width))
            slopes = traced(self.func, [y, t, p], n, RIGHT_HAND_SIDE)
            rows = [pt.grad(slopes[i], [y, p], disconnected_inputs="ignore") for i in range(n)]
            return [slopes, *(a @ table + pt.concatenate([np.zeros(n), b]) for a, b in rows)]

        start = pt.concatenate([y0, np.eye(n, width).ravel()])
        atol = None if self._atol is None else pt.min(as_tensor(self._atol, "atol"))
        path = self._solve(augmented, start, theta, atol)
        return Expression.adopt(path[:, n:].reshape((path.shape[0], n, width)))


def _vector(value: Any, length: int, label: str) -> TensorVariable:
    tensor = pt.atleast_1d(as_real(value, label))
    if tensor.ndim != 1:
        shape = format_shape(tensor.type.shape)
        raise ValueError(
            f"{label} must be a vector of {length}, but has shape {shape}; ppl.ode.solve takes batches"
        )
    return with_last_lengths(tensor, (length,), label)
