"""Points: a model's starting values, and the flat vector that samplers move in."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable

from ppl_logp import compiler
from ppl_logp.distributions.arrays import as_array, describe_rows
from ppl_logp.distributions.inputs import as_tensor
from ppl_logp.distributions.shapes import fits_into
from ppl_logp.graph.evaluation import Evaluator
from ppl_logp.graph.marks import reads_pairs
from ppl_logp.graph.walk import among, roots_of
from ppl_logp.messages import suggest
from ppl_logp.model.constrained import draw_variable, is_constrained, reaches
from ppl_logp.model.entries import Completed, Free, Imputed
from ppl_logp.model.registry import Registry

Values = dict[Variable, np.ndarray]
_STRATEGIES = ("support_point", "prior")


def value_shapes(registry: Registry) -> dict[Free, tuple[int, ...]]:
    """The unconstrained shape of each free variable, in order of declaration."""

    def shape(entry: Free) -> tuple[int, ...]:
        lengths = registry.shape(entry)
        return lengths if entry.transform is None else entry.transform.unconstrained_shape(lengths)

    return registry.cached("value shapes", lambda: {x: shape(x) for x in registry.of_kind(Free)})


def flatten(values: Values) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(np.ravel(value) for value in values.values())])


def unflatten(registry: Registry, q: np.ndarray) -> Values:
    shapes = value_shapes(registry)
    parts = np.split(q, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
    return {
        x.value: part.reshape(shapes[x]).astype(x.value.dtype, copy=False)
        for x, part in zip(shapes, parts, strict=True)
    }


def read_point(registry: Registry, point: Mapping[str, Any]) -> Values:
    """The unconstrained values in a user's point. Other keys are allowed, as results hold many."""
    if not isinstance(point, Mapping):
        raise TypeError(f"a point is a dict, as model.initial_point() gives, not {type(point).__name__}")
    values = {}
    for entry, shape in value_shapes(registry).items():
        key = entry.value.name
        if key not in point:
            hint = f", the unconstrained form of {entry.name!r}" if entry.transform else ""
            raise ValueError(f"the point has no value for {key!r}{hint}")
        value = as_array(point[key], f"The point's {key!r}")
        if value.shape != shape:
            raise ValueError(f"the point's {key!r} has shape {value.shape}, but must have shape {shape}")
        values[entry.value] = value
    return values


def read_initval(initval: Any, shape: tuple[int, ...], label: str) -> Any:
    """None, the name of a strategy, or a tensor that broadcasts to `shape`."""
    if initval is None or isinstance(initval, str):
        initval = "support_point" if initval == "moment" else initval  # PyMC 5's spelling.
        if initval not in (None, *_STRATEGIES):
            raise ValueError(f"the initval of {label} is {initval!r}{suggest(initval, _STRATEGIES)}")
        return initval
    tensor = as_tensor(initval, f"the initval of {label}")
    if not fits_into(tensor.type.shape, shape):
        raise ValueError(f"the initval of {label} has shape {tensor.type.shape}, which does not fit {shape}")
    if isinstance(tensor, Constant) and not (finite := np.isfinite(tensor.data)).all():
        raise ValueError(f"the initval of {label} is not finite at {describe_rows(~finite, tensor.data)}")
    return tensor


def read_initvals(registry: Registry, initvals: Any, scope: str = "") -> dict[Variable, Any]:
    """A user's starting values, each under its variable's constrained or unconstrained tensor."""
    if not isinstance(initvals, Mapping):
        raise TypeError(f"initvals must be a dict from variables' names to values, not {initvals!r}")
    found = {}
    for key, value in initvals.items():
        name = key.name if isinstance(key, Variable) else key
        name = f"{scope}::{name}" if f"{scope}::{name}" in registry.by_value_name else name
        if name in registry.by_value_name and name not in registry.entries:
            free = registry.by_value_name[name]
            found[free.value] = read_initval(value, value_shapes(registry)[free], repr(name))
        elif isinstance(entry := registry.find(key, "initvals", scope), Free):
            found[entry.variable] = read_initval(value, registry.shape(entry), entry.label)
        elif isinstance(entry, Completed) and f"{entry.name}_unobserved" in initvals:
            continue
        elif not registry.parents(entry) or hasattr(entry, "data"):
            raise ValueError(f"initvals names {entry.label}, which is not a free variable")
        # What remains is computed from the free variables; find_MAP's result holds such values too.
    return found


