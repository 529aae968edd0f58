"""Reading a process's inputs, its response and a kernel's parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.distributions.context import open_models
from ppl_logp.distributions.inputs import as_float, as_tensor
from ppl_logp.distributions.shapes import with_last_lengths
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.graph.walk import roots_of, substitute
from ppl_logp.model import Model, modelcontext

#: A row for each point and a column for each input. Fixed ones stay an array, as a user's code may expect.
Points = Any


def as_real(value: Any, label: str) -> TensorVariable:
    if hasattr(value, "transformed_logp"):
        raise TypeError(f"{label} is an unnamed .dist(); declare it in the model, with a name, and pass that")
    return as_float(as_tensor(value, label), label)


def is_data(tensor: TensorVariable) -> bool:
    return all(isinstance(x, Constant | SharedVariable) for x in roots_of([tensor]))


def _may_change(tensor: TensorVariable) -> bool:
    return any(isinstance(x, SharedVariable) for x in roots_of([tensor]))


def present_value(tensor: TensorVariable) -> np.ndarray | None:
    """Its value under the present data, or None if it depends on a random variable."""
    return evaluate([tensor])[0] if is_data(tensor) else None


def required(
    tensor: TensorVariable, test: Callable[[TensorVariable], TensorVariable], demand: str, advice: str = ""
) -> TensorVariable:
    """`tensor`, whose elements pass `test` now and after any `set_data`. Random ones are not checked."""
    if not is_data(ok := test(tensor)):
        return tensor
    passed, values = evaluate([ok, tensor])
    if not passed.all():
        raise ValueError(f"{demand}, but is not at {describe_rows(~passed, values)}{advice}")
    if not _may_change(ok):
        return tensor
    return CheckAndRaise(ValueError, f"{demand}, but its new values are not{advice}")(tensor, ok.all())


def as_parameter(value: Any, label: str, *, positive: bool = False, most_ndim: int = 1) -> TensorVariable:
    tensor = as_real(value, label)
    if tensor.ndim > most_ndim:
        wanted = ("a number", "a number or a vector", "a number, a vector or a matrix")[most_ndim]
        raise ValueError(f"{label} must be {wanted}, but has {tensor.ndim} dimension(s)")
    if positive:
        return required(tensor, lambda x: x > 0, f"{label} must be positive")
    return required(tensor, pt.isfinite, f"{label} must be finite")


def is_single(tensor: TensorVariable) -> bool:
    return all(n == 1 for n in tensor.type.shape)


def for_each_column(tensor: TensorVariable, columns: int, label: str) -> TensorVariable:
    """A number for all columns, or a vector with one for each."""
    if is_single(tensor):
        return tensor.squeeze()
    if tensor.type.shape[0] not in (None, columns):
        raise ValueError(f"{label} has {tensor.type.shape[0]} values, for {columns} active column(s)")
    tensor = with_last_lengths(tensor, (columns,), label)
    return tensor[0] if columns == 1 else tensor


def as_points(X: Any, label: str, columns: int | None = None) -> Points:
    """A finite matrix with `columns` columns. A vector is one column."""
    tensor = as_real(X, label)
    if tensor.name and not isinstance(tensor, Constant):
        label = f"{label} ({tensor.name!r})"
    if tensor.ndim not in (1, 2):
        raise ValueError(f"{label} needs a row for each point, but has {tensor.ndim} dimension(s)")
    if not hasattr(tensor.tag, "is_finite"):
        tensor = required(tensor, pt.isfinite, f"{label} must be finite", "; drop those rows, or mend them")
    now = present_value(tensor)
    shape = tensor.type.shape if now is None else now.shape
    if columns is not None and (found := (*shape, 1)[1]) not in (None, columns):
        hint = "; the points go in rows" if shape[0] == columns else ""
        raise ValueError(
            f"{label} has {found} column(s), but the kernel's input_dim is {columns}{hint}. "
            "input_dim counts all columns, and active_dims picks those that a kernel reads"
        )
    if now is not None and not _may_change(tensor):
        return now.reshape(len(now), 1) if now.ndim == 1 else now
    tensor = with_last_lengths(tensor[:, None] if tensor.ndim == 1 else tensor, (columns,), label)
    tensor.tag.is_finite = True
    return tensor


def count_of(X: Points) -> Any:
    """The number of points: an integer, or a tensor if it follows data."""
    return len(X) if isinstance(X, np.ndarray) else X.type.shape[0] or X.shape[0]


def as_response(y: Any, X: Points, label: str) -> TensorVariable:
    """Values with one for each point along the last axis. A single column counts as a vector."""
    tensor = as_real(y, label)
    values, points = present_value(tensor), X if isinstance(X, np.ndarray) else present_value(X)
    shape = tensor.type.shape if values is None else values.shape
    count = X.type.shape[0] if points is None else len(points)
    if len(shape) == 2 and shape[1] == 1 and count != 1:
        tensor, shape = tensor.ravel(), shape[:1]
    if not shape or (None not in (count, shape[-1]) and shape[-1] != count):
        raise ValueError(f"{label} has shape {shape}, but must have a value for each of the {count} points")
    return tensor


def in_model(items: Sequence[Any], model: Model | None = None) -> list[Any]:
    """Its expressions get `model`'s variables, or the open one's, in place of others of the same names.

    A process that was pickled holds its own copies, even if the model was pickled with it.
    """
    if model is None and not open_models.get():
        return list(items)
    registry, expressions = modelcontext(model).registry, [x for x in items if isinstance(x, Variable)]
    strangers = [x for x in declared(expressions) if x not in registry.by_variable]
    own = {x: registry.entries[x.name].variable for x in strangers if x.name in registry.entries}
    moved = iter(substitute(expressions, {x: new for x, new in own.items() if x.type == new.type}))
    return [next(moved) if isinstance(x, Variable) else x for x in items]


def declared(expressions: Sequence[Variable]) -> list[Variable]:
    return [x for x in roots_of(expressions) if hasattr(x.tag, "entry")]
