"""Sequential Monte Carlo from a prior to a target, by tempering."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl_logp.samplers.basins import Basin, with_basins
from ppl_logp.samplers.coordinates import Coordinates
from ppl_logp.samplers.kernels import particles
from ppl_logp.samplers.kernels.path import JUMPS, LANDED, LOG_REFERENCE, LOG_TARGET
from ppl_logp.samplers.layout import STATS, Array, Indices
from ppl_logp.samplers.normals import Mixture, Normal, log_sum_exp
from ppl_logp.samplers.optimizer import Optimizer
from ppl_logp.samplers.path import Level, Path
from ppl_logp.samplers.settings import Settings
from ppl_logp.samplers.target import Target

_MOST_STAGES = 2000
# Each ancestor gives a run of about this many particles, if that leaves so many ancestors.
_RUN_LENGTH, _FEWEST_RUNS = 20, 50
# A particle takes as many moves, up to so many, as bring its correlation with the one before down to this.
_MOST_REPEATS, _CORRELATION, _LAST_CORRELATION = 8, 0.65, 0.4
# Shorter runs need a lower one, but none below this.
_FORGOTTEN = 0.2
_DEEPEST, _ACCEPT = 7, 0.8
# The log of one plus the chi-squared distance by which a stage may change the basins' shares.
_MOST_SHIFT = 0.05


class Stage(NamedTuple):
    """`log_evidence` is that of the density at `beta`."""

    beta: float
    log_evidence: float
    accept_rate: float


class NoParticlesError(ValueError):
    """The target's density is zero at every draw of the prior."""


