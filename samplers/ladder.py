"""The rungs of parallel tempering, as plain data."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ppl_logp.samplers.engine import State, saved_array
from ppl_logp.samplers.layout import DENSE, DIAGONAL, LOW_RANK, Array, Indices
from ppl_logp.samplers.metric import Metric
from ppl_logp.samplers.normals import Mixture, Normal

_DEFAULT_TUNE, _FIRST_ROUND = 600, 16
# Round trips are cheapest when a swap is rejected about half the time, and each leg has so many gaps at most.
_GAPS_PER_REJECTION, _MOST_GAPS = 2.2, (48, 24)
# Each rung has a factor of its own for each part, so those are diagonal beyond this many dimensions.
_LARGEST_FULL = 40


def rounds_of(tune: int | None) -> list[int]:
    """The scans in each round of warm-up. They double, but for the last, in which the ladder stays."""
    left = _DEFAULT_TUNE if tune is None else tune
    rounds = [closing := min(left, max(left // 8, _FIRST_ROUND))]
    left -= closing
    while left:
        rounds.insert(0, left // 2 if left >= 3 * _FIRST_ROUND else left)
        left -= rounds[0]
    return [length for length in rounds if length]


@dataclass(frozen=True, eq=False)
class Ladder:
    """`betas` rise from 0 to 1 on each leg: the first from the `wide` normal, the other from `fitted`."""

    wide: Normal
    fitted: Mixture
    betas: tuple[Array, Array]

    @classmethod
    def first(cls, wide: Normal, fitted: Mixture) -> Self:
        """Spaced as is best between two normals."""
        wide = _covering(wide, fitted)
        logs = np.max([2 * np.log(wide.metric.scale / x.metric.scale) for x in fitted.parts], axis=0).clip(
            0.1
        )
        gaps = min(math.ceil(_GAPS_PER_REJECTION * np.linalg.norm(logs) / 2.5) + 1, _MOST_GAPS[0])
        betas = np.expm1(np.linspace(0, min(logs.max(), 200), gaps + 1))
        return cls(wide, fitted, (betas / betas[-1], np.linspace(0, 1, 4)))

    @property
    def centre(self) -> int:
        return len(self.betas[0]) - 1

    @cached_property
    def references(self) -> tuple[Mixture, Mixture]:
        return Mixture.of([self.wide], [0.0]), self.fitted

    def rungs(self) -> Iterator[tuple[float, int, Mixture]]:
        """Each one's beta, its leg, and a mixture that is like it."""
        yield 0.0, 0, self.references[0]
        yield from ((beta, 0, guide) for beta, guide in zip(self.betas[0][1:-1], self._guides, strict=True))
        yield from ((beta, 1, self.fitted) for beta in self.betas[1][::-1])

    @cached_property
    def _guides(self) -> list[Mixture]:
        """Each part's own path to the wide normal is normal too."""
        wide, fitted, is_full = self.wide, self.fitted, len(self.wide.mean) <= _LARGEST_FULL
        loose, firm = wide.precision(is_full), [x.precision(is_full) for x in fitted.parts]

        def between(beta: float, part: Normal, precision: Array) -> Normal:
            both, gap = (1 - beta) * loose + beta * precision, part.mean - wide.mean
            with suppress(np.linalg.LinAlgError):
                way = np.linalg.solve(both, precision @ gap) if is_full else precision * gap / both
                return Normal.of_precision(wide.mean + beta * way, both)
            return part

        def guide(beta: float) -> Mixture:
            parts = [between(beta, *pair) for pair in zip(fitted.parts, firm, strict=True)]
            heights = [
                (1 - beta) * wide.log_density(new.mean) + beta * old.log_density(new.mean) - new.log_peak
                for old, new in zip(fitted.parts, parts, strict=True)
            ]
            return Mixture.of(parts, np.array(heights) + beta * fitted.log_weights)

        return list(map(guide, self.betas[0][1:-1]))

    def retuned(self, rejections: Array, fitted: Mixture) -> "Ladder":
        """With equal rejection rates, given those between neighbouring rungs."""
        by_leg = rejections[: self.centre], rejections[self.centre :][::-1]
        first, second = map(_respaced, self.betas, by_leg, _MOST_GAPS)
        return Ladder(_covering(self.wide, fitted), fitted, (first, second))

    def nearest_in(self, old: "Ladder") -> Indices:
        """For each rung, the first of the old ones on its leg that is at least as cold."""
        first, second = (np.searchsorted(*pair) for pair in zip(old.betas, self.betas, strict=True))
        return np.concatenate([first[:-1], old.centre + len(old.betas[1]) - 1 - second[::-1]])

    def state(self) -> State:
        state = {"betas_0": self.betas[0], "betas_1": self.betas[1], "log_weights": self.fitted.log_weights}
        for k, normal in enumerate([self.wide, *self.fitted.parts]):
            metric = normal.metric
            state[f"normal_{k}"] = np.vstack([normal.mean, metric.scale, metric.basis])
            state[f"normal_{k}_form"] = np.r_[metric.kind, metric.frequency, metric.stretch]
        return state

    @classmethod
    def restore(cls, state: State, ndim: int) -> Self:
        def normal(k: int) -> Normal:
            kind, frequency, *stretch = state[f"normal_{k}_form"].tolist()
            rank = {DIAGONAL: 0, LOW_RANK: min(len(stretch), ndim), DENSE: ndim}[kind]
            rows = saved_array(state, f"normal_{k}", (2 + rank, ndim))
            return Normal(rows[0], Metric(int(kind), rows[1], rows[2:], np.array(stretch), frequency))

        wide, *parts = map(normal, range(1 + len(state["log_weights"])))
        if not parts or min(len(state["betas_0"]), len(state["betas_1"])) < 2:
            raise ValueError("its ladder is empty")
        return cls(wide, Mixture(parts, state["log_weights"]), (state["betas_0"], state["betas_1"]))


def _covering(wide: Normal, fitted: Mixture) -> Normal:
    reaches = [np.maximum(abs(x.mean - wide.mean) / 2, x.metric.scale) for x in fitted.parts]
    return Normal(wide.mean, Metric.diagonal(np.max([wide.metric.scale, *reaches], axis=0), 1.0))


def _respaced(betas: Array, rejections: Array, most: int) -> Array:
    """A gap that is nearly always rejected is wider than its rate says."""
    barrier = np.append(0, np.cumsum(np.arctanh(rejections.clip(1e-3, 0.97))))
    gaps = min(math.ceil(_GAPS_PER_REJECTION * barrier[-1]), most)
    # Far from the target, it is the log of beta that counts.
    offset = betas[1] * (1.02 - rejections[0]) ** 2
    new = np.exp(np.interp(np.linspace(0, barrier[-1], gaps + 1), barrier, np.log(betas + offset))) - offset
    return np.unique(np.r_[0.0, new[1:-1].clip(1e-200, 1 - 1e-12), 1.0])
