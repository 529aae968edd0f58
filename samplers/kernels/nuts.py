"""The multinomial No-U-Turn transition, without recursion or copies of points.

A subtree's leaves are numbered in the order in which they are computed. An even leaf starts spans and an
odd one ends them, so the bits of its number give each velocity a slot that lasts as long as it is needed.
"""

import math

from ppl_logp.samplers.kernels.integrator import note_energy_error
from ppl_logp.samplers.kernels.lanes import full, load, store, total, trailing_zeros
from ppl_logp.samplers.kernels.memory import Record, Vector, copy, shift
from ppl_logp.samplers.kernels.random import uniform
from ppl_logp.samplers.kernels.refinement import IRREVERSIBLE, checked_step
from ppl_logp.samplers.layout import LANES

# Keeps weights finite when a chain falls from a far start. At equilibrium such a fall has probability e^-600.
_LARGEST_LOG_WEIGHT = 600.0


def nuts(chain: Record, stats: Record, first_energy: float, kick: float, drift: float) -> int:
    """Grow a trajectory from the current point; return the chosen point's index, or -1 if told to stop."""
    stride, points, random = chain.stride, chain.points, chain.random
    chosen = tip = far = chain.current
    tip_velocity = far_velocity = tree_sum = chain.momentum
    forward, weight, energy = True, 1.0, first_energy
    depth, steps, accepted, growing = 0, 0, 0.0, True
    chosen_place = tip_place = far_place = 0
    tip_energy = far_energy = first_energy
    while growing and depth < chain.max_depth:
        if uniform(random) < 0.5:
            tip, far, tip_velocity, far_velocity = far, tip, far_velocity, tip_velocity
            forward, kick, drift, tip_place, far_place = not forward, -kick, -drift, far_place, tip_place
            tip_energy, far_energy = far_energy, tip_energy
        held = 1 << chain.current | 1 << chosen | 1 << far
        candidate, candidate_energy, new_weight, velocity = tip, 0.0, 0.0, tip_velocity
        candidate_place = tip_place
        for leaf in range(1 << depth):
            start, previous = points[tip], velocity
            tip, velocity = trailing_zeros(~(held | 1 << tip | 1 << candidate)), _slot(chain, leaf)
            leaf_energy = checked_step(chain, start, previous, tip_energy, points[tip], velocity, kick, drift)
            steps, tip_place, tip_energy = steps + 1, tip_place + (1 if forward else -1), leaf_energy
            if chain.stop:
                return -1
            is_dead_end = chain.is_refined and leaf_energy == IRREVERSIBLE
            if not is_dead_end:
                note_energy_error(stats, leaf_energy - first_energy)
            if stats.diverging or is_dead_end:
                growing = False
                break
            leaf_weight = math.exp(min(first_energy - leaf_energy, _LARGEST_LOG_WEIGHT))
            accepted += 0.0 if chain.is_refined else min(leaf_weight, 1.0)
            new_weight += leaf_weight
            # Replacing the candidate at this rate picks each leaf of the subtree in proportion to its weight.
            if leaf == 0 or uniform(random) * new_weight < leaf_weight:
                candidate, candidate_energy, candidate_place = tip, leaf_energy, tip_place
            if leaf & 1 and _completed_spans_turn(chain, leaf, previous, velocity):
                growing = False
                break
        if not growing:
            break
        if uniform(random) * weight < new_weight:
            chosen, energy, chosen_place = candidate, candidate_energy, candidate_place
        weight += new_weight
        if depth == 0:
            growing = not _pair_turns(tip_velocity, velocity, chain.sums, stride)
        else:
            first, new_sum = chain.velocities, shift(chain.sums, depth * stride)
            growing = not _spans_turn(
                far_velocity, tip_velocity, tree_sum, first, velocity, new_sum, chain.sums, stride
            )
        tree_sum, tip_velocity = chain.sums, shift(chain.ends, stride if forward else 0)
        if growing:
            copy(velocity, tip_velocity, stride)
        depth += 1
    stats.energy, stats.acceptance_rate, stats.index_in_trajectory = energy, accepted / steps, chosen_place
    stats.tree_depth, stats.reached_max_treedepth = depth, growing
    return chosen


def _slot(chain: Record, leaf: int) -> Vector:
    """Even leaves are filed by their count of ones, and odd leaves by their count of trailing ones."""
    slot = 0
    if leaf & 1:
        slot = 2 * trailing_zeros(~leaf) - 1
    else:
        while leaf:
            slot, leaf = slot + 2, leaf & (leaf - 1)
    return shift(chain.velocities, slot * chain.stride)


def _completed_spans_turn(chain: Record, leaf: int, previous: Vector, velocity: Vector) -> bool:
    """Merge each pair of spans that this odd leaf completes. Row k of `sums` is a sum over 2^k leaves."""
    stride, levels = chain.stride, trailing_zeros(~leaf)
    merged = shift(chain.sums, levels * stride)
    if _pair_turns(previous, velocity, merged, stride):
        return True
    right_first = previous
    for level in range(1, levels):
        left_first, left_last = _slot(chain, leaf + 1 - (2 << level)), _slot(chain, leaf - (1 << level))
        left_sum = shift(chain.sums, level * stride)
        if _spans_turn(left_first, left_last, left_sum, right_first, velocity, merged, merged, stride):
            return True
        right_first = left_first
    return False


def _pair_turns(first: Vector, last: Vector, merged: Vector, size: int) -> bool:
    at_first = at_last = full(0.0)
    for i in range(0, size, LANES):
        a, b = load(first, i), load(last, i)
        both = a + b
        store(merged, i, both)
        at_first += both * a
        at_last += both * b
    return min(total(at_first), total(at_last)) <= 0.0


def _spans_turn(
    left_first: Vector,
    left_last: Vector,
    left_sum: Vector,
    right_first: Vector,
    right_last: Vector,
    right_sum: Vector,
    merged: Vector,
    size: int,
) -> bool:
    """Test the union of two spans, and each span extended by the nearest state of the other."""
    union_first = union_last = left_outer = left_inner = right_inner = right_outer = full(0.0)
    for i in range(0, size, LANES):
        a, b, c, d = load(left_first, i), load(left_last, i), load(right_first, i), load(right_last, i)
        left, right = load(left_sum, i), load(right_sum, i)
        union, longer_left, longer_right = left + right, left + c, right + b
        store(merged, i, union)
        union_first += union * a
        union_last += union * d
        left_outer += longer_left * a
        left_inner += longer_left * c
        right_inner += longer_right * b
        right_outer += longer_right * d
    return (
        min(total(union_first), total(union_last)) <= 0.0
        or min(total(left_outer), total(left_inner)) <= 0.0
        or min(total(right_inner), total(right_outer)) <= 0.0
    )
