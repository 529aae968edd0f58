"""The model container."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from typing import Any, Self

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp import compiler
from ppl_logp.distributions import Distribution
from ppl_logp.distributions.context import current_model, open_models
from ppl_logp.distributions.declaration import UNSET
from ppl_logp.distributions.inputs import accept_all_arrays, as_tensor
from ppl_logp.distributions.transforms import Transform
from ppl_logp.messages import suggest
from ppl_logp.model import data, debugging, declaring, observations, printing, start
from ppl_logp.model.diagram import diagram
from ppl_logp.model.dimensions import Dimension, Dims, check_dimension_name
from ppl_logp.model.entries import Completed, DataEntry, DeterministicEntry, Free, Observed, PotentialEntry
from ppl_logp.model.factors import factors_of
from ppl_logp.model.front_end import ModelFrontEnd
from ppl_logp.model.registry import Registry
from ppl_logp.ops.variadic import SUMMATIONS, sum_factors
from ppl_logp.problem import Problem

Point = Mapping[str, Any]


class Model:
    """A set of named variables. Those declared inside `with model:` join it.

    `coords` maps dimensions to their labels. `summation` is how the factors are added: "stable"
    (compensated, the default) or "flat" (plainly, in order). A model made inside another, or given
    `model=`, declares into that one, with `name::` before each name.
    """

    def __init__(
        self,
        name: str = "",
        coords: Mapping[str, Any] | None = None,
        *,
        summation: str | None = None,
        model: Model | None = UNSET,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a Model's name must be a string, not {name!r}; labels go in coords=")
        if model is UNSET:
            model = modelcontext(None) if open_models.get() else None
        self.registry: Registry = model.registry if model else Registry()
        self.name: str = model.full_name(name) if model and name else model.name if model else name
        self.summation: str = model.summation if model else "stable"
        self.summation = self._summation(summation)
        if coords is not None:
            self.add_coords(coords)

    def __enter__(self) -> Self:
        accept_all_arrays()
        open_models.set((*open_models.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        open_models.set(open_models.get()[:-1])

    # ---- declaring

    def full_name(self, name: Any) -> str:
        """`name` with this model's prefix."""
        if not isinstance(name, str) or not name:
            raise TypeError(f"the first argument must be the variable's name, a string, but is {name!r}")
        prefix = f"{self.name}::" if self.name else ""
        return str(name) if name.startswith(prefix) else prefix + name

    def check_new_name(self, name: str) -> None:
        self.registry.check_new_names([self.full_name(name)])

    def register(
        self,
        name: str,
        dist: Distribution,
        *,
        observed: Any = None,
        dims: Any = None,
        initval: Any = None,
        transform: Transform | None = None,
    ) -> TensorVariable:
        """Add a random variable. Calling a distribution, as in `Normal("x")`, does this."""
        name = self.full_name(name)
        return declaring.declare_random(self.registry, name, dist, observed, dims, initval, transform)

    def add_deterministic(self, name: str, value: Any, dims: Any = None) -> TensorVariable:
        name = self.full_name(name)
        return declaring.declare_expression(self.registry, DeterministicEntry, name, value, dims).variable

    def add_potential(self, name: str, value: Any, dims: Any = None) -> TensorVariable:
        name = self.full_name(name)
        return declaring.declare_expression(self.registry, PotentialEntry, name, value, dims).variable

    def add_data(self, name: str, value: Any, dims: Any = None, coords: Any = None) -> TensorVariable:
        coords = {} if coords is None else coords
        return data.declare_data(self.registry, self.full_name(name), value, dims, coords).variable

    def add_coords(self, coords: Mapping[str, Any]) -> None:
        self.registry.add([], data.dimensions_from(self.registry, coords))

    def add_coord(self, name: str, values: Any = None, *, length: int | None = None) -> None:
        """Add a dimension, with labels or with only a length."""
        check_dimension_name(name)
        if values is not None:
            if length is not None and length != len(values):
                raise ValueError(f"the dimension {name!r} is given {len(values)} labels, but length={length}")
            self.add_coords({name: values})
        elif name not in self.registry.dimensions:
            self.registry.check_new_names([], [name])
            self.registry.add([], {name: Dimension.of(name, length)})
        elif self.registry.dimensions[name].size != length:
            raise ValueError(f"the dimension {name!r} exists with another length; set_dim changes it")

    def set_data(self, name: str, values: Any, coords: Mapping[str, Any] | None = None) -> None:
        """Replace one Data. `ppl.set_data` replaces several at once."""
        data.replace_data(self.registry, {self.full_name(name): values}, {} if coords is None else coords)

    def set_dim(self, name: str, new_length: int, coord_values: Any = None) -> None:
        """Resize a dimension. One that has labels needs new ones."""
        size = Dimension.of(name, new_length).size
        has_labels = self.coords.get(name) is not None
        if has_labels if coord_values is None else len(coord_values) != size:
            raise ValueError(f"the dimension {name!r} needs {size} labels in coord_values")
        coords = {} if coord_values is None else {name: coord_values}
        data.replace_data(self.registry, {}, coords, {name: size})

    # ---- contents

    def __getitem__(self, name: str) -> TensorVariable:
        if (entry := self.registry.named(name, self.name)) is None:
            raise KeyError(f"the model has no variable {name!r}{suggest(name, self.registry.entries)}")
        return entry.variable

    def __contains__(self, name: str) -> bool:
        return self.registry.named(name, self.name) is not None

    def __getattr__(self, name: str) -> TensorVariable:
        if "registry" not in vars(self) or name not in self:
            raise AttributeError(f"the model has no attribute or variable {name!r}")
        return self[name]

    @property
    def free(self) -> list[Free]:
        """The free variables' entries, which hold each one's distribution and transform."""
        return self.registry.of_kind(Free)

    @property
    def named_vars(self) -> dict[str, TensorVariable]:
        return {name: entry.variable for name, entry in self.registry.entries.items()}

    @property
    def free_RVs(self) -> list[TensorVariable]:
        return self.registry.variables(Free)

    @property
    def observed_RVs(self) -> list[TensorVariable]:
        return self.registry.variables(Observed)

    @property
    def basic_RVs(self) -> list[TensorVariable]:
        return self.free_RVs + self.observed_RVs

    @property
    def unobserved_RVs(self) -> list[TensorVariable]:
        return self.free_RVs + self.deterministics

    @property
    def deterministics(self) -> list[TensorVariable]:
        return self.registry.variables(DeterministicEntry, Completed)

    @property
    def potentials(self) -> list[TensorVariable]:
        return self.registry.variables(PotentialEntry)

    @property
    def data_vars(self) -> list[TensorVariable]:
        return self.registry.variables(DataEntry)

    @property
    def value_vars(self) -> list[TensorVariable]:
        """The unconstrained variables, which `logp()` takes as inputs."""
        return [entry.value for entry in self.free]

    @property
    def rvs_to_values(self) -> dict[TensorVariable, TensorVariable]:
        observed = {entry.variable: entry.data for entry in self.registry.of_kind(Observed)}
        return {entry.variable: entry.value for entry in self.free} | observed

    @property
    def rvs_to_transforms(self) -> dict[TensorVariable, Transform | None]:
        return {entry.variable: entry.transform for entry in self.free} | dict.fromkeys(self.observed_RVs)

    @property
    def named_vars_to_dims(self) -> dict[str, Dims]:
        return {name: entry.dims for name, entry in self.registry.entries.items() if entry.dims}

    @property
    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        def as_tuple(labels: Any) -> tuple[Any, ...]:
            return tuple(labels if labels.dtype.kind in "Mm" else labels.tolist())

        return {name: None if x is None else as_tuple(x) for name, x in self.registry.labels.items()}

    @property
    def dim_lengths(self) -> dict[str, TensorVariable]:
        return {name: dimension.length for name, dimension in self.registry.dimensions.items()}

    def value_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of `value_vars` under the present data."""
        return list(start.value_shapes(self.registry).values())

    def in_values(self, expressions: Sequence[Variable]) -> list[Variable]:
        """Expressions of the model's variables, rewritten in terms of `value_vars` and the observations."""
        return self.registry.in_values(expressions)

    replace_rvs_by_values = in_values

    # ---- the density

    @property
    def factors(self) -> dict[str, TensorVariable]:
        """Each variable's and Potential's log density, event by event, with its Jacobian."""
        return {entry.name: factor for entry, factor in factors_of(self.registry).items()}

    def _summation(self, summation: str | None) -> str:
        if (chosen := self.summation if summation is None else summation) not in SUMMATIONS:
            raise ValueError(f"summation must be 'stable' or 'flat', not {chosen!r}")
        return chosen

    def logp(
        self, summation: str | None = None, jacobian: bool = True, *, vars: Any = None, sum: bool = True
    ) -> Any:
        """The summed graph. `vars` chooses factors, and `sum=False` gives them as a list."""
        factors = factors_of(self.registry, jacobian)
        chosen = list(factors) if vars is None else self.registry.select(vars, "vars", self.name)
        for entry in chosen:
            if entry not in factors:
                raise ValueError(f"vars holds {entry.label}, which has no log density")
        terms = [factors[entry] for entry in chosen]
        return sum_factors(terms, self._summation(summation)) if sum else terms

    def value_and_grad(
        self,
        summation: str | None = None,
        backend: str = "llvm",
        *,
        exclude: Iterable[str] = (),
        jacobian: bool = True,
    ) -> compiler.ValueGradFunction:
        """`f(q) -> (logp, gradient)` on the flat unconstrained vector, for the present data.

        `backend="pytensor"` is the unoptimized reference. `exclude` turns off rewrites by name.
        """
        names = (exclude,) if isinstance(exclude, str) else tuple(exclude)
        return self._front_end(summation).value_and_grad(backend, names, jacobian)

    def _front_end(self, summation: str | None = None) -> ModelFrontEnd:
        return ModelFrontEnd(self.registry, self.name, self._summation(summation))

    def to_problem(self, var_names: Any = None) -> Problem:
        """What inference needs of the model under its present data, which later changes do not reach."""
        return ModelFrontEnd(self.registry.for_inference(), self.name, self.summation).problem(var_names)

    def initial_point(self, random_seed: Any = None) -> dict[str, np.ndarray]:
        """Unconstrained starting values. The seed matters only for `initval="prior"`."""
        return {x.name: value for x, value in start.start_values(self.registry, None, random_seed).items()}

    def set_initval(self, rv_var: Any, initval: Any) -> None:
        if not isinstance(entry := self.registry.find(rv_var, "set_initval", self.name), Free):
            raise ValueError(f"{entry.label} is not a free variable, so it cannot take an initval")
        entry.initval = start.read_initval(initval, self.registry.shape(entry), entry.label)
        self.registry.add([], {})

    def _point_function(self, outputs: Callable[[], Any]) -> Callable[[Point], Any]:
        """Compile `outputs()` as a function of a point, and again whenever the model has changed."""

        @lru_cache(maxsize=1)
        def compiled(state: object) -> compiler.Function:
            return compiler.function(self.value_vars, outputs())

        def call(point: Point) -> Any:
            return compiled(self.registry.state)(*start.read_point(self.registry, point).values())

        compiled(self.registry.state)
        return call

    def compile_fn(self, outs: Any) -> Callable[[Point], Any]:
        """A function from a point to the value of an expression, or to those of a list of them."""
        several = isinstance(outs, list | tuple)

        def outputs() -> Any:
            tensors = [as_tensor(x, "outs") for x in (outs if several else [outs])]
            for tensor in tensors:
                observations.check_gaps_unread(self.registry, tensor, "outs", nan_ok=True)
            return self.in_values(tensors) if several else self.in_values(tensors)[0]

        return self._point_function(outputs)

    def compile_logp(
        self, vars: Any = None, jacobian: bool = True, sum: bool = True
    ) -> Callable[[Point], Any]:
        """A function from a point, as `initial_point` gives, to the log density."""
        if vars is not None or not sum or not self.free or any(x.dist.is_discrete for x in self.free):
            return self._point_function(lambda: self.logp(jacobian=jacobian, vars=vars, sum=sum))
        self.value_and_grad(jacobian=jacobian)
        return lambda point: np.float64(self.value_and_grad(jacobian=jacobian)(self._flat(point))[0])

    def _coordinates(self, vars: Any, jacobian: bool) -> np.ndarray:
        """The places of all free variables, or of `vars`, in the flat vector."""
        density = self._front_end().density(jacobian)
        if vars is None:
            return np.arange(density.ndim)
        columns = {x.name: at for x, at in density.columns.items()}
        chosen = self.registry.select(vars, "vars", self.name)
        for entry in chosen:
            if not isinstance(entry, Free):
                raise ValueError(f"vars holds {entry.label}, which is not a free variable")
        return np.r_[(slice(0, 0), *(columns[entry.name] for entry in chosen))]

    def compile_dlogp(self, vars: Any = None, jacobian: bool = True) -> Callable[[Point], np.ndarray]:
        """A function from a point to the flat gradient, in all free variables or in `vars`."""

        def gradient(point: Point) -> np.ndarray:
            _, whole = self.value_and_grad(jacobian=jacobian)(self._flat(point))
            return whole[self._coordinates(vars, jacobian)]

        self.value_and_grad(jacobian=jacobian)
        self._coordinates(vars, jacobian)
        return gradient

    def compile_d2logp(
        self, vars: Any = None, jacobian: bool = True, negate_output: bool = True
    ) -> Callable[[Point], np.ndarray]:
        """Likewise for the matrix of second derivatives. As in PyMC, it is negated by default."""

        def hessian(point: Point) -> np.ndarray:
            function = self._front_end().density(jacobian).hessian()
            matrix = function(self._flat(point), self._coordinates(vars, jacobian))
            return np.negative(matrix, out=matrix) if negate_output else matrix

        self._coordinates(vars, jacobian)
        self._front_end().density(jacobian).hessian()
        return hessian

    def _flat(self, point: Point) -> np.ndarray:
        return start.flatten(start.read_point(self.registry, point))

    # ---- looking at it

    def _read(self, point: Point | None) -> dict[Variable, np.ndarray]:
        return start.start_values(self.registry) if point is None else start.read_point(self.registry, point)

    def point_logps(self, point: Point | None = None, round_vals: int = 2) -> dict[str, float]:
        """The total of each factor at a point, by default the initial one."""
        densities = self._front_end().factor_values(self._read(point))
        return {entry.name: round(float(x.sum()), round_vals) for entry, x in densities.items()}

    def debug(self, point: Point | None = None) -> None:
        """Print the factors, rows and parameter values behind a logp or gradient that is not finite."""
        values = self._read(point)
        faults = debugging.find_faults(self.registry, values, self._front_end().factor_values(values))
        print("\n".join(faults) or "No problems found: the log density and its gradient are finite here.")

    def str_repr(self, formatting: str = "plain") -> str:
        """The model's equations, as "plain" text or "latex"."""
        if formatting not in ("plain", "latex"):
            raise ValueError(f"formatting must be 'plain' or 'latex', not {formatting!r}")
        return printing.as_text(self.registry) if formatting == "plain" else printing.as_latex(self.registry)

    def __repr__(self) -> str:
        return self.str_repr()

    def _repr_html_(self) -> str:
        # <pre> keeps a notebook from reading dollar signs as mathematics.
        return f"<pre>{html.escape(self.str_repr())}</pre>"

    def _repr_latex_(self) -> str:
        return self.str_repr("latex")

    def to_graphviz(self, *, var_names: Any = None, save: Any = None, graph_attr: Any = None) -> Any:
        """A `graphviz.Digraph` of the model, or of `var_names` and their ancestors. `save` names a file."""
        chosen = None if var_names is None else self.registry.select(var_names, "var_names", self.name)
        return diagram(self.registry, chosen, save, graph_attr)

    def copy(self) -> Self:
        """An independent model, with its own variables and data."""
        return deepcopy(self)


def modelcontext(model: Model | None, needed_by: str = "this call") -> Model:
    """`model`, or if that is None, the innermost open one."""
    found = current_model(needed_by, ", or pass model=") if model is None else model
    if not isinstance(found, Model):
        if any(kind.__module__.startswith("pymc.") for kind in type(found).__mro__):
            raise TypeError(f"{needed_by} takes only a ppl.Model. For PyMC's, call PyMC's own, on our draws")
        raise TypeError(f"model must be a ppl.Model, not {type(found).__name__}")
    return found
