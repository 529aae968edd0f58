"""The windows of warm-up, as plain data."""

from dataclasses import dataclass

#: An opening adapts a diagonal metric at every draw; a fitting window ends in a fit; the closing tunes the step.
OPENING, FITTING, CLOSING = range(3)

_OPENING_LENGTH, _FIRST_LENGTH, _LONGEST = 30, 30, 480
_CLOSING_LENGTH = 50
_SHORTEST_FIT = 10
#: An adaptive warm-up starts no fitting window after this many draws.
_PATIENCE = 2000
_ENOUGH_EFFECTIVE_DRAWS = 20
# Below the first many steps a draw there is little left to gain; above the second, much.
_CHEAP, _DEAR = 5.0, 20.0


@dataclass(frozen=True)
class Window:
    kind: int
    length: int
    #: Early trajectories are cut short: the fits learn as much from local moves, for far fewer gradients.
    depth_limit: int = 64


@dataclass(frozen=True)
class Outcome:
    """What a window showed. `settled` says that the log density had stopped climbing."""

    settled: bool
    steps_per_draw: float
    effective_draws: float


def first_window(tune: int | None) -> Window:
    return Window(OPENING, _OPENING_LENGTH if tune is None else min(_OPENING_LENGTH, (tune + 1) // 2), 5)


def next_window(
    window: Window, outcome: Outcome, earlier_steps: float, done: int, tune: int | None, target_accept: float
) -> Window | None:
    """The window after this one, which brought the draws to `done`, or None if warm-up is over.

    `earlier_steps` is the steps per draw of the window before.
    """
    if window.kind == CLOSING:
        return None
    # A high target is met or missed in rare transitions, which take longer to count.
    closing = round(_CLOSING_LENGTH * min(max(0.2 / (1 - target_accept), 1.0), 16.0) ** 0.5)
    following = _following(window, outcome, done)
    if tune is None:
        if done >= _PATIENCE or _has_learnt_enough(window, outcome, earlier_steps):
            return Window(CLOSING, closing if outcome.steps_per_draw <= _CHEAP else closing * 3 // 2)
        return following
    left = tune - done - max(min(closing, tune // 4), tune * 3 // 20)
    if left < _SHORTEST_FIT:
        return Window(CLOSING, tune - done) if tune > done else None
    if left < (3 if outcome.settled else 2) * following.length:
        return Window(FITTING, left, following.depth_limit + 1)
    return following


def _following(window: Window, outcome: Outcome, done: int) -> Window:
    if not outcome.settled:
        # Scales that change on the way down need the opening, and a narrow valley needs a fit, so they take turns.
        kind = FITTING if window.kind == OPENING and done > 2 * _OPENING_LENGTH else OPENING
        if window.length <= _FIRST_LENGTH:
            return Window(kind, _FIRST_LENGTH, 5 + done // 120)
        return Window(FITTING, window.length, window.depth_limit + 1)
    if window.kind == OPENING:
        return Window(FITTING, _FIRST_LENGTH, window.depth_limit)
    return Window(FITTING, 2 * window.length, window.depth_limit + 1)


def _has_learnt_enough(window: Window, outcome: Outcome, earlier_steps: float) -> bool:
    if window.kind == OPENING or window.length <= _FIRST_LENGTH or not outcome.settled:
        return False
    if window.length >= _LONGEST:
        return True
    if outcome.effective_draws < _ENOUGH_EFFECTIVE_DRAWS:
        return False
    if outcome.steps_per_draw <= _CHEAP:
        return True
    improving = outcome.steps_per_draw < 0.7 * earlier_steps
    return not improving and window.length >= (4 if outcome.steps_per_draw < _DEAR else 8) * _FIRST_LENGTH


def expected_length(window: Window, done: int) -> int:
    """A guess at an adaptive warm-up's whole length, when `window` starts after `done` draws."""
    later = {OPENING: 3 * _FIRST_LENGTH + _CLOSING_LENGTH, FITTING: _CLOSING_LENGTH, CLOSING: 0}[window.kind]
    return done + window.length + later
