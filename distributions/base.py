"""What every distribution shares: declaration, checks, shapes, densities and random draws."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import constraints
from ppl_logp.distributions.arrays import library_of
from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.constraints import Condition, Constraint, Range, all_of
from ppl_logp.distributions.context import ModelContext, current_model
from ppl_logp.distributions.declaration import UNSET, check_arguments, chosen_transform
from ppl_logp.distributions.draws import Drawable, refuse_unnamed
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.parameters import Component, Fields, Parameter, describe_failures
from ppl_logp.distributions.quantiles import by_search
from ppl_logp.distributions.shapes import Shape, as_shape, broadcast_shapes, fits_into, format_shape, shape_of
from ppl_logp.distributions.transforms.base import Transform, add_over_common_axes

__all__ = ["Component", "Continuous", "Discrete", "Distribution", "Parameter"]

Tails = tuple[TensorVariable, TensorVariable]


class Distribution(Fields, Drawable):
    """A family of distributions. `Family("x", ...)` declares a variable; `Family.dist(...)` an instance.

    Both take the family's parameters, and `shape=` or `size=`. A declaration also takes `dims=`, the data as
    `observed=`, a start as `initval=`, a `transform=` to follow the default one, a `default_transform=` to
    replace it, and with a Minibatch the number of all rows as `total_size=`.

    A subclass declares its `Parameter`s, `Component`s and `support`, and defines `_logp`, `_support_point`
    and `_draw` (univariate ones also `_logcdf`, `_logccdf` or the pair, `_log_cdfs`). Those are bare formulas
    on float64 values: the public methods add the checks.
    """

    dtype = "float64"
    event_ndim = 0
    #: Whether a non-integer distribution has a point mass at its lower bound, as a censored one does.
    has_mass_at_lower = False
    #: Whether its parameters line up with its batch axes, so that members can be picked out by them.
    has_rows = True
    #: Whether it describes new values given a fit, as a process's conditional does, and so is no prior.
    is_prediction = False
    #: Whether its density has no finite integral.
    is_improper = False
    #: Each point near which the density goes as distance ** (k - 1), with the name of the parameter k.
    edge_powers: tuple[tuple[float, str], ...] = ()

    #: Names the variable in messages: "Normal 'x'".
    label: str
    #: The whole shape, if `shape=`, `size=` or `expand` gave one.
    requested_shape: Shape | None

    # ---- declaration

    def __new__(
        cls,
        name: Any = None,
        *args: Any,
        observed: Any = None,
        dims: Any = None,
        initval: Any = None,
        transform: Any = UNSET,
        default_transform: Any = UNSET,
        total_size: Any = None,
        **kwargs: Any,
    ) -> Any:
        family = cls.__name__
        if not isinstance(name, str):
            raise TypeError(
                f"the first argument of {family} is the variable's name, a string, but is {name!r}; "
                f"{family}.dist(...) makes a distribution without a name"
            )
        label = f"{family} {name!r}"
        model = current_model(label, f", or call {family}.dist(...) for a distribution outside any model")
        dist = cls._build(label, args, cls._knowing(kwargs, observed, dims), in_model=True)
        chosen = chosen_transform(dist, default_transform, transform, is_free=observed is None)
        options = {"observed": observed, "dims": dims, "initval": initval, "total_size": total_size}
        return dist._declare(model, name, transform=chosen, **options)

    @classmethod
    def dist(cls, *args: Any, **kwargs: Any) -> Self:
        """The distribution outside any model. It takes the family's parameters, and `shape=` or `size=`."""
        return cls._build(f"{cls.__name__}.dist()", args, kwargs, in_model=False).for_caller()

    @classmethod
    def _knowing(cls, kwargs: dict[str, Any], observed: Any, dims: Any) -> dict[str, Any]:
        """The arguments of a declaration. A family that needs its shape this early adds that."""
        return kwargs

    @classmethod
    def _build(cls, label: str, args: Sequence[Any], kwargs: dict[str, Any], in_model: bool) -> Self:
        shape, size = kwargs.pop("shape", None), kwargs.pop("size", None)
        if shape is not None and size is not None:
            raise ValueError(f"{label} takes shape or size, not both")
        check_arguments(cls.__init__, args, kwargs, label, in_model)
        dist = object.__new__(cls)
        dist.label, dist.fields, dist.requested_shape, dist._derived = label, {}, None, frozenset()
        cls.__init__(dist, *args, **kwargs)
        if in_model:
            refuse_unnamed(dist)
        dist._implied_batch_shape()
        dist._refuse_invalid_constants()
        if size is not None:
            shape = as_shape(size, f"size of {label}") + dist.event_shape
        return dist if shape is None else dist.expand(shape)

    def _declare(self, model: ModelContext, name: str, **options: Any) -> Any:
        """Add the variable to `model`. A family that also records deterministics extends this."""
        return model.register(name, self, **options)

    def _check_records(self, model: ModelContext, *names: str) -> None:
        """Refuse, before the model changes, a declaration that could not record these deterministics."""
        for name in names:
            try:
                model.check_new_name(name)
            except ValueError as error:
                raise ValueError(f"{self.label} records {name!r}, but {error}") from None

    def _choose(self, *alternatives: str, **given: Any) -> str:
        """Assign the arguments that are not None, and return the alternative that they form: "mu sigma"."""
        present = [name for name, value in given.items() if value is not None]
        for alternative in alternatives:
            if set(alternative.split()) == set(present):
                for name in alternative.split():
                    setattr(self, name, given[name])
                return alternative
        options = ", or ".join(" and ".join(a.split()) for a in alternatives if a)
        found = " and ".join(present) or "none of them"
        raise ValueError(f"{self.label} takes {options}, but was given {found}")

    def _derive(self, **values: Any) -> None:
        """Assign fields that follow from the user's arguments. They are checked too, but not printed."""
        for name, value in values.items():
            setattr(self, name, value)
        self._derived |= set(values)

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self),), {key: x for key, x in vars(self).items() if key != "memo"}

    @property
    def name(self) -> str:
        """The family's name, as messages give it."""
        return type(self).__name__

    @property
    def is_discrete(self) -> bool:
        """Whether its values are integers."""
        return self.dtype == "int64"

    @property
    def is_built_in(self) -> bool:
        """Whether all of its formulas are the package's own."""
        return library_of(type(self)) == "ppl_logp" and all(x.is_built_in for _, x in self._components())

    def _nested(self) -> list[Distribution]:
        """It, and every distribution that it is built from."""
        return [self, *(inner for _, part in self._components() for inner in part._nested())]

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            known = constant_value(value) if isinstance(value, TensorVariable) else None
            return str(value) if known is None else np.array2string(known, threshold=6, separator=", ")

        return f"{self.name}.dist({', '.join(f'{k}={show(v)}' for k, v in self.arguments.items())})"

    # ---- checks

    @property
    def support(self) -> Constraint:
        """Where the density is positive. A class attribute, or a property if it depends on parameters."""
        return constraints.real

    def default_transform(self) -> Transform | None:
        """The transform that a free variable gets unless it is given another, or None."""
        return self.support.default_transform()

    def whitening(self) -> Transform | None:
        """A transform that only inference uses, where the variable's own coordinates would hinder a fit."""
        return None

    @property
    def integrates_gaps(self) -> bool:
        """Whether `logp` of data with NaN in an event is the density of the rest of that event."""
        return False

    @property
    def singular_points(self) -> tuple[float, ...]:
        """The values at which the density may be zero or infinite, though it is not so beside them."""
        points = [point for _, part in self._components() for point in part.singular_points]
        points += [float(edge) for edge, _ in self.edge_powers]
        if isinstance(support := self.support, Range) and (support.open_lower or not self.is_built_in):
            points += [x for x in (support.lower, support.upper) if isinstance(x, float)]
        return tuple(sorted({*points, *(() if self.is_built_in else (0.0, 1.0))}))

    def _relations(self) -> dict[str, Condition]:
        """Conditions that tie parameters together, as {"lower < upper": ...}, on tensors or arrays."""
        return {}

    def conditions(self) -> dict[str, Condition]:
        """What this distribution's own parameters must satisfy: a phrase -> booleans over batch axes."""
        found = {}
        for parameter, value in self._parameters():
            ok = parameter.constraint.check(value)
            if ok is not True:
                extra = parameter.ndim - parameter.constraint.ndim
                phrase = f"{parameter.name} must be {parameter.constraint.description}"
                found[phrase] = ok.all(axis=tuple(range(-extra, 0))) if extra else ok
        return found | {f"{phrase} must hold": ok for phrase, ok in self._relations().items()}

    def _refuse_invalid_constants(self) -> None:
        def refuse(derived: bool) -> None:
            for parameter, tensor in self._parameters():
                if (parameter.name in self._derived) != derived or (value := constant_value(tensor)) is None:
                    continue
                if not np.all(ok := parameter.constraint.admits(value)):
                    origin = f", which follows from {' and '.join(self.arguments)}," if derived else ""
                    wanted = parameter.constraint.description
                    if not (np.isfinite(value[~ok]).all() or parameter.constraint.infinite_ok):
                        wanted = "finite"
                    fault = f"must be {wanted}, but {describe_failures(ok, value)}"
                    raise ValueError(f"{self.label}: {parameter.name}{origin} {fault}")

        refuse(derived=False)
        for phrase, condition in self._relations().items():
            if condition is not True and (ok := constant_value(condition)) is not None and not ok.all():
                raise ValueError(f"{self.label}: {phrase} must be true, but {describe_failures(ok)}")
        refuse(derived=True)

    def _guard(self, formula: TensorVariable, *more: Condition) -> TensorVariable:
        """`formula` where the parameters are valid and `more` hold, and -inf elsewhere."""
        ok = all_of([*self.conditions().values(), *more])
        return formula if ok is True else pt.switch(ok, formula, -np.inf)

    # ---- shapes: tuples of integers and, where a length follows data, scalar tensors

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw. A family whose parameters do not fix it reads `requested_shape`."""
        return ()

    @property
    def event_axes_of_value(self) -> tuple[int, ...]:
        """The axes that one draw spans, counted from the end."""
        return tuple(range(-self.event_ndim, 0))

    @property
    def needs_shape(self) -> bool:
        """Whether `event_shape` is unknown until `expand` is given the shape of the dims or the data."""
        return False

    @property
    def batch_shape(self) -> Shape:
        """The leading axes, along which draws are independent."""
        if self.requested_shape is None:
            return self._implied_batch_shape()
        return self.requested_shape[: len(self.requested_shape) - self.event_ndim]

    @property
    def shape(self) -> Shape:
        """`batch_shape`, then `event_shape`."""
        return self.batch_shape + self.event_shape if self.requested_shape is None else self.requested_shape

    @property
    def ndim(self) -> int:
        """The length of `shape`."""
        return len(self.batch_shape) + self.event_ndim

    def _spare_axes(self, part: Distribution) -> int:
        """How many trailing batch axes of `part` are not batch axes of the whole, as a mixture's last is."""
        return 0

    def _batch_shapes(self) -> dict[str, Shape]:
        """The batch shape that each field implies."""
        shapes = {p.name: shape_of(value)[: value.ndim - p.ndim] for p, value in self._parameters()}
        for position, (name, part) in enumerate(self._components()):
            shapes[f"{name}[{position}]"] = part.batch_shape[: -self._spare_axes(part) or None]
        return shapes

    def _implied_batch_shape(self) -> Shape:
        return broadcast_shapes(self._batch_shapes(), self.label)

    def expand(self, shape: Any) -> Self:
        """A copy whose whole shape, event axes included, is `shape`; the parameters must broadcast to it."""
        expanded = copy.copy(self)
        expanded.requested_shape = wanted = as_shape(shape, f"shape of {self.label}")
        if len(wanted) < self.event_ndim:
            raise ValueError(f"{self.label} needs a shape of at least {self.event_ndim} dimension(s)")
        for name, batch in self._batch_shapes().items():
            if not fits_into(batch, expanded.batch_shape):
                raise ValueError(
                    f"{self.label} has shape {format_shape(wanted)}, "
                    f"which does not fit the shape {format_shape(batch)} that {name} implies"
                )
        last = wanted[len(wanted) - self.event_ndim :]
        if not (fits_into(expanded.event_shape, last) and fits_into(last, expanded.event_shape)):
            raise ValueError(
                f"{self.label} has shape {format_shape(wanted)}, "
                f"which must end in {format_shape(expanded.event_shape)}, the shape of one draw"
            )
        return expanded

    # ---- densities

    def logp(self, value: Any, *, check_support: bool = True) -> TensorVariable:
        """The log density at `value`, event by event; -inf outside the support or at invalid parameters.

        `check_support=False` is for values that are known to lie inside.
        """
        value = as_float(value, f"the value for {self.label}")
        if not check_support:
            return self._guard(self._logp(value))
        is_finite = True if self.event_ndim else ~pt.isinf(value)
        return self._guard(self._logp(value), self.in_support(value), is_finite)

    def in_support(self, value: TensorVariable) -> Condition:
        """Which events of `value` lie in the support: a boolean tensor, or plain True if all do."""
        support = self.support
        ok, extra = support.check(value), self.event_ndim - support.ndim
        return ok if ok is True or extra == 0 else ok.all(axis=tuple(range(-extra, 0)))

    def transformed_logp(
        self, unconstrained: TensorVariable, transform: Transform | None, *, jacobian: bool = True
    ) -> TensorVariable:
        """The log density of a free variable, with its batch shape, given its unconstrained value.

        The support is not checked where the transform guarantees it: exp(-800) rounds to zero, but is inside.
        `jacobian=False` leaves out the transform's Jacobian.
        """
        if transform is None:
            return self.logp(unconstrained, check_support=self.in_support(unconstrained) is not True)
        default = self.default_transform()
        inside = default is not None and transform.starts_with(default)
        value = transform.backward(unconstrained)
        value.tag.lengths = self.requested_shape  # The lengths of dims are not part of its type.
        density = self.logp(value, check_support=not inside)
        return add_over_common_axes(density, transform.log_jac_det(unconstrained)) if jacobian else density

    def logcdf(self, value: Any) -> TensorVariable:
        """log P(X <= value)."""
        value, below, above = self._locate(value)
        return self._guard(pt.switch(below, -np.inf, pt.switch(above, 0.0, self._logcdf(value))))

    def logccdf(self, value: Any) -> TensorVariable:
        """log P(X > value)."""
        value, below, above = self._locate(value)
        return self._guard(pt.switch(below, 0.0, pt.switch(above, -np.inf, self._logccdf(value))))

    def icdf(self, q: Any) -> TensorVariable:
        """The least x with P(X <= x) >= q, or an end of the support. NaN if q or a parameter is invalid."""
        support, q = self._range(), as_float(q, f"the probability for {self.label}")
        x = pt.switch(q >= 1, np.inf if support.upper is None else support.upper, self._icdf(q))
        x = pt.switch(q <= 0, -np.inf if support.lower is None else support.lower, x)
        return pt.switch((q >= 0) & (q <= 1) & (self._guard(pt.zeros(())) >= 0), x, np.nan)

    def _range(self) -> Range:
        if self.event_ndim or not isinstance(support := self.support, Range):
            raise NotImplementedError(f"{self.label} is multivariate, so it has no cumulative distribution")
        return support

    def _locate(self, value: Any) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        """The value (rounded down if discrete), where no mass lies at or below it, and where all does."""
        support, value = self._range(), as_float(value, f"the value for {self.label}")
        if self.is_discrete:
            value = pt.floor(value)
        below = value <= -np.inf
        if support.lower is not None:
            has_mass = self.is_discrete or self.has_mass_at_lower
            below = below | (value < support.lower) if has_mass else value <= support.lower
        return value, below, value >= (np.inf if support.upper is None else support.upper)

    def support_point(self) -> TensorVariable:
        """A central value of the whole shape, at which the density and its gradient are finite."""
        point = pt.as_tensor(self._support_point()).astype(self.dtype)
        return pt.broadcast_to(point, self.shape) if self.ndim else point

    def _logp(self, value: TensorVariable) -> TensorVariable:
        raise NotImplementedError(f"{self.label} has no log density")

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        """log P(X <= value) and log P(X > value). Without the pair, either of them follows from the other."""
        raise NotImplementedError(f"{self.label} has no cumulative distribution function")

    def _logcdf(self, value: TensorVariable) -> TensorVariable:
        return pt.log1mexp(self._logccdf(value)) if self._relies_on("_logccdf") else self._log_cdfs(value)[0]

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        return pt.log1mexp(self._logcdf(value)) if self._relies_on("_logcdf") else self._log_cdfs(value)[1]

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return by_search(self, q)

    def _relies_on(self, tail: str) -> bool:
        """Whether the family defines this method, and no `_log_cdfs`."""
        has_pair = type(self)._log_cdfs is not Distribution._log_cdfs
        return not has_pair and getattr(type(self), tail) is not getattr(Distribution, tail)

    def _support_point(self) -> Any:
        by_role = {parameter.role: value for parameter, value in self._parameters()}
        if (point := by_role.get("location", by_role.get("scale"))) is None:
            raise NotImplementedError(f"{self.label} has no initial point: pass initval=")
        return point

    # ---- random draws

    def random(self, rng: np.random.Generator, values: Sequence[np.ndarray], shape: Shape) -> np.ndarray:
        """Draws from the generator `rng`, of shape `shape`, which is (draws, *batch, *event).

        `values` holds an array for each of `inputs`, with one extra leading axis of length `draws` or 1.
        """
        return self.with_inputs([np.asarray(value) for value in values]).draw(rng, shape)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """`random(rng, values, shape)` where the inputs are arrays already, as a component's are."""
        aligned = self._align(len(shape) - self.event_ndim)
        batch = shape[: len(shape) - self.event_ndim]
        for parameter, value in aligned._parameters():
            if not fits_into(value.shape[: value.ndim - parameter.ndim], batch):
                given = self.fields[parameter.name].shape[1:]
                raise ValueError(
                    f"{self.label} has shape {shape[1:]}, but its {parameter.name} has shape {given}"
                )
            if np.isnan(value).any():
                raise ValueError(f"cannot draw from {self.label}: {parameter.name} is NaN in some draws")
        for phrase, ok in aligned.conditions().items():
            if not np.all(ok):
                raise ValueError(f"cannot draw from {self.label}: {phrase}, but in some draws it is not so")
        with np.errstate(over="ignore", under="ignore", divide="ignore"):
            return np.asarray(aligned._draw(rng, shape), dtype=self.dtype)

    def given_noise(self, new_noise: Callable[[Shape], TensorVariable]) -> Distribution | None:
        """What is left to draw, if compiled code can do the most from `new_noise`'s standard normals."""
        return None

    def _align(self, leading: int) -> Self:
        """Insert axes after each array's draws axis until it has `leading` axes before its core ones."""
        fields = {}
        for parameter, value in self._parameters():
            missing = leading + parameter.ndim - value.ndim
            fields[parameter.name] = value.reshape(value.shape[:1] + (1,) * missing + value.shape[1:])
        return self.replace(**fields)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draws of shape `shape`. Here the parameters are arrays that broadcast against its batch part."""
        raise NotImplementedError(f"cannot draw from {self.label}")


def _blank(family: type[Distribution]) -> Distribution:
    return object.__new__(family)


class Continuous(Distribution):
    """A distribution of float64 values."""


class Scaled(Continuous):
    """A family whose scale `sigma` is 1 by default, or follows from a precision called `tau` or `lam`."""

    sigma = Parameter(constraints.positive, role="scale")
    tau = Parameter(constraints.positive)
    lam = Parameter(constraints.positive)

    def _set_scale(self, sigma: Any, **precision: Any) -> None:
        (name,) = precision
        chosen = self._choose("sigma", name, "", sigma=sigma, **precision)
        if chosen == name:
            self._derive(sigma=1 / pt.sqrt(getattr(self, name)))
        elif not chosen:
            self.sigma = 1.0


class Discrete(Distribution):
    """A distribution of int64 values."""

    dtype = "int64"

    def _poisson_draws(self, rng: np.random.Generator, mean: np.ndarray, shape: Shape) -> np.ndarray:
        if not np.all(mean < 9e18):
            raise ValueError(
                f"cannot draw from {self.label}: its mean reaches {np.max(mean):.3g}, "
                "beyond what a 64-bit count holds; narrow the priors behind it"
            )
        return rng.poisson(mean, shape)

    def _as_counts(self, draws: np.ndarray) -> np.ndarray:
        if not np.all(draws < 9e18):
            raise ValueError(
                f"cannot draw from {self.label}: some draws are beyond what a 64-bit count holds"
            )
        return draws
