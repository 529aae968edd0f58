"""The declared attributes of a distribution: its parameters and the distributions that it is built from."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.constraints import Constraint
from ppl_logp.distributions.inputs import as_float, as_tensor


class _Field:
    """An attribute kept in `Distribution.fields`; it reads as None until it is assigned."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, dist: Fields | None, owner: type | None = None) -> Any:
        return self if dist is None else dist.fields.get(self.name)


class Parameter(_Field):
    """A numeric parameter. Assigning to it converts the user's input to a float64 tensor.

    `ndim` counts its core axes (1 for a mean vector), the rest being batch axes; it defaults to the
    constraint's. `role` marks a location or a scale. `default` serves a family with no `__init__`.
    """

    def __init__(
        self,
        constraint: Constraint,
        ndim: int | None = None,
        role: Literal["location", "scale"] | None = None,
        default: float | None = None,
    ) -> None:
        self.constraint = constraint
        self.ndim = constraint.ndim if ndim is None else ndim
        self.role, self.default = role, default

    def __set__(self, dist: Fields, value: Any) -> None:
        label = f"{self.name} of {dist.label}"
        if value is None:
            raise TypeError(f"{dist.label} needs a value for {self.name}")
        tensor = as_float(as_tensor(value, label), label)
        if tensor.ndim < self.ndim:
            raise ValueError(f"{label} needs at least {self.ndim} dimension(s), but has {tensor.ndim}")
        dist.fields[self.name] = tensor


class Component(_Field):
    """An unnamed distribution, or a list of them (kept as a tuple), that another is built from."""

    def __set__(self, dist: Fields, value: Any) -> None:
        several = isinstance(value, list | tuple)
        for part in value if several else [value]:
            if not hasattr(part, "transformed_logp"):
                raise TypeError(
                    f"{self.name} of {dist.label} must be made with .dist(), as in Normal.dist(0, 1), "
                    f"but is {part!r}"
                )
        dist.fields[self.name] = tuple(value) if several else value


def _assigning(parameters: list[Parameter]) -> Callable[..., None]:
    """An `__init__` that takes these parameters in order, and assigns them."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    defaults = {p.name: inspect.Parameter.empty if p.default is None else p.default for p in parameters}
    taken = [inspect.Parameter(name, kind, default=x, annotation=Any) for name, x in defaults.items()]

    def init(self: Fields, *args: Any, **kwargs: Any) -> None:
        for name, value in (defaults | dict(zip(defaults, args, strict=False)) | kwargs).items():
            setattr(self, name, value)

    signature = inspect.Signature([inspect.Parameter("self", kind), *taken], return_annotation=None)
    init.__signature__ = signature  # type: ignore[attr-defined]
    return init


class Fields:
    """The values of an object's `Parameter`s and `Component`s."""

    #: By name, in order of assignment.
    fields: dict[str, Any]
    label: str
    _derived: frozenset[str]
    #: The parameters that the class cannot declare, as their number or their axes depend on the arguments.
    _added: Mapping[str, Parameter] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        """As in a dataclass, a class with no `__init__` takes its `Parameter`s as they were declared."""
        super().__init_subclass__(**options)
        parameters = [field for field in vars(cls).values() if isinstance(field, Parameter)]
        if parameters and cls.__init__ is object.__init__:
            cls.__init__ = _assigning(parameters)  # type: ignore[method-assign]

    @property
    def arguments(self) -> dict[str, Any]:
        """What to print: the user's parameterisation, as tensors, distributions or tuples of those."""
        return {name: value for name, value in self.fields.items() if name not in self._derived}

    @property
    def inputs(self) -> list[TensorVariable]:
        """Every parameter's tensor, those of nested distributions included, in a fixed order."""
        found = [value for _, value in self._parameters()]
        return found + [tensor for _, part in self._components() for tensor in part.inputs]

    def with_inputs(self, values: Iterable[Any]) -> Self:
        """A copy with `values`, tensors or arrays, in place of `inputs`. The requested shape stays."""
        remaining = iter(values)
        fields = {parameter.name: next(remaining) for parameter, _ in self._parameters()}
        return self.replace(**fields, **self._map_components(lambda part: part.with_inputs(remaining)))

    def replace(self, **fields: Any) -> Self:
        """A copy with some fields replaced, unchecked. Nothing derived from them is computed again."""
        changed = copy.copy(self)
        changed.fields = {**self.fields, **fields}
        return changed

    @property
    def location_scale(self) -> tuple[str, str] | None:
        """The names of the two fields, if any, for which (x - location) / scale is free of both."""
        roles = {parameter.role: parameter.name for parameter, _ in self._parameters()}
        return (roles["location"], roles["scale"]) if "location" in roles and "scale" in roles else None

    def _map_components(self, change: Callable[[Any], Any]) -> dict[str, Any]:
        """The `Component` fields, with `change` applied to each distribution in them."""
        fields = {name: self.fields[name] for name, _ in self._components()}
        return {k: tuple(map(change, v)) if isinstance(v, tuple) else change(v) for k, v in fields.items()}

    def _add(self, name: str, parameter: Parameter, value: Any) -> None:
        parameter.name, self._added = name, {**self._added, name: parameter}
        parameter.__set__(self, value)

    def _field(self, name: str) -> _Field:
        return self._added.get(name) or getattr(type(self), name)

    def _parameters(self) -> list[tuple[Parameter, Any]]:
        declared = ((self._field(name), value) for name, value in self.fields.items())
        return [(field, value) for field, value in declared if isinstance(field, Parameter)]

    def _components(self) -> list[tuple[str, Any]]:
        return [
            (name, part)
            for name, value in self.fields.items()
            if isinstance(self._field(name), Component)
            for part in (value if isinstance(value, tuple) else [value])
        ]


def describe_failures(ok: np.ndarray, value: np.ndarray | None = None) -> str:
    """The first places where `ok` is False, with the values there: "is -1.0 at index 2"."""
    if np.ndim(ok) == 0:
        return "is not" if value is None else f"is {np.array2string(value, threshold=12)}"
    places = [tuple(int(i) for i in index) for index in np.argwhere(~ok)[:3]]
    shown = ", ".join(
        ("" if value is None else f"{np.array2string(np.asarray(value[index]), threshold=12)} ")
        + f"at index {index[0] if len(index) == 1 else index}"
        for index in places
    )
    more = np.count_nonzero(~ok) - len(places)
    return f"is {'not ' if value is None else ''}{shown}" + (f" (and {more} more)" if more else "")
