"""Drawing variables from their distributions, parents first, for many draws at once."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppl_logp.blas import single_threaded_blas
from ppl_logp.distributions import Distribution
from ppl_logp.distributions.derived.algebra.graphs import RandomGraph, holds_draws
from ppl_logp.distributions.derived.algebra.simulation import Simulation, inputs_of
from ppl_logp.distributions.inputs import as_tensor
from ppl_logp.distributions.shapes import Shape, static_shape
from ppl_logp.graph.walk import among
from ppl_logp.messages import refuse_options
from ppl_logp.model.constrained import draw_variable, is_constrained, propose, warn_of_parents
from ppl_logp.model.entries import DeterministicEntry, Entry, Free, Part, Random
from ppl_logp.model.prior_samplers import by_rejection
from ppl_logp.model.registry import Registry
from ppl_logp.model.validation import check_shape
from ppl_logp.model.variable import new_random
from ppl_logp.predictive.batches import Batch
from ppl_logp.predictive.forecasts import History
from ppl_logp.progress.ticker import tracked
from ppl_logp.results.memory import allocate, blocks
from ppl_logp.samplers.settings import checked_count
from ppl_logp.seeds import generator

Values = Mapping[Entry, np.ndarray]
#: Values that are kept except at NaN, or the past of a series.
PartlyGiven = Mapping[Entry, np.ndarray | History]
Noises = dict[Variable, tuple[int, ...]]
_WAY_OUT = "Ask for fewer variables with var_names=[...], or for fewer draws."


def _parents(registry: Registry, entry: Entry) -> list[Entry]:
    if isinstance(entry, Part):
        return [entry.whole]
    return [registry.by_variable[x] for x in among(entry.reads, registry.by_variable)]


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


def _from_noise(registry: Registry, entry: Random) -> tuple[Noises, Distribution] | None:
    """Standard normals, and what is left to draw given them, if compiled code does the most of a draw."""
    noises: Noises = {}

    def new_noise(shape: Shape) -> Variable:
        noise = pt.tensor(dtype="float64", shape=static_shape(shape))
        noises[noise] = registry.analysis.lengths(shape, entry.label)
        return noise

    def build() -> tuple[Noises, Distribution] | None:
        rest = entry.dist.given_noise(new_noise)
        return None if rest is None else (noises, rest)

    is_plain = not (isinstance(entry, Part) or is_constrained(entry))
    return registry.cached(("noise", entry), build) if is_plain else None


class _ForwardPass:
    """Draws `wanted`, and all between them and `given`, for any rows of the given values."""

    def __init__(
        self, registry: Registry, wanted: Sequence[Entry], given: Values, partly_given: PartlyGiven
    ) -> None:
        parents = ancestry(registry, wanted, given)
        self.wanted, self.partly_given = wanted, partly_given
        self.given = {x: given[x] for x in parents if x in given}
        self.shapes = {x: given[x].shape[1:] if x in given else check_shape(registry, x) for x in parents}
        known = frozenset(entry.variable for entry in given)
        self.steps = []
        for generation in _generations(parents, given):
            noisy = {e: found for e in generation if (found := _from_noise(registry, e))}
            noises = {z: shape for shapes, _ in noisy.values() for z, shape in shapes.items()}
            rests = {e: rest for e, (_, rest) in noisy.items()}
            drawn = [e for e in generation if not isinstance(e, Part)]
            reads = [x for e in drawn for x in (rests[e].inputs if e in rests else e.reads)]
            self.steps.append((generation, noises, rests, reads, Batch(registry, reads, known | set(noises))))
            known |= {entry.variable for entry in generation}
        self.finish = Batch(registry, [entry.variable for entry in wanted], known)

    def blocks(self, count: int) -> list[slice]:
        """Draws that each take a factorisation come in a hundred blocks, so that progress shows."""
        is_slow = self.finish.fallible or any(batch.fallible for *_, batch in self.steps)
        shapes = [*self.shapes.values(), *(x for _, noises, *_ in self.steps for x in noises.values())]
        shapes += [x.past.shape[1:] for x in self.partly_given.values() if isinstance(x, History)]
        return blocks(count, sum(map(math.prod, shapes)), least=100 if is_slow else 1)

    def __call__(
        self, rows: np.ndarray, rng: np.random.Generator, proposed: Container[Free] = ()
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The draws, and the rows in which `proposed`, drawn without their constraints, meet them."""
        values = {entry.variable: array[rows] for entry, array in self.given.items()}
        accepted = np.ones(len(rows), bool)
        for generation, noises, rests, reads, batch in self.steps:
            standard = {z: rng.standard_normal((len(rows), *shape)) for z, shape in noises.items()}
            arrays = dict(zip(reads, batch(values | standard), strict=True))
            for entry in generation:
                shape, part = (len(rows), *self.shapes[entry]), self.partly_given.get(entry)
                if isinstance(part, History):
                    drawn = part.draw(entry.dist, rng, [arrays[x] for x in entry.inputs], rows, shape)
                elif isinstance(entry, Part):
                    drawn = values[entry.whole.variable].reshape(len(rows), -1)[:, entry.rows]
                elif entry in rests:
                    drawn = rests[entry].random(rng, [arrays[x] for x in rests[entry].inputs], shape)
                elif isinstance(entry, Free) and entry in proposed:
                    drawn, reached = propose(entry, rng, [arrays[x] for x in entry.reads], shape)
                    accepted &= reached.reshape(len(rows), -1).all(axis=1)
                else:
                    drawn = draw_variable(entry, rng, [arrays[x] for x in entry.reads], shape)
                if isinstance(part, np.ndarray):
                    kept = part[rows]
                    drawn = np.where(np.isnan(kept), drawn, kept).astype(drawn.dtype)
                values[entry.variable] = drawn
            if not accepted.any():
                blanks = [np.zeros((len(rows), *self.shapes[x]), x.variable.dtype) for x in self.wanted]
                return blanks, accepted
            if not accepted.all():  # A refused value may be no valid parameter for what follows.
                usable = np.where(accepted, np.arange(len(rows)), accepted.argmax())
                values = {x: array[usable] for x, array in values.items()}
        return self.finish(values), accepted


