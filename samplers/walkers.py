"""A population that moves without gradients, by Metropolis steps for all its particles at once."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from ppl_logp.samplers.layout import Array
from ppl_logp.samplers.normals import Normal
from ppl_logp.samplers.population import Population, resampled

Flags = NDArray[np.bool_]
#: A log density at each row, with minus infinity for zero. It may be noisy, if its exponential is unbiased.
Density = Callable[[Array, Population], Array]

# A stage ends once no coordinate keeps more of its correlation with its ancestor's, or after so many sweeps.
_CORRELATION, _LAST_CORRELATION = 0.3, 0.1
_MOST_SWEEPS, _SWEEPS_FOR_A_LABEL = 40, 12
# Of differential moves, this share takes the whole difference, which leads from one mode to another.
_LEAPS, _ACCEPT = 0.1, 0.25


class WalkingPopulation(Population):
    """A particle keeps the likelihood that it was accepted with, so a simulator's noise does no harm."""

    def __init__(
        self,
        prior: Density,
        likelihood: Density,
        is_label: Flags,
        bounds: Array,
        seed: np.random.SeedSequence,
        threshold: float,
    ) -> None:
        super().__init__(seed, threshold)
        self._prior, self._likelihood, self._bounds = prior, likelihood, bounds
        self._reals, self._labels = np.flatnonzero(~is_label), np.flatnonzero(is_label)
        self._stride, self._jump_chance = 1.7 / max(len(self._reals), 1) ** 0.5, 0.7

    @property
    def positions(self) -> Array:
        return self._positions

    def _begin(self, starts: Array) -> None:
        self._positions, self._logs = starts, self._scored(starts)

    def _scored(self, rows: Array) -> Array:
        """The likelihood is never asked about a point that the prior rules out."""
        logs = np.full((2, len(rows)), -np.inf)
        usable = (np.isfinite(rows) & (self._bounds[0] <= rows) & (rows <= self._bounds[1])).all(axis=1)
        for own, density in zip(logs, (self._prior, self._likelihood), strict=True):
            own[usable] = density(rows[usable], self)
            usable &= own > -np.inf
        return logs

    def _log_ratios(self) -> Array:
        return self._logs[1]

    def _move(self, beta: float, weights: Array) -> float:
        count, rates = len(weights), []
        chosen = self.rng.permutation(resampled(weights, count, self.rng))
        ancestors, logs = self._positions[chosen], self._logs[:, chosen]
        rows, guide = ancestors.copy(), self._guide(ancestors[:, self._reals])

        def attempt(proposed: Array, correction: Array | float) -> Flags:
            new = self._scored(proposed)
            gain = new[0] - logs[0] + beta * (new[1] - logs[1]) + correction
            accepted = np.log(self.rng.random(count)) < gain
            rows[accepted], logs[:, accepted] = proposed[accepted], new[:, accepted]
            rates.append(accepted.mean())
            return accepted

        # The highest of many noisy correlations is above zero even without any.
        wanted = (_LAST_CORRELATION if beta == 1 else _CORRELATION) + (np.log(rows.shape[1]) / count) ** 0.5
        for _ in range(_MOST_SWEEPS + _SWEEPS_FOR_A_LABEL * len(self._labels)):
            if len(self._reals):
                proposed, correction, jumps = self._real_proposal(rows, ancestors, guide)
                self._tune(attempt(proposed, correction), jumps)
            if len(self._labels):
                attempt(self._label_proposal(rows, ancestors), 0.0)
            if self.interrupted:
                return np.nan
            if _highest_correlation(ancestors, rows) < wanted:
                break
        self._positions, self._logs = rows, logs
        return float(np.mean(rates))

    @staticmethod
    def _guide(reals: Array) -> Normal | None:
        count, ndim = reals.shape
        with suppress(np.linalg.LinAlgError):
            if 0 < 10 * ndim < count:
                return Normal.of_precision(reals.mean(axis=0), np.linalg.inv(np.atleast_2d(np.cov(reals.T))))
        return None

    def _real_proposal(
        self, rows: Array, ancestors: Array, guide: Normal | None
    ) -> tuple[Array, Array, Flags]:
        """A jump to a draw of the guide, or a step along the difference of two ancestors."""
        rng, count, proposed = self.rng, len(rows), rows.copy()
        own, frozen = rows[:, self._reals], ancestors[:, self._reals]
        strides = np.where(rng.random(count) < _LEAPS, 1.0, self._stride * rng.lognormal(0, 0.7, count))[
            :, None
        ]
        differences = frozen[rng.integers(count, size=count)] - frozen[rng.integers(count, size=count)]
        noise = rng.standard_normal(own.shape)
        new = own + strides * differences + 0.02 * self._stride * (frozen.std(axis=0) + 1e-9) * noise
        jumps, correction = (rng.random(count) < self._jump_chance) & (guide is not None), np.zeros(count)
        if guide is not None:
            new[jumps] = guide.coloured(noise[jumps])
            correction[jumps] = guide.log_density(own[jumps]) - guide.log_density(new[jumps])
        proposed[:, self._reals] = new
        return proposed, correction, jumps

    def _tune(self, accepted: Flags, jumps: Flags) -> None:
        """A noisy likelihood caps the rate however short the steps, so they are judged beside the jumps."""
        landed, stepped = ((accepted[x].sum() + 0.1) / (x.sum() + 1) for x in (jumps, ~jumps))
        self._jump_chance = float(np.clip(4 * landed / (4 * landed + stepped), 0.1, 0.9))
        self._stride = min(self._stride * np.exp(stepped - min(_ACCEPT, 3 * landed + 0.1)), 2.0)

    def _label_proposal(self, rows: Array, ancestors: Array) -> Array:
        """One label changes, and now and then another makes up for it. Either way back is as likely."""
        rng, count, proposed = self.rng, len(rows), rows.copy()
        every, (one, other) = np.arange(count), rng.choice(self._labels, (2, count))
        change = (
            ancestors[rng.integers(count, size=count), one] - ancestors[rng.integers(count, size=count), one]
        )
        change = np.where((change == 0) | (rng.random(count) < 0.3), rng.choice([-1.0, 1.0], count), change)
        in_pairs = (rng.random(count) < 0.2) & (one != other)
        proposed[every, one] += change
        proposed[every, other] -= change * in_pairs
        # A lone label wraps round its range, so that two states always flip.
        low, high = self._bounds[:, one]
        wraps = np.isfinite(high - low) & ~in_pairs
        wrapped = low + (proposed[every, one] - low) % (high - low + 1)
        proposed[every[wraps], one[wraps]] = wrapped[wraps]
        return proposed


def _highest_correlation(before: Array, after: Array) -> float:
    a, b = before - before.mean(axis=0), after - after.mean(axis=0)
    ab, aa, bb = (np.einsum("ij,ij->j", x, y) for x, y in ((a, b), (a, a), (b, b)))
    return float(np.nan_to_num(ab / np.sqrt(aa * bb)).max(initial=0))
