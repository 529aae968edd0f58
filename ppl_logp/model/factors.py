"""A model's log-density factors."""

from pytensor.tensor import TensorVariable

from ppl_logp.distributions import CustomDist
from ppl_logp.distributions.constants import noting_sizes
from ppl_logp.distributions.inputs import as_float
from ppl_logp.model.entries import DeterministicEntry, Entry, Free, Observed, PotentialEntry, Random
from ppl_logp.model.observations import check_gaps_unread, density_at_rows, rows_in_likelihood
from ppl_logp.model.registry import Registry
from ppl_logp.model.validation import check_likelihood


def factor_of(registry: Registry, entry: Free | Observed | PotentialEntry, jacobian: bool) -> TensorVariable:
    """An entry's factor, in terms of its own unconstrained value and the variables that the user holds."""
    if isinstance(entry, Observed):
        rows = rows_in_likelihood(registry, entry)
        factor = entry.factor() if rows is None else density_at_rows(registry, entry, rows)
    else:
        factor = entry.factor(jacobian) if isinstance(entry, Free) else as_float(entry.variable)
    check_gaps_unread(registry, factor, entry.label)
    return factor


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
            terms = {entry: factor_of(registry, entry, jacobian) for entry in entries}
            factors = registry.in_values([y if x.weight is None else y * x.weight for x, y in terms.items()])
        for recorded in registry.of_kind(DeterministicEntry):
            check_gaps_unread(registry, recorded.variable, recorded.label, nan_ok=True)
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
    return isinstance(entry, Random) and any(isinstance(part, CustomDist) for part in entry.dist._nested())
