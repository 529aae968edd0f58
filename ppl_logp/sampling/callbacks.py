"""Callbacks for `fit`. Each is called as `callback(approx, losses, i)`, and may raise StopIteration."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl_logp.messages import suggest
from ppl_logp.samplers.settings import checked_count

__all__ = ["Callback", "CheckParametersConvergence", "Tracker"]

_DIFFERENCES = ("absolute", "relative")


class Callback:
    """A base class for those who want one. Any function of three arguments serves."""

    def __call__(self, approx: Any, loss: np.ndarray, i: int) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(approx, loss, i)")


class CheckParametersConvergence(Callback):
    """Stops the fit once the means and sds have changed by less than `tolerance` in `every` iterations.

    `diff` is "relative" or "absolute", and `ord` is the order of the change's norm, as in NumPy.
    """

    def __init__(self, every: int = 100, tolerance: float = 1e-3, diff: str = "relative", ord: Any = np.inf):
        if diff not in _DIFFERENCES:
            raise ValueError(f"diff cannot be {diff!r}{suggest(diff, _DIFFERENCES)}")
        self.every, self.tolerance, self.diff, self.ord = (
            checked_count("every", every, 1),
            tolerance,
            diff,
            ord,
        )
        self._earlier: np.ndarray | None = None

    def __call__(self, approx: Any, loss: np.ndarray, i: int) -> None:
        if i == 1:
            self._earlier = None
        if i % self.every:
            return
        earlier, self._earlier = self._earlier, np.concatenate([x.get_value() for x in approx.params])
        if earlier is not None:
            change = np.abs(self._earlier - earlier)
            change /= np.abs(earlier) + 1e-6 if self.diff == "relative" else 1.0
            if np.linalg.norm(change, self.ord) < self.tolerance:
                raise StopIteration(f"the parameters had settled by iteration {i}")


class Tracker(Callback):
    """Records what each function gives at every iteration, as `tracker[name]`.

    A function takes no argument, or else `(approx, losses, i)`.
    """

    def __init__(self, **functions: Callable[..., Any]) -> None:
        for name, function in functions.items():
            if not callable(function):
                raise TypeError(
                    f"Tracker needs a function for {name!r}, such as approx.mean.eval, not {function!r}"
                )
        self._functions = {name: (x, _needs_arguments(x)) for name, x in functions.items()}
        self.clear()

    def clear(self) -> None:
        """Forget what has been recorded."""
        self.hist: dict[str, list[Any]] = defaultdict(list)

    def __call__(self, approx: Any, loss: np.ndarray, i: int) -> None:
        for name, (function, needs_arguments) in self._functions.items():
            self.hist[name].append(function(approx, loss, i) if needs_arguments else function())

    def __getitem__(self, name: str) -> list[Any]:
        if name not in self._functions:
            raise KeyError(f"{name!r} is not tracked{suggest(name, self._functions)}")
        return self.hist[name]


def _needs_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # Some built-in functions, such as `time.time`, have no signature.
        pass
    return False
