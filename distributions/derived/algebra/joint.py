"""Pieces whose elements depend on each other."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.derived.algebra import laws, numbers
from ppl_logp.distributions.derived.algebra.arrays import at_value, spread, without
from ppl_logp.distributions.derived.algebra.graphs import Underivable
from ppl_logp.distributions.derived.algebra.numbers import folded, tensor
from ppl_logp.distributions.derived.algebra.pieces import Law, Piece
from ppl_logp.distributions.shapes import Shape, shape_of


class Joint(Piece):
    """A piece made from the whole of a law, with one term for each element given those before it."""

    def __init__(self, law: Law, operation: str) -> None:
        self.law = law
        self.take_after(*law)
        self.tied_by, self.is_serial = operation, True

    def _constrain(self, u: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        law = self.law
        return law[0].constrain(u) if len(law) == 1 else numbers.constrain(laws.bounds_of(law), u)

    def _release(self, x: TensorVariable) -> TensorVariable:
        law = self.law
        return law[0].release(x) if len(law) == 1 else numbers.release(laws.bounds_of(law), x)


class Chained(Joint):
    """`count` joined parts, of which the later read the earlier in `stand_in`, which is all of them."""

    def __init__(self, law: Law, stand_in: Variable, shape: Shape, count: int) -> None:
        super().__init__(law, "concatenate")
        self.stand_in, self.shape, self.count = stand_in, shape, count
        self.bounds, moves = without([stand_in], laws.bounds_of(law))
        self.has_moving_bounds |= moves

    def _at(self, value: TensorVariable, *outputs: TensorVariable) -> list[TensorVariable]:
        return at_value(outputs, self.stand_in, spread(value, self.shape))

    def _settled(self, value: TensorVariable) -> TensorVariable:
        """Each round gets one more part right."""
        found = pt.zeros(self.shape)
        for _ in range(self.count):
            (found,) = self._at(found, value)
        return found

    def logp(self, value: TensorVariable) -> TensorVariable:
        return self._at(value, laws.log_density(self.law, self.stand_in))[0]

    def point(self) -> TensorVariable:
        return self._settled(laws.point_of(self.law))

    def constrain(self, u: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        value, log_jacobian = self._constrain(own := self.stand_in.type())
        value = self._settled(value)
        value, log_jacobian = at_value([value, *self._at(value, log_jacobian)], own, u)
        return value, log_jacobian

    def release(self, value: TensorVariable) -> TensorVariable:
        return self._at(value, self._release(self.stand_in))[0]


class Cumulated(Joint):
    """Running sums along a negative `axis`."""

    def __init__(self, law: Law, shape: Shape, axis: int) -> None:
        super().__init__(law, "cumsum")
        if self.is_atomic and not self.is_whole:
            raise Underivable("cumsum would blur point masses that are not on whole numbers")
        self.shape, self.axis, ends = shape, axis, laws.bounds_of(law)
        self.has_moving_bounds |= any(x is not None for x in numbers.finite_ends(ends))
        lower, upper = (
            x if isinstance(x, float) and x in (0, -np.inf, np.inf) else self._sums(x) for x in ends
        )
        self.bounds = folded(lower), folded(upper)

    def _sums(self, steps: Any) -> TensorVariable:
        return spread(steps, self.shape).cumsum(axis=self.axis)

    def _steps(self, value: TensorVariable) -> TensorVariable:
        value, after = spread(value, self.shape), [slice(None)] * (-1 - self.axis)
        return value[..., 1:, *after].inc(-value[..., :-1, *after])

    def logp(self, value: TensorVariable) -> TensorVariable:
        return laws.log_density(self.law, self._steps(value))

    def point(self) -> TensorVariable:
        return self._sums(laws.point_of(self.law))

    def constrain(self, u: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        steps, log_jacobian = self._constrain(u)
        return self._sums(steps), log_jacobian

    def release(self, value: TensorVariable) -> TensorVariable:
        return self._release(self._steps(value))


class Linear(Joint):
    """Row vectors times a square matrix."""

    def __init__(self, law: Law, matrix: TensorVariable) -> None:
        super().__init__(law, "matmul")
        rows, columns = matrix.type.shape
        if self.is_atomic or self.surface or self.event_ndim > 1 or (rows and columns and rows != columns):
            raise Underivable("matmul needs a square matrix, and vectors with a density in all directions")
        self.matrix, self.is_joint = tensor(matrix), bool(self.event_ndim)
        self.event_ndim, self.is_serial = 1, any(x.is_serial for x in law)
        self.has_moving_bounds |= any(x is not None for x in numbers.finite_ends(laws.bounds_of(law)))
        self.log_volume = pt.linalg.slogdet(self.matrix)[1]

    def _source(self, value: TensorVariable) -> TensorVariable:
        return pt.dot(spread(value, shape_of(self.matrix)[1:]), pt.linalg.inv(self.matrix))

    def logp(self, value: TensorVariable) -> TensorVariable:
        terms = laws.log_density(self.law, self._source(value))
        return (terms if self.is_joint else terms.sum(axis=-1)) - self.log_volume

    def point(self) -> TensorVariable:
        return pt.dot(spread(laws.point_of(self.law), shape_of(self.matrix)[:1]), self.matrix)

    def constrain(self, u: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        x, log_jacobian = self._constrain(u)
        return pt.dot(x, self.matrix), log_jacobian + self.log_volume / self.matrix.shape[0]

    def release(self, value: TensorVariable) -> TensorVariable:
        return self._release(self._source(value))
