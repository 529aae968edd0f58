"""The native front end: from a model's registry to a Problem."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp import compiler
from ppl_logp.compiler.on_devices import DeviceFunction
from ppl_logp.graph.walk import substitute
from ppl_logp.messages import list_names, warn
from ppl_logp.model import start
from ppl_logp.model.batches import batch_counts, read_all_rows, refuse_batches
from ppl_logp.model.data import data_values, replace_data
from ppl_logp.model.debugging import find_faults
from ppl_logp.model.entries import Completed, DataEntry, DeterministicEntry, Entry, Free, Imputed
from ppl_logp.model.factors import factors_of
from ppl_logp.model.guesses import prior_guesses
from ppl_logp.model.normalisation import prior_facts
from ppl_logp.model.registry import Registry
from ppl_logp.model.simulations import simulations_of
from ppl_logp.model.supports import support_of
from ppl_logp.model.validation import check_shape
from ppl_logp.problem import Axis, Batch, Factor, FreeVariable, JointDensity, Output, Problem, Start
from ppl_logp.problem.core import as_problem
from ppl_logp.problem.parts import PriorFacts
from ppl_logp.problem.scheme import all_summed
from ppl_logp.problem.snapshot import Loan, Snapshot, read_only

_RECORDED = Free | DeterministicEntry | Completed
_MOST_UNASKED = 10_000


class ModelFrontEnd:
    """A `FrontEnd`. `scope` is the name of the model that was asked, within which names are looked up."""

    def __init__(self, registry: Registry, scope: str, summation: str) -> None:
        self._registry, self._scope, self._summation = registry, scope, summation
        #: Copies of the registry that no thread is filling with a data set.
        self._idle: list[Registry] = []
        self._batches: tuple[Batch, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelFrontEnd, (self._registry, self._scope, self._summation)

    @property
    def registry(self) -> Registry:
        return self._registry

    @property
    def _snapshot(self) -> Snapshot:
        if not self._registry.cached("snapshot", Snapshot).is_current():
            self._registry.forget()  # A CustomDist may read a shared variable of its own.
        return self._registry.cached("snapshot", Snapshot)

    def density(self, jacobian: bool = True) -> JointDensity:
        if not self._registry.of_kind(Free):
            raise ValueError(
                "the model has no free variables: declare at least one distribution without observed="
            )
        return self._any_density(jacobian)

    def _any_density(self, jacobian: bool = True) -> JointDensity:
        """It may have no free variable."""
        registry, snapshot = self._registry, self._snapshot

        def build() -> JointDensity:
            logps, shapes = factors_of(registry, jacobian), start.value_shapes(registry)
            factors = tuple(
                Factor(x.label, logps[x], x.role, registry.shape(x), x.dims, _normalised_over(x))
                for x in logps
            )
            graphs = registry.in_values([x.variable for x in shapes])
            simulations = simulations_of(registry, logps)
            free = tuple(
                FreeVariable(
                    x.name,
                    x.value,
                    n,
                    graph,
                    registry.shape(x),
                    support_of(registry, x),
                    x.dims,
                    simulations.get(x),
                )
                for (x, n), graph in zip(shapes.items(), graphs, strict=True)
            )
            return JointDensity(*snapshot.take((free, factors)), self._summation)

        return registry.cached(("density", self._summation, jacobian), build)

    def value_and_grad(
        self, backend: str, exclude: tuple[str, ...], jacobian: bool
    ) -> compiler.ValueGradFunction:
        """Of the continuous variables, with the discrete ones summed out."""
        density = self.density(jacobian)
        if backend == "jax":
            native = self.value_and_grad("llvm", exclude, jacobian)
            return density.cached(("on devices", exclude), lambda: DeviceFunction(native))
        if not (labels := [x.name for x in density.free if x.is_discrete]):
            function = density.value_and_grad(backend, exclude)
        elif backend != "llvm":
            raise ValueError(
                f"only backend='llvm' sums out {list_names(labels)}; compile_logp gives the joint density"
            )
        elif len(labels) == len(density.free):
            raise ValueError(
                f"the model has no gradient, since {list_names(labels)} is all that is free, and discrete"
            )
        else:
            function = all_summed(density, "value_and_grad", exclude).function
        function.watch(self._snapshot.is_current)
        return function

    def outputs(self, var_names: Any = None) -> tuple[Output, ...]:
        registry, snapshot = self._registry, self._snapshot
        if var_names is None:
            entries: list[Entry] = [x for x in registry.entries.values() if isinstance(x, _RECORDED)]
            entries = [x for x in entries if not _is_bulk_of_gaps(registry, x)]
        elif not (entries := registry.select(var_names, "var_names", self._scope)):
            raise ValueError("var_names is empty, so there would be nothing to store")

        def output(entry: Entry) -> Output:
            if not isinstance(entry, _RECORDED):
                raise ValueError(f"var_names holds {entry.label}, which is neither free nor a Deterministic")
            shape, [graph] = check_shape(registry, entry), registry.in_values([entry.variable])
            return Output(entry.name, graph, shape, entry.dims, isinstance(entry, Free))

        return registry.cached(("outputs", *entries), lambda: snapshot.take(tuple(map(output, entries))))

    def problem(
        self,
        var_names: Any = None,
        initvals: Sequence[Any] = (None,),
        seeds: Any = (0,),
        jacobian: bool = True,
    ) -> Problem:
        refuse_batches(self._registry)
        registry, outputs, density = self._registry, self.outputs(var_names), self.density(jacobian)
        _warn_of_point_masses(registry)

        def build() -> Problem:
            axes = tuple((name, Axis(x.size, x.labels)) for name, x in registry.dimensions.items())
            parts = self._snapshot.take((data_values(registry), axes))
            return Problem(density, (), outputs, *parts, batches=self._snapshot.take(self._batches))

        starts = tuple(self._start(given, seed) for given, seed in zip(initvals, seeds, strict=True))
        return replace(registry.cached(("problem", density, outputs), build), starts=starts)

    def _start(self, initvals: Any, seed: Any) -> Start:
        """A value that the caller gave is not loose, so it is kept as it is."""
        registry, shapes = self._registry, start.value_shapes(self._registry)

        def build(rng: np.random.Generator | None = None) -> Start:
            given = {} if initvals is None else start.read_initvals(registry, initvals, self._scope)
            loose = {
                x.value: np.full(n, not (x.dist.is_discrete or {x.value, x.variable} & given.keys()))
                for x, n in shapes.items()
            }
            point = start.flatten(start.start_values(registry, given, rng))
            is_declared = any(isinstance(x.initval, Variable) for x in shapes)
            return Start(read_only(point), read_only(start.flatten(loose) > 0), rng, is_declared)

        if initvals is None and not any(isinstance(x.initval, str) for x in shapes):
            return registry.cached("start", build)
        return build(np.random.default_rng(seed))

    def points(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        registry, free = self._registry, self._registry.of_kind(Free)
        graphs = substitute([x.unconstrain(x.variable) for x in free], registry.bindings(constrained=True))
        values = compiler.batched_function([x.variable for x in free], graphs)(*(draws[x.name] for x in free))
        return np.hstack([x.reshape(len(x), x[0].size) for x in values], dtype=np.float64)

    def guesses(self) -> np.ndarray:
        return prior_guesses(self._registry)

    def prior_facts(self) -> PriorFacts:
        return prior_facts(self._registry)

    def factor_values(self, values: start.Values) -> dict[Entry, np.ndarray]:
        densities = self._any_density().each_factor(values.values())
        return dict(zip(factors_of(self._registry), densities, strict=True))

    def faults(self, q: np.ndarray) -> list[str]:
        values = start.unflatten(self._registry, q)
        return find_faults(self._registry, values, self.factor_values(values))

    @property
    def data_names(self) -> list[str]:
        return [entry.name for entry in self._registry.of_kind(DataEntry)]

    def with_all_rows(self) -> ModelFrontEnd:
        registry = self._registry
        if not batch_counts(registry):
            return self

        def build() -> ModelFrontEnd:
            whole = ModelFrontEnd(copy := deepcopy(registry), self._scope, self._summation)
            whole._batches = read_all_rows(copy)
            return whole

        return registry.cached(("all rows", self._scope, self._summation), build)

    @contextmanager
    def with_data(self, dataset: Mapping[str, Any]) -> Iterator[ModelFrontEnd]:
        """Copies are reused, so each gets the original's data again for whatever the set leaves out."""
        original = self._registry
        registry = self._idle.pop() if self._idle else deepcopy(original)
        try:
            values = {x.name: x.variable.get_value(borrow=True) for x in original.of_kind(DataEntry)}
            labels = {name: x for name, x in original.labels.items() if x is not None}
            for name, value in dataset.items():
                if name in original.dimensions:
                    labels[name] = value
                else:
                    values[entry.name if (entry := original.named(name, self._scope)) else name] = value
            for name, dimension in original.dimensions.items():
                if name not in labels:
                    registry.dimensions[name].labels = None
                    registry.dimensions[name].length.set_value(np.asarray(dimension.size))
            replace_data(registry, values, labels)
            registry.cached("snapshot", Loan)
            yield ModelFrontEnd(registry, self._scope, self._summation)
        finally:
            self._idle.append(registry)


