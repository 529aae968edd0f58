"""After a fit: whether each basis could represent the length scales that were drawn."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.inputs import as_tensor
from ppl_logp.distributions.shapes import describe_tensor
from ppl_logp.gp.inputs import declared
from ppl_logp.graph.evaluation import Evaluator
from ppl_logp.graph.walk import ordered_nodes
from ppl_logp.model.entries import Random
from ppl_logp.model.registry import Registry
from ppl_logp.model.variable import ModelVariable
from ppl_logp.predictive.traces import Trace

# The rules leave some slack, so a tail beyond them does little harm.
_TOLERATED_SHARE = 0.2
_DRAWS_READ = 400


class Reach(NamedTuple):
    """One length scale, and the settings of its basis. A periodic basis has no `L`."""

    kernel: str
    scale: TensorVariable
    m: int
    resolution: float
    L: float | None = None
    margin: float = 1.0
    #: L / c, if it was given as c.
    half_range: float | None = None

    def doubt(self, draws: np.ndarray) -> str | None:
        if self.L is None:
            shortest, longest = self.resolution / (self.m - 1) if self.m > 1 else math.inf, math.inf
        else:
            shortest, longest = self.resolution * self.L / self.m, self.L / self.margin
        short, long = np.mean(draws < shortest), np.mean(draws > longest)
        if np.mean((draws < shortest) | (draws > longest)) <= _TOLERATED_SHARE:
            return None
        low, high = np.quantile(draws, [0.05, 0.95])
        faults = [f"{short:.0%} are below {shortest:.3g}"] * bool(short)
        faults += [f"{long:.0%} are above {longest:.3g}"] * bool(long)
        return (
            f"An HSGP with {self._settings(self.m, self.L)} cannot represent the length scale of its "
            f"{self.kernel} ({describe_tensor(self.scale)}), so the fit differs from the exact process's. "
            f"Of the draws, {' and '.join(faults)}. Their central 90%, {low:.3g} to {high:.3g}, need "
            f"at least {self._needed(low, high)}: fit again with those, or narrow the length scale's prior."
        )

    def _needed(self, low: float, high: float) -> str:
        if self.L is None:
            return self._settings(math.ceil(self.resolution / low) + 1, None)
        L = max(self.L, self.margin * high)
        return self._settings(max(self.m, math.ceil(self.resolution * L / low)), L)

    def _settings(self, m: int, L: float | None) -> str:
        if L is None:
            return f"m={m}"
        return f"m={m} and " + (f"L={L:.3g}" if self.half_range is None else f"c={L / self.half_range:.3g}")


def with_reaches(scales: TensorVariable, reaches: Sequence[Reach]) -> TensorVariable:
    """`scales`, marked so that a fit of any model that reads them is reviewed."""
    scales = ModelVariable.adopt(as_tensor(scales, "the scales of a basis"))
    scales.tag.reaches = list(reaches)
    return scales


def reaches_in(registry: Registry) -> list[Reach]:
    nodes = ordered_nodes([x for entry in registry.entries.values() for x in entry.inputs])
    return [reach for node in nodes for reach in getattr(node.outputs[0].tag, "reaches", ())]


def doubts_of_bases(registry: Registry, fit: Any) -> list[str]:
    """What to warn of. A length scale is passed over if the fit did not store the variables behind it."""
    if not (reaches := registry.cached("reaches", lambda: reaches_in(registry))):
        return []
    trace, doubts = Trace(registry, fit), []
    rows = np.linspace(0, trace.count - 1, min(trace.count, _DRAWS_READ)).astype(int)
    for reach in reaches if trace.count else ():
        entries = [x.tag.entry for x in declared([reach.scale]) if isinstance(x.tag.entry, Random)]
        if all(entry in trace for entry in entries):
            scale = Evaluator([x.variable for x in entries], [reach.scale])
            values = list(map(trace.values, entries))
            doubts.append(reach.doubt(np.abs([scale(*(x[row] for x in values))[0] for row in rows])))
    return list(dict.fromkeys(filter(None, doubts)))
