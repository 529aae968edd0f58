"""L-BFGS uphill on a log density, and that density at many points.

The first guess of the inverse Hessian is a diagonal that each step updates, as Gilbert and Lemaréchal
propose, so that the coordinates' scales matter little.
"""

import ctypes
import math
from ctypes import c_bool, c_double, c_int64

from ppl_logp.samplers.kernels.linear import add_multiple, dot, multiply
from ppl_logp.samplers.kernels.memory import Record, Vector, call_target, copy, shift
from ppl_logp.samplers.layout import Doubles, NativeFunction, fields

#: What a call does.
BEGIN, GO_ON, EVALUATE = range(3)
#: How an ascent stands.
CLIMBING, CONVERGED, STALLED, OUTSIDE = range(4)

# Wolfe's conditions: the share of the promised gain that a step must make, and of the slope that may be left.
_GAIN, _SLOPE_LEFT = 1e-4, 0.9
_MOST_TRIALS = 40
# A direction that the history has not seen promises too little, so one small step proves nothing.
_PATIENCE = 3
_ROUNDING = 4e-16


class NativeAscent(ctypes.Structure):
    """Vectors are `stride` long, and zero beyond `ndim`. The history is a ring of `memory` pairs.

    `EVALUATE` reads rows of `points`, and fills `values` and, unless `row_width` is zero, rows of `slopes`.
    """

    _fields_ = fields(
        (c_int64, "ndim stride memory pairs newest status calm steps gradients step_limit gradient_limit"),
        (c_int64, "done n_rows row_width"),
        (c_double, "logp tolerance"),
        (c_bool, "met_nan"),
        (Doubles, "position slope variances direction trial trial_slope best best_slope"),
        (Doubles, "moves changes curvatures weights points slopes values"),
        (NativeFunction, "density"),
    )


def ascend(ascent: Record, command: int) -> None:
    if command == EVALUATE:
        _evaluate_rows(ascent)
        return
    if command == BEGIN:
        ascent.pairs = ascent.calm = ascent.steps = ascent.gradients = 0
        ascent.logp = _density(ascent, ascent.position, ascent.slope)
        ascent.status = CLIMBING if math.isfinite(ascent.logp) else OUTSIDE
    while (
        ascent.status == CLIMBING
        and ascent.steps < ascent.step_limit
        and ascent.gradients < ascent.gradient_limit
    ):
        _step(ascent)


def _evaluate_rows(ascent: Record) -> None:
    density = ascent.density
    while ascent.done < ascent.n_rows:
        point = shift(ascent.points, ascent.done * density.n_read)
        out = shift(ascent.slopes, ascent.done * ascent.row_width)
        ascent.values[ascent.done] = call_target(density.address, point, out, density.workspace)
        ascent.done += 1


def _density(ascent: Record, point: Vector, slope: Vector) -> float:
    """Minus infinity wherever the value or the gradient is not finite."""
    logp = call_target(ascent.density.address, point, slope, ascent.density.workspace)
    ascent.gradients += 1
    ascent.met_nan |= math.isnan(logp)
    return logp if math.isfinite(logp) and math.isfinite(dot(slope, slope, ascent.stride)) else -math.inf


def _step(ascent: Record) -> None:
    _find_direction(ascent)
    promise = dot(ascent.direction, ascent.slope, ascent.stride)
    small = ascent.tolerance + _ROUNDING * abs(ascent.logp)
    # With no curvature seen yet, the first trial is of unit length.
    length = 1.0 if ascent.pairs > 0 else min(1.0, 1.0 / math.sqrt(promise))
    reached = _search_line(ascent, promise, length, small) if promise > 0.0 else ascent.logp
    gain = reached - ascent.logp
    if gain > 0.0:
        _remember(ascent)
        copy(ascent.best, ascent.position, ascent.ndim)
        copy(ascent.best_slope, ascent.slope, ascent.ndim)
        ascent.logp, ascent.steps = reached, ascent.steps + 1
        ascent.calm = ascent.calm + 1 if max(gain, 0.5 * promise) < small else 0
        if ascent.calm >= _PATIENCE:
            ascent.status = CONVERGED
    elif 0.0 <= 0.5 * promise <= small:
        ascent.status = CONVERGED
    elif ascent.pairs > 0:
        ascent.pairs = 0
    else:
        ascent.status = STALLED


