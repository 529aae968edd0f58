"""The checks of the data that enter a model's expressions: NaN, infinities and missing codes."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable

from ppl_logp import compiler
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.graph.walk import data_of, frontier, op_name, roots_of, substitute
from ppl_logp.messages import list_names, warn
from ppl_logp.model.analysis import StaticAnalysis
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import compute_at, start_values


def _is_non_finite(array: object) -> bool:
    """A lone infinity does not count: it is how one writes a bound or a rejection."""
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f":
        return False
    return not np.isfinite(array).all() if array.size > 1 else bool(np.isnan(array).any())


def _non_finite_roots(expression: Variable) -> list[Variable]:
    """The user's own arrays behind it that are not finite."""
    return [x for x in roots_of([expression]) if _is_non_finite(data_of(x))]


def _non_finite_data(analysis: StaticAnalysis, expression: Variable) -> list[tuple[Variable, Any, bool]]:
    """Each data-only part of `expression` that is not finite, its value, and whether it is multiplied."""
    nodes, uses = analysis.data_uses(expression)
    found = []
    for variable, user in uses:
        # The compiler scans a table of pairs in blocks, so that it is built only to report on it.
        is_float = isinstance(variable, pt.TensorVariable) and variable.dtype.startswith("float")
        if variable.owner and is_float and compiler.evaluate_data([pt.isfinite(variable).all()])[0]:
            continue
        value = data_of(variable) if variable.owner is None else evaluate([variable])[0]
        if _is_non_finite(value):
            found.append((variable, value, user is not None and op_name(user) in ("Mul", "Dot")))
    if not found:
        analysis.mark_clean(nodes)
    return found


def check_finite_data(
    registry: Registry, label: str, expressions: Sequence[Variable], may_be_infinite: Container[Variable]
) -> None:
    """Refuse NaN or infinite data that reaches one of `expressions`.

    Data that is masked out passes, and so does an infinity that has a limit, as in exp(x + log(0)).
    """
    for expression in expressions:
        if not (sources := _non_finite_data(registry.analysis, expression)):
            continue
        # An infinite predictor is an error even where a sigmoid would hide it.
        as_nan = {
            x: x.type.filter_variable(pt.constant(np.where(np.isinf(value), np.nan, value)))
            for x, value, is_multiplied in sources
            if is_multiplied and _non_finite_roots(x)
        }
        # The start is often zero, where products are special, so a second point must fail as well.
        start = start_values(registry)
        moved = {x: value + 0.5 if x.dtype == "float64" else value for x, value in start.items()}
        strict = substitute([expression], as_nan)
        results = (compute_at(registry, strict, at)[0] for at in (start, moved))
        if all((np.isnan(x) if expression in may_be_infinite else ~np.isfinite(x)).any() for x in results):
            source, value, _ = sources[0]
            raise ValueError(f"{label} depends on {_describe(source, value)}; drop those rows, or mend them")


def _describe(source: Variable, value: np.ndarray) -> str:
    if given := _non_finite_roots(source):
        value = data_of(given[0])
        which = repr(given[0].name) if given[0].name else f"an array of shape {value.shape}"
    else:
        which = f"an expression of {list_names(_names(source)) or 'data'}"
    return f"{which}, which is NaN or infinite at {describe_rows(~np.isfinite(value), value)}"


def _names(expression: Variable) -> list[str]:
    return [x.name for x in frontier([expression], lambda x: bool(x.name)) if x.name]


def warn_of_missing_codes(analysis: StaticAnalysis, nodes: Sequence[Apply], label: str) -> None:
    """Warn of each fixed index array in `nodes` whose lowest value is -1."""
    for node in nodes:
        if "Subtensor" not in (kind := type(node.op).__name__):
            continue
        for index in node.inputs[2 if "Inc" in kind else 1 :]:
            if not getattr(index, "ndim", 0) or index.dtype[:3] != "int" or analysis.is_random(index, label):
                continue
            (codes,) = evaluate([index])
            if codes.size and codes.min() == -1:
                which = f"the index {names[0]!r}" if (names := _names(index)) else "an index"
                table = f" into {list_names(names, 3)}" if (names := _names(node.inputs[0])) else ""
                warn(
                    f"{label}: {which}{table} is -1 at {describe_rows(codes == -1)}. That is pandas's code "
                    "for a missing label, but as an index it means the last entry. Drop those rows, or give "
                    "them a label of their own."
                )
