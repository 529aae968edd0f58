"""The model container."""

from __future__ import annotations

import html
from collections.abc import Mapping
from copy import copy, deepcopy
from functools import wraps
from typing import Any, Self

from pytensor.tensor import TensorVariable

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.context import current_model, open_models
from ppl_logp.distributions.declaration import UNSET, chosen_transform
from ppl_logp.distributions.derived.algebra.distribution import distribution_of
from ppl_logp.distributions.inputs import accept_all_arrays
from ppl_logp.distributions.transforms import Transform
from ppl_logp.model import data, declaring, printing
from ppl_logp.model.diagram import Diagram, save_graph
from ppl_logp.model.dimensions import Dimension, check_dimension_name
from ppl_logp.model.entries import DeterministicEntry, PotentialEntry
from ppl_logp.model.evaluation import Evaluation
from ppl_logp.model.registry import Registry


class Model(Evaluation):
    """A set of named variables. Those declared inside `with model:` join it.

    `coords` maps dimensions to their labels. `summation` is how the factors are added: "stable"
    (compensated, the default) or "flat" (plainly, in order). A model made inside another, or given
    `model=`, declares into that one, with `name::` before each name. `coords_mutable` is
    PyMC 5's spelling of more `coords`. `check_bounds` has no effect: an invalid parameter always gives -inf.
    """

    parent: Model | None = None
    check_bounds = True

    def __init__(
        self,
        name: str = "",
        coords: Mapping[str, Any] | None = None,
        check_bounds: bool = True,
        *,
        coords_mutable: Mapping[str, Any] | None = None,
        summation: str | None = None,
        model: Model | None = UNSET,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a Model's name must be a string, not {name!r}; labels go in coords=")
        if model is UNSET:
            others = [x for x in open_models.get() if x is not self and isinstance(x, Model)]
            model = others[-1] if others else None
        self.registry: Registry = model.registry if model else Registry()
        self.name: str = model.full_name(name) if model and name else model.name if model else name
        self.summation: str = model.summation if model else "stable"
        self.summation = self._summation(summation)
        self.parent, self.check_bounds = model, check_bounds
        for labels in (coords, coords_mutable):
            if labels is not None:
                self.add_coords(labels)

    def __init_subclass__(cls, **options: Any) -> None:
        """As in PyMC, what a subclass's `__init__` declares joins the new model."""
        super().__init_subclass__(**options)
        if (own := vars(cls).get("__init__")) is not None:

            @wraps(own)
            def opened(self: Model, *args: Any, **kwargs: Any) -> None:
                with self:
                    own(self, *args, **kwargs)

            cls.__init__ = opened  # type: ignore[method-assign]

    @property
    def root(self) -> Model:
        """The outermost model that this one declares into, or itself."""
        return self if self.parent is None else self.parent.root

    @property
    def isroot(self) -> bool:
        """Whether this model is nested in no other."""
        return self.parent is None

    @classmethod
    def get_context(cls, error_if_none: bool = True, allow_block_model_access: bool = False) -> Model | None:
        """The innermost open model.

        If none is open it raises, or with `error_if_none=False` gives None. `allow_block_model_access` has no
        effect.
        """
        return modelcontext(None, "get_context") if error_if_none or open_models.get() else None

    def __enter__(self) -> Self:
        accept_all_arrays()
        open_models.set((*open_models.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        open_models.set(open_models.get()[:-1])

    # ---- declaring

    def check_new_name(self, name: str) -> None:
        """Raise a ValueError if `name` already belongs to a variable or a dimension."""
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
        total_size: Any = None,
    ) -> TensorVariable:
        """Add a random variable. Calling a distribution, as in `Normal("x")`, does this.

        `dist` is the distribution, and `transform` the whole transform, with no default added. `observed`,
        `dims`, `initval` and `total_size` are as in any declaration.
        """
        name = self.full_name(name)
        return declaring.declare_random(
            self.registry, name, dist, observed, dims, initval, transform, total_size
        )

    def register_rv(
        self,
        rv_var: Any,
        name: str,
        *,
        observed: Any = None,
        dims: Any = None,
        default_transform: Any = UNSET,
        transform: Any = UNSET,
        initval: Any = None,
        total_size: Any = None,
    ) -> TensorVariable:
        """Add `rv_var`, a `.dist()` or an expression of some, as the variable `name`.

        `observed`, `dims`, `default_transform`, `transform`, `initval` and `total_size` are as in any
        declaration.
        """
        if not isinstance(dist := distribution_of(rv_var), Distribution):
            raise TypeError(f"{name!r} must be a distribution, such as Normal.dist(0, 1), not {rv_var!r}")
        dist = copy(dist)
        dist.label = f"{dist.name} {name!r}"
        chosen = chosen_transform(dist, default_transform, transform, is_free=observed is None)
        return self.register(
            name, dist, observed=observed, dims=dims, initval=initval, transform=chosen, total_size=total_size
        )

    def add_deterministic(self, name: str, value: Any, dims: Any = None) -> TensorVariable:
        """Record the expression `value` in every draw, as `Deterministic` does."""
        name = self.full_name(name)
        return declaring.declare_expression(self.registry, DeterministicEntry, name, value, dims).variable

    def add_potential(self, name: str, value: Any, dims: Any = None) -> TensorVariable:
        """Add the sum of the expression `value` to the log density, as `Potential` does."""
        name = self.full_name(name)
        return declaring.declare_expression(self.registry, PotentialEntry, name, value, dims).variable

    def add_data(self, name: str, value: Any, dims: Any = None, coords: Any = None) -> TensorVariable:
        """Declare the array `value` as `Data` does. `coords` adds labels to the model."""
        coords = {} if coords is None else coords
        return data.declare_data(self.registry, self.full_name(name), value, dims, coords).variable

    def add_coords(self, coords: Mapping[str, Any], *, lengths: Mapping[str, int] | None = None) -> None:
        """Add the dimensions that `coords` maps to labels. One in `lengths` may have None for labels."""
        if not lengths:
            return self.registry.add([], data.dimensions_from(self.registry, coords))
        for name, values in coords.items():
            self.add_coord(name, values, length=lengths.get(name))

    def add_coord(
        self, name: str, values: Any = None, mutable: bool | None = None, *, length: int | None = None
    ) -> None:
        """Add a dimension, with the labels `values` or with only a `length`. Every one is `mutable`."""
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
        """Give one Data new `values`, and dimensions new `coords`. `ppl.set_data` replaces several."""
        data.replace_data(self.registry, {self.full_name(name): values}, {} if coords is None else coords)

    def set_dim(self, name: str, new_length: int, coord_values: Any = None) -> None:
        """Resize a dimension to `new_length`. One that has labels needs new ones, in `coord_values`."""
        size = Dimension.of(name, new_length).size
        has_labels = self.coords.get(name) is not None
        if has_labels if coord_values is None else len(coord_values) != size:
            raise ValueError(f"the dimension {name!r} needs {size} labels in coord_values")
        coords = {} if coord_values is None else {name: coord_values}
        data.replace_data(self.registry, {}, coords, {name: size})

    # ---- looking at it

    def str_repr(self, formatting: str = "plain", include_params: bool = True) -> str:
        """The model's equations.

        `formatting` is "plain" or "latex". `include_params=False` leaves out the parameters.
        """
        if formatting not in ("plain", "latex"):
            raise ValueError(f"formatting must be 'plain' or 'latex', not {formatting!r}")
        return (printing.as_text if formatting == "plain" else printing.as_latex)(
            self.registry, include_params
        )

    def __repr__(self) -> str:
        return self.str_repr()

    def _repr_html_(self) -> str:
        # <pre> keeps a notebook from reading dollar signs as mathematics.
        return f"<pre>{html.escape(self.str_repr())}</pre>"

    def _repr_latex_(self) -> str:
        return self.str_repr("latex")

    def table(
        self,
        *,
        split_groups: bool = True,
        truncate_deterministic: int | None = None,
        parameter_count: bool = True,
    ) -> Any:
        """The equations and their shapes, as a `rich` table.

        `split_groups` puts each kind of variable together, `truncate_deterministic` is the most characters of
        a Deterministic's formula, and `parameter_count` adds the number of free elements.
        """
        return printing.as_table(self.registry, split_groups, truncate_deterministic, parameter_count)

    def _diagram(self, var_names: Any = None, include_dim_lengths: bool = True) -> Diagram:
        """The nodes, edges and plates of the model, or of `var_names` and their ancestors."""
        chosen = None if var_names is None else self.registry.select(var_names, "var_names", self.name)
        return Diagram(self.registry, chosen, include_dim_lengths)

    def to_graphviz(
        self,
        *,
        var_names: Any = None,
        save: Any = None,
        graph_attr: Any = None,
        formatting: str = "plain",
        figsize: tuple[float, float] | None = None,
        dpi: int = 300,
        node_formatters: Mapping[str, Any] | None = None,
        include_dim_lengths: bool = True,
    ) -> Any:
        """A `graphviz.Digraph` of the model, or of `var_names` and their ancestors.

        `save` names a file, which takes `figsize`, in inches, and `dpi`. `node_formatters` maps a kind of
        node, such as "Deterministic", to a function from its variable to Graphviz's attributes. `graph_attr`
        has those of the graph. `include_dim_lengths` shows the plates' lengths, and `formatting` must be
        "plain".
        """
        diagram = self._diagram(var_names, include_dim_lengths)
        graph = diagram.as_graphviz(diagram.attributes(formatting, node_formatters), graph_attr)
        if save is not None:
            save_graph(graph, save, figsize, dpi)
        return graph

    def copy(self) -> Self:
        """An independent model, with its own variables and data."""
        return deepcopy(self)

    __copy__ = copy


def modelcontext(model: Model | None, needed_by: str = "this call") -> Model:
    """`model`, or if that is None, the innermost open one. `needed_by` names the caller in an error."""
    found = current_model(needed_by, ", or pass model=") if model is None else model
    if not isinstance(found, Model):
        if any(kind.__module__.startswith("pymc.") for kind in type(found).__mro__):
            raise TypeError(f"{needed_by} takes only a ppl.Model. For PyMC's, call PyMC's own, on our draws")
        raise TypeError(f"model must be a ppl.Model, not {type(found).__name__}")
    return found
