"""The calls that act on the open model, other than distributions."""

from collections.abc import Mapping
from typing import Any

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
    """
    label = f"Data {name!r}"
    refuse_options(Data, unsupported, dict.fromkeys(("mutable", "shape"), "every Data can be resized"), label)
    if infer_dims_and_coords:
        dims, inferred = labels_of(value, dims)
        coords = {**inferred, **(coords or {})}
    return modelcontext(model, label).add_data(name, value, dims, coords)


def Deterministic(
    name: str, var: Any, model: Model | None = None, dims: Any = None, **unsupported: Any
) -> TensorVariable:
    """Record the value of an expression in every draw."""
    refuse_options(Deterministic, unsupported, {}, label := f"Deterministic {name!r}")
    return modelcontext(model, label).add_deterministic(name, var, dims)


def Potential(
    name: str, var: Any, model: Model | None = None, dims: Any = None, **unsupported: Any
) -> TensorVariable:
    """Add the sum of an expression to the log density. Prior and predictive draws take no account of it."""
    refuse_options(Potential, unsupported, {}, label := f"Potential {name!r}")
    return modelcontext(model, label).add_potential(name, var, dims)


def model_to_graphviz(
    model: Model | None = None, *, var_names: Any = None, save: Any = None, graph_attr: Any = None
) -> Any:
    """`Model.to_graphviz` of `model`, or of the open one."""
    model = modelcontext(model, "model_to_graphviz")
    return model.to_graphviz(var_names=var_names, save=save, graph_attr=graph_attr)


def set_data(
    new_data: Mapping[str, Any], model: Model | None = None, *, coords: Mapping[str, Any] | None = None
) -> None:
    """Replace the values of some Data, and the labels in `coords`. A call that is refused changes nothing."""
    model = modelcontext(model, "set_data")
    if isinstance(new_data, Mapping):
        new_data = {model.full_name(x) if isinstance(x, str) else x: value for x, value in new_data.items()}
    replace_data(model.registry, new_data, {} if coords is None else coords)
