"""A distribution made from a user's own functions."""

import copy
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Distribution, Parameter
from ppl_logp.distributions.constraints import Condition, Constraint, extended_real, integer, real
from ppl_logp.distributions.context import ModelContext, current_model, open_models
from ppl_logp.distributions.declaration import check_arguments
from ppl_logp.distributions.derived.algebra.derivation import Stretched
from ppl_logp.distributions.derived.algebra.distribution import Derived
from ppl_logp.distributions.derived.algebra.graphs import RandomGraph, holds_draws
from ppl_logp.distributions.derived.algebra.pieces import Law
from ppl_logp.distributions.derived.algebra.simulation import inputs_of
from ppl_logp.distributions.draws import call_with_tensors
from ppl_logp.distributions.inputs import as_float, as_tensor
from ppl_logp.distributions.shapes import Shape, as_shape, broadcast_shapes, shape_of
from ppl_logp.distributions.transforms.base import Transform

Function = Callable[..., Any]

_AXES = r"\((\w+(,\w+)*)?\)"
_SIGNATURE = re.compile(rf"({_AXES}(,{_AXES})*)?->{_AXES}")


class CustomDist(Distribution):
    """A distribution with `logp(value, *params)`, which returns a PyTensor expression.

    `logcdf` and `logccdf` take the same arguments. `random(*params, rng=, size=)` takes and returns arrays,
    and `support_point(rv, size, *params)` gives an initial point. A multivariate one declares its core axes
    with a `signature` such as "(n),()->(n)", or with `ndim_supp` and `ndims_params`.

    `dist(*params, size)` returns an expression of `.dist()`s, from which the draws follow, and whatever else
    is not given. A discrete one has `dtype="int64"`. `class_name` stands for the family's name in messages.
    """

    is_built_in = False
    follows_parameters = True
    transform: Transform | None = None

    @classmethod
    def _knowing(cls, kwargs: dict[str, Any], observed: Any, dims: Any) -> dict[str, Any]:
        is_open = (
            kwargs.get("dist") is not None and kwargs.get("shape") is None and kwargs.get("size") is None
        )
        return kwargs | {"shape": _LikelyShape(observed, dims)} if is_open else kwargs

    @classmethod
    def _build(cls, label: str, args: Sequence[Any], kwargs: dict[str, Any], in_model: bool) -> Any:
        if kwargs.get("dist") is None:
            return super()._build(label, args, kwargs, in_model)
        shape, size = kwargs.pop("shape", None), kwargs.pop("size", None)
        if shape is not None and size is not None:
            raise ValueError(f"{label} takes shape or size, not both")
        dist = super(CustomDist, SymbolicDist)._build(label, args, kwargs, in_model)
        return dist._shaped(shape, size)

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
        dist: Function | None = None,
    ) -> None:
        given = {"dist": dist, "logp": logp, "logcdf": logcdf, "logccdf": logccdf}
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
        leading = {"random": [], "dist": [], "support_point": ["rv", "size"]}.get(name, ["value"])
        positional = leading + [f"param{position}" for position in range(count)] + ["size"] * (name == "dist")
        keywords = {"rng": None, "size": None} if name == "random" else {}
        self._check_call(name, function, positional, keywords)

    def _check_call(self, name: str, function: Any, positional: list[str], keywords: dict[str, Any]) -> None:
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
        elif _SIGNATURE.fullmatch("".join(signature.split())):
            *self.core_axes, self.event_axes = (
                tuple(re.findall(r"\w+", axes)) for axes in re.findall(r"\(.*?\)", signature)
            )
        else:
            raise ValueError(f"signature of {self.label} must read like '(n),()->(n)', not {signature!r}")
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

    @property
    def _params(self) -> list[Any]:
        return list(self.fields.values())

    def _function(self, name: str) -> Function:
        if name not in self.functions:
            raise NotImplementedError(f"{self.label} was given no {name}= function, which is needed here")
        return self.functions[name]

    def _apply(self, name: str, value: TensorVariable) -> TensorVariable:
        if self.is_discrete:
            value = pt.clip(value, np.array(-(2.0**62)), np.array(2.0**62)).astype("int64")
        result = self._function(name)(value, *self._params)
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
        return self.functions["support_point"](pt.zeros(self.shape, self.dtype), size, *self._params)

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
            with np.errstate(invalid="ignore"):
                draws[index] = one
            if self.dtype == "int64" and (lost := one[draws[index] != one]).size:
                raise ValueError(
                    f"the random function of {self.label} returned {lost[0]}, but the variable holds "
                    'integers. Round the draws, or give it dtype="float64"'
                )
        return draws


