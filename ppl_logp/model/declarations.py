"""The calls that act on the open model, other than distributions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from ppl_logp.messages import refuse_options
from ppl_logp.model.core import Model, modelcontext
from ppl_logp.model.data import labels_of, replace_data


def Data(
    name: str,
    value: Any,
    *,
    dims: Any = None,
    coords: Mapping[str, Any] | None = None,
    infer_dims_and_coords: bool = False,
    model: Model | None = None,
    **unsupported: Any,
) -> TensorVariable:
    """An array that `set_data` can replace, with one of another length too.

    `coords` adds labels to the model. `infer_dims_and_coords` takes them from a pandas or xarray value.
    Every Data can be resized, so `mutable=` and `shape=` have no effect.
    """
    label = f"Data {name!r}"
    infers = unsupported.pop("export_index_as_coords", False) or infer_dims_and_coords
    refuse_options(Data, {k: x for k, x in unsupported.items() if k not in ("mutable", "shape")}, {}, label)
    if infers:
        dims, inferred = labels_of(value, dims)
        coords = {**inferred, **(coords or {})}
    return modelcontext(model, label).add_data(name, value, dims, coords)


#: PyMC 5's spellings.
MutableData = ConstantData = Data


def Deterministic(
    name: str, var: Any, model: Model | None = None, dims: Any = None, **unsupported: Any
) -> TensorVariable:
    """Record the value of the expression `var` in every draw."""
    refuse_options(Deterministic, unsupported, {}, label := f"Deterministic {name!r}")
    return modelcontext(model, label).add_deterministic(name, var, dims)


def Potential(
    name: str, var: Any, model: Model | None = None, dims: Any = None, **unsupported: Any
) -> TensorVariable:
    """Add the sum of the expression `var` to the log density.

    Prior and predictive draws take no account of it.
    """
    refuse_options(Potential, unsupported, {}, label := f"Potential {name!r}")
    return modelcontext(model, label).add_potential(name, var, dims)


def model_to_graphviz(
    model: Model | None = None,
    *,
    var_names: Any = None,
    save: Any = None,
    graph_attr: Any = None,
    **options: Any,
) -> Any:
    """`Model.to_graphviz` of `model`, or of the open one. The other arguments are that method's."""
    model = modelcontext(model, "model_to_graphviz")
    return model.to_graphviz(var_names=var_names, save=save, graph_attr=graph_attr, **options)


def model_to_mermaid(
    model: Model | None = None, *, var_names: Any = None, include_dim_lengths: bool = True
) -> str:
    """The model's diagram, as the text of a Mermaid flowchart.

    The other arguments are those of `Model.to_graphviz`.
    """
    return modelcontext(model, "model_to_mermaid")._diagram(var_names, include_dim_lengths).as_mermaid()


def model_to_networkx(
    model: Model | None = None,
    *,
    var_names: Any = None,
    formatting: str = "plain",
    node_formatters: Mapping[str, Any] | None = None,
    include_dim_lengths: bool = True,
) -> Any:
    """The model's diagram, as a `networkx.DiGraph` of names.

    A node's plate is its attribute "cluster". The other arguments are those of `Model.to_graphviz`.
    """
    diagram = modelcontext(model, "model_to_networkx")._diagram(var_names, include_dim_lengths)
    return diagram.as_networkx(diagram.attributes(formatting, node_formatters))


def compile_fn(outs: Any, *, model: Model | None = None, **options: Any) -> Callable[..., Any]:
    """`Model.compile_fn(outs)` of `model`, or of the open one."""
    return modelcontext(model, "compile_fn").compile_fn(outs, **options)


def Point(
    *args: Any, filter_model_vars: bool = False, model: Model | None = None, **values: Any
) -> dict[str, np.ndarray]:
    """What `dict` takes, as arrays by name. `filter_model_vars` keeps only the model's `value_vars`."""
    point = {getattr(key, "name", key): np.array(x) for key, x in dict(*args, **values).items()}
    kept = {x.name for x in modelcontext(model, "Point").value_vars} if filter_model_vars else point
    return {name: x for name, x in point.items() if name in kept}


def set_data(
    new_data: Mapping[str, Any], model: Model | None = None, *, coords: Mapping[str, Any] | None = None
) -> None:
    """Give each Data that `new_data` names its new values, and each dimension in `coords` its new labels.

    A call that is refused changes nothing.
    """
    model = modelcontext(model, "set_data")
    if isinstance(new_data, Mapping):
        new_data = {model.full_name(x) if isinstance(x, str) else x: value for x, value in new_data.items()}
    replace_data(model.registry, new_data, {} if coords is None else coords)
