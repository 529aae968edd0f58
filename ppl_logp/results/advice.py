"""The warnings after a fit: what looks wrong, in which variables, and what to try."""

import math
from collections.abc import Callable, Container, Iterator, Mapping

import numpy as np

from ppl_logp.messages import list_names
from ppl_logp.problem import Output
from ppl_logp.results.convergence import bulk_ess, rank_r_hat, screen
from ppl_logp.results.memory import block_rows
from ppl_logp.results.switching import switched_variable
from ppl_logp.samplers import Settings

# The usual limits: the first two are those of Vehtari et al. (2021), and the third is Stan's.
_R_HAT_LIMIT, _ESS_PER_CHAIN, _BFMI_LIMIT = 1.01, 100, 0.3
_DEEP_SHARE_LIMIT = 0.05  # A few deep trees cost little, and bias nothing.
_FEWEST_DRAWS = 8  # Each half of a chain needs four for its autocorrelation.
# The screen is rough, so it passes on whatever comes near a limit.
_SCREENED_R_HAT, _SCREENED_ESS_MARGIN = 1.006, 1.6
_MOST_NAMED = 6  # A warning stays a few lines long.
_BLOCK_BYTES = 2**19  # It stays in the processor's cache.


class _Elements:
    """Every scalar in some variables, numbered in order."""

    def __init__(self, variables: Mapping[Output, np.ndarray]) -> None:
        self.names = [output.name for output in variables]
        self.variables = dict(zip(self.names, variables.values(), strict=True))
        self.arrays = [x.reshape(*x.shape[:2], x[0, 0].size) for x in variables.values()]
        self.starts = np.cumsum([0, *(x.shape[2] for x in self.arrays)])

    def blocks(self) -> Iterator[np.ndarray]:
        """All of them, as (elements, chains, draws), block by block."""
        chains, draws, _ = self.arrays[0].shape
        block = np.empty((min(block_rows(chains * draws, _BLOCK_BYTES), self.starts[-1]), chains, draws))
        filled = 0
        for array in self.arrays:
            while array.shape[2]:
                count = min(array.shape[2], len(block) - filled)
                block[filled : filled + count] = array[..., :count].transpose(2, 0, 1)
                array, filled = array[..., count:], filled + count
                if filled == len(block):
                    yield block
                    filled = 0
        if filled:
            yield block[:filled]

    def worst(self, badness: np.ndarray, above: float) -> dict[str, float]:
        """The highest `badness` of each variable in which some exceeds `above`, worst first."""
        doubtful = np.flatnonzero(badness > above)
        doubtful = doubtful[np.argsort(-badness[doubtful], kind="stable")]
        owners = np.searchsorted(self.starts, doubtful, side="right") - 1
        firsts = np.sort(np.unique(owners, return_index=True)[1])
        return {self.names[owners[first]]: badness[doubtful[first]] for first in firsts}

    def refined(
        self, badness: Callable[[np.ndarray], np.ndarray], rough: np.ndarray, doubt: float, limit: float
    ) -> np.ndarray:
        """`rough`, made exact wherever it is not below `doubt`, and all over a variable past `limit`."""
        figures, step = rough.copy(), block_rows(math.prod(self.arrays[0].shape[:2]), _BLOCK_BYTES)

        def compute(array: np.ndarray, own: np.ndarray, chosen: np.ndarray) -> None:
            for first in range(0, len(chosen), step):
                some = chosen[first : first + step]
                own[some] = badness(1.0 * array[..., some].transpose(2, 0, 1))

        for array, own in zip(self.arrays, np.split(figures, self.starts[1:-1]), strict=True):
            is_clear = own < doubt
            compute(array, own, np.flatnonzero(~is_clear))
            if (own > limit).any():
                compute(array, own, np.flatnonzero(is_clear))
        return figures

    def most_correlated(self, signal: np.ndarray) -> str:
        """Name the variables that move most with `signal`, which is (chains, draws)."""
        signal = signal.ravel() - signal.mean()
        found = []
        for block in self.blocks():
            x = block.reshape(len(block), -1)
            x -= x.mean(axis=1, keepdims=True)
            found.append(np.einsum("ij,j->i", x, signal) / np.sqrt(np.einsum("ij,ij->i", x, x)))
        strength = np.nan_to_num(np.abs(np.concatenate(found)))
        leaders = list(self.worst(strength, 0.75 * strength.max()))
        return ", ".join(map(repr, leaders[:3] or self.names[:3]))


def _listing(figures: Mapping[str, float], show: Callable[[float], str]) -> str:
    shown = [f"{name!r} ({show(value)})" for name, value in list(figures.items())[:_MOST_NAMED]]
    return ", ".join(shown) + (" and others" if len(figures) > _MOST_NAMED else "")


