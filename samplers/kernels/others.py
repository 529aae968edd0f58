"""The updates of the held variables, and the completion of a draw."""

import math

from ppl_logp.samplers.kernels.bends import bend, straighten
from ppl_logp.samplers.kernels.direct import PERSISTENCE
from ppl_logp.samplers.kernels.integrator import evaluate
from ppl_logp.samplers.kernels.memory import Record, Vector, call_target, copy, shift
from ppl_logp.samplers.kernels.random import fill_normal, uniform

_MOST_WIDTHS, _MOST_SHRINKS = 32, 200
#: In log odds. A window so wide holds nearly all of a range.
_LEAP = 16.0
#: A label with no more states than this proposes any of them.
_FEW_STATES = 32.0
#: With fewer states, one Metropolis proposal finds another as well as a slice does.
_FEWEST_SLICED = 4.0
#: Each costs a gradient.
_MOST_TIED_MOVES = 24
#: Between the standard normals of one draw and the next. NUTS's own draws of a normal alternate as much.
_CORRELATION = -0.5


def draw_back(chain: Record, point: Record) -> float:
    """Put the model's point in `drawn`, with new draws of what was integrated out. Return the gap."""
    forward = chain.forward
    if forward.address == 0:
        copy(point.position, chain.drawn, chain.ndim)
        return 0.0
    gap = straighten(chain, point.position, chain.lifted)
    noise, count = shift(chain.lifted, chain.ndim), forward.n_read - chain.ndim
    # The first draw has no noise before it, and held variables have come to depend on the last.
    kept = _CORRELATION if count > 0 and noise[0] != 0.0 and chain.others.n_held == 0 else 0.0
    # The noise turns as on a direct path, and keeps a part of its velocity likewise.
    fresh, renewed, velocity = chain.drawn, math.sqrt(1.0 - kept * kept), shift(noise, count)
    carried = PERSISTENCE if kept != 0.0 and velocity[0] != 0.0 else 0.0
    added = math.sqrt(1.0 - carried * carried)
    fill_normal(chain.random, chain.ziggurat, fresh, count)
    for k in range(count):
        x, v = noise[k], carried * velocity[k] + added * fresh[k]
        noise[k], velocity[k] = kept * x + renewed * v, kept * v - renewed * x
    return gap + call_target(forward.address, chain.lifted, chain.drawn, forward.workspace)


def call_with_noise(chain: Record, function: Record, out: Vector) -> float:
    """At the point in `drawn`."""
    for k in range(chain.n_drawn, function.n_read):
        chain.drawn[k] = uniform(chain.random)
    result = call_target(function.address, chain.drawn, out, function.workspace)
    chain.met_nan |= math.isnan(result)
    return result


def update_held(chain: Record, point: Record) -> bool:
    """Update them given the model's point, and move `point` so that it stands for the same one.

    If told to stop, it changes neither and returns False.
    """
    others = chain.others
    copy(others.held, others.before, others.n_held)
    draw_back(chain, point)
    if others.value.address != 0:
        level = _log_density(chain)
        for k in range(others.n_sliced):
            level = _slice(chain, k, level)
        for k in range(others.n_leaping):
            level = _shrink(chain, others.leaping[k], level, False)
        for k in range(others.n_walks):
            level = _walk(chain, others.walks[k], level)
        if _is_told_to_stop(chain):
            copy(others.before, others.held, others.n_held)
            return False
    if others.sweep.address != 0:
        call_with_noise(chain, others.sweep, others.proposed)
        copy(others.proposed, others.held, others.n_held)
    copy(point.position, chain.mixed, chain.ndim)
    inverse = others.inverse
    if inverse.address != 0:
        call_target(inverse.address, chain.drawn, chain.lifted, inverse.workspace)
        bend(chain, chain.lifted)
        first = others.first_following
        copy(shift(chain.lifted, first), shift(point.position, first), others.last_following - first)
    evaluate(chain, point)
    if not math.isfinite(point.potential):
        copy(others.before, others.held, others.n_held)
        copy(chain.mixed, point.position, chain.ndim)
        evaluate(chain, point)
    if others.n_tied > 0 and chain.forward.address != 0:
        _move_tied(chain, point)
    return True


def _move_tied(chain: Record, point: Record) -> None:
    """Metropolis moves in the map's coordinates, where the latent variables follow a label that changes."""
    others, potential, is_stale = chain.others, point.potential, False
    for _ in range(min(2 * others.n_tied, _MOST_TIED_MOVES)):
        walk = others.tied[int(others.n_tied * uniform(chain.random))]
        before, new = others.held[walk.column], _proposal(chain, walk)
        if new != before and walk.lower <= new <= walk.upper:
            others.held[walk.column] = new
            evaluate(chain, point)
            gain = potential - point.potential
            is_stale = not (math.isfinite(gain) and gain > math.log(1.0 - uniform(chain.random)))
            if is_stale:
                others.held[walk.column] = before
            else:
                potential = point.potential
    if is_stale:
        evaluate(chain, point)


