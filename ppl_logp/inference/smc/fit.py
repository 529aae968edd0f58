"""One fit by SMC, from draws of the prior to its result and its warnings."""

import time
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl_logp import results
from ppl_logp.inference.angles import into_windows, unwound
from ppl_logp.inference.mcmc.job import WAY_OUT, Job, Options
from ppl_logp.inference.mcmc.posterior import Draws, draw_groups
from ppl_logp.inference.modes import Guesses
from ppl_logp.inference.recorder import recorder_for
from ppl_logp.inference.smc.routes import Route, prior_in, route_for
from ppl_logp.inference.starts import find_starts
from ppl_logp.messages import ConvergenceWarning, SamplingError, warn
from ppl_logp.problem import Problem
from ppl_logp.progress.ticker import Ticker
from ppl_logp.results.advice import convergence_warnings
from ppl_logp.results.memory import allocate
from ppl_logp.samplers import STATS, Settings, run_chains
from ppl_logp.samplers.population import NoParticlesError, Population, Stage

#: A chain's first particles as flat points, given its number and a stream; or None if they cannot be drawn.
PriorDraws = Callable[[int, np.random.Generator], np.ndarray | None]

_THINNING = 5
# Chains whose log evidence lies further apart than this have not seen the same posterior.
_WIDEST_DISAGREEMENT = 2.0


@dataclass(frozen=True)
class Plan:
    problem: Problem
    options: Options
    seeds: Sequence[np.random.SeedSequence]
    threshold: float
    draw_prior: PriorDraws
    guesses: Guesses
    #: Whether the prior is proper, so that there is an evidence.
    is_proper: bool = True


def fit_by_smc(plan: Plan, show: bool) -> Any:
    results.import_container()
    began, options, problem = time.perf_counter(), plan.options, unwound(plan.problem)
    streams = [copy(seed).spawn(2) for seed in plan.seeds]
    rngs, starts = [np.random.default_rng(own) for own, _ in streams], []
    for chain, rng in enumerate(rngs):
        if (drawn := plan.draw_prior(chain, rng)) is None:
            drawn = _chain_on_prior(plan.problem, options.draws, rng)
        starts.append(into_windows(plan.problem.density, drawn, rng))
    route = route_for(problem, plan.guesses, options.reparameterize)
    populations = [route.population(seed, plan.threshold) for _, seed in streams]
    kept = _run(route, populations, starts, rngs, options.cores, show)
    finals = [route.leave(populations[chain].positions, rngs[chain]) for chain in kept]
    if len(points := [x for x in finals if x is not None]) < len(kept):
        return fit_by_smc(replace(plan, options=replace(options, reparameterize=False)), show)

    recorder, shape = recorder_for(plan.problem), (len(kept), options.draws)
    draws = Draws(allocate(recorder.shapes, shape, WAY_OUT), np.zeros(shape, STATS))
    for chain, rows in enumerate(points):
        recorder.record_all(rows, draws.variables, chain)
    groups = draw_groups(plan.problem, draws)
    excess = route.log_excess if plan.is_proper else np.nan
    stats = groups["sample_stats"] = _stage_table([populations[chain].stages for chain in kept], excess)
    seconds = time.perf_counter() - began
    stats.attrs.update(sampler="SMC", sampling_time=seconds, threshold=plan.threshold)
    groups["posterior"].attrs.update(sampling_time=seconds)
    _warn_of_doubts(options, draws, stats)
    return results.container(groups)


def _chain_on_prior(problem: Problem, count: int, rng: np.random.Generator) -> np.ndarray:
    """For a prior that has a density and no way to be drawn from."""
    prior = problem.rebuilt(density=prior_in(problem.density))
    [seed] = [np.random.SeedSequence(rng.integers(2**62))]
    job = Job(prior, Options(count, 1, 1, Settings(), True, False), [seed], find_starts(prior, [seed]))
    chain, stats = job.chain(0), np.empty(_THINNING, STATS)
    block, points = np.empty((_THINNING, prior.density.ndim)), np.empty((count, prior.density.ndim))
    for row in points:
        chain.advance(block, stats)
        row[:] = block[-1]
    return points


def _run(
    route: Route,
    populations: Sequence[Population],
    starts: Sequence[np.ndarray],
    rngs: Sequence[np.random.Generator],
    cores: int,
    show: bool,
) -> list[int]:
    """The chains that belong in the result: those that finished, or else the one that came furthest."""
    with Ticker("SMC", show) as ticker:

        def report() -> None:
            betas = ", ".join(f"{x.beta:.2g}" for x in populations[:8])
            ticker.update(f"stage {max(len(x.stages) for x in populations)}, beta {betas}")

        def work(chain: int) -> None:
            populations[chain].run(route.enter(starts[chain], rngs[chain]))

        try:
            run_chains(populations, work, cores=cores, poll=report)
        except NoParticlesError:
            raise SamplingError(
                f"the likelihood is zero at all {len(starts[0]):,} draws of the prior. Check the data, take "
                "more draws, or narrow the prior to where the data are possible"
            ) from None
    if not (furthest := max(x.beta for x in populations)):
        raise KeyboardInterrupt("stopped before the first stage was over")
    kept = [chain for chain, x in enumerate(populations) if x.beta == furthest]
    if furthest < 1:
        warn(
            f"SMC stopped at beta={furthest:.3g}. The draws are of the prior times that power of the "
            "likelihood, and not of the posterior."
        )
    elif len(kept) < len(populations):
        warn(f"Sampling was interrupted: the result holds {len(kept)} of {len(populations)} chains.")
    return kept


def _stage_table(chains: Sequence[Sequence[Stage]], log_excess: float) -> Any:
    """A chain with fewer stages is padded at the front, so that the last column is every chain's end."""
    table = np.full((len(chains), max(map(len, chains)), len(Stage._fields)), np.nan)
    for row, stages in zip(table, chains, strict=True):
        row[-len(stages) :] = stages
    beta, log_evidence, accept_rate = np.moveaxis(table, 2, 0)
    evidence = np.where(beta == 1, log_evidence - log_excess, np.nan)
    columns = {"beta": beta, "accept_rate": accept_rate, "log_marginal_likelihood": evidence}
    leading = {"chain": np.arange(len(table)), "stage": np.arange(table.shape[1])}
    return results.labelled({name: ((), x) for name, x in columns.items()}, {}, leading)


def _warn_of_doubts(options: Options, draws: Draws, stats: Any) -> None:
    if not options.checks_convergence:
        return
    for text in convergence_warnings(draws.variables, draws.stats, options.settings, has_tune=False):
        warn(text, ConvergenceWarning)
    if (gap := np.ptp(stats["log_marginal_likelihood"].values[:, -1])) > _WIDEST_DISAGREEMENT:
        warn(
            f"The chains' log marginal likelihoods differ by {gap:.1f}, so neither they nor the draws can be "
            "trusted. Try more draws, or a higher threshold.",
            ConvergenceWarning,
        )
