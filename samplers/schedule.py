"""The windows of warm-up, as plain data."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ppl_logp.samplers.settings import DEEPEST_TREE

#: An opening adapts a diagonal metric at every draw. All but the closing, which tunes the step, end in a fit.
OPENING, FITTING, CLOSING = range(3)

_SHORT, _LONGEST = 30, 480  # Windows double from the first length to the second.
_CLOSING_LENGTH, _MOST_HALVINGS = 50, 2  # Shorter steps cannot cure every divergence.
SHORTEST_FIT = 12  # Fewer draws, less those skipped, say too little for a metric.
#: An adaptive warm-up starts no fitting window after this many draws.
_PATIENCE = 2000
_ENOUGH_EFFECTIVE_DRAWS = 20  # They fix each scale to within about a sixth.
#: A draw of about three steps is as cheap as NUTS gets.
FEWEST_STEPS = 4.0
#: Longer paths than this may hide a slow drift.
MANY_STEPS = 5.0
_NEARLY_EXACT = 0.08  # A share of rejections at which the step needs no closing window.
# A direct path takes about a third of a turn, in whitened time, and at most so many steps.
_DIRECT_TIME, _MOST_DIRECT_STEPS = 2.1, 8
_LONGEST_DIRECT_TIME = 2.4  # Nearer half a turn, the squares of normal coordinates would hardly change.
# One step errs six times as much as a tree's. Under so few rejections, it repays that if gradients cost more.
_ALL_BUT_EXACT, _DEAR_GRADIENT = 0.013, 3000
_FEWEST_JUDGED = 40  # Fewer draws could miss what is far from normal.
_NEARLY_NORMAL = 1.2  # A higher frequency shows a target that is poorly whitened.
_ALL_BUT_WHITE = 1.02
# Below this many steps a draw there is little left to gain.
_CHEAP = 8.0
# A kept draw should be worth this share of an independent one, within so many transitions and steps.
_LEAST_SHARE, _MOST_REPEATS, _MOST_STEPS = 0.3, 8, 512
# Held variables move by local steps, which take longer to forget a start and to be judged.
_LEAST_WITH_HELD, _MOST_REPEATS_WITH_HELD = 200, 32


@dataclass(frozen=True)
class Window:
    kind: int
    length: int
    #: Early trajectories are cut short: the fits learn as much from local moves, for far fewer gradients.
    depth_limit: int = DEEPEST_TREE
    #: How often divergences have halved the share of rejections that the step size is tuned to.
    halvings: int = 0


@dataclass(frozen=True)
class WindowOutcome:
    """What a window showed, and what the fit at its end chose."""

    #: Whether the log density had stopped climbing.
    settled: bool
    #: Whether a transition diverged once the step size had been found.
    diverged: bool
    steps_per_draw: float
    earlier_steps_per_draw: float
    effective_draws: float
    #: Whether the new geometry is a diagonal metric alone, which is all that an opening can adapt.
    is_diagonal: bool


#: The first of an adaptive warm-up that is given a metric.
AFTER_OPENING = Window(FITTING, 2 * _SHORT, 6)


def first_window(tune: int | None) -> Window:
    return Window(OPENING, _SHORT if tune is None else min(_SHORT, (tune + 1) // 2), 5)


def next_window(
    window: Window,
    outcome: WindowOutcome,
    done: int,
    tune: int | None,
    target_accept: float,
    has_held: bool = False,
) -> Window | None:
    """The window after this one, which brought the draws to `done`, or None if warm-up is over."""
    if window.kind == CLOSING:
        halvings = min(window.halvings + outcome.diverged, _MOST_HALVINGS)
        if tune is None:
            longer = Window(CLOSING, max(window.length, 3 * _CLOSING_LENGTH), halvings=halvings)
            return longer if halvings > window.halvings else None
        return Window(CLOSING, tune - done, halvings=halvings) if done < tune else None
    # A high target is met or missed in rare transitions, which take longer to count.
    closing = round(_CLOSING_LENGTH * min(max(0.2 / (1 - target_accept), 1.0), 16.0) ** 0.5)
    following = _following(window, outcome, done)
    if tune is None:
        if done < _LEAST_WITH_HELD * has_held or (
            done < _PATIENCE and not _has_learnt_enough(window, outcome)
        ):
            return following
        # The step must suit every region, and a slow chain takes longer to visit them.
        slowness = window.length / max(outcome.effective_draws, 1.0)
        return Window(CLOSING, round(closing * min(max(slowness / 2, 4.0 if has_held else 1.0), 5.0)))
    left = tune - done
    spare = left - max(min(closing, tune // 4), tune // 4 * (tune >= 8 * closing))
    if spare < SHORTEST_FIT:
        return Window(CLOSING, left // 2 if left >= 2 * closing else left) if left else None
    if spare < (3 if outcome.settled else 2) * following.length:
        return Window(FITTING, spare, min(following.depth_limit + 1, DEEPEST_TREE))
    return following


def _following(window: Window, outcome: WindowOutcome, done: int) -> Window:
    if outcome.settled and outcome.effective_draws < 4 and window.length == _SHORT and done <= 4 * _SHORT:
        # A chain that barely moved may only seem settled, and one more quick fit gains more than a long wait.
        return Window(FITTING, _SHORT, window.depth_limit)
    if outcome.settled:
        return Window(FITTING, 2 * max(window.length, _SHORT), min(window.depth_limit + 1, DEEPEST_TREE))
    if window.length > _SHORT:
        return Window(FITTING, window.length, min(window.depth_limit + 1, DEEPEST_TREE))
    return Window(OPENING if outcome.is_diagonal else FITTING, _SHORT, min(5 + done // 120, DEEPEST_TREE))


def _has_learnt_enough(window: Window, outcome: WindowOutcome) -> bool:
    if window.length <= _SHORT or not outcome.settled:
        return False
    if window.length >= _LONGEST:
        return True
    steps = outcome.steps_per_draw
    # A fit to a near-normal target has little noise, however few the draws.
    if outcome.effective_draws < _ENOUGH_EFFECTIVE_DRAWS * (1 if steps <= FEWEST_STEPS else 2):
        return False
    if window.length < 4 * _SHORT:
        return steps <= FEWEST_STEPS and not outcome.diverged
    is_improving = steps < 0.7 * outcome.earlier_steps_per_draw
    return steps <= _CHEAP or not is_improving


class Trees(NamedTuple):
    """How a window's transitions went. `rejected` is one less their mean acceptance rate."""

    step_size: float
    frequency: float
    steps_per_draw: float
    rejected: float
    effective_share: float


