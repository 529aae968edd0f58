"""What a model holds, under PyMC's names."""

from collections.abc import Sequence
from typing import Any

from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.transforms import Transform
from ppl_logp.messages import suggest
from ppl_logp.migration import advice_on
from ppl_logp.model import start
from ppl_logp.model.entries import Completed, DataEntry, DeterministicEntry, Free, Observed, PotentialEntry
from ppl_logp.model.registry import Registry
from ppl_logp.problem.parts import Dims


class Contents:
    """The part of `Model` that lists its variables and dimensions."""

    registry: Registry
    name: str

    @property
    def prefix(self) -> str:
        """The model's name, which stands with `::` before those of its variables."""
        return self.name

    def full_name(self, name: Any) -> str:
        """`name` with this model's prefix."""
        if not isinstance(name, str) or not name:
            raise TypeError(f"the first argument must be the variable's name, a string, but is {name!r}")
        prefix = f"{self.name}::" if self.name else ""
        return str(name) if name.startswith(prefix) else prefix + name

    name_for = full_name

    def name_of(self, name: str) -> str:
        """`name` without this model's prefix."""
        return name.removeprefix(f"{self.name}::") if self.name else name

    def __getitem__(self, name: str) -> TensorVariable:
        if (entry := self.registry.named(name, self.name)) is None:
            raise KeyError(f"the model has no variable {name!r}{suggest(name, self.registry.entries)}")
        return entry.variable

    def __contains__(self, name: str) -> bool:
        return self.registry.named(name, self.name) is not None

    def __getattr__(self, name: str) -> TensorVariable:
        if "registry" not in vars(self) or name not in self:
            advice = advice_on(f"Model.{name}")
            raise AttributeError(f"the model has no attribute or variable {name!r}{advice and f'. {advice}'}")
        return self[name]

    @property
    def free(self) -> list[Free]:
        """The free variables' entries, which hold each one's distribution and transform."""
        return self.registry.of_kind(Free)

    @property
    def named_vars(self) -> dict[str, TensorVariable]:
        """Every variable, Deterministic, Potential and Data, by name."""
        return {name: entry.variable for name, entry in self.registry.entries.items()}

    @property
    def free_RVs(self) -> list[TensorVariable]:
        """The random variables that have no observations, in order of declaration."""
        return self.registry.variables(Free)

    @property
    def observed_RVs(self) -> list[TensorVariable]:
        """The random variables that have observations."""
        return self.registry.variables(Observed)

    @property
    def basic_RVs(self) -> list[TensorVariable]:
        """`free_RVs`, then `observed_RVs`."""
        return self.free_RVs + self.observed_RVs

    @property
    def unobserved_RVs(self) -> list[TensorVariable]:
        """`free_RVs`, then `deterministics`."""
        return self.free_RVs + self.deterministics

    @property
    def deterministics(self) -> list[TensorVariable]:
        """The Deterministics, and each variable that its imputed gaps complete."""
        return self.registry.variables(DeterministicEntry, Completed)

    @property
    def potentials(self) -> list[TensorVariable]:
        """The terms that `Potential` added."""
        return self.registry.variables(PotentialEntry)

    @property
    def data_vars(self) -> list[TensorVariable]:
        """The arrays that `Data` declared."""
        return self.registry.variables(DataEntry)

    @property
    def value_vars(self) -> list[TensorVariable]:
        """The unconstrained variables, which `logp()` takes as inputs."""
        return [entry.value for entry in self.free]

    @property
    def continuous_value_vars(self) -> list[TensorVariable]:
        """Those `value_vars` that belong to continuous variables."""
        return [entry.value for entry in self.free if not entry.dist.is_discrete]

    @property
    def discrete_value_vars(self) -> list[TensorVariable]:
        """Those `value_vars` that belong to discrete variables."""
        return [entry.value for entry in self.free if entry.dist.is_discrete]

    @property
    def unobserved_value_vars(self) -> list[Variable]:
        """`value_vars`, then in terms of them the transformed variables and the Deterministics."""
        others = [entry.variable for entry in self.free if entry.transform is not None] + self.deterministics
        return [
            *self.value_vars,
            *(x.copy(y.name) for x, y in zip(self.in_values(others), others, strict=True)),
        ]

    @property
    def values_to_rvs(self) -> dict[TensorVariable, TensorVariable]:
        """The inverse of `rvs_to_values`."""
        return {value: variable for variable, value in self.rvs_to_values.items()}

    @property
    def rvs_to_initial_values(self) -> dict[TensorVariable, Any]:
        """Each free variable's `initval`, or None."""
        return {entry.variable: entry.initval for entry in self.free}

    @property
    def rvs_to_values(self) -> dict[TensorVariable, TensorVariable]:
        """Each free variable's unconstrained form, and each observed variable's data."""
        observed = {entry.variable: entry.data for entry in self.registry.of_kind(Observed)}
        return {entry.variable: entry.value for entry in self.free} | observed

    @property
    def rvs_to_transforms(self) -> dict[TensorVariable, Transform | None]:
        """Each random variable's transform, or None."""
        return {entry.variable: entry.transform for entry in self.free} | dict.fromkeys(self.observed_RVs)

    @property
    def named_vars_to_dims(self) -> dict[str, Dims]:
        """The dims of each variable that has any, by its name."""
        return {name: entry.dims for name, entry in self.registry.entries.items() if entry.dims}

    @property
    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        """Each dimension's labels, or None where it has only a length."""

        def as_tuple(labels: Any) -> tuple[Any, ...]:
            return tuple(labels if labels.dtype.kind in "Mm" else labels.tolist())

        return {name: None if x is None else as_tuple(x) for name, x in self.registry.labels.items()}

    @property
    def dim_lengths(self) -> dict[str, TensorVariable]:
        """Each dimension's length, as a tensor that follows `set_data`."""
        return {name: dimension.length for name, dimension in self.registry.dimensions.items()}

    def shape_from_dims(self, dims: str | Sequence[str]) -> tuple[int, ...]:
        """The present lengths of `dims`, which is one name or several."""
        known, names = self.registry.dimensions, [dims] if isinstance(dims, str) else dims
        for name in set(names).difference(known):
            raise ValueError(f"the model has no dimension {name!r}{suggest(name, known)}")
        return tuple(known[name].size for name in names)

    def eval_rv_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each free variable, and of its unconstrained form."""
        shapes = start.value_shapes(self.registry).items()
        return {k: n for x, own in shapes for k, n in ((x.value.name, own), (x.name, self.registry.shape(x)))}

    def value_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of `value_vars` under the present data."""
        return list(start.value_shapes(self.registry).values())

    def in_values(self, expressions: Sequence[Variable]) -> list[Variable]:
        """`expressions` of the model's variables, in terms of `value_vars` and the observations."""
        return self.registry.in_values(expressions)

    replace_rvs_by_values = in_values
