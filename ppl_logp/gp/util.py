"""Inducing points, a plot, and evaluating a process at one point."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from ppl_logp import compiler
from ppl_logp.distributions.arrays import as_array
from ppl_logp.distributions.shapes import fits_into
from ppl_logp.gp.base import with_jitter
from ppl_logp.gp.inputs import as_points, as_real, declared, in_model, is_data, present_value
from ppl_logp.graph.marks import fallible, first_failure, has_failed
from ppl_logp.graph.walk import roots_of, substitute
from ppl_logp.model import Model
from ppl_logp.model.entries import Free, Observed, Random
from ppl_logp.model.variable import ModelVariable
from ppl_logp.results.memory import check_room
from ppl_logp.samplers.settings import checked_count

__all__ = ["JITTER_DEFAULT", "kmeans_inducing_points", "plot_gp_dist", "replace_with_values", "stabilize"]

JITTER_DEFAULT = 1e-6


def stabilize(K: Any, jitter: Any = JITTER_DEFAULT) -> TensorVariable:
    """`K`, with `jitter` added to its diagonal."""
    return ModelVariable.adopt(with_jitter(as_real(K, "K"), jitter))


def replace_with_values(
    vars_needed: Sequence[Any], replacements: Mapping[str, Any] | None = None, model: Model | None = None
) -> list[np.ndarray]:
    """The values of the expressions `vars_needed` at the point `replacements`.

    The point names each variable or its unconstrained form.
    """
    point = {} if replacements is None else replacements
    if hasattr(type(point), "to_dataset"):  # ArviZ gives a lone variable as a DataArray.
        point = point.to_dataset()  # type: ignore[attr-defined]
    if not isinstance(point, Mapping):
        raise TypeError(
            f"a point is a dict, as find_MAP gives, or one draw of a Dataset, not {type(point).__name__}"
        )
    outputs = in_model([as_real(x, "an expression") for x in vars_needed], model)
    results = fallible(outputs)
    graphs = [*outputs, *has_failed(results)]
    while random := [x for x in declared(graphs) if isinstance(x.tag.entry, Random) and x.name not in point]:
        graphs = substitute(graphs, {x: _stand_in(x.tag.entry, point) for x in random})
    inputs = [x for x in roots_of(graphs) if not is_data(x) and x.name in point]
    arrays = {x: as_array(point[x.name], f"The point's {x.name!r}") for x in inputs}
    for x, array in arrays.items():
        if array.ndim != x.ndim or not fits_into(x.type.shape, array.shape):
            raise ValueError(
                f"the point's {x.name!r} has shape {array.shape}, but must be one value of it; "
                "take one draw, with .isel(chain=0, draw=0)"
            )
        if np.isnan(array).any():
            raise ValueError(f"the point's {x.name!r} is NaN")
    shapes = compiler.infer_shapes(graphs[: len(outputs)], {x: array.shape for x, array in arrays.items()})
    check_room({}, 1, "Predict at fewer points, or with diag=True.", extra=16 * sum(map(math.prod, shapes)))
    values = compiler.function(inputs, graphs)(*arrays.values())
    if failure := first_failure(results, values[len(outputs) :]):
        raise ValueError(f"at this point, {failure}")
    return values[: len(outputs)]


def _stand_in(entry: Random, point: Mapping[str, Any]) -> TensorVariable:
    if isinstance(entry, Observed):
        return entry.variable.type.filter_variable(entry.data.astype(entry.variable.dtype))
    if isinstance(entry, Free) and entry.value.name in point:
        return entry.variable.type.filter_variable(entry.constrained())
    raise ValueError(f"the point has no value for {entry.name!r}; pass point=, as find_MAP gives it")


def kmeans_inducing_points(n_inducing: int, X: Any, **kmeans_kwargs: Any) -> np.ndarray:
    """The centres of `n_inducing` clusters of the rows of `X`, each column counting in its own scale.

    `kmeans_kwargs` go to `scipy.cluster.vq.kmeans`, which drops a cluster that ends up empty.
    """
    from scipy.cluster.vq import kmeans

    points = present_value(as_real(as_points(X, "X"), "X"))
    if points is None:
        raise TypeError("X of kmeans_inducing_points must be data, but depends on a random variable")
    if checked_count("n_inducing", n_inducing, 1) > len(points):
        raise ValueError(f"n_inducing is {n_inducing}, but X has only {len(points)} rows")
    centre, scale = points.mean(axis=0), points.std(axis=0)
    scale[scale == 0] = 1.0
    options = {"k_or_guess": n_inducing, **kmeans_kwargs}
    if np.ndim(guess := options["k_or_guess"]):
        options["k_or_guess"] = (as_points(guess, "k_or_guess", points.shape[1]) - centre) / scale
    return centre + scale * kmeans((points - centre) / scale, **options)[0]


def plot_gp_dist(
    ax: Any,
    samples: Any,
    x: Any,
    plot_samples: bool = True,
    palette: str = "Reds",
    fill_alpha: float = 0.8,
    samples_alpha: float = 0.1,
    fill_kwargs: Mapping[str, Any] | None = None,
    samples_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Shade the central bands of `samples` along `x`, darkest at the median, and draw 30 of them as lines.

    `samples` has a value for each `x` along its last axis, and draws along the others. It returns `ax`.
    `palette` names a colour map, and `plot_samples=False` leaves out the lines. `fill_alpha` and
    `fill_kwargs` style the bands, and `samples_alpha` and `samples_kwargs` the lines.
    """
    from matplotlib import colormaps

    x, draws = np.ravel(np.asarray(x)), as_array(samples, "samples")
    if draws.ndim < 2 or draws.shape[-1] != len(x):
        raise ValueError(
            f"samples has shape {draws.shape}, but must have a row for each draw, of {len(x)} values"
        )
    order = np.argsort(x, kind="stable")
    x, draws, colours = x[order], draws.reshape(-1, len(x))[:, order], colormaps.get_cmap(palette)
    tails = np.linspace(0.01, 0.49, 40)
    lows, highs = np.quantile(draws, [tails, 1 - tails], axis=0)
    for shade, low, high in zip(np.linspace(0, 1, len(tails)), lows, highs, strict=True):
        ax.fill_between(x, low, high, **{"color": colours(shade), "alpha": fill_alpha, **(fill_kwargs or {})})
    if plot_samples:
        shown = draws[np.linspace(0, len(draws) - 1, min(30, len(draws))).astype(int)]
        style = {"color": colours(0.9), "alpha": samples_alpha, **(samples_kwargs or {})}
        ax.plot(x, shown.T, **style if {"lw", "linewidth"} & style.keys() else {**style, "lw": 1})
    return ax