def convergence_warnings(
    variables: Mapping[Output, np.ndarray],
    stats: np.ndarray,
    settings: Settings,
    drawn: Container[str] = (),
    stepped: Container[str] = (),
    has_tune: bool = True,
) -> list[str]:
    """A message for each diagnostic that fails.

    Deterministics, and the variables that are `drawn` given the rest, count only if nothing else was stored.
    The `stepped` ones are discrete, and can be stuck. `has_tune` says whether the call takes `tune`.
    """
    elements = _Elements(
        {x: y for x, y in variables.items() if x.is_free and x.name not in drawn} or variables
    )
    if stats.shape[1] < _FEWEST_DRAWS or not elements.starts[-1]:
        return [f"{stats.shape[1]} draws in a chain are too few to check convergence."]
    with np.errstate(all="ignore"):
        is_exact = all(name in drawn for name in elements.names)
        found = list(_failed_diagnostics(elements, stats, settings, is_exact, has_tune))
    if stuck := [x.name for x, y in variables.items() if x.name in stepped and (y == y[:, :1]).all()]:
        found.append(
            f"No chain ever changed {list_names(stuck)}. Unless the data leave no doubt of it, its updates "
            "are stuck: start the chains from other initvals, and see whether they agree."
        )
    return found


def _failed_diagnostics(
    elements: _Elements, stats: np.ndarray, settings: Settings, is_exact: bool, has_tune: bool
) -> Iterator[str]:
    if count := np.count_nonzero(stats["diverging"]):
        higher = next((f"target_accept={x}, " for x in (0.95, 0.99) if x > (settings.target_accept or 0)), "")
        yield (
            f"{count:,} of {stats.size:,} transitions diverged, so the draws may be biased. They stand "
            f"out most in {elements.most_correlated(stats['diverging'])}. "
            f"Try {higher}tighter priors or another parameterisation there."
        )

    r_hat, ess = map(np.concatenate, zip(*map(screen, elements.blocks()), strict=True))
    r_hat = elements.refined(rank_r_hat, r_hat, _SCREENED_R_HAT, _R_HAT_LIMIT)
    if high := elements.worst(r_hat, _R_HAT_LIMIT):
        advice = (
            f"Try more draws{' and a longer tune' * has_tune}; if it stays high, look for several modes or "
            "for parameters that the data do not identify."
        )
        if len(stats) > 1 and (key := switched_variable({name: elements.variables[name] for name in high})):
            advice = (
                "They differ only by a permutation of the components' labels (label switching). To pin those "
                f"down, put the components in order, by {key!r} for instance, with "
                "transform=ppl.distributions.transforms.ordered."
            )
        yield (
            f"R-hat is above {_R_HAT_LIMIT} for {_listing(high, '{:.3f}'.format)}: the "
            f"{'chains' if len(stats) > 1 else 'halves of the chain'} disagree. {advice}"
        )

    wanted = _ESS_PER_CHAIN * len(stats)
    ess = -elements.refined(lambda x: -bulk_ess(x), -ess, -_SCREENED_ESS_MARGIN * wanted, -wanted)
    low = {name: -x for name, x in elements.worst(-ess, -wanted).items()}
    # One constant element may be so by design, as on a correlation matrix's diagonal. All of them are stuck.
    if np.isnan(ess).all() and not is_exact and not any(np.isnan(x).any() for x in elements.arrays):
        low = dict.fromkeys(elements.names, 1.0)
    if low:
        yield (
            f"The effective sample size (ESS) is below {wanted} for {_listing(low, '{:.0f}'.format)}, "
            "too low to trust their summaries. Try more draws, or another parameterisation."
        )

    share = np.count_nonzero(stats["reached_max_treedepth"]) / stats.size
    if share > _DEEP_SHARE_LIMIT and (depth := getattr(settings.step, "max_treedepth", None)):
        slowest = list(elements.worst(-ess, -np.inf))[:3]
        yield (
            f"{share:.0%} of transitions stopped at the maximum tree depth of {depth}; the slowest to mix "
            f"are {', '.join(map(repr, slowest))}. Try step=NUTS(max_treedepth={depth + 2}), or priors that "
            "identify them better."
        )

    energy = stats["energy"].copy()
    jumps = np.diff(energy)
    energy -= energy.mean(axis=1, keepdims=True)
    bfmi = np.einsum("ij,ij->i", jumps, jumps) / np.einsum("ij,ij->i", energy, energy)
    if len(poor := bfmi[bfmi < _BFMI_LIMIT]):
        yield (
            f"E-BFMI is below {_BFMI_LIMIT} in {len(poor)} of {len(bfmi)} chains (lowest {poor.min():.2f}), "
            f"so the tails may be missed. The energy follows {elements.most_correlated(energy)}. "
            "Try lighter-tailed priors or another parameterisation there."
        )
