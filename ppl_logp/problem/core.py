"""The Problem, and the log density inside it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, singledispatch
from typing import Any, ClassVar, TypeVar

import numpy as np
from pytensor.tensor import TensorVariable

from ppl_logp import compiler
from ppl_logp.compiler.hessian import HessianFunction
from ppl_logp.graph.walk import ordered_nodes
from ppl_logp.ops.variadic import sum_factors
from ppl_logp.problem.parts import Axis, Batch, DataValues, Factor, FreeVariable, Output, Start
from ppl_logp.problem.snapshot import Snapshot, graphs_in

T = TypeVar("T")


class _Memo(dict[Hashable, Any]):
    """What has been worked out from an immutable object. Native code is among it, so it pickles as empty."""

    def __call__(self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self:
            self[key] = build()
        return self[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Memo, ()


@dataclass(frozen=True, eq=False)
class JointDensity:
    """The sum of `factors`, as a function of one flat vector that holds the `free` variables in order."""

    free: tuple[FreeVariable, ...]
    factors: tuple[Factor, ...]
    summation: str = "stable"
    cached: _Memo = field(default_factory=_Memo, repr=False)
    #: False if `value_and_grad` adds rows that other hosts hold. Then the factors give no other density.
    is_whole: ClassVar[bool] = True

    @cached_property
    def columns(self) -> dict[FreeVariable, slice]:
        """Where each variable lies in the flat vector."""
        ends = itertools.accumulate((math.prod(x.value_shape) for x in self.free), initial=0)
        return {x: slice(*span) for x, span in zip(self.free, itertools.pairwise(ends), strict=True)}

    @property
    def ndim(self) -> int:
        return self.columns[self.free[-1]].stop

    def unflatten(self, q: np.ndarray) -> dict[TensorVariable, np.ndarray]:
        """Views of the last axis of `q`, one for each unconstrained variable. Labels become integers."""
        parts = {x: q[..., at].reshape(q.shape[:-1] + x.value_shape) for x, at in self.columns.items()}
        return {x.value: part.astype(x.value.dtype) if x.is_discrete else part for x, part in parts.items()}

    def signature(self) -> tuple[TensorVariable, list[TensorVariable], list[tuple[int, ...]]]:
        """The summed graph, its inputs and their shapes, as the compiler takes them."""
        logp = sum_factors([factor.logp for factor in self.factors], self.summation)
        return logp, [x.value for x in self.free], [x.value_shape for x in self.free]

    def value_and_grad(
        self, backend: str = "llvm", exclude: tuple[str, ...] = ()
    ) -> compiler.ValueGradFunction:
        """Of every variable. The slope in a discrete one is zero; `scheme.py` sums those out."""
        return self.cached(
            ("value and gradient", backend, exclude),
            lambda: compiler.ValueGradFunction(*self.signature(), exclude=exclude, backend=backend),
        )

    def hessian(self) -> HessianFunction:
        return self.cached("hessian", lambda: HessianFunction(*self.signature()))

    def each_factor(self, values: Iterable[np.ndarray]) -> list[np.ndarray]:
        """The factors, event by event, at a value of each free variable. Those may be integers."""
        inputs, terms = [x.value for x in self.free], [factor.logp for factor in self.factors]
        return self.cached("each factor", lambda: compiler.function(inputs, terms))(*values)

    def factor_values(self, q: np.ndarray) -> dict[Factor, np.ndarray]:
        """Likewise at a flat point."""
        return dict(zip(self.factors, self.each_factor(self.unflatten(q).values()), strict=True))


@dataclass(frozen=True, eq=False)
class Problem:
    """All that inference needs of a model, taken once. Nothing that happens to the model later changes it.

    `starts` holds one start for all chains, or one for each. What `cached` holds must not depend on them.
    """

    density: JointDensity
    starts: tuple[Start, ...]
    outputs: tuple[Output, ...]
    data: tuple[DataValues, ...] = ()
    axes: tuple[tuple[str, Axis], ...] = ()
    cached: _Memo = field(default_factory=_Memo, repr=False)
    #: The data that the model reads in minibatches. The density here is that of all their rows.
    batches: tuple[Batch, ...] = ()

    @classmethod
    def of(
        cls,
        free: Sequence[FreeVariable],
        factors: Sequence[Factor],
        *,
        outputs: Iterable[Output] = (),
        data: Iterable[DataValues] = (),
        coords: Mapping[str, Any] | None = None,
    ) -> Problem:
        """A Problem written by hand. It starts at zero, and records the free variables and `outputs`."""
        density = JointDensity(tuple(free), tuple(factors))
        start = Start(np.zeros(density.ndim), np.ones(density.ndim, bool))
        own = [Output(x.name, x.transform, x.shape, x.dims, is_free=True) for x in free]
        axes = tuple((name, Axis(len(labels), np.array(labels))) for name, labels in (coords or {}).items())
        return cls(density, (start,), (*own, *outputs), tuple(data), axes).rebuilt(Snapshot())

    def rebuilt(self, snapshot: Snapshot | None = None, **changes: Any) -> Problem:
        """A copy with other parts or with the graphs that `snapshot` gives, for which nothing is cached."""
        changed = replace(self, cached=_Memo(), **changes)
        if snapshot is None:
            return changed
        return snapshot.take(replace(changed, density=replace(changed.density, cached=_Memo())))

    @property
    def labels(self) -> dict[str, np.ndarray | None]:
        return {name: axis.labels for name, axis in self.axes}

    def __reduce__(self) -> tuple[Any, ...]:
        """Nodes go first, each after its inputs, so that no graph is too deep to pickle."""
        return _unpickle, (ordered_nodes(list(graphs_in(self))), vars(self))


def _unpickle(nodes: object, parts: dict[str, Any]) -> Problem:
    return Problem(**parts)


@singledispatch
def as_problem(source: Any) -> Problem:
    """For the public functions below the seam, which programs also call on a model or its registry."""
    return source if isinstance(source, Problem) else source.to_problem()