@dataclass
class _LikelyShape:
    """What a declaration will take its shape from."""

    observed: Any
    dims: Any

    def read(self, label: str) -> Shape | None:
        lengths = current_model(label, "").dim_lengths
        names = [self.dims] if isinstance(self.dims, str) else self.dims
        if (
            isinstance(names, list | tuple)
            and names
            and all(isinstance(x, str) and x in lengths for x in names)
        ):
            return tuple(lengths[name] for name in names)
        if self.observed is None:
            return None
        return shape_of(as_tensor(self.observed, f"the observed array of {label}"))


class SymbolicDist(Derived, CustomDist):
    """A `CustomDist` with `dist=`. That function is called again for each new shape."""

    def __init__(self, *dist_params: Any, **options: Any) -> None:
        check_arguments(CustomDist.__init__, dist_params, options, self.label, in_model=True)
        if options.get("random") is not None:
            raise TypeError(f"{self.label} takes dist= or random=, not both")
        CustomDist.__init__(self, *dist_params, **options)
        self.params, self.least_ndim = list(self.fields.values()), self.event_ndim
        self.fields, self.template_inputs, self.memo["shape"] = {}, [], ()

    def _call(self, size: Shape | None) -> None:
        params = self._params
        token = open_models.set(())  # It may be called many times, so it must declare nothing.
        try:
            result = call_with_tensors(self.functions["dist"], *params, size)
        except Exception as error:
            error.add_note(f"In the dist function of {self.label}, called with size={size}")
            raise
        finally:
            open_models.reset(token)
        if not isinstance(result, Distribution | Variable) or not holds_draws(as_tensor(result, self.label)):
            raise TypeError(
                f"the dist function of {self.label} must return a .dist() or an expression of some, "
                f"but returned {result!r}"
            )
        expression, self.params = as_tensor(result, self.label), params
        if expression.ndim < self.least_ndim:
            raise ValueError(f"the dist function of {self.label} returns fewer axes than one event has")
        roots = inputs_of(params, RandomGraph())
        self._describe(expression, roots, self.least_ndim)
        self.is_built_in &= self.functions.keys() == {"dist"}

    def _shaped(self, shape: Any, size: Any) -> Self:
        """Its first call, with no size where that will do, tells the shape that the parameters imply."""
        likely = shape if isinstance(shape, _LikelyShape) else None
        try:
            self._call(None)
        except (AttributeError, IndexError, NotImplementedError, TypeError, ValueError):  # It needs a size.
            if size is not None:
                self._call(size := as_shape(size, f"size of {self.label}"))
            elif (shape := shape if likely is None else likely.read(self.label)) is None:
                raise
            likely = None
        if size is not None:
            return self.expand(as_shape(size, f"size of {self.label}") + self.event_shape)
        if likely is not None:  # A free variable's transform is chosen before its dims are read.
            shape = likely.read(self.label) if likely.observed is None else None
        if shape is not None:
            return self.expand(shape)
        if isinstance(self.memo.get("failure"), Stretched):
            self._call(self.batch_shape)
        return self

    def expand(self, shape: Any) -> Self:
        shape, sized = as_shape(shape, f"shape of {self.label}"), copy.copy(self)
        sized._call(shape[: max(len(shape) - self.event_ndim, 0)])
        return super(SymbolicDist, sized).expand(shape)

    @property
    def needs_shape(self) -> bool:
        return False

    @property
    def _params(self) -> list[Any]:
        return self._in_present_terms(self.params)

    @property
    def arguments(self) -> dict[str, Any]:
        return {f"param{position}": x for position, x in enumerate(self._params)}

    @property
    def pieces(self) -> Law | None:
        return super().pieces if self.functions.keys() == {"dist"} else None

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return self._apply("logp", value) if "logp" in self.functions else super()._logp(value)

    def _logcdf(self, value: TensorVariable) -> TensorVariable:
        is_given = self.functions.keys() & {"logcdf", "logccdf"}
        return CustomDist._logcdf(self, value) if is_given else self._log_cdfs(value)[0]

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        if "logccdf" in self.functions:
            return self._apply("logccdf", value)
        return pt.log1mexp(self._logcdf(value)) if "logcdf" in self.functions else self._log_cdfs(value)[1]

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return super()._icdf(q) if self._law_or_none() else Distribution._icdf(self, q)

    def _support_point(self) -> Any:
        is_derived = "support_point" not in self.functions and self._law_or_none()
        return super()._support_point() if is_derived else CustomDist._support_point(self)


DensityDist = CustomDist
