"""Drawing variables from their distributions, parents first, for many draws at once."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.inputs import as_tensor
from ppl_logp.model.entries import DeterministicEntry, Entry, Imputed, Random, Seen
from ppl_logp.model.registry import Registry
from ppl_logp.model.validation import check_shape
from ppl_logp.model.variable import new_random_variable
from ppl_logp.predictive.batches import Batch
from ppl_logp.predictive.ordering import draw_ordered, ordering_of
from ppl_logp.progress.ticker import tracked
from ppl_logp.results.memory import allocate, blocks
from ppl_logp.samplers.settings import checked_count
from ppl_logp.seeds import generator

__all__ = ["ancestry", "draw", "draw_forward"]

_WAY_OUT = "Ask for fewer variables with var_names=[...], or for fewer draws."


def _parents(registry: Registry, entry: Entry) -> list[Entry]:
    return [entry.whole] if isinstance(entry, Imputed | Seen) else registry.parents(entry)


def ancestry(registry: Registry, wanted: Sequence[Entry], given: Any = ()) -> dict[Entry, list[Entry]]:
    """`wanted` and all that computes them from `given`, in order of declaration, with their parents."""
    parents: dict[Entry, list[Entry]] = {}
    pending = list(wanted)
    while pending:
        if (entry := pending.pop()) not in parents:
            parents[entry] = [] if entry in given else _parents(registry, entry)
            pending += parents[entry]
    return {entry: parents[entry] for entry in registry.entries.values() if entry in parents}


def _generations(parents: Mapping[Entry, list[Entry]], given: Any) -> list[list[Random]]:
    """The variables to draw, in groups that depend only on earlier groups and so can share compiled code."""
    depths: dict[Entry, int] = {}
    generations: list[list[Random]] = []
    for entry, above in parents.items():
        depths[entry] = depth = max((depths[parent] for parent in above), default=0)
        if isinstance(entry, Random) and entry not in given:
            if depth == len(generations):
                generations.append([])
            generations[depth].append(entry)
            depths[entry] += 1
    return generations


def _draw(
    entry: Random, rng: np.random.Generator, values: list[np.ndarray], shape: tuple[int, ...]
) -> np.ndarray:
    if (ordering := ordering_of(entry)) is not None:
        return draw_ordered(entry, ordering, rng, values, shape)
    return entry.dist.random(rng, values, shape)


def draw_forward(
    registry: Registry,
    wanted: Sequence[Entry],
    count: int,
    rng: np.random.Generator,
    given: Mapping[Entry, np.ndarray] | None = None,
    partly_given: Mapping[Entry, np.ndarray] | None = None,
    progressbar: bool = False,
) -> dict[Entry, np.ndarray]:
    """`count` draws of `wanted`. `given` fixes some entries, as does `partly_given` except at NaN."""
    given, partly_given = given or {}, partly_given or {}
    parents = ancestry(registry, wanted, given)
    shapes = {x: given[x].shape[1:] if x in given else check_shape(registry, x) for x in parents}
    result = allocate({entry: shapes[entry] for entry in wanted}, (count,), _WAY_OUT)

    known = frozenset(entry.variable for entry in given)
    steps = []
    for generation in _generations(parents, given):
        parameters = [
            x for entry in generation if not isinstance(entry, Imputed | Seen) for x in entry.inputs
        ]
        steps.append((generation, parameters, Batch(registry, parameters, known)))
        known |= {entry.variable for entry in generation}
    finish = Batch(registry, [entry.variable for entry in wanted], known)

    for rows in tracked(blocks(count, sum(map(math.prod, shapes.values()))), progressbar):
        length = rows.stop - rows.start
        values = {entry.variable: array[rows] for entry, array in given.items()}
        for generation, parameters, batch in steps:
            arrays = dict(zip(parameters, batch(values), strict=True))
            for entry in generation:
                if isinstance(entry, Imputed | Seen):
                    drawn = values[entry.whole.variable].reshape(length, -1)[:, entry.rows]
                else:
                    drawn = _draw(entry, rng, [arrays[x] for x in entry.inputs], (length, *shapes[entry]))
                if entry in partly_given:
                    kept = partly_given[entry][rows]
                    drawn = np.where(np.isnan(kept), drawn, kept).astype(drawn.dtype)
                values[entry.variable] = drawn
        for target, array in zip(result.values(), finish(values), strict=True):
            target[rows] = array
    return result


def _as_entry(item: Any) -> Entry:
    if isinstance(item, Distribution):
        if item.needs_shape:
            raise ValueError(f"{item.label} needs a length before it can be drawn from: pass shape=")
        variable = new_random_variable(item.label, item, item.shape)
        return Random(name=item.label, variable=variable, dist=item, shape=item.shape)
    tensor = as_tensor(item, "The argument of draw")
    if hasattr(tensor.tag, "entry"):
        return tensor.tag.entry
    return DeterministicEntry(name=tensor.name or "the expression", variable=tensor.copy())


def draw(vars: Any, draws: int = 1, random_seed: Any = None) -> Any:
    """Draw from a `.dist()`, a model's variable or an expression of them, or jointly from a list of these.

    Each array has a leading axis of `draws`, unless that is 1.
    """
    draws = checked_count("draws", draws, 1)
    several = isinstance(vars, list | tuple)
    entries = {id(item): _as_entry(item) for item in (vars if several else [vars])}
    wanted = list(dict.fromkeys(entries.values()))
    drawn = draw_forward(Registry.around(wanted), wanted, draws, generator(random_seed))
    arrays = [drawn[entries[id(item)]] for item in (vars if several else [vars])]
    arrays = [x[0, ...] for x in arrays] if draws == 1 else arrays
    return arrays if several else arrays[0]