def ran_at_best(window: Window, ran: Trees, step_size: float) -> bool:
    """Whether the steps were so few, and would so seldom be rejected at this size, that no fit could gain."""
    is_long = window.kind == FITTING and window.length > _SHORT
    rejected = ran.rejected * (step_size / ran.step_size) ** 2  # They grow at least so fast.
    is_quick = ran.steps_per_draw <= FEWEST_STEPS and ran.effective_share > 1 / 2
    return is_long and is_quick and rejected < _NEARLY_EXACT


class DirectPaths(NamedTuple):
    """One transition in `tree_every`, a power of two, is still a tree. A lone step is twice `step_size`."""

    steps: int
    step_size: float
    tree_every: int


def direct_paths(window: Window, ran: Trees, has_groups: bool, gradient_cost: float) -> DirectPaths | None:
    """Those that suit a target on which the window's trees ran so, if it is nearly normal.

    A longer path is more often refused in a funnel's neck, which warm-up may not have seen. The trees bound
    what that can cost.
    """
    if window.length < _FEWEST_JUDGED or not 0 < ran.frequency < _NEARLY_NORMAL:
        return None
    if ran.rejected > 3 * _NEARLY_EXACT:
        return None
    # The squared frequency is also the whitened draws' variance, and a wider target takes longer to cross.
    time = _DIRECT_TIME if has_groups else min(_DIRECT_TIME * ran.frequency**2, _LONGEST_DIRECT_TIME)
    longest = ran.step_size / math.sqrt(max(ran.rejected / (2 * _NEARLY_EXACT), 1.0))
    steps = max(math.ceil(time / longest - 1 / 3), 2)
    if steps > _MOST_DIRECT_STEPS or ran.steps_per_draw > 1 + 2.5 * steps or ran.effective_share < 1 / 4:
        return None
    is_normal = steps == 2 and ran.effective_share > 1 / 2
    if is_normal and ran.rejected < _ALL_BUT_EXACT and ran.step_size > 1.2 and gradient_cost > _DEAR_GRADIENT:
        return DirectPaths(1, time / 2, 16)
    # In many dimensions even a normal takes more steps, and its trees take most of a whole turn.
    is_white = ran.frequency < _ALL_BUT_WHITE and ran.effective_share > 1
    tree_every = 8 if is_normal or is_white else 2 if has_groups else 8 if steps <= 4 else 4
    return DirectPaths(steps, min(longest, time / steps), tree_every)


def may_be_slow(closing: Window, steps_per_draw: float) -> bool:
    """Otherwise the chain was quick, or its draws are too few to show how it mixes."""
    return closing.length >= _CLOSING_LENGTH * (1 if steps_per_draw > MANY_STEPS else 2)


def repeats_after(effective_share: float, steps_per_draw: float, most_steps: int, has_held: bool) -> int:
    """The transitions for each kept draw, so that a slow chain's draws are still worth enough."""
    wanted = math.ceil(_LEAST_SHARE / max(effective_share, 0.01))
    affordable = int(min(most_steps, _MOST_STEPS) / steps_per_draw)
    return max(min(wanted, affordable, _MOST_REPEATS_WITH_HELD if has_held else _MOST_REPEATS), 1)


def expected_length(window: Window, done: int) -> int:
    """A guess at an adaptive warm-up's whole length, when `window` starts after `done` draws."""
    later = 0 if window.kind == CLOSING else _CLOSING_LENGTH + 2 * _SHORT * (window.length <= _SHORT)
    return done + window.length + later