def _find_direction(ascent: Record) -> None:
    """The two-loop recursion."""
    stride, direction, weights = ascent.stride, ascent.direction, ascent.weights
    copy(ascent.slope, direction, stride)
    for age in range(ascent.pairs):
        k = _slot(ascent, age)
        weights[k] = dot(shift(ascent.moves, k * stride), direction, stride) / ascent.curvatures[k]
        add_multiple(direction, -weights[k], shift(ascent.changes, k * stride), direction, stride)
    multiply(direction, ascent.variances, direction, stride)
    for age in range(ascent.pairs - 1, -1, -1):
        k = _slot(ascent, age)
        back = dot(shift(ascent.changes, k * stride), direction, stride) / ascent.curvatures[k]
        add_multiple(direction, weights[k] - back, shift(ascent.moves, k * stride), direction, stride)


def _slot(ascent: Record, age: int) -> int:
    return ascent.newest - age + (ascent.memory if age > ascent.newest else 0)


def _search_line(ascent: Record, promise: float, length: float, small: float) -> float:
    """Leave in `best` the highest point that was tried, and return its log density."""
    stride, highest = ascent.stride, ascent.logp
    low, low_slope, high = 0.0, promise, math.inf
    for trial in range(_MOST_TRIALS):
        add_multiple(ascent.position, length, ascent.direction, ascent.trial, stride)
        logp = _density(ascent, ascent.trial, ascent.trial_slope)
        if logp > highest and logp >= ascent.logp + _GAIN * length * promise:
            copy(ascent.trial, ascent.best, ascent.ndim)
            copy(ascent.trial_slope, ascent.best_slope, ascent.ndim)
            highest, low, low_slope = logp, length, dot(ascent.trial_slope, ascent.direction, stride)
            if low_slope <= _SLOPE_LEFT * promise or (high < math.inf and trial > 8):
                break
            length = 4.0 * length if high == math.inf else 0.5 * (low + high)
        else:
            high, rise = length, low_slope * (length - low)
            if rise < 0.1 * small:
                break
            # The top of the parabola through what is known of both ends.
            share = 0.5 * rise / (rise - (logp - highest))
            length = low + (high - low) * min(max(share, 0.1 if trial < 4 else 0.01), 0.5)
    return highest


def _remember(ascent: Record) -> None:
    """Add the step to `best` to the history, if the density curved down along it."""
    stride, variances, move, change = ascent.stride, ascent.variances, ascent.trial, ascent.trial_slope
    add_multiple(ascent.best, -1.0, ascent.position, move, stride)
    add_multiple(ascent.slope, -1.0, ascent.best_slope, change, stride)
    curvature, changed, moved = dot(move, change, stride), 0.0, 0.0
    for i in range(ascent.ndim):
        changed += change[i] * change[i] * variances[i]
        moved += move[i] * move[i] / variances[i] if variances[i] > 0.0 else 0.0
    if not 1e-12 * math.sqrt(changed * moved) < curvature < math.inf:
        return
    k = ascent.newest + 1 if ascent.newest + 1 < ascent.memory else 0
    ascent.newest, ascent.pairs, ascent.curvatures[k] = k, min(ascent.pairs + 1, ascent.memory), curvature
    copy(move, shift(ascent.moves, k * stride), stride)
    copy(change, shift(ascent.changes, k * stride), stride)
    for i in range(ascent.ndim):
        rest = max(1.0 - move[i] * move[i] / (variances[i] * moved), 0.0)
        variance = curvature / (changed * rest / variances[i] + change[i] * change[i])
        if 1e-200 < variance < 1e200:
            variances[i] = variance
