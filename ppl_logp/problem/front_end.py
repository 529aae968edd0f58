"""What the public calls ask of a kind of model, and the answers for a Problem that was written by hand."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from ppl_logp import compiler
from ppl_logp.graph.walk import among
from ppl_logp.messages import suggest
from ppl_logp.problem.core import JointDensity, Problem
from ppl_logp.problem.parts import Output, PriorFacts, Start
from ppl_logp.problem.snapshot import Snapshot


class FrontEnd(Protocol):
    """Turns a user's model, and arguments in that model's terms, into a Problem."""

    @property
    def data_names(self) -> list[str]:
        """What a data set may replace."""

    def outputs(self, var_names: Any = None) -> tuple[Output, ...]:
        """What a fit would record: by default, every free variable and Deterministic."""

    def problem(self, var_names: Any, initvals: Sequence[Any], seeds: Any, jacobian: bool) -> Problem:
        """It records `var_names`. `initvals` and `seeds` have an item for each chain."""

    def points(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """A flat point for each draw, given those of every free variable along a first axis."""

    def guesses(self) -> np.ndarray:
        """Flat points that are spread roughly as the prior is, with NaN where it gives none."""

    def prior_facts(self) -> PriorFacts: ...

    def faults(self, q: np.ndarray) -> list[str]:
        """A paragraph for each cause of a density or gradient that is not finite at a flat point."""

    def with_all_rows(self) -> FrontEnd:
        """One whose Problem has all rows of each Minibatch. Any other refuses to make a Problem of those."""

    def with_data(self, dataset: Mapping[str, Any]) -> AbstractContextManager[FrontEnd]:
        """The same model on other data. It and its Problems last for a `with` block; this one is kept."""


def _chosen(known: Mapping[Any, Any], name: Any, argument: str) -> Any:
    if name not in known:
        raise ValueError(f"{argument} names {name!r}, which is not in the Problem{suggest(name, known)}")
    return known[name]


@dataclass(frozen=True)
class ProblemFrontEnd:
    """`initvals` are unconstrained. A data set replaces the shared variables that `Problem.data` names."""

    given: Problem

    @property
    def data_names(self) -> list[str]:
        return [item.name for item in self.given.data]

    def outputs(self, var_names: Any = None) -> tuple[Output, ...]:
        known = {output.name: output for output in self.given.outputs}
        names = known if var_names is None else [var_names] if isinstance(var_names, str) else var_names
        return tuple(_chosen(known, name, "var_names") for name in dict.fromkeys(names))

    def problem(self, var_names: Any, initvals: Sequence[Any], seeds: Any, jacobian: bool) -> Problem:
        problem, density = self.given, self.given.density
        if var_names is not None:
            problem = problem.rebuilt(outputs=self.outputs(var_names))
        if not jacobian:
            kept = tuple(factor for factor in density.factors if factor.role != "jacobian")
            problem = problem.rebuilt(density=JointDensity(density.free, kept, density.summation))
        return replace(problem, starts=tuple(map(self._start, initvals))) if any(initvals) else problem

    def _start(self, initvals: Mapping[str, Any] | None) -> Start:
        columns = {x.value.name: (at, x.value_shape) for x, at in self.given.density.columns.items()}
        point, is_loose = self.given.starts[0].point.copy(), self.given.starts[0].is_loose.copy()
        for name, value in (initvals or {}).items():
            at, shape = _chosen(columns, name, "initvals")
            point[at], is_loose[at] = np.broadcast_to(value, shape).ravel(), False
        return Start(point, is_loose)

    def points(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        for x in self.given.density.free:
            if x.transform is not x.value:
                raise ValueError(f"a Problem cannot undo the transform of {x.name!r}")
        return np.hstack([x.reshape(len(x), x[0].size) for x in draws.values()], dtype=np.float64)

    def guesses(self) -> np.ndarray:
        return np.full((1, self.given.density.ndim), np.nan)

    def prior_facts(self) -> PriorFacts:
        density = self.given.density
        priors = [x.logp for x in density.factors if x.role == "prior"]
        improper = tuple(x.name for x in density.free if not among(priors, {x.value}))
        return PriorFacts(
            improper, potentials=tuple(x.label for x in density.factors if x.role == "potential")
        )

    def faults(self, q: np.ndarray) -> list[str]:
        totals = {factor.label: x.sum() for factor, x in self.given.density.factor_values(q).items()}
        return [f"{label} has a logp of {total}" for label, total in totals.items() if not np.isfinite(total)]

    def with_all_rows(self) -> FrontEnd:
        return self

    @contextmanager
    def with_data(self, dataset: Mapping[str, Any]) -> Iterator[FrontEnd]:
        data = {item.name: item for item in self.given.data}
        arrays = {name: np.asarray(values) for name, values in dataset.items()}
        data |= {name: replace(_chosen(data, name, "A data set"), values=x) for name, x in arrays.items()}
        problem = self.given.rebuilt(Snapshot(arrays), data=tuple(data.values()))
        inputs = {x.value: x.value_shape for x in problem.density.free}
        shapes = compiler.infer_shapes([output.variable for output in problem.outputs], inputs)
        outputs = (replace(x, shape=shape) for x, shape in zip(problem.outputs, shapes, strict=True))
        yield ProblemFrontEnd(problem.rebuilt(outputs=tuple(outputs)))
