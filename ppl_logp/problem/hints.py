"""What a front end may tell of its priors, for learned centring. Wrong hints cost speed, never exactness."""

from dataclasses import dataclass

from pytensor.tensor import TensorVariable


@dataclass(frozen=True, eq=False)
class LocationScale:
    """The location and the scale of a variable's unconstrained elements, or of its steps along the last axis.

    A step is taken from `persistence` times the element before. A `factor` correlates the last axis.
    """

    name: str
    location: TensorVariable
    scale: TensorVariable
    persistence: TensorVariable | None = None
    factor: TensorVariable | None = None
    #: The location and the scale of a series' first element, if it has them.
    first: tuple[TensorVariable, ...] = ()

    @property
    def parameters(self) -> list[TensorVariable]:
        own = (self.location, self.scale, self.persistence, self.factor, *self.first)
        return [x for x in own if x is not None]


@dataclass(frozen=True, eq=False)
class Hints:
    """Its graphs read `inputs`, which stand for the free variables, constrained and in order."""

    inputs: tuple[TensorVariable, ...]
    priors: tuple[LocationScale, ...]
    #: The scale of the likelihood if that is one location-scale distribution, and otherwise a constant.
    data_scale: TensorVariable
    #: Those of every distribution, and the Potentials. A density's own divisions are not structure.
    parameters: tuple[TensorVariable, ...]
