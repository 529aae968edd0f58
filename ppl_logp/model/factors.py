"""A model's log-density factors, and their compiled sum."""

from typing import TYPE_CHECKING

import numpy as np
from pytensor.tensor import TensorVariable

from ppl_logp import compiler
from ppl_logp.distributions import CustomDist
from ppl_logp.distributions.constants import noting_sizes
from ppl_logp.distributions.parameters import as_float
from ppl_logp.model.checks import missing_events, nested
from ppl_logp.model.entries import Entry, Free, Observed, PotentialEntry, Random
from ppl_logp.model.graphs import among
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import value_shapes
from ppl_logp.model.validation import check_likelihood
from ppl_logp.ops.variadic import sum_factors

if TYPE_CHECKING:
    from ppl_logp.compiler import ValueGradFunction

__all__ = ["compile_value_and_grad", "factor_of", "factors_of", "rows_in_likelihood"]


def rows_in_likelihood(registry: Registry, entry: Observed) -> np.ndarray | None:
    """The flat positions of the events that were observed, or None if all were."""
    missing = missing_events(entry.dist, registry.observations(entry), entry.label)
    return np.flatnonzero(~missing) if missing.any() else None


def factor_of(registry: Registry, entry: Free | Observed | PotentialEntry, jacobian: bool) -> TensorVariable:
    """An entry's factor, in terms of its own unconstrained value and the variables that the user holds."""
    if isinstance(entry, Free):
        return entry.factor(jacobian)
    if isinstance(entry, PotentialEntry):
        return as_float(entry.variable)
    rows = rows_in_likelihood(registry, entry)
    if rows is not None:
        for other in registry.entries.values():
            if isinstance(other, Free | Observed | PotentialEntry) and among(other.inputs, {entry.variable}):
                raise ValueError(f"{other.label} depends on {entry.label}, some of whose values are missing")
    return entry.factor(rows)


def factors_of(registry: Registry, jacobian: bool = True) -> dict[Entry, TensorVariable]:
    """Every factor, in order of declaration and in terms of the unconstrained variables."""

    def build() -> dict[Entry, TensorVariable]:
        check_likelihood(registry)
        entries = [x for x in registry.entries.values() if isinstance(x, Free | Observed | PotentialEntry)]
        may_last = not any(_reads_data(registry, entry) for entry in entries)
        # Building the graphs takes longer than a small fit, and most hold for any data.
        if may_last and key in registry.lasting:
            earlier, size_tests = registry.lasting[key]
            if all(holds() for holds in size_tests):
                return earlier
        with noting_sizes() as size_tests:
            factors = registry.in_values([factor_of(registry, entry, jacobian) for entry in entries])
        for entry, factor in zip(entries, factors, strict=True):
            if factor.owner is not None and factor.name is None:
                factor.name = entry.name
        built: dict[Entry, TensorVariable] = dict(zip(entries, factors, strict=True))
        if may_last:
            registry.lasting[key] = built, size_tests
        return built

    key = ("factors", jacobian)
    return registry.cached(key, build)


def _reads_data(registry: Registry, entry: Entry) -> bool:
    """Whether the present data may shape the entry's graph: some are missing, or a user's code builds it."""
    if isinstance(entry, Observed) and rows_in_likelihood(registry, entry) is not None:
        return True
    return isinstance(entry, Random) and any(isinstance(part, CustomDist) for part in nested(entry.dist))


def _refuse_what_has_no_gradient(registry: Registry) -> None:
    if not (free := registry.of_kind(Free)):
        raise ValueError(
            "the model has no free variables: declare at least one distribution without observed="
        )
    for entry in free:
        if entry.dist.is_discrete:
            raise ValueError(
                f"{entry.label} is discrete and not observed, so it has no gradient. "
                "Sum it out with a Mixture: in place of z ~ Categorical(w) and y ~ Normal(mu[z], sigma), "
                "write ppl.Mixture('y', w, ppl.Normal.dist(mu, sigma), observed=y)"
            )


def compile_value_and_grad(
    registry: Registry, summation: str, backend: str, exclude: tuple[str, ...], jacobian: bool
) -> "ValueGradFunction":
    def build() -> "ValueGradFunction":
        _refuse_what_has_no_gradient(registry)
        logp = sum_factors(list(factors_of(registry, jacobian).values()), summation)
        shapes = value_shapes(registry)
        variables = [entry.value for entry in shapes]
        return compiler.ValueGradFunction(
            logp, variables, list(shapes.values()), exclude=exclude, backend=backend
        )

    key = ("value and gradient", summation, backend, exclude, jacobian)
    if not registry.cached(key, build).is_current():  # A CustomDist may read a shared variable of its own.
        registry.forget()
    return registry.cached(key, build)