def _is_told_to_stop(chain: Record) -> bool:
    """A descent cannot be taken back."""
    return chain.stop and chain.others.may_stop


def _log_density(chain: Record) -> float:
    if chain.met_nan or _is_told_to_stop(chain):
        return -math.inf
    return call_with_noise(chain, chain.others.value, chain.others.proposed)


def _along(chain: Record, k: int, distance: float) -> float:
    """Move from the slice's origin along its direction, and give the log density there."""
    others = chain.others
    first, direction = k if others.span == 1 else 0, shift(others.directions, k * others.span)
    for i in range(others.span):
        others.held[first + i] = others.origin[i] + distance * direction[i]
    return _log_density(chain)


def _slice(chain: Record, k: int, level: float) -> float:
    """Neal's stepping out and shrinkage. It returns the new log density."""
    others, random = chain.others, chain.random
    own = shift(others.held, k if others.span == 1 else 0)
    copy(own, others.origin, others.span)
    height, low = level + math.log(1.0 - uniform(random)), -uniform(random)
    high, below = low + 1.0, int(_MOST_WIDTHS * uniform(random))
    above = _MOST_WIDTHS - 1 - below
    while below > 0 and _along(chain, k, low) > height:
        low, below = low - 1.0, below - 1
    while above > 0 and _along(chain, k, high) > height:
        high, above = high + 1.0, above - 1
    for _ in range(_MOST_SHRINKS):
        distance = low + (high - low) * uniform(random)
        found = _along(chain, k, distance)
        if found >= height:
            return found
        if distance < 0.0:
            low = distance
        else:
            high = distance
    copy(others.origin, own, others.span)
    return level


def _stride(chain: Record, walk: Record) -> float:
    """A whole number of either sign, whose size is spread evenly on a log scale."""
    size = float(int(math.exp(uniform(chain.random) * walk.log_reach)))
    return size if uniform(chain.random) < 0.5 else -size


def _proposal(chain: Record, walk: Record) -> float:
    states = walk.upper - walk.lower + 1.0
    if states <= _FEW_STATES:
        return walk.lower + float(int(states * uniform(chain.random)))
    return chain.others.held[walk.column] + _stride(chain, walk)


def _walk(chain: Record, walk: Record, level: float) -> float:
    """Moves of one label, alone or with another of its variable. Each Metropolis proposal is symmetric."""
    held, random = chain.others.held, chain.random
    if walk.singly and walk.upper - walk.lower >= _FEWEST_SLICED - 1.0:
        level = _shrink(chain, walk, level, True)
    elif walk.singly:
        new = _proposal(chain, walk)
        level = _tried(chain, walk, new, walk, new, level)
    if walk.n_partners > 1:
        offset = int(walk.n_partners * uniform(random))
        if uniform(random) < 0.5:  # A constraint is mostly on a sum along the last axis.
            offset = walk.place // walk.row * walk.row + int(walk.row * uniform(random))
        other = shift(walk, offset - walk.place)
        own, theirs = held[walk.column], held[other.column]
        change = theirs - own if uniform(random) < 0.5 else _stride(chain, walk)
        if offset != walk.place:
            level = _tried(chain, walk, own + change, other, theirs - change, level)
    return level


def _shrink(chain: Record, walk: Record, level: float, is_label: bool) -> float:
    """A slice from a label's whole range, or from a window at a random place. It can cross a valley."""
    held, random = chain.others.held, chain.random
    own, low, high = held[walk.column], walk.lower, walk.upper
    gap = 1.0 if is_label else 0.0
    if not is_label:
        low = own - _LEAP * uniform(random)
        high = low + _LEAP
    elif not math.isfinite(high - low):
        width = float(int(math.exp(walk.log_reach)))
        first = own - float(int(width * uniform(random)))
        low, high = max(low, first), min(high, first + width - 1.0)
    height = level + math.log(1.0 - uniform(random))
    for _ in range(_MOST_SHRINKS):
        offset = (high - low + gap) * uniform(random)
        new = low + (float(int(offset)) if is_label else offset)
        if new == own:
            break
        held[walk.column] = new
        found = _log_density(chain)
        if found > height:
            return found
        if new < own:
            low = new + gap
        else:
            high = new - gap
    held[walk.column] = own
    return level


def _tried(chain: Record, one: Record, first: float, other: Record, second: float, level: float) -> float:
    held = chain.others.held
    before, beside = held[one.column], held[other.column]
    if first == before or not (one.lower <= first <= one.upper and other.lower <= second <= other.upper):
        return level
    held[one.column], held[other.column] = first, second
    found = _log_density(chain)
    if found - level > math.log(1.0 - uniform(chain.random)):
        return found
    held[one.column], held[other.column] = before, beside
    return level