def evaluator(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable[..., list[np.ndarray]]:
    """For a few calls. Only a graph that reads a table of pairs is compiled, so that none is ever built."""
    return compiler.function(inputs, outputs) if reads_pairs(outputs) else Evaluator(inputs, outputs)


def compute_at(registry: Registry, expressions: Sequence[Variable], values: Values) -> list[np.ndarray]:
    """Expressions at an unconstrained point."""
    inputs = among(graphs := registry.in_values(expressions), values)
    return evaluator(inputs, graphs)(*(values[x] for x in inputs))


def start_values(
    registry: Registry, overrides: Mapping[Variable, Any] | None = None, random_seed: Any = None
) -> Values:
    """The unconstrained starting value of every free variable. Each follows from those before it."""
    shapes = {x: (shape, registry.shape(x)) for x, shape in value_shapes(registry).items()}
    is_plain = not overrides and all(type(x) is Free and x.initval is None for x in shapes)
    earlier_shapes, values = registry.lasting.get("start", (None, None))
    if not is_plain or earlier_shapes != shapes:
        values, read = _starts(registry, overrides or {}, np.random.default_rng(random_seed))
        # Most priors read no data. A user's code might, without a trace in its graph.
        if not (is_plain and all(x.dist.is_built_in for x in shapes)) or _reads_data(registry, read):
            return values
        registry.lasting["start"] = shapes, values
    return {x: value.copy() for x, value in values.items()}


def _reads_data(registry: Registry, expressions: Sequence[Variable]) -> bool:
    return any(isinstance(x, SharedVariable) for x in roots_of(registry.in_values(expressions)))


def _starts(
    registry: Registry, overrides: Mapping[Variable, Any], rng: np.random.Generator
) -> tuple[Values, list[Variable]]:
    """The values, and the expressions that they were computed from."""
    values: Values = {}
    read: list[Variable] = []

    def compute(expressions: Sequence[Variable]) -> list[np.ndarray]:
        read.extend(expressions)
        return compute_at(registry, expressions, values)

    for entry, shape in value_shapes(registry).items():
        if isinstance(given := overrides.get(entry.value), Variable) and entry.transform is not None:
            values[entry.value] = np.broadcast_to(compute([given])[0], shape).astype(entry.value.dtype)
            continue
        choice = overrides.get(entry.variable, entry.initval if given is None else given)
        if isinstance(choice, Variable):
            point = np.broadcast_to(compute([choice])[0], registry.shape(entry))
            if not isinstance(entry, Imputed):  # Its transform and support span the observed rows too.
                _check_initval(entry, point, compute)
        else:
            whole = entry.whole if isinstance(entry, Imputed) else entry
            if choice == "prior":
                inputs = [x[None] for x in compute(whole.reads)]
                point = draw_variable(whole, rng, inputs, (1, *registry.shape(whole)))[0]
            else:
                (point,) = compute([whole.dist.support_point()])
            point = point.ravel()[entry.rows] if isinstance(entry, Imputed) else point
        value = point = np.broadcast_to(point, registry.shape(entry)).astype(entry.variable.dtype)
        if entry.transform is not None:
            value = np.broadcast_to(compute([entry.unconstrain(pt.constant(point))])[0], shape)
        finite = np.isfinite(value)
        if isinstance(choice, Variable) and not finite.all():
            where = describe_rows(~finite, point if point.shape == shape else None)
            raise ValueError(f"the initval of {entry.label} is not strictly inside its support at {where}")
        # A family's own centre can lie outside a transform's range, as equal values do under `ordered`.
        values[entry.value] = np.where(finite, value, 0)
    return values, read


def _check_initval(entry: Free, point: np.ndarray, compute: Callable[..., list[np.ndarray]]) -> None:
    """Refuse a value that the transform would move, or that lies outside a support which none enforces."""
    x = pt.constant(point, dtype="float64")
    support = f"its support ({entry.dist.support.description})"
    tests = {support: entry.dist.in_support(x)}
    if (transform := entry.transform) is not None:
        region = f"the range of its {transform.name} transform" if is_constrained(entry) else support
        tests[region] = reaches(transform, x)
    for region, test in tests.items():
        if test is not True and not (ok := compute([test])[0]).all():
            where = f" at {describe_rows(~ok, point if point.shape == ok.shape else None)}" if ok.ndim else ""
            raise ValueError(f"the initval of {entry.label} is not strictly inside {region}{where}")
