"""The sums and the choices in fitting a metric. For a small model, NumPy's calls would outlast the draws."""

import math

from ppl_logp.samplers.kernels.bends import bent, bent_slope
from ppl_logp.samplers.kernels.memory import Record, shift
from ppl_logp.samplers.layout import MEASURE, PRICE_RANKS, TRUSTED_CLIMB, TRUSTED_WIDTHS, padded

#: The rows of a table of moments. The rest is scratch.
MEAN, MEAN_FORCE, SCALE, SPREAD, RAW_SPREAD, ROWS = 0, 1, 2, 3, 4, 7
#: A bend must take away this share of the spread's excess over one.
LEAST_BEND_GAIN = 0.25


def step_cost(ndim: int) -> float:
    """The sampler's own operations in one step with a diagonal metric, in the unit of `Target.cost`."""
    return 250.0 + 4.0 * padded(ndim)


def steps_per_time(misfit: float, ndim: int) -> float:
    """Up to a factor, the steps that cover one unit of whitened time at a given acceptance rate.

    `misfit` is the summed squared distance of the target's squared frequencies from the integrator's own.
    """
    return math.sqrt(math.sqrt(misfit + (1.0 + 0.05 * ndim)))


def _metric_cost(ndim: int, rank: int) -> float:
    """What a metric of this rank adds to a step in the cheaper of its two forms."""
    return 0.0 if rank == 0 else min(2 * rank, ndim) * (0.4 * padded(ndim)) + 80.0


def fit(work: Record, command: int) -> None:
    if command == MEASURE:
        _measure(work)
    elif command == PRICE_RANKS:
        _price_ranks(work)
    else:
        for k in range(work.n_bends):
            _choose_bend(work, work.bends[k])


def _worse(largest: float, value: float) -> float:
    """The larger, or NaN if either is."""
    return value if value > largest or math.isnan(value) else largest


def _measure(work: Record) -> None:
    """Take the means off the draws and off the forces that follow them, and fill the table."""
    count, size, draws, table = work.count, work.size, work.draws, work.table
    forces, mean = shift(draws, count * size), shift(table, MEAN * size)
    widths, slopes = shift(table, SCALE * size), shift(table, SPREAD * size)
    products, lagged, mean_force = shift(slopes, size), shift(slopes, 2 * size), shift(slopes, 3 * size)
    for row in range(count):
        for i in range(size):
            mean[i] += draws[row * size + i]
            mean_force[i] += forces[row * size + i]
    for i in range(size):
        mean[i] /= count
        mean_force[i] /= count
        table[MEAN_FORCE * size + i] += mean_force[i]
    for row in range(count):
        for i in range(size):
            at = row * size + i
            x, g = draws[at] - mean[i], forces[at] - mean_force[i]
            draws[at], forces[at] = x, g
            widths[i] += x * x
            slopes[i] += g * g
            products[i] += x * g
            lagged[i] += x * draws[at - size] if row else 0.0
    work.widest, work.total_spread, work.misfit, work.correlation = 0.0, 0.0, 0.0, -math.inf
    work.is_usable = True
    for i in range(size):
        work.correlation = _worse(work.correlation, lagged[i] / widths[i])
        width, slope = math.sqrt(widths[i]), math.sqrt(slopes[i])
        # In equilibrium the covariance is -1. Dividing by its estimate cancels most of the noise in the
        # variances, and the bias of a chain that has not gone far yet, until that estimate is itself noise.
        raw = table[RAW_SPREAD * size + i] = width * slope / abs(products[i])
        spread = min(max(2.0, width * slope * 2 / count), raw)
        trusted = TRUSTED_CLIMB / abs(table[MEAN_FORCE * size + i])
        scale = min(math.sqrt(width / slope), max(width * TRUSTED_WIDTHS / math.sqrt(count), trusted))
        table[SCALE * size + i], table[SPREAD * size + i] = scale, spread
        work.is_usable &= 0.0 < scale < math.inf
        work.widest = max(work.widest, spread)
        work.total_spread += spread
        work.misfit += (spread - 1.0) ** 2


