"""What happens to a system at known times.

Each class is a table. With `subject`, its fields have a row for each event. Without, every subject has every
row, and a field may have a leading axis of subjects.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Doses:
    """`amounts` are added to the state with the number `state`: at once, or evenly over a `duration`.

    There is one for each of `times`. `subject` says whose each is; without it, every subject has all.
    """

    times: Any
    amounts: Any
    _: KW_ONLY
    state: Any = 0
    subject: Any = None
    duration: Any = None


@dataclass(frozen=True, eq=False)
class Jumps:
    """The states become `func(y, t, p)`, or `func(y, t, p, value)` if there are `values`.

    That happens at each of `times`. `subject` says whose each is; without it, every subject has all.
    """

    times: Any
    func: Callable[..., Any]
    values: Any = None
    _: KW_ONLY
    subject: Any = None


@dataclass(frozen=True, eq=False)
class Input:
    """A number that takes the `values` at the `times`. Each holds until the next, or is joined if `linear`.

    `subject` says whose each is; without it, every subject has all.
    """

    times: Any
    values: Any
    _: KW_ONLY
    subject: Any = None
    linear: bool = False
