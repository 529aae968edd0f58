"""The centring map of a series: a filter from the last level back, then a draw of each level in turn.

The filter adds to each level's own precision and pull what the later data say of it. Given the level before,
a level then follows the formula of `samplers.centring`. `carried` holds the filtered precisions,
`filtered` the filtered pulls, and `shrinkage` the squares of the shrinkages.
"""

import math

from ppl_logp.samplers.kernels.formula import add_adjoint, last_values, values_at, weights_of
from ppl_logp.samplers.kernels.linking import kernel
from ppl_logp.samplers.kernels.memory import Record, Vector, at, shift

_TINY = 1e-100


@kernel
def _coefficients(centring: Record, run: Record) -> tuple[float, float]:
    if run.formula < 0:
        return 0.0, 1.0
    values = last_values(at(centring.formulas, run.formula))
    return values[0], values[1]


@kernel
def _first_level(centring: Record, run: Record, x: Vector) -> float:
    return x[centring.order[run.start] - 1] if run.centred else 0.0


@kernel
def _filter(centring: Record, run: Record, x: Vector) -> float:
    """Return the sum of the logs of the shrinkages."""
    if run.formula >= 0:
        values_at(at(centring.formulas, run.formula), x)
    (constant, persistence), scale = _coefficients(centring, run), run.scale
    own_precisions, own_pulls, widths, trust = centring.precision, centring.pull, centring.width, run.trust
    precisions, pulls, squares = centring.carried, centring.filtered, centring.shrinkage
    passed_precision, passed_pull, running, logs = 0.0, 0.0, 1.0, 0.0
    for row in range(run.stop - 1, run.start - 1, -1):
        precision, pull = trust * own_precisions[row] + passed_precision, trust * own_pulls[row] + passed_pull
        square = 1.0 / (1.0 + precision * (scale * widths[row]) ** 2)
        precisions[row], pulls[row], squares[row] = precision, pull, square
        passed_precision = persistence * persistence * precision * square
        passed_pull = persistence * (pull - precision * constant) * square
        running *= square
        if running < _TINY:
            running, logs = 1.0, logs + math.log(running)
    return 0.5 * (logs + math.log(running))


@kernel
def to_levels(centring: Record, run: Record, position: Vector, x: Vector) -> float:
    """Fill the series' part of `x`. Return the log determinant, but for the scale's own share."""
    log_det = _filter(centring, run, x)
    (constant, persistence), scale, centred = _coefficients(centring, run), run.scale, run.centred
    precisions, squares, pulls, widths = (
        centring.carried,
        centring.shrinkage,
        centring.filtered,
        centring.width,
    )
    standards, levels, offsets = centring.standard, centring.deviation, centring.offset
    own, level = shift(x, centring.order[run.start] - run.start), _first_level(centring, run, x)
    for row in range(run.start, run.stop):
        step, mean, square = scale * widths[row], constant + persistence * level, squares[row]
        # The terms are grouped so that only two operations wait for the level before.
        alone = square * step * pulls[row] + math.sqrt(square) * position[row]
        standard, level = alone - square * step * precisions[row] * mean, square * mean + step * alone
        standards[row], levels[row] = standard, level
        own[row] = offsets[row] + (level if centred else widths[row] * standard)
    return log_det


@kernel
def from_levels(centring: Record, run: Record, x: Vector, position: Vector) -> None:
    _filter(centring, run, x)
    constant, persistence = _coefficients(centring, run)
    level = _first_level(centring, run, x)
    for row in range(run.start, run.stop):
        step, mean = run.scale * centring.width[row], constant + persistence * level
        value = x[centring.order[row]] - centring.offset[row]
        standard = (value - mean) / step if run.centred else value / centring.width[row]
        shrinkage, pull = (
            math.sqrt(centring.shrinkage[row]),
            centring.filtered[row] - centring.carried[row] * mean,
        )
        position[row], level = standard / shrinkage - shrinkage * step * pull, mean + step * standard


@kernel
def pull_back(centring: Record, run: Record, x: Vector, slope: Vector) -> tuple[float, float]:
    """Reverse both passes, and return the derivatives by the log scale and the log trust."""
    (constant, persistence), scale, centred = _coefficients(centring, run), run.scale, run.centred
    precisions, squares, pulls, widths = (
        centring.carried,
        centring.shrinkage,
        centring.filtered,
        centring.width,
    )
    standards, levels, by_pulls = centring.standard, centring.deviation, centring.pull_adjoint
    by_precisions, by_log_squares = centring.rotated, centring.gathered
    given, first = (
        shift(centring.adjoint, centring.order[run.start] - run.start),
        _first_level(centring, run, x),
    )
    by_level, by_constant, by_persistence = 0.0, 0.0, 0.0
    by_log_scale = float(run.stop - run.start) if centred else 0.0
    for row in range(run.stop - 1, run.start - 1, -1):
        before = levels[row - 1] if row > run.start else first
        step, mean, square = scale * widths[row], constant + persistence * before, squares[row]
        direct = 0.0 if centred else given[row] * widths[row]
        by_level += given[row] if centred else 0.0
        by_standard, leverage = by_level * step + direct, square * step
        pulled, by_pull = leverage * (pulls[row] - precisions[row] * mean), by_standard * leverage
        by_mean = by_level * square - direct * leverage * precisions[row]
        slope[row], by_pulls[row], by_precisions[row] = (
            by_standard * math.sqrt(square),
            by_pull,
            -mean * by_pull,
        )
        by_log_squares[row] = 0.5 * (by_standard * (pulled + standards[row]) + 1.0)
        by_log_scale += by_level * step * standards[row] + by_standard * pulled
        by_constant, by_persistence = by_constant + by_mean, by_persistence + by_mean * before
        by_level = persistence * by_mean
    if centred:
        given[run.start - 1] += by_level

    own_precisions, own_pulls, trust = centring.precision, centring.pull, run.trust
    by_precision = by_pull = by_trust = 0.0
    for row in range(run.start, run.stop):
        precision, square = precisions[row], squares[row]
        kept, remainder = persistence * square, pulls[row] - precision * constant
        by_log_square = by_log_squares[row] + kept * (
            by_precision * persistence * precision + by_pull * remainder
        )
        by_persistence += square * (2.0 * by_precision * persistence * precision + by_pull * remainder)
        by_constant -= by_pull * kept * precision
        by_log_scale -= 2.0 * by_log_square * (1.0 - square)
        through_square = (
            (by_log_squares[row] + kept * by_pull * remainder) * square * (scale * widths[row]) ** 2
        )
        by_precision = by_precision * (kept * kept) + (
            by_precisions[row] - by_pull * kept * constant - through_square
        )
        by_pull = by_pulls[row] + by_pull * kept
        by_pulls[row] = trust * by_pull
        by_trust += by_precision * own_precisions[row] + by_pull * own_pulls[row]
    if run.formula >= 0:
        formula = at(centring.formulas, run.formula)
        weights = weights_of(formula)
        weights[0], weights[1] = by_constant, by_persistence
        add_adjoint(formula, centring.adjoint)
    return by_log_scale, by_trust * trust
