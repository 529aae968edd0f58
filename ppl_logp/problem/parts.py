"""What a Problem is made of. A graph here reads only constants, data and the free variables' `value`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pytensor.tensor import TensorVariable

#: Empty, or the name of each axis. None leaves one unnamed.
Dims = tuple[str | None, ...]


@dataclass(frozen=True, eq=False)
class Support:
    """Where a free variable lies.

    An "interval" has fixed bounds, and is reached by `lower + exp(x)`, or by a logistic curve if `upper` is
    finite. A "zero_sum" is over the last `axes`. An "angle" is read modulo 2π. A "cholesky" is a
    lower triangular factor, with a `layout` that says which element holds each entry, or -1. The diagonal is
    held as its log, or else the rest is relative to it. A "simplex" is held as its centred logs less the
    last, and so are "sticks", which were broken off in turn. Of an "other" support nothing is promised.

    A "discrete" variable has a `value` of integers, and its bounds are read from the density. `typical` is
    the size to expect of them, which only chooses the route.
    """

    kind: Literal[
        "real", "interval", "zero_sum", "angle", "cholesky", "simplex", "sticks", "discrete", "other"
    ] = "real"
    lower: Any = -np.inf
    upper: Any = np.inf
    axes: int = 0
    layout: Any = ()
    typical: float = 0.0


@dataclass(frozen=True, eq=False)
class Simulation:
    """A count's own generator: `draw(rng, values)` gives its flat elements, from the values of `inputs`."""

    inputs: tuple[TensorVariable, ...]
    draw: Callable[[np.random.Generator, Sequence[np.ndarray]], np.ndarray]


@dataclass(frozen=True, eq=False)
class FreeVariable:
    """An unknown. `value` is a graph input, unconstrained and of `value_shape`.

    `transform` is the graph from there to the variable itself, of `shape`.
    """

    name: str
    value: TensorVariable
    value_shape: tuple[int, ...]
    transform: TensorVariable
    shape: tuple[int, ...]
    support: Support
    dims: Dims = ()
    simulation: Simulation | None = None

    @property
    def is_discrete(self) -> bool:
        return np.dtype(self.value.dtype).kind != "f"

    @classmethod
    def real(cls, value: TensorVariable, dims: Dims = ()) -> "FreeVariable":
        """One with no constraint, from a named input of a static shape. One of integers is discrete."""
        return cls(
            value.name,
            value,
            value.type.shape,
            value,
            value.type.shape,
            Support("real" if value.dtype.startswith("float") else "discrete"),
            dims,
        )


@dataclass(frozen=True, eq=False)
class Factor:
    """A term of the log density, event by event. `shape` and `dims` are those of the variable that it scores.

    A "prior" may include its transform's Jacobian. A "potential" is not known to be prior or likelihood.
    `normalises` names the free variable over which the factor is known to sum or integrate to one, if any.
    """

    label: str
    logp: TensorVariable
    role: Literal["prior", "jacobian", "likelihood", "potential"]
    shape: tuple[int, ...] = ()
    dims: Dims = ()
    normalises: str | None = None


@dataclass(frozen=True, eq=False)
class Output:
    """A quantity to record at each draw."""

    name: str
    variable: TensorVariable
    shape: tuple[int, ...]
    dims: Dims = ()
    is_free: bool = False


@dataclass(frozen=True, eq=False)
class DataValues:
    """A named array, and the group of the result that shows it, if any, as `dtype`."""

    name: str
    values: np.ndarray
    group: Literal["observed_data", "constant_data"] | None
    dims: Dims = ()
    dtype: str | None = None


@dataclass(frozen=True, eq=False)
class Axis:
    """A named dimension, as it was when the Problem was taken."""

    length: int
    labels: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Batch:
    """Data of `length` rows that the model reads `size` at a time.

    With a number in place of `count`, the density is an estimate from so many rows.
    """

    count: TensorVariable
    size: int
    length: int


@dataclass(frozen=True, eq=False)
class Start:
    """A flat unconstrained point, and the coordinates that may move away from it.

    `rng` is the stream that drew a random point. The jitter goes on from it. `is_declared` says that the
    model itself gives an initial value.
    """

    point: np.ndarray
    is_loose: np.ndarray
    rng: np.random.Generator | None = None
    is_declared: bool = False


@dataclass(frozen=True)
class PriorFacts:
    """What keeps a prior from integrating to one.

    `improper` and `priorless` name variables; the latter have only a share in a likelihood's density.
    `unnormalised` has a clause for each constant that is known to be missing, and `potentials` are labels.
    """

    improper: tuple[str, ...] = ()
    unnormalised: tuple[str, ...] = ()
    potentials: tuple[str, ...] = ()
    priorless: tuple[str, ...] = ()
