"""What a correlated group adds to the centring map. Run k, a *strand*, holds element k of every vector.

The vectors are `factor @ standard`, and their deviations are `relative @ standard`, where `relative` is the
factor in units of its typical value. Its diagonal is each strand's scale. The rest of its row gives the
strand's *shift*, which is its prior mean given the earlier strands. `carried` holds the shifts on the way
forward, and the derivatives by them on the way back.
"""

import math

from ppl_logp.samplers.kernels.formula import add_adjoint, values_at, weights_of
from ppl_logp.samplers.kernels.lanes import Lanes, blend, full, load, store, total
from ppl_logp.samplers.kernels.linear import combine_rows
from ppl_logp.samplers.kernels.memory import Record, Vector, shift
from ppl_logp.samplers.layout import LANES


def log_scale(centring: Record, run: Record, x: Vector) -> float:
    """The first strand also brings `relative` up to date."""
    formula, n = centring.formulas[run.formula], run.n_strands
    if run.strand == 0:
        factor = values_at(formula, x)
        for row in range(n):
            for column in range(row + 1):
                entry = 0.0
                for k in range(column, row + 1):
                    entry += formula.inverse[row * n + k] * factor[k * n + column]
                formula.relative[row * n + column] = entry
    return math.log(abs(formula.relative[run.strand * (n + 1)]))


def _combine_strands(run: Record, matrix: Vector, count: int, rows: Vector, out: Vector) -> None:
    """The first `count` strands of `rows`, weighted by this strand's row of `matrix`."""
    size = run.stop - run.start
    first, weights = shift(rows, run.start - run.strand * size), shift(matrix, run.strand * run.n_strands)
    combine_rows(first, size, count, weights, out, size)


def shift_infos(centring: Record, run: Record) -> None:
    shifts, infos, relative = centring.carried, centring.info, centring.formulas[run.formula].relative
    _combine_strands(run, relative, run.strand, centring.standard, shift(shifts, run.start))
    for i in range(run.start, run.stop, LANES):
        store(infos, i, load(infos, i) - load(centring.precision, i) * load(shifts, i))


def shift_deviations(centring: Record, run: Record) -> None:
    for i in range(run.start, run.stop, LANES):
        store(centring.deviation, i, load(centring.deviation, i) + load(centring.carried, i))


def mixed(centring: Record, run: Record) -> Vector:
    """A centred strand's deviations in the target's units."""
    typical = centring.formulas[run.formula].typical
    _combine_strands(run, typical, run.strand + 1, centring.deviation, centring.rotated)
    return centring.rotated


def unmix(centring: Record, run: Record, values: Vector) -> None:
    """Turn what `mixed` gives into the deviations less their shifts."""
    typical = centring.formulas[run.formula].typical
    _combine_strands(run, typical, run.strand, centring.deviation, centring.rotated)
    for i in range(run.stop - run.start):
        values[i] = (values[i] - centring.rotated[i]) / typical[run.strand * (run.n_strands + 1)]
        if run.strand:
            values[i] -= centring.carried[run.start + i]


def pull_back_mixing(centring: Record, run: Record) -> None:
    """Turn the gathered gradient into the one by this strand's deviations."""
    size, n, gathered = run.stop - run.start, run.n_strands, centring.gathered
    column = shift(centring.formulas[run.formula].typical, run.strand * (n + 1))
    for i in range(size):
        value = column[0] * gathered[i]
        for later in range(1, n - run.strand):
            row = run.start + later * size + i
            value += column[later * n] * centring.width[row] * centring.adjoint[centring.order[row]]
        gathered[i] = value


def adjoint_from_later_strands(centring: Record, run: Record, row: int) -> Lanes:
    """The derivative by the standardised values from `row` on, through the shifts that they enter."""
    size, n, result = run.stop - run.start, run.n_strands, full(0.0)
    column = shift(centring.formulas[run.formula].relative, run.strand * (n + 1))
    for later in range(1, n - run.strand):
        result += load(centring.carried, row + later * size) * column[later * n]
    return result


def pull_back_factor(centring: Record, run: Record, by_log_scale: float) -> None:
    """Note the derivatives by this strand's row of `relative`. Strand 0 comes last, and passes all on."""
    formula, size, n = centring.formulas[run.formula], run.stop - run.start, run.n_strands
    own = shift(formula.relative_adjoint, run.strand * n)
    own[run.strand] = by_log_scale / formula.relative[run.strand * (n + 1)]
    for earlier in range(run.strand):
        standards, sums = shift(centring.standard, (earlier - run.strand) * size), full(0.0)
        for i in range(run.start, run.stop, LANES):
            sums += blend(run.stop - i, load(centring.carried, i) * load(standards, i), 0.0)
        own[earlier] = total(sums)
    if run.strand == 0:
        weights = weights_of(formula)
        for row in range(n):
            for column in range(row + 1):
                for k in range(row, n):
                    weights[row * n + column] += formula.inverse[k * n + row] * own[k * n + column]
        add_adjoint(formula, centring.adjoint)
