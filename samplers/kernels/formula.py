"""Calls to a `groups.Formula`."""

from ppl_logp.samplers.kernels.memory import Record, Vector, call_target, shift


def values_at(formula: Record, x: Vector) -> Vector:
    """The formula's numbers, which last until its next call."""
    for i in range(formula.n_columns):
        formula.point[i] = x[formula.columns[i]]
    for i in range(formula.size):
        weights_of(formula)[i] = 0.0
    call_target(formula.function, formula.point, formula.gradient, formula.workspace)
    return last_values(formula)


def last_values(formula: Record) -> Vector:
    return shift(formula.gradient, formula.n_columns)


def weights_of(formula: Record) -> Vector:
    """Where the derivatives by the numbers go, for `add_adjoint`."""
    return shift(formula.point, formula.n_columns)


def add_adjoint(formula: Record, adjoint: Vector) -> None:
    call_target(formula.function, formula.point, formula.gradient, formula.workspace)
    for i in range(formula.n_columns):
        adjoint[formula.columns[i]] += formula.gradient[i]
