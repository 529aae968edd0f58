"""What the processes share: their mean and kernel, sums, what they were given, and Gaussian conditioning."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.shapes import fits_into, format_shape, shape_of, static_shape
from ppl_logp.gp import mean
from ppl_logp.gp.cov import BaseCovariance, Constant
from ppl_logp.gp.cov.base import as_kernel
from ppl_logp.gp.inputs import Points, as_points, as_real, count_of, required
from ppl_logp.messages import list_names, suggest


class Base:
    """A process. It gets its points from `prior` or `marginal_likelihood`, and then has conditionals."""

    #: What that call keeps, as attributes of these names.
    _kept: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *, mean_func: Any = None, cov_func: BaseCovariance | None = None) -> None:
        if mean_func is not None and not callable(mean_func):
            raise TypeError(
                f"mean_func must be a function, such as gp.mean.Constant(c), but is {mean_func!r}"
            )
        self.mean_func = mean.Zero() if mean_func is None else mean_func
        self.cov_func = Constant(0.0) if cov_func is None else as_kernel(cov_func, "cov_func")
        self._name = "the process"
        self._columns: list[Any] | None = None

    def __add__(self, other: Any) -> Self:
        if type(other) is not type(self):
            raise TypeError(
                f"a {self._kind} adds only to another {self._kind}, not to {type(other).__name__}"
            )
        return self._sum(
            other,
            mean_func=mean.Add(self.mean_func, other.mean_func),
            cov_func=self.cov_func + other.cov_func,
        )

    def _sum(self, other: Self, **parts: Any) -> Self:
        return type(self)(**parts)

    def __getattr__(self, name: str) -> Any:
        if name in self._kept:
            raise AttributeError(f"this {self._kind} has no {name} until {self._first_call} is called")
        advice = "; draw its conditional with sample_posterior_predictive" if name == "predict" else ""
        raise AttributeError(f"{self._kind!r} object has no attribute {name!r}{advice}")

    @property
    def _kind(self) -> str:
        return type(self).__name__

    @property
    def _first_call(self) -> str:
        return "prior" if hasattr(type(self), "prior") else "marginal_likelihood"

    def _keep(self, name: str, frame: Any, **values: Any) -> None:
        vars(self).update(values, _name=name, _columns=_columns_of(frame))

    def _points(self, X: Any, label: str) -> Points:
        return as_points(X, label, self.cov_func.input_dim)

    def _new_points(self, Xnew: Any, label: str, whole: "Base") -> Points:
        """A data frame with the names that X had gives its columns in that order."""
        wanted = whole._columns or []
        if wanted and len(set(wanted) & set(_columns_of(Xnew) or ())) == len(wanted):
            Xnew = Xnew[wanted]
        return whole._points(Xnew, label)

    def _mean(self, X: Points) -> TensorVariable:
        """With a value for each point along the last axis."""
        values, count = as_real(self.mean_func(X), "what mean_func gives"), count_of(X)
        if values.type.shape == static_shape((count, 1)):
            values = values[:, 0]
        if not fits_into(shape_of(values)[-1:], (count,)):
            raise ValueError(
                f"mean_func gives shape {format_shape(shape_of(values))}, but there are {count} points"
            )
        return values + pt.zeros([count])

    def _given(self, given: Mapping[str, Any] | None) -> tuple["Base", dict[str, Any]]:
        """The whole of which this is a part, and what is known of it: from `given`, or as it was kept."""
        given = {} if given is None else dict(given)
        whole = given.pop("gp", self)
        if not isinstance(whole, Base):
            raise TypeError(f"given['gp'] must be the sum that this process is part of, but is {whole!r}")
        for key in given.keys() - self._kept:
            raise ValueError(f"given has the key {key!r}{suggest(key, ['gp', *self._kept])}")
        known = {key: x for source in (self, whole) for key, x in vars(source).items() if key in self._kept}
        known |= given
        if missing := [key for key in self._kept if key not in known]:
            raise ValueError(
                f"this {self._kind} has no {list_names(missing)} to condition on: call {self._first_call} "
                "first or, for a part of a sum, pass given={'gp': the_sum}"
            )
        return whole, known


class Unsummed(Base):
    """A process whose kind has no sums."""

    def __add__(self, other: Any) -> Self:
        raise TypeError(
            f"a {self._kind} cannot be added to another process; add the variables of their priors"
        )


def _columns_of(X: Any) -> list[Any] | None:
    return list(X.columns) if hasattr(type(X), "columns") else None


def with_jitter(matrix: TensorVariable, jitter: Any, X: Points | None = None) -> TensorVariable:
    """`matrix`, with `jitter` on its diagonal. `X` gives its order without a look at it."""
    jitter = required(
        as_real(jitter, "jitter"), lambda x: (x >= 0) & (x < np.inf), "jitter must be 0 or more"
    )
    order = shape_of(matrix)[0] if X is None else count_of(X)
    return matrix + jitter * pt.eye(order, dtype="float64")
