"""The centring map and its adjoint. `samplers.centring` has the formulas."""

import math

from ppl_logp.samplers.kernels import correlated, series
from ppl_logp.samplers.kernels.lanes import blend, exponent, full, load, mantissa, product, store, total
from ppl_logp.samplers.kernels.linear import combine_rows, dot_rows
from ppl_logp.samplers.kernels.memory import Record, Vector, copy, shift
from ppl_logp.samplers.layout import CORRELATED, LANES, SERIES

_LOG_2 = math.log(2.0)


def to_target(centring: Record, position: Vector, x: Vector, ndim: int) -> float:
    """Fill `x`, and return the log determinant up to a constant."""
    order, offset, width = centring.order, centring.offset, centring.width
    for row in range(centring.n_moved, ndim):
        x[order[row]] = position[row]
    precision, infos, shrinkages = centring.precision, centring.info, centring.shrinkage
    standards, deviations = centring.standard, centring.deviation
    # The determinant is kept as mantissas and powers of two: one logarithm in all, and no underflow.
    mantissas, powers, log_det = full(1.0), full(0.0), 0.0
    for index in range(centring.n_runs):
        run = centring.runs[index]
        start, stop = run.start, run.stop
        size, log_scale = stop - start, _log_scale(centring, run, x)
        run.scale = scale = math.exp(log_scale)
        run.trust = trust = _trust(run, x)
        _set_infos(centring, run)
        if run.kind == SERIES:
            log_det += series.to_levels(centring, run, position, x)
            continue
        if run.strand:
            correlated.shift_infos(centring, run)
        # What spills past `stop` is overwritten by the next run.
        for i in range(start, stop, LANES):
            info = load(infos, i) * trust
            shrinkage = 1.0 / math.sqrt(load(precision, i) * (trust * scale * scale) + 1.0)
            standard = (info * shrinkage * scale + load(position, i)) * shrinkage
            store(shrinkages, i, shrinkage)
            store(standards, i, standard)
            store(deviations, i, standard * scale)
            mantissas *= blend(stop - i, shrinkage, 1.0)
            powers += exponent(mantissas)
            mantissas = mantissa(mantissas)
        if run.strand:
            correlated.shift_deviations(centring, run)
        values = shift(standards, start)
        if run.centred:
            values = correlated.mixed(centring, run) if run.kind == CORRELATED else shift(deviations, start)
            log_det += size * log_scale
        if run.rotated:
            combine_rows(run.rotation, size, size, values, centring.rotated, size)
            values = centring.rotated
        for row in range(start, stop):
            x[order[row]] = offset[row] + width[row] * values[row - start]
    for index in range(centring.n_links):
        link = centring.links[index]
        moved, weights, size = (
            shift(x, link.start),
            shift(centring.link_weights, link.first_weight),
            link.size,
        )
        location = _location(link, x)[0]
        for i in range(0, size, LANES):
            value = load(moved, i)
            store(moved, i, blend(size - i, value + load(weights, i) * location, value))
    return log_det + math.log(product(mantissas)) + _LOG_2 * total(powers)


def from_target(centring: Record, x: Vector, position: Vector, ndim: int) -> None:
    """The inverse of `to_target`. Only warm-up needs it."""
    order, relative, values = centring.order, centring.adjoint, centring.gathered
    copy(x, relative, ndim)
    for index in range(centring.n_links):
        link = centring.links[index]
        location = _location(link, x)[0]
        for i in range(link.size):
            relative[link.start + i] -= centring.link_weights[link.first_weight + i] * location
    for index in range(centring.n_runs):
        run = centring.runs[index]
        start, size, scale = run.start, run.stop - run.start, math.exp(_log_scale(centring, run, x))
        run.scale, run.trust = scale, _trust(run, x)
        _set_infos(centring, run)
        if run.kind == SERIES:
            series.from_levels(centring, run, relative, position)
            continue
        for row in range(start, run.stop):
            values[row - start] = (relative[order[row]] - centring.offset[row]) / centring.width[row]
        if run.rotated:
            combine_rows(run.inverse_rotation, size, size, values, centring.rotated, size)
            copy(centring.rotated, values, size)
        if run.strand:
            correlated.shift_infos(centring, run)
        if run.centred and run.kind == CORRELATED:
            correlated.unmix(centring, run, values)
        for row in range(start, run.stop):
            standard = values[row - start] / (scale if run.centred else 1.0)
            spread = math.sqrt(1.0 + centring.precision[row] * run.trust * scale * scale)
            position[row] = standard * spread - centring.info[row] * run.trust * scale / spread
            centring.standard[row], centring.deviation[row] = standard, standard * scale
        if run.strand:
            correlated.shift_deviations(centring, run)
    for row in range(centring.n_moved, ndim):
        position[row] = x[order[row]]


def _set_infos(centring: Record, run: Record) -> None:
    start, stop, infos, deviations = run.start, run.stop, centring.info, centring.deviation
    coupling, bias = shift(centring.coupling, start), centring.bias
    combine_rows(coupling, centring.stride, run.parents, deviations, shift(infos, start), stop - start)
    for i in range(start, stop, LANES):
        store(infos, i, load(infos, i) + load(bias, i))
    for k in range(run.earlier_siblings):
        coupling, distance = (
            shift(centring.sibling_coupling, k * centring.stride),
            (k + 1) * run.sibling_distance,
        )
        for i in range(start, stop, LANES):
            store(infos, i, load(coupling, i) * load(deviations, i - distance) + load(infos, i))


