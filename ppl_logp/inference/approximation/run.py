"""A fit in progress: the best approximation so far, its history, and who is told of them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ppl_logp.inference.approximation.normal import Mixture, Normal
from ppl_logp.inference.approximation.space import FitSpace
from ppl_logp.progress.ticker import Ticker


class Halt(Exception):
    """The iterations are used up, or a callback has seen enough."""


@dataclass
class Run:
    """`watch` is called after each iteration, and may raise `Halt`."""

    most_iterations: int
    rng: np.random.Generator
    ticker: Ticker
    watch: Callable[["Run"], None]
    #: One assignment changes both, so that Ctrl-C cannot part them.
    best: tuple[FitSpace, Mixture] | None = None
    losses: list[float] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def keep(self, space: FitSpace, found: Normal | Mixture) -> None:
        self.best = space, found if isinstance(found, Mixture) else Mixture.of(found)

    def report(self, space: FitSpace, found: Normal | Mixture, elbo: float) -> None:
        """One iteration has ended."""
        if len(self.losses) >= self.most_iterations:
            self.doubts.append(
                f"The fit had not converged after n={self.most_iterations:,} iterations. Raise n."
            )
            raise Halt
        self.keep(space, found)
        self.losses.append(-elbo)
        self.ticker.update(f"iteration {len(self.losses):,}, loss {-elbo:,.2f}")
        self.watch(self)
