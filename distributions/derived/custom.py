"""A distribution made from a user's own functions."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from pytensor.tensor.utils import _parse_gufunc_signature

from ppl_logp.distributions.base import Distribution, Parameter
from ppl_logp.distributions.constraints import Condition, Constraint, extended_real, integer, real
from ppl_logp.distributions.context import ModelContext
from ppl_logp.distributions.inputs import as_float, as_tensor
from ppl_logp.distributions.shapes import Shape, broadcast_shapes, shape_of
from ppl_logp.distributions.transforms.base import Transform

Function = Callable[..., Any]


class CustomDist(Distribution):
    """A distribution with `logp(value, *params)`, which returns a PyTensor expression.

    `logcdf` and `logccdf` take the same arguments. `random(*params, rng=, size=)` takes and returns arrays,
    and `support_point(rv, size, *params)` gives an initial point. A multivariate one declares its core axes
    with a `signature` such as "(n),()->(n)", or with `ndim_supp` and `ndims_params`.
    """

    is_built_in = False
    follows_parameters = True
    transform: Transform | None = None

    def __init__(
        self,
        *dist_params: Any,
        logp: Function | None = None,
        logcdf: Function | None = None,
        logccdf: Function | None = None,
        random: Function | None = None,
        support_point: Function | None = None,
        ndim_supp: int | None = None,
        ndims_params: Sequence[int] | None = None,
        signature: str | None = None,
        dtype: Any = "float64",
        class_name: str = "CustomDist",
        dist: None = None,
    ) -> None:
        if dist is not None:
            raise TypeError(
                f"{self.label} does not support dist=, which derives a density: pass logp= instead"
            )
        given = {"logp": logp, "logcdf": logcdf, "logccdf": logccdf}
        given |= {"random": random, "support_point": support_point}
        self.functions = {name: function for name, function in given.items() if function is not None}
        for name, function in self.functions.items():
            self._check_function(name, function, len(dist_params))
        self.class_name = class_name
        self.dtype = "int64" if dtype != "floatX" and np.dtype(dtype).kind in "biu" else "float64"
        self._set_core_axes(len(dist_params), signature, ndim_supp, ndims_params)
        for position, (value, core) in enumerate(zip(dist_params, self.core_axes, strict=True)):
            label = f"parameter {position} of {self.label}"
            if callable(value) and not isinstance(value, TensorVariable):
                raise TypeError(f"{label} is a function; pass functions by keyword, as in logp=")
            # Integers stay integers, since the user's functions may index with them.
            tensor = self.fields[f"param{position}"] = as_tensor(value, label)
            if tensor.ndim < len(core):
                raise ValueError(f"{label} needs at least {len(core)} dimension(s), but has {tensor.ndim}")

    def _check_function(self, name: str, function: Any, count: int) -> None:
        if not callable(function):
            raise TypeError(f"{name} of {self.label} must be a function, but is {function!r}")
        leading = {"random": [], "support_point": ["rv", "size"]}.get(name, ["value"])
        positional = leading + [f"param{position}" for position in range(count)]
        keywords = {"rng": None, "size": None} if name == "random" else {}
        try:
            inspect.signature(function).bind(*positional, **keywords)
        except ValueError:
            pass  # Some built-in functions do not tell what they take.
        except TypeError as error:
            wanted = ", ".join([*positional, *keywords])
            raise TypeError(f"{name} of {self.label} must take ({wanted}): {error}") from None

    def _set_core_axes(
        self, count: int, signature: str | None, ndim_supp: int | None, ndims_params: Sequence[int] | None
    ) -> None:
        """Name each parameter's core axes, and those of a draw."""
        self.declares_axes = signature is not None or ndims_params is not None
        if signature is None:
            ndims = [0] * count if ndims_params is None else ndims_params
            self.core_axes = [("",) * ndim for ndim in ndims]
            self.event_axes: Sequence[str] = ("?",) * (ndim_supp or 0)
        elif ndim_supp is not None or ndims_params is not None:
            raise ValueError(f"{self.label} takes signature, or ndim_supp and ndims_params, but not both")
        else:
            try:
                self.core_axes, (self.event_axes,) = _parse_gufunc_signature(signature)
            except ValueError:
                raise ValueError(
                    f"signature of {self.label} must read like '(n),()->(n)', not {signature!r}"
                ) from None
        self.event_ndim = len(self.event_axes)
        if len(self.core_axes) != count:
            raise ValueError(
                f"{self.label} has {count} parameters, but declares axes for {len(self.core_axes)}"
            )

    def _declare(self, model: ModelContext, name: str, **options: Any) -> Any:
        # Without predictions to shape, a likelihood's parameters need have nothing to do with its shape.
        self.follows_parameters = options["observed"] is None or "random" in self.functions
        self.transform = options["transform"]
        return super()._declare(model, name, **options)

    @property
    def name(self) -> str:
        return self.class_name

    def _parameters(self) -> list[tuple[Parameter, Any]]:
        parameters = []
        for (name, value), core in zip(self.fields.items(), self.core_axes, strict=True):
            parameter = Parameter(extended_real, ndim=len(core))
            parameter.name = name
            parameters.append((parameter, value))
        return parameters

    def _components(self) -> list[tuple[str, Distribution]]:
        return []

    def _refuse_invalid_constants(self) -> None:
        """Only the user's functions know which values are valid."""

    @property
    def support(self) -> Constraint:
        return integer if self.is_discrete else real

    def _batch_shapes(self) -> dict[str, Shape]:
        """Parameters whose axes were not declared set the shape only if nothing else does."""
        shapes = super()._batch_shapes()
        if self.declares_axes:
            return shapes
        if self.requested_shape is not None or self.event_ndim or not self.follows_parameters:
            return {}
        try:
            broadcast_shapes(shapes, self.label)
        except ValueError:
            return {}
        return shapes

    def _core_lengths(self) -> dict[str, Any]:
        return {
            axis: length
            for core, value in zip(self.core_axes, self.fields.values(), strict=True)
            for axis, length in zip(core[::-1], shape_of(value)[::-1], strict=False)
        } | {axis: int(axis) for axis in self.event_axes if axis.isdigit()}

    @property
    def needs_shape(self) -> bool:
        return self.requested_shape is None and not set(self.event_axes) <= set(self._core_lengths())

    @property
    def event_shape(self) -> Shape:
        if self.needs_shape:
            raise ValueError(f"{self.label} needs shape=, dims= or observed= to know the shape of a draw")
        lengths, requested = self._core_lengths(), self.requested_shape or ()
        return tuple(
            lengths[axis] if axis in lengths else requested[position]
            for position, axis in enumerate(self.event_axes, -self.event_ndim)
        )

    def _function(self, name: str) -> Function:
        if name not in self.functions:
            raise NotImplementedError(f"{self.label} was given no {name}= function, which is needed here")
        return self.functions[name]

    def _apply(self, name: str, value: TensorVariable) -> TensorVariable:
        if self.is_discrete:
            value = pt.clip(value, np.array(-(2.0**62)), np.array(2.0**62)).astype("int64")
        result = self._function(name)(value, *self.fields.values())
        if result is None:
            raise TypeError(
                f"the {name} function of {self.label} must return an expression, but returned None"
            )
        return as_float(as_tensor(result, f"the result of the {name} function of {self.label}"))

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return self._apply("logp", value)

    def logp(self, value: Any, *, check_support: bool = True) -> TensorVariable:
        value = as_float(value, f"the value for {self.label}")
        density = self._logp(value)
        ok: Condition = self.in_support(value) if check_support else True
        # The user's function may have summed over values already.
        return self._guard(density, ok.all() if ok is not True and density.ndim < ok.ndim else ok)

    def _logcdf(self, value: TensorVariable) -> TensorVariable:
        if "logccdf" in self.functions and "logcdf" not in self.functions:
            return pt.log1mexp(self._apply("logccdf", value))
        return self._apply("logcdf", value)

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        return self._apply("logccdf", value) if "logccdf" in self.functions else super()._logccdf(value)

    def _support_point(self) -> Any:
        if "support_point" not in self.functions:
            if (transform := self.transform) is None:
                return 0.0
            return transform.backward(pt.zeros(transform.unconstrained_shape(self.shape), "float64"))
        size = pt.as_tensor(self.batch_shape, ndim=1, dtype="int64")
        return self.functions["support_point"](pt.zeros(self.shape, self.dtype), size, *self.fields.values())

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        # The user's function knows nothing of a draws axis, so it is called for one draw at a time.
        random, size = self._function("random"), shape[1 : len(shape) - self.event_ndim]
        draws = np.empty(shape, self.dtype)
        for index in range(shape[0]):
            parameters = [value[index if len(value) > 1 else 0] for value in self.fields.values()]
            one = np.asarray(random(*parameters, rng=rng, size=size or None))
            if one.shape != shape[1:]:
                raise ValueError(
                    f"the random function of {self.label} returned shape {one.shape} "
                    f"for size={size or None}, but the variable has shape {shape[1:]}"
                )
            draws[index] = one
        return draws


DensityDist = CustomDist