def _choose_bend(work: Record, bend: Record) -> None:
    """For its column of measured draws, the best of the candidates, which are in sds. None leaves no lean."""
    count, size, table, i = work.count, work.size, work.table, bend.column
    xs, forces, spread = (
        shift(work.draws, i),
        shift(work.draws, count * size + i),
        table[RAW_SPREAD * size + i],
    )
    second = third = pulled = curved = squares = 0.0
    for row in range(count):
        second, third = second + xs[row * size] ** 2, third + xs[row * size] ** 2 * xs[row * size]
    # A bend takes out little but the forces' correlation with what a parabola adds to a line.
    for row in range(count):
        x, force = xs[row * size], forces[row * size]
        parabola = x * (x - third / second) - second / count
        pulled, curved, squares = pulled + force * parabola, curved + parabola**2, squares + force**2
    if not pulled**2 > 0.5 * LEAST_BEND_GAIN * (1.0 - 1.0 / spread**2) * curved * squares:
        return
    sd, side = math.sqrt(second / count), -math.copysign(1.0, pulled)
    least = 1.0 + (1.0 - LEAST_BEND_GAIN) * (spread - 1.0)
    for k in range(work.n_candidates):
        each = work.candidates[k]
        knee, lean, width = each.knee * side * sd, each.lean * side, each.width * sd
        sum_y = sum_f = yy = ff = yf = 0.0
        for row in range(count):
            y = bent(xs[row * size], knee, lean, width)
            f = bent_slope(y, forces[row * size] + table[MEAN_FORCE * size + i], lean, width)
            sum_y, sum_f, yy, ff, yf = sum_y + y, sum_f + f, yy + y * y, ff + f * f, yf + y * f
        left = math.sqrt((count * yy - sum_y**2) * (count * ff - sum_f**2)) / abs(count * yf - sum_y * sum_f)
        if left < least:
            least, bend.knee, bend.lean, bend.width = left, table[MEAN * size + i] + knee, lean, width


def _price_ranks(work: Record) -> None:
    """For each rank from zero, the cost of an effective draw and the frequency, when so many axes are scaled.

    The table's rows are one longer than the axes: their stretches and spreads, the most telling first, the
    two results, and scratch.
    """
    size, ndim, row = work.size, work.ndim, work.size + 1
    stretches, spreads, costs = work.table, shift(work.table, row), shift(work.table, 2 * row)
    frequencies, rest_squares = shift(costs, row), shift(costs, 2 * row)
    # First the widest direction, and the sums of stiffnesses and of their squares, from each axis on.
    for k in range(size - 1, -1, -1):
        stiffness = spreads[k] / stretches[k] ** 2
        costs[k] = _worse(costs[k + 1], spreads[k] * stretches[k] ** 2)
        frequencies[k], rest_squares[k] = frequencies[k + 1] + stiffness, rest_squares[k + 1] + stiffness**2
    unseen = max((work.total_spread - frequencies[0]) / (ndim - size), 1.0) if ndim > size else 1.0
    widest, total, squares = 0.0, (ndim - size) * unseen, (ndim - size) * unseen**2
    for rank in range(size + 1):
        squared_frequency = (total + frequencies[rank]) / ndim
        misfit = max(squares + rest_squares[rank] - ndim * squared_frequency**2, 0.0)
        # A path must cross the widest direction.
        steps = math.sqrt(_worse(widest, costs[rank])) * steps_per_time(misfit, ndim)
        costs[rank] = steps * (work.gradient_cost + step_cost(ndim) + _metric_cost(ndim, rank))
        frequencies[rank] = math.sqrt(max(squared_frequency, 1.0))
        spread = spreads[rank]
        widest, total, squares = max(widest, spread), total + spread, squares + spread**2