as_problem.register(Registry, lambda registry: ModelFrontEnd(registry, "", "stable").problem())


def _is_bulk_of_gaps(registry: Registry, entry: Entry) -> bool:
    """A long response of counts that nothing reads, or its many gaps, would only fill memory."""
    whole = entry.whole if isinstance(entry, Imputed) else entry
    if not (isinstance(whole, Completed) and whole.keeps_its_name):
        return False
    is_long = math.prod(registry.shape(entry)) > _MOST_UNASKED
    return is_long and registry.with_gaps_left_out(f"{whole.name}_unobserved".__ne__) is not registry


def _normalised_over(entry: Entry) -> str | None:
    """A user's formula need not sum to one, and the gaps in a joint density have no factor of their own."""
    if not isinstance(entry, Free) or (isinstance(entry, Imputed) and entry.whole.is_joint):
        return None
    return entry.name if entry.dist.is_built_in else None


def _warn_of_point_masses(registry: Registry) -> None:
    for entry in registry.of_kind(Free):
        if entry.dist.has_mass_at_lower and not entry.dist.is_discrete:
            warn(
                f"{entry.label} has a point mass, which prior draws reach and a fit never does. To fit it, "
                "declare the continuous variable, and clip it or multiply it by a Bernoulli variable"
            )