def resampled(weights: Array, count: int, rng: np.random.Generator) -> Indices:
    """Systematic resampling. It never picks a weight of zero."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (np.arange(count) + 1 - rng.random()) / count * edges[-1] * (1 - 1e-12))


def next_beta(log_ratios: Array, beta: float, threshold: float) -> float:
    """The one whose weights have an effective size of `threshold` times the particles that are possible."""
    gaps = log_ratios[log_ratios > -np.inf] - log_ratios.max()

    def is_even(step: float) -> bool:
        weights = np.exp(step * gaps)
        return bool(weights.sum() ** 2 >= threshold * len(gaps) * (weights @ weights))

    if is_even(high := 1 - beta):
        return 1.0
    low = min(high, 0.01 / -gaps.min())
    while high > 1.02 * low:
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if is_even(middle) else (low, middle)
    return min(beta + max(low, 1e-9 * beta), 1.0)


class Population(ABC):
    """`stages` and `interrupt` may be used from any thread. After each stage the particles weigh the same."""

    def __init__(self, seed: np.random.SeedSequence, threshold: float) -> None:
        self.rng, self._threshold = np.random.default_rng(seed), threshold
        self.stages: list[Stage] = []
        self.interrupted = False

    @property
    @abstractmethod
    def positions(self) -> Array: ...

    @abstractmethod
    def _begin(self, starts: Array) -> None: ...

    @abstractmethod
    def _log_ratios(self) -> Array:
        """Of the target to the prior, at each particle."""

    @abstractmethod
    def _move(self, beta: float, weights: Array) -> float:
        """Resample and move the particles, and give the acceptance rate. If interrupted, they stay."""

    def _next_beta(self, log_ratios: Array) -> float:
        return next_beta(log_ratios, self.beta, self._threshold)

    def interrupt(self) -> None:
        self.interrupted = True

    @property
    def beta(self) -> float:
        return self.stages[-1].beta if self.stages else 0.0

    def run(self, starts: Array) -> None:
        """From draws of the prior, until beta is one or it is interrupted."""
        log_evidence = 0.0
        with np.errstate(all="ignore"):
            self._begin(starts)
            while self.beta < 1 and not self.interrupted and len(self.stages) < _MOST_STAGES:
                if not np.isfinite(log_ratios := self._log_ratios()).any():
                    raise NoParticlesError
                beta = self._next_beta(log_ratios)
                total = float(log_sum_exp(log_weights := (beta - self.beta) * log_ratios))
                accept_rate = self._move(beta, np.exp(log_weights - total))
                if not self.interrupted:
                    log_evidence += total - math.log(len(log_ratios))
                    self.stages.append(Stage(beta, log_evidence, accept_rate))


class GlidingPopulation(Population):
    """Waste-free SMC (Dau and Chopin, 2022): a few ancestors are resampled, and every step of theirs is kept.

    A step is a NUTS transition, or a jump to a draw of a mixture that is fitted to the particles, or both.
    """

    def __init__(
        self,
        target: Target,
        prior: Target,
        basins: Sequence[Basin],
        seed: np.random.SeedSequence,
        threshold: float,
    ) -> None:
        """A narrow mode gains its mass late, when no particle is near. So jumps also go to the `basins`."""
        super().__init__(seed, threshold)
        self._basins = basins
        peaks = np.array([x.peak.position for x in basins]).reshape(len(basins), prior.ndim)
        self._log_priors = Optimizer(prior, 1).at_rows(peaks, keeps=False)[0]
        self._path, self._cost = Path(target, Coordinates(target), Settings(), prior=prior), target.cost
        self._path.engine.seed(seed.spawn(1)[0])
        self._step, self._landing, self._persistence = 0.7, 0.3, 0.0
        #: The latest stage's transitions.
        self.stats = np.zeros(0, STATS)

    @property
    def positions(self) -> Array:
        return self._path.positions(self._particles)

    def interrupt(self) -> None:
        self.interrupted = self._path.chain.stop = True

    def _begin(self, starts: Array) -> None:
        self._path.set_particles(starts)
        self._particles = self._path.particles
        self._path.work(particles.SCORE, len(starts), self.stats)

    def _log_ratios(self) -> Array:
        notes = self._path.notes(self._particles)
        return np.where(notes[LOG_TARGET] > -np.inf, notes[LOG_TARGET] - notes[LOG_REFERENCE], -np.inf)

    def _log_shares(self, beta: float) -> Array:
        """Of the basins, by Laplace's approximation to the tempered density."""
        logps, log_masses = np.array([(x.peak.logp, x.log_mass) for x in self._basins]).T
        masses = log_masses - (1 - beta) * (logps - self._log_priors)
        return masses - log_sum_exp(masses)

    def _next_beta(self, log_ratios: Array) -> float:
        """The weights cannot show mass that moves to a basin with few particles, so it must move slowly."""
        beta = super()._next_beta(log_ratios)
        if self._basins:
            before = self._log_shares(self.beta)
            while log_sum_exp(2 * self._log_shares(beta) - before) > _MOST_SHIFT and beta > self.beta + 1e-3:
                beta = self.beta + 0.7 * (beta - self.beta)
        return beta

    def _guide(self, typical: Array, beta: float) -> Mixture:
        fitted = Mixture.fitted(self._path.positions(typical), self._path.slopes(typical, beta), self._cost)
        if not self._basins:
            return fitted
        widened = [
            Basin(
                x.peak,
                Normal(x.normal.mean, replace(x.normal.metric, scale=x.normal.metric.scale / beta**0.5)),
                y,
            )
            for x, y in zip(self._basins, self._log_shares(beta), strict=True)
        ]
        return with_basins(fitted.parts, np.exp(fitted.log_weights).tolist(), widened) or fitted

    def _move(self, beta: float, weights: Array) -> float:
        path, old, count = self._path, self._particles, len(weights)
        guide = self._guide(old[resampled(weights, min(count, 600 + 20 * path.ndim), self.rng)], beta)
        # In this order, each mode gets its share of the ancestors to within one.
        order = np.arange(count)
        if len(guide.parts) > 1:
            order = np.argsort(guide.log_terms(path.positions(old)).argmax(axis=1), kind="stable")
        length = min(max(count // _FEWEST_RUNS, 1), _RUN_LENGTH)
        ancestors = self.rng.permutation(order[resampled(weights[order], -(-count // length), self.rng)])
        path.set_particles(old[np.repeat(ancestors, length)[:count]])

        # Jumps cost one gradient, so they take the place of most transitions where they mostly land.
        glides = 1.0 if beta == 1 else float(np.clip(4 - 5 * self._landing, 0.2, 1))
        jumps = 1.0 if self._landing > 0.03 or len(guide.parts) > 1 else 0.1
        path.set_levels([Level(beta, guide, 0, _DEEPEST, _ACCEPT, glides, jumps)], np.array(self._step))
        wanted = max((_LAST_CORRELATION if beta == 1 else _CORRELATION) ** (_RUN_LENGTH / length), _FORGOTTEN)
        most = _MOST_REPEATS * min(_RUN_LENGTH // length, 3)
        repeats = min(math.ceil(math.log(wanted) / math.log(max(self._persistence, 0.01))), most)
        native, stats = path.native, np.zeros(count, STATS)
        native.done, native.run_length, native.repeats, native.gain = 0, length, repeats, 0.7
        if not path.work(particles.RUN, count, stats):
            return math.nan
        self._particles, self.stats, [tallies] = path.particles, stats, path.tallies
        self._step = float(np.exp(guide.log_weights) @ path.steps[0, : len(guide.parts)])
        self._landing = tallies[LANDED] / max(tallies[JUMPS], 1)
        before = np.roll(self._particles, 1, axis=0)
        before[::length] = old[ancestors]
        self._persistence = self._correlation(before, self._particles) ** (1 / repeats)
        return float(stats["acceptance_rate"].sum() / max(np.count_nonzero(stats["step_size"]), 1))

    def _correlation(self, before: Array, after: Array) -> float:
        """Across one step of a run: the highest of any coordinate, or of the log ratio."""
        ndim, notes = self._path.ndim, self._path.notes

        def centred(rows: Array) -> Array:
            columns = np.column_stack([rows[:, :ndim], notes(rows)[LOG_TARGET] - notes(rows)[LOG_REFERENCE]])
            return columns - columns.mean(axis=0)

        a, b = centred(before), centred(after)
        ab, aa, bb = (np.einsum("ij,ij->j", x, y) for x, y in ((a, b), (a, a), (b, b)))
        return float(np.nan_to_num(ab / np.sqrt(aa * bb)).max().clip(0, 0.999))