def _trust(run: Record, x: Vector) -> float:
    return math.exp(run.noise_rate * (x[run.noise] - run.typical_noise)) if run.noise_rate else 1.0


def _location(link: Record, x: Vector) -> tuple[float, float]:
    """The value that a link reads, and its derivative."""
    if link.bounds == 0:
        return x[link.column], 1.0
    if link.bounds == 1:
        grown = math.exp(x[link.column])
        return grown, grown
    share = 1.0 / (1.0 + math.exp(-x[link.column]))
    return share, share * (1.0 - share)


def _log_scale(centring: Record, run: Record, x: Vector) -> float:
    if run.kind == CORRELATED:
        return correlated.log_scale(centring, run, x)
    result = run.log_offset
    for index in range(run.first_term, run.last_term):
        term = centring.terms[index]
        value, derivative = x[term.column], 1.0
        if term.floor != 0.0 or term.saturation != 0.0:
            grown = math.exp(min(value, 300.0))
            above, below = term.floor + grown, 1.0 + term.saturation * grown
            derivative = grown / above - term.saturation * grown / below if value < 300.0 else 0.0
            value = math.log(above / below)
        term.derivative = term.weight * derivative
        result += term.weight * value
    return result


def pull_back(centring: Record, x: Vector, gradient: Vector, slope: Vector, ndim: int) -> None:
    """The gradient, log determinant included, at the position that `to_target` saw last."""
    order, width, adjoint, gathered = centring.order, centring.width, centring.adjoint, centring.gathered
    copy(gradient, adjoint, ndim)
    for index in range(centring.n_links - 1, -1, -1):
        link = centring.links[index]
        moved, weights = shift(adjoint, link.start), shift(centring.link_weights, link.first_weight)
        sums = full(0.0)
        for i in range(0, link.size, LANES):
            sums += blend(link.size - i, load(moved, i) * load(weights, i), 0.0)
        adjoint[link.column] += total(sums) * _location(link, x)[1]
    for index in range(centring.n_runs - 1, -1, -1):
        run = centring.runs[index]
        start, size = run.start, run.stop - run.start
        if run.kind == SERIES:
            by_log_scale, by_log_trust = series.pull_back(centring, run, slope)
        else:
            for i in range(size):
                gathered[i] = adjoint[order[start + i]] * width[start + i]
            if run.centred and run.kind == CORRELATED:
                correlated.pull_back_mixing(centring, run)
            by_log_scale, by_log_trust = _pull_back_run(centring, run, slope)
        if run.noise_rate:
            adjoint[run.noise] += by_log_trust * run.noise_rate
        if run.kind == CORRELATED:
            correlated.pull_back_factor(centring, run, by_log_scale)
        for k in range(run.first_term, run.last_term):
            term = centring.terms[k]
            adjoint[term.column] += by_log_scale * term.derivative
    for row in range(centring.n_moved, ndim):
        slope[row] = adjoint[order[row]]


def _pull_back_run(centring: Record, run: Record, slope: Vector) -> tuple[float, float]:
    """Turn the gathered gradient into the run's slope. Return the derivatives by its log scale and trust."""
    start, stop, scale, stride = run.start, run.stop, run.scale, centring.stride
    size, direct, later = stop - start, centring.gathered, centring.rotated
    info_adjoint = centring.info_adjoint
    if run.rotated:
        combine_rows(run.inverse_rotation, size, size, direct, later, size)
        direct, later = later, direct
    has_children = stop <= centring.n_head
    if has_children:
        children = shift(centring.coupling, start * stride + stop)
        dot_rows(children, stride, size, shift(info_adjoint, stop), later, centring.n_moved - stop)
    for k in range(run.later_siblings):
        distance = start + (k + 1) * run.sibling_distance
        coupling, sibling = (
            shift(centring.sibling_coupling, k * stride + distance),
            shift(info_adjoint, distance),
        )
        for i in range(0, size, LANES):
            store(
                later,
                i,
                load(coupling, i) * load(sibling, i) + (load(later, i) if has_children else full(0.0)),
            )
        has_children = True
    infos, shrinkages, standards = centring.info, centring.shrinkage, centring.standard
    centred, is_correlated, trusted_scale = run.centred, run.kind == CORRELATED, run.trust * scale
    sums = trust_sums = full(0.0)
    for i in range(start, stop, LANES):
        own, count = load(direct, i - start), stop - i
        by_deviation = load(later, i - start) if has_children else full(0.0)
        if centred:
            by_deviation += own
            own = full(0.0)
        if is_correlated:
            own += correlated.adjoint_from_later_strands(centring, run, i)
        by_standard = by_deviation * scale + own
        shrinkage = load(shrinkages, i)
        leverage = shrinkage * shrinkage * trusted_scale
        informed = 1.0 - shrinkage * shrinkage
        standard, mean = load(standards, i), leverage * load(infos, i)
        through_shrinkage = informed * (by_standard * (mean + standard) + 1.0)
        sums += blend(count, by_deviation * standard * scale + by_standard * mean - through_shrinkage, 0.0)
        trust_sums += blend(count, by_standard * mean - through_shrinkage * 0.5, 0.0)
        store(slope, i, blend(count, by_standard * shrinkage, load(slope, i)))
        store(info_adjoint, i, blend(count, by_standard * leverage, load(info_adjoint, i)))
        if is_correlated:
            by_shift = by_deviation - by_standard * leverage * load(centring.precision, i)
            store(centring.carried, i, blend(count, by_shift, load(centring.carried, i)))
    return total(sums) + (size if centred else 0), total(trust_sums)
