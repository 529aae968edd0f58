"""Mean functions: from a matrix with a row for each point, to a vector."""

from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.gp.inputs import as_parameter, as_points, as_real, count_of
from ppl_logp.model.variable import ModelVariable

__all__ = ["Add", "Constant", "Linear", "Mean", "Prod", "Zero"]


class Mean:
    """A subclass defines `__call__(X)`. Means add and multiply."""

    def __call__(self, X: Any) -> TensorVariable:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, X)")

    def __add__(self, other: Any) -> "Add":
        return Add(self, other)

    def __mul__(self, other: Any) -> "Prod":
        return Prod(self, other)


class Constant(Mean):
    """`c` at every point."""

    def __init__(self, c: Any = 0) -> None:
        self.c = as_parameter(c, "c of the Constant mean", most_ndim=2)

    def __call__(self, X: Any) -> TensorVariable:
        return ModelVariable.adopt(self.c + pt.zeros([count_of(as_points(X, "X of a mean"))]))


class Zero(Constant):
    """Zero at every point, which is the default mean."""

    def __init__(self) -> None:
        super().__init__(0.0)


class Linear(Mean):
    """`X @ coeffs + intercept`."""

    def __init__(self, coeffs: Any, intercept: Any = 0) -> None:
        self.A = as_parameter(coeffs, "coeffs of the Linear mean", most_ndim=2)
        self.b = as_parameter(intercept, "intercept of the Linear mean")

    def __call__(self, X: Any) -> TensorVariable:
        label = "X of the Linear mean"
        points, coeffs = as_real(as_points(X, label), label), self.A.ravel()
        if None not in (columns := points.type.shape[1], count := coeffs.type.shape[0]) and columns != count:
            raise ValueError(f"the Linear mean has {count} coeffs, but X has {columns} column(s)")
        return ModelVariable.adopt(pt.dot(points, coeffs) + self.b)


class _Pair(Mean):
    def __init__(self, first_mean: Any, second_mean: Any) -> None:
        self.m1, self.m2 = (x if callable(x) else Constant(x) for x in (first_mean, second_mean))


class Add(_Pair):
    """`first_mean` plus `second_mean`."""

    def __call__(self, X: Any) -> TensorVariable:
        return self.m1(X) + self.m2(X)


class Prod(_Pair):
    """`first_mean` times `second_mean`."""

    def __call__(self, X: Any) -> TensorVariable:
        return self.m1(X) * self.m2(X)