def _with_parents(registry: Registry, forward: _ForwardPass, count: int, rng: np.random.Generator) -> Values:
    """Joint draws of the constrained variables that have parents to draw, and of those parents.

    A constraint shifts the parents' prior too, so a value that breaks it is refused along with them.
    """
    given = forward.given
    joint = [x for x in forward.shapes if is_constrained(x) and x not in given]
    if not (joint := [x for x in joint if len(_generations(ancestry(registry, [x], given), given)) > 1]):
        return {}
    members = [x for generation in _generations(ancestry(registry, joint, given), given) for x in generation]
    proposal = _ForwardPass(registry, members, given, forward.partly_given)
    arrays, pending = by_rejection(lambda rows: proposal(rows, rng, joint), count)
    if pending.any():
        warn_of_parents(joint)
    return {} if pending.any() else dict(zip(members, arrays, strict=True))


def draw_forward(
    registry: Registry,
    wanted: Sequence[Entry],
    count: int,
    rng: np.random.Generator,
    given: Values | None = None,
    partly_given: PartlyGiven | None = None,
    progressbar: bool = False,
) -> dict[Entry, np.ndarray]:
    """`count` draws of `wanted`. `given` fixes some entries, as does `partly_given` except at NaN."""
    forward = _ForwardPass(registry, wanted, given or {}, partly_given or {})
    result = allocate({entry: forward.shapes[entry] for entry in wanted}, (count,), _WAY_OUT)
    if drawn := _with_parents(registry, forward, count, rng):
        forward = _ForwardPass(registry, wanted, {**forward.given, **drawn}, forward.partly_given)
    with single_threaded_blas():
        for rows in tracked(forward.blocks(count), progressbar):
            arrays, _ = forward(np.arange(rows.start, rows.stop), rng)
            for target, array in zip(result.values(), arrays, strict=True):
                target[rows] = array
    return result


def _as_entry(item: Any) -> Entry:
    if isinstance(item, Distribution):
        if item.needs_shape:
            raise ValueError(f"{item.label} needs a length before it can be drawn from: pass shape=")
        return new_random(Random, item.label, item, item.shape)
    tensor = as_tensor(item, "The argument of draw")
    if hasattr(tensor.tag, "entry"):
        return tensor.tag.entry
    return DeterministicEntry(name=tensor.name or "the expression", variable=tensor.copy())


def _draw_each(items: Sequence[Any], draws: int, rng: np.random.Generator) -> list[np.ndarray]:
    entries = {id(item): _as_entry(item) for item in items}
    wanted = list(dict.fromkeys(entries.values()))
    drawn = draw_forward(Registry.around(wanted), wanted, draws, rng)
    return [drawn[entries[id(item)]] for item in items]


def draw(vars: Any, draws: int = 1, random_seed: Any = None, **how: Any) -> Any:
    """Draw from `vars`: a `.dist()`, a model's variable or an expression of them, or a list to draw jointly.

    Each array has a leading axis of `draws`, unless that is 1.
    """
    refuse_options(draw, how, {})
    draws = checked_count("draws", draws, 1)
    several = isinstance(vars, list | tuple)
    items, rng = vars if several else [vars], generator(random_seed)
    if any(map(holds_draws, items)):
        graph = RandomGraph()
        outputs = graph.without_shape_reads([as_tensor(item, "The argument of draw") for item in items])
        inputs = inputs_of(outputs, graph)
        arrays = Simulation(inputs, outputs)(rng, _draw_each(inputs, draws, rng), draws)
    else:
        arrays = _draw_each(items, draws, rng)
    arrays = [x[0, ...] for x in arrays] if draws == 1 else arrays
    return arrays if several else arrays[0]
