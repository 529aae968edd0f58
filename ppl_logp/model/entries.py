"""The named things in a model, and the log density that each contributes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.shapes import Shape
from ppl_logp.distributions.transforms import Transform
from ppl_logp.problem.parts import Dims


@dataclass(eq=False, kw_only=True)
class Entry:
    """`variable` is the tensor that the user holds. `dims` is empty, or has an item for each axis."""

    name: str
    variable: TensorVariable
    dims: Dims = ()
    #: That of its factor, if it has one.
    role: ClassVar[Any] = "potential"
    #: What its factor is multiplied by in the joint density, where the data are a part of a larger set.
    weight: TensorVariable | None = None

    @property
    def kind(self) -> str:
        return type(self).__name__.removesuffix("Entry")

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name!r}"

    @property
    def inputs(self) -> list[TensorVariable]:
        """The expressions that define it."""
        return [] if self.variable.owner is None else list(self.variable.owner.inputs)

    @property
    def lengths(self) -> list[TensorVariable]:
        """The expressions that set its shape, where `inputs` do not."""
        return []

    @property
    def bounds(self) -> list[TensorVariable]:
        """The expressions that its transform reads."""
        return []

    @property
    def reads(self) -> list[TensorVariable]:
        """All that a draw of it needs."""
        return self.inputs + self.bounds


class DataEntry(Entry):
    """An array that can be replaced."""


class DeterministicEntry(Entry):
    """An expression that is recorded in every draw."""


class PotentialEntry(Entry):
    """An expression that is added to the log density."""


@dataclass(eq=False, kw_only=True)
class Random(Entry):
    """A random variable. Its tensor is a root, which each use of the model binds in its own way."""

    dist: Distribution
    shape: Shape

    @property
    def kind(self) -> str:
        return self.dist.name

    @property
    def inputs(self) -> list[TensorVariable]:
        return self.dist.inputs

    @property
    def lengths(self) -> list[TensorVariable]:
        return [n for n in self.shape if isinstance(n, TensorVariable)]


@dataclass(eq=False, kw_only=True)
class Free(Random):
    """An unknown. `value` is its unconstrained form, which is `variable` itself if it has no transform."""

    transform: Transform | None
    value: TensorVariable
    initval: Any = None
    role = "prior"

    @property
    def bounds(self) -> list[TensorVariable]:
        return [] if self.transform is None else self.transform.inputs

    def constrained(self) -> TensorVariable:
        return self.value if self.transform is None else self.transform.backward(self.value)

    def unconstrain(self, point: TensorVariable) -> TensorVariable:
        return point if self.transform is None else self.transform.forward(point)

    def factor(self, jacobian: bool) -> TensorVariable:
        return self.dist.transformed_logp(self.value, self.transform, jacobian=jacobian)


@dataclass(eq=False, kw_only=True)
class Observed(Random):
    """A variable whose value is `data`. `shape` is that of a prediction, which may follow new predictors."""

    data: TensorVariable
    #: As it was given. The `weight` follows from it.
    total_size: Any = None
    role = "likelihood"

    def factor(self) -> TensorVariable:
        return self.dist.logp(self.data)


@dataclass(eq=False, kw_only=True)
class Completed(Random):
    """Observations with gaps. It has no factor of its own: its two parts have them."""

    data: TensorVariable
    #: The gaps' flat positions.
    gaps: np.ndarray

    @property
    def is_joint(self) -> bool:
        """Whether the density may not split by element. The observed part then takes all of it."""
        return self.dist.event_ndim > 0 or not self.dist.is_built_in

    @property
    def keeps_its_name(self) -> bool:
        """Whether results show the observations whole, under this name, as they do when gaps are left out."""
        return self.dist.is_discrete and not self.is_joint

    def filled(self, values: TensorVariable, around: TensorVariable | None = None) -> TensorVariable:
        """The data, or `around`, with `values` in the gaps."""
        if around is None and self.dist.is_discrete:
            around = pt.constant(np.nan_to_num(self.data.data).astype(np.int64))
        whole = (self.data if around is None else around).ravel()[self.gaps].set(values)
        return whole if self.data.ndim == 1 else whole.reshape(self.data.type.shape)


@dataclass(eq=False, kw_only=True)
class Seen(Observed):
    """The part of `whole` that was observed, as a vector."""

    whole: Completed
    rows: np.ndarray

    def factor(self) -> TensorVariable:
        if self.whole.is_joint:
            return self.dist.logp(self.whole.variable)
        return self.dist.logp(self.whole.data).ravel()[self.rows]


@dataclass(eq=False, kw_only=True)
class Imputed(Free):
    """The gaps in `whole`, as a vector. Its transform works on the whole array, as its bounds do."""

    whole: Completed

    @property
    def rows(self) -> np.ndarray:
        return self.whole.gaps

    def _spread(self) -> TensorVariable:
        return self.whole.filled(
            self.value, around=pt.constant(np.zeros(self.whole.data.type.shape, self.value.dtype))
        )

    def constrained(self) -> TensorVariable:
        if self.transform is None:
            return self.value
        return self.transform.backward(self._spread()).ravel()[self.rows]

    def unconstrain(self, point: TensorVariable) -> TensorVariable:
        if self.transform is None:
            return point
        return self.transform.forward(self.whole.filled(point)).ravel()[self.rows]

    def factor(self, jacobian: bool) -> TensorVariable:
        if not self.whole.is_joint:
            terms = self.dist.transformed_logp(self._spread(), self.transform, jacobian=jacobian)
        elif self.transform is not None and jacobian:
            terms = pt.broadcast_to(self.transform.log_jac_det(self._spread()), self.whole.data.type.shape)
        else:
            return pt.zeros_like(self.value, "float64")
        return terms.ravel()[self.rows]


#: A variable that was declared with observations.
Response = Observed | Completed
#: One of the two vectors into which a variable with imputed gaps is split.
Part = Imputed | Seen
