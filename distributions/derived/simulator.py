"""A likelihood that can only be simulated from."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.context import ModelContext
from ppl_logp.distributions.derived.custom import CustomDist, Function
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.shapes import Shape
from ppl_logp.graph.evaluation import Evaluator
from ppl_logp.messages import suggest
from ppl_logp.ops.simulation import SimulatedLogp


def _gaussian(epsilon: np.ndarray, observed: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    return -0.5 * np.square((observed - simulated) / epsilon)


def _laplace(epsilon: np.ndarray, observed: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    return -np.abs((observed - simulated) / epsilon)


_DISTANCES: dict[str, Function] = {"gaussian": _gaussian, "laplace": _laplace}
_SUMMARIES: dict[str, Function] = {
    "identity": np.asarray,
    "sort": np.sort,
    "mean": np.mean,
    "median": np.median,
}


class _OnArrays:
    """A function of arrays. One that builds a PyTensor graph instead is traced once for each rank."""

    def __init__(self, function: Function) -> None:
        self._function, self._traced = function, dict[tuple[int, ...], Callable[..., Any]]()

    def __reduce__(self) -> tuple[Any, ...]:
        return _OnArrays, (self._function,)

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        if (ranks := tuple(x.ndim for x in arrays)) not in self._traced:
            if not isinstance(result := self._function(*arrays), Variable):
                return np.asarray(result, np.float64)
            inputs = [pt.tensor(dtype="float64", shape=(None,) * rank) for rank in ranks]
            self._traced[ranks] = Evaluator(inputs, [self._function(*inputs)])
        return np.asarray(self._traced[ranks](*arrays)[0], np.float64)


class _Score:
    """The log likelihood of one simulation. The data's summary is kept from one call to the next."""

    def __init__(
        self, label: str, fn: Function, sum_stat: Function, distance: Function, event_ndim: int
    ) -> None:
        self._label, self._fn, self._event_ndim = label, fn, event_ndim
        self._sum_stat, self._distance = _OnArrays(sum_stat), _OnArrays(distance)
        self._latest = (b"", (), np.zeros(0))

    def __call__(
        self, rng: np.random.Generator, value: np.ndarray, epsilon: np.ndarray, *params: Any
    ) -> float:
        key = value.tobytes(), value.shape
        if (latest := self._latest)[:2] != key:
            self._latest = latest = (*key, self._sum_stat(value))
        size = value.shape[: value.ndim - self._event_ndim] or None
        if (result := self._fn(rng, *params, size)) is None:
            raise TypeError(f"the function of {self._label} must return an array, but returned None")
        observed, simulated = latest[2], self._sum_stat(np.asarray(result, np.float64))
        if simulated.shape != observed.shape:
            if simulated.squeeze().shape != observed.squeeze().shape:
                raise ValueError(
                    f"the summary of {self._label} has shape {observed.shape} for the observations, but "
                    f"{simulated.shape} for a simulation"
                )
            simulated = simulated.reshape(observed.shape)
        if epsilon.size > 1 and epsilon.shape != observed.shape[max(observed.ndim - epsilon.ndim, 0) :]:
            raise ValueError(
                f"epsilon of {self._label} has shape {epsilon.shape}, but the summary has {observed.shape}"
            )
        total = float(self._distance(epsilon, observed, simulated).sum())
        return -np.inf if np.isnan(total) else total


def _draw(fn: Function, *params: Any, rng: np.random.Generator, size: Any) -> Any:
    return fn(rng, *params[:-1], size)


def _logp(op: SimulatedLogp, value: TensorVariable, *params: TensorVariable) -> TensorVariable:
    return pt.switch(pt.all(params[-1] > 0), op(as_float(value), params[-1], *params[:-1]), -np.inf)


class Simulator(CustomDist):
    """Observations that `fn(rng, *params, size)` simulates. Only `sample_smc` fits such a model.

    The log likelihood is `distance(epsilon, sum_stat(observed), sum_stat(simulated))`, summed. `distance` is
    "gaussian", "laplace" or a function, and `sum_stat` is "identity", "sort", "mean", "median" or a function.
    `size` is the observed shape, less the `ndim_supp` axes of one event. `signature`, `ndims_params`, `dtype`
    and `class_name` are as in CustomDist.
    """

    def __init__(
        self,
        fn: Function,
        *unnamed_params: Any,
        params: Sequence[Any] | None = None,
        distance: str | Function | Op = "gaussian",
        sum_stat: str | Function | Op = "identity",
        epsilon: Any = 1,
        signature: str | None = None,
        ndim_supp: int | None = None,
        ndims_params: Sequence[int] | None = None,
        dtype: Any = "float64",
        class_name: str = "Simulator",
    ) -> None:
        if params is not None and unnamed_params:
            raise ValueError(f"{self.label} takes its parameters in order or as params=, not both")
        given = tuple(unnamed_params if params is None else params)
        self._check_simulator(fn, len(given))
        self._set_core_axes(len(given) + 1, signature, ndim_supp, ndims_params)
        epsilon = as_float(epsilon, f"epsilon of {self.label}")
        if isinstance(epsilon, pt.TensorConstant) and not (epsilon.data > 0).all():
            raise ValueError(f"epsilon of {self.label} must be positive, but is {epsilon.data}")
        functions = (
            self._chosen("sum_stat", sum_stat, _SUMMARIES),
            self._chosen("distance", distance, _DISTANCES),
        )
        op = SimulatedLogp(self.label, _Score(self.label, fn, *functions, self.event_ndim))
        super().__init__(
            *given,
            epsilon,
            logp=partial(_logp, op),
            random=partial(_draw, fn),
            signature=signature,
            ndim_supp=ndim_supp,
            ndims_params=ndims_params,
            dtype=dtype,
            class_name=class_name,
        )

    def _set_core_axes(self, count: int, *declared: Any) -> None:
        """The last parameter is epsilon, which the user's declaration leaves out."""
        super()._set_core_axes(count - 1, *declared)
        self.core_axes = [*self.core_axes, ()]

    def _check_simulator(self, fn: Any, count: int) -> None:
        if not callable(fn) or isinstance(fn, Variable):
            raise TypeError(f"the first parameter of {self.label} is the function that simulates, not {fn!r}")
        self._check_call("the function", fn, ["rng", *(f"param{k}" for k in range(count)), "size"], {})

    def _chosen(self, argument: str, choice: Any, known: dict[str, Function]) -> Function:
        if callable(choice):
            return choice
        if not isinstance(choice, str) or choice not in known:
            raise ValueError(f"{argument} of {self.label} cannot be {choice!r}{suggest(choice, known)}")
        return known[choice]

    def _declare(self, model: ModelContext, name: str, **options: Any) -> Any:
        self._is_observed = options["observed"] is not None
        return super()._declare(model, name, **options)

    _is_observed = False

    def _batch_shapes(self) -> dict[str, Shape]:
        """A simulation has the observations' shape, and epsilon has that of their summary."""
        return {} if self._is_observed else dict(list(super()._batch_shapes().items())[:-1])
