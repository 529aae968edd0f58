"""Sets of numbers: the domains of parameters and the supports of distributions."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppl_logp.distributions.constants import argument_of, softmax_behind
from ppl_logp.distributions.transforms.base import Transform
from ppl_logp.distributions.transforms.scalar import Interval, circular, log, logodds

__all__ = [
    "Condition",
    "Constraint",
    "Range",
    "all_of",
    "angle",
    "boolean",
    "count",
    "extended_real",
    "integer",
    "integers",
    "interval",
    "nonnegative",
    "nonzero_probability",
    "open_unit_interval",
    "positive",
    "positive_or_infinite",
    "probabilities",
    "real",
    "unit_interval",
]

# A boolean tensor, a boolean array, or plain True where there is nothing to test.
Condition = Any

_ALWAYS_POSITIVE = (ps.Exp, ps.Sigmoid, ps.Softplus)


def all_of(conditions: Iterable[Condition]) -> Condition:
    """Where every one of the `conditions` holds, or plain True if each is that."""
    result = True
    for condition in conditions:
        if condition is not True:
            result = condition if result is True else result & condition
    return result


class Constraint:
    """A set. `description` completes "x must be ...", and a member spans the last `ndim` axes."""

    description: str
    ndim: int = 0
    infinite_ok: bool = False

    def check(self, value: Any) -> Condition:
        """Which members of a tensor or array lie in the set, as tested in every density evaluation.

        It may pass NaN and infinities, which a formula turns into NaN or -inf without help.
        """
        raise NotImplementedError

    def admits(self, value: np.ndarray) -> np.ndarray:
        """The strict test, for numbers known at declaration: `check`, and finite as well."""
        return np.isfinite(value).all(axis=tuple(range(-self.ndim, 0))) & self.check(value)

    def default_transform(self) -> Transform | None:
        """The bijection from the set's interior to unconstrained space, if one is needed."""
        return None


@dataclass(frozen=True, eq=False)
class Range(Constraint):
    """The numbers between two bounds. A bound is None, a number, or a parameter's tensor."""

    description: str
    lower: Any = None
    upper: Any = None
    open_lower: bool = False
    open_upper: bool = False
    whole: bool = False
    infinite_ok: bool = False
    transform: Transform | None = None

    def check(self, value: Any) -> Condition:
        conditions = []
        if self.lower is not None and not _is_met(value, self.lower, 0.0, _ALWAYS_POSITIVE):
            conditions.append(value > self.lower if self.open_lower else value >= self.lower)
        if self.upper is not None and not _is_met(value, self.upper, 1.0, ps.Sigmoid):
            conditions.append(value < self.upper if self.open_upper else value <= self.upper)
        if self.whole and np.dtype(value.dtype).kind == "f":
            conditions.append((pt if isinstance(value, Variable) else np).floor(value) >= value)
        return all_of(conditions)

    def admits(self, value: np.ndarray) -> np.ndarray:
        return (~np.isnan(value) if self.infinite_ok else np.isfinite(value)) & self.check(value)

    def default_transform(self) -> Transform | None:
        if self.transform is not None or self.whole or (self.lower is None and self.upper is None):
            return self.transform
        return Interval(self.lower, self.upper)


def _is_met(value: Any, bound: Any, limit: float, functions: Any) -> bool:
    """Whether `value` comes from a function that stays short of this bound, even if it rounds to it."""
    if not (isinstance(value, Variable) and isinstance(bound, float) and bound == limit):
        return False
    return argument_of(value, functions) is not None


@dataclass(frozen=True, eq=False)
class JointConstraint(Constraint):
    """The arrays of `ndim` axes that pass `test`."""

    description: str
    test: Callable[[Any], Condition]
    ndim: int = 1
    transform: Transform | None = None

    def check(self, value: Any) -> Condition:
        return self.test(value)

    def default_transform(self) -> Transform | None:
        return self.transform


class _Probabilities(Constraint):
    """Numbers that are not negative, and sum to 1 along the last axis."""

    description = "probabilities that sum to 1 along the last axis"
    ndim = 1

    def check(self, value: Any) -> Condition:
        if isinstance(value, Variable) and softmax_behind(value) is not None:
            return True
        # The slack admits probabilities that were normalised in single precision.
        return (value >= 0).all(axis=-1) & (abs(value.sum(axis=-1) - 1) <= 1e-6)


def interval(lower: Any, upper: Any, description: str = "between lower and upper") -> Range:
    """The reals between two bounds, both included; either may be None."""
    return Range(description, lower, upper)


def integers(lower: Any, upper: Any, description: str) -> Range:
    """The whole numbers between two bounds, both included; either may be None."""
    return Range(description, lower, upper, whole=True)


real = Range("finite")
extended_real = Range("a number or an infinity", infinite_ok=True)
positive = Range("positive", 0.0, open_lower=True, transform=log)
positive_or_infinite = Range("positive", 0.0, open_lower=True, infinite_ok=True)
nonnegative = Range("zero or more", 0.0, transform=log)
unit_interval = Range("between 0 and 1", 0.0, 1.0, transform=logodds)
open_unit_interval = Range("strictly between 0 and 1", 0.0, 1.0, True, True, transform=logodds)
nonzero_probability = Range("above 0 and at most 1", 0.0, 1.0, open_lower=True)
angle = Range("between -pi and pi", -math.pi, math.pi, transform=circular)
integer = integers(None, None, "a whole number")
count = integers(0.0, None, "a whole number, zero or more")
boolean = integers(0.0, 1.0, "0 or 1")
probabilities = _Probabilities()
