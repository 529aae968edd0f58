"""The centring map of a series: a filter from the last level back, then a draw of each level in turn.

The filter adds to each level's own precision and information what the later data say of it. Given the level
before, a level then follows the formula of `samplers.centring`. `carried` holds the filtered precisions,
`filtered` the filtered information, and `shrinkage` the squares of the shrinkages.

A centred series opens with a level that has a prior of its own. So steps count from `_first_step`.
"""

import math

from ppl_logp.samplers.kernels.formula import add_adjoint, last_values, values_at, weights_of
from ppl_logp.samplers.kernels.memory import Record, Vector, shift

_TINY = 1e-100  # A running product is folded into a logarithm before it can underflow.


def _coefficients(centring: Record, run: Record) -> tuple[float, float]:
    if run.formula < 0:
        return 0.0, 1.0
    values = last_values(centring.formulas[run.formula])
    return values[0], values[1]


def _first_step(run: Record) -> int:
    return run.start + run.centred


def _filter(centring: Record, run: Record, x: Vector) -> float:
    """Return the log determinant."""
    if run.formula >= 0:
        values_at(centring.formulas[run.formula], x)
    (constant, persistence), scale, first = _coefficients(centring, run), run.scale, _first_step(run)
    own_precisions, own_infos, widths, trust = centring.precision, centring.info, centring.width, run.trust
    precisions, infos, squares = centring.carried, centring.filtered, centring.shrinkage
    passed_precision, passed_info, running, logs = 0.0, 0.0, 1.0, 0.0
    for row in range(run.stop - 1, run.start - 1, -1):
        precision, info = trust * own_precisions[row] + passed_precision, trust * own_infos[row] + passed_info
        step = widths[row] * (scale if row >= first else 1.0)
        square = 1.0 / (1.0 + precision * step**2)
        precisions[row], infos[row], squares[row] = precision, info, square
        passed_precision = persistence * persistence * precision * square
        passed_info = persistence * (info - precision * constant) * square
        running *= square
        if running < _TINY:
            running, logs = 1.0, logs + math.log(running)
    return 0.5 * (logs + math.log(running)) + ((run.stop - first) * math.log(scale) if run.centred else 0.0)


def to_levels(centring: Record, run: Record, position: Vector, x: Vector) -> float:
    """Fill the series' part of `x`, and return the log determinant."""
    log_det = _filter(centring, run, x)
    (constant, persistence), scale, first = _coefficients(centring, run), run.scale, _first_step(run)
    precisions, squares, infos = centring.carried, centring.shrinkage, centring.filtered
    standards, levels, offsets, widths = (
        centring.standard,
        centring.deviation,
        centring.offset,
        centring.width,
    )
    own, centred, mean = shift(x, centring.order[run.start] - run.start), run.centred, run.first_mean
    for row in range(run.start, run.stop):
        step, square = widths[row] * (scale if row >= first else 1.0), squares[row]
        # The terms are grouped so that only two operations wait for the level before.
        alone = square * step * infos[row] + math.sqrt(square) * position[row]
        standard, level = alone - square * step * precisions[row] * mean, square * mean + step * alone
        standards[row], levels[row], mean = standard, level, constant + persistence * level
        own[row] = offsets[row] + (level if centred else widths[row] * standard)
    return log_det


def from_levels(centring: Record, run: Record, x: Vector, position: Vector) -> None:
    _filter(centring, run, x)
    (constant, persistence), mean = _coefficients(centring, run), run.first_mean
    for row in range(run.start, run.stop):
        step = centring.width[row] * (run.scale if row >= _first_step(run) else 1.0)
        value = x[centring.order[row]] - centring.offset[row]
        standard = (value - mean) / step if run.centred else value / centring.width[row]
        shrinkage, info = (
            math.sqrt(centring.shrinkage[row]),
            centring.filtered[row] - centring.carried[row] * mean,
        )
        position[row] = standard / shrinkage - shrinkage * step * info
        mean = constant + persistence * (mean + step * standard)


def pull_back(centring: Record, run: Record, slope: Vector) -> tuple[float, float]:
    """Reverse both passes, and return the derivatives by the log scale and the log trust."""
    (constant, persistence), scale, first = _coefficients(centring, run), run.scale, _first_step(run)
    by_precisions, by_log_squares, by_infos = centring.rotated, centring.gathered, centring.info_adjoint
    precisions, squares, infos = centring.carried, centring.shrinkage, centring.filtered
    standards, levels, widths, centred = centring.standard, centring.deviation, centring.width, run.centred
    given = shift(centring.adjoint, centring.order[run.start] - run.start)
    by_mean, by_constant, by_persistence = 0.0, 0.0, 0.0
    by_log_scale = float(run.stop - first) if centred else 0.0
    for row in range(run.stop - 1, run.start - 1, -1):
        by_constant, by_persistence = by_constant + by_mean, by_persistence + by_mean * levels[row]
        mean = constant + persistence * levels[row - 1] if row > run.start else run.first_mean
        step, square = widths[row] * (scale if row >= first else 1.0), squares[row]
        direct = 0.0 if centred else given[row] * widths[row]
        by_level = persistence * by_mean + (given[row] if centred else 0.0)
        by_standard, leverage = by_level * step + direct, square * step
        leveraged, by_info = leverage * (infos[row] - precisions[row] * mean), by_standard * leverage
        by_mean = by_level * square - direct * leverage * precisions[row]
        slope[row] = by_standard * math.sqrt(square)
        by_infos[row], by_precisions[row] = by_info, -mean * by_info
        by_log_squares[row] = 0.5 * (by_standard * (leveraged + standards[row]) + 1.0)
        if row >= first:
            by_log_scale += by_level * step * standards[row] + by_standard * leveraged

    own_precisions, own_infos, trust = centring.precision, centring.info, run.trust
    by_precision = by_info = by_trust = 0.0
    for row in range(run.start, run.stop):
        precision, square, step = (
            precisions[row],
            squares[row],
            widths[row] * (scale if row >= first else 1.0),
        )
        kept, remainder = persistence * square, infos[row] - precision * constant
        by_log_square = by_log_squares[row] + kept * by_info * remainder
        by_persistence += square * (2.0 * by_precision * persistence * precision + by_info * remainder)
        by_constant -= by_info * kept * precision
        if row >= first:
            by_log_scale -= (
                2.0 * (by_log_square + kept * by_precision * persistence * precision) * (1.0 - square)
            )
        direct = by_precisions[row] - by_info * kept * constant - by_log_square * square * step**2
        by_precision, by_info = by_precision * (kept * kept) + direct, by_infos[row] + by_info * kept
        by_infos[row] = trust * by_info
        by_trust += by_precision * own_precisions[row] + by_info * own_infos[row]
    if run.formula >= 0:
        formula = centring.formulas[run.formula]
        weights = weights_of(formula)
        weights[0], weights[1] = by_constant, by_persistence
        add_adjoint(formula, centring.adjoint)
    return by_log_scale, by_trust * trust
