"""The declared attributes of a distribution: its parameters and the distributions that it is built from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorConstant, TensorVariable

from ppl_logp.distributions.inputs import as_tensor

if TYPE_CHECKING:
    from ppl_logp.distributions.base import Distribution
    from ppl_logp.distributions.constraints import Constraint

__all__ = ["Component", "Parameter", "as_float", "describe_failures"]


def as_float(value: Any, label: str = "value") -> TensorVariable:
    """User input as a float64 tensor, so that no formula meets integer or boolean arithmetic."""
    tensor = value if isinstance(value, TensorVariable) else as_tensor(value, label)
    if tensor.dtype == "float64":
        return tensor
    if tensor.dtype.startswith("complex"):
        raise TypeError(f"{label} must be real, not {tensor.dtype}")
    if isinstance(tensor, TensorConstant):
        return pt.constant(tensor.data.astype(np.float64), name=tensor.name, dtype="float64")
    return tensor.astype("float64")


class _Field:
    """An attribute kept in `Distribution.fields`; it reads as None until it is assigned."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, dist: Distribution | None, owner: type | None = None) -> Any:
        return self if dist is None else dist.fields.get(self.name)


class Parameter(_Field):
    """A numeric parameter. Assigning to it converts the user's input to a float64 tensor.

    `ndim` counts its core axes (1 for a mean vector), the rest being batch axes; it defaults to the
    constraint's. `role` marks the two parameters of a location-scale family.
    """

    def __init__(
        self,
        constraint: Constraint,
        ndim: int | None = None,
        role: Literal["location", "scale"] | None = None,
    ) -> None:
        self.constraint = constraint
        self.ndim = constraint.ndim if ndim is None else ndim
        self.role = role

    def __set__(self, dist: Distribution, value: Any) -> None:
        label = f"{self.name} of {dist.label}"
        if value is None:
            raise TypeError(f"{dist.label} needs a value for {self.name}")
        if hasattr(value, "transformed_logp"):
            raise TypeError(
                f"{label} is an unnamed .dist(); declare it in the model, with a name, and pass that"
            )
        tensor = as_float(as_tensor(value, label), label)
        if tensor.ndim < self.ndim:
            raise ValueError(f"{label} needs at least {self.ndim} dimension(s), but has {tensor.ndim}")
        dist.fields[self.name] = tensor


class Component(_Field):
    """An unnamed distribution, or a list of them (kept as a tuple), that another is built from."""

    def __set__(self, dist: Distribution, value: Any) -> None:
        several = isinstance(value, list | tuple)
        for part in value if several else [value]:
            if not hasattr(part, "transformed_logp"):
                raise TypeError(
                    f"{self.name} of {dist.label} must be made with .dist(), as in Normal.dist(0, 1), "
                    f"but is {part!r}"
                )
        dist.fields[self.name] = tuple(value) if several else value


def describe_failures(ok: np.ndarray, value: np.ndarray | None = None, most: int = 3) -> str:
    """The first places where `ok` is False, with the values there: "is -1.0 at index 2"."""
    if np.ndim(ok) == 0:
        return "is not" if value is None else f"is {np.array2string(value, threshold=12)}"
    places = [tuple(int(i) for i in index) for index in np.argwhere(~ok)[:most]]
    shown = ", ".join(
        ("" if value is None else f"{np.array2string(np.asarray(value[index]), threshold=12)} ")
        + f"at index {index[0] if len(index) == 1 else index}"
        for index in places
    )
    more = np.count_nonzero(~ok) - len(places)
    return f"is {'not ' if value is None else ''}{shown}" + (f" (and {more} more)" if more else "")
