"""Rough draws of the prior, from which to search for modes. Nothing is compiled, and nothing fails."""

import math
from contextlib import suppress

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable

from ppl_logp.distributions import CustomDist
from ppl_logp.graph.evaluation import Evaluator, evaluate
from ppl_logp.graph.marks import reads_pairs
from ppl_logp.graph.walk import among, data_of, ordered_nodes, roots_of
from ppl_logp.model.constrained import is_constrained, sorted_for
from ppl_logp.model.entries import Free, Imputed
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import value_shapes

_DRAWS, _MOST_NUMBERS = 48, 2**20
# Larger variables are latent groups, whose place follows from the others, and are dear to draw.
_LARGEST = 128
_QUICK_OPS = ("pytensor.tensor", "pytensor.raise_op", "ppl_logp.ops")


def prior_guesses(registry: Registry) -> np.ndarray:
    """Flat unconstrained points, always the same ones. A variable that cannot be drawn quickly is NaN."""
    shapes = value_shapes(registry)
    roots = roots_of([x for entry in shapes for x in entry.reads])
    data = [data_of(x) for x in roots if isinstance(x, SharedVariable)]
    # New observations leave most priors as they are.
    earlier_shapes, earlier_data, points = registry.lasting.get("guesses", (None, None, None))
    if earlier_shapes != shapes or not all(map(_is_same, earlier_data, data)):
        points = _draw(registry, shapes)
        registry.lasting["guesses"] = shapes, data, points
    return points


def _is_same(a: object, b: object) -> bool:
    return a is b or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.array_equal(a, b))


def _draw(registry: Registry, shapes: dict[Free, tuple[int, ...]]) -> np.ndarray:
    rng, drawn, columns = np.random.default_rng(0), dict[Variable, np.ndarray](), []
    count = min(_DRAWS, 2 + _MOST_NUMBERS // (1 + sum(map(math.prod, shapes.values()))))
    for entry, shape in shapes.items():
        columns.append(np.full((count, math.prod(shape)), np.nan))
        if math.prod(shape) > _LARGEST or not _is_quick(entry):
            continue
        # An improper prior, a density with no draws or a parent that was not drawn: each has its own error.
        with suppress(Exception), np.errstate(all="ignore"):
            inputs = [_at_each(x, drawn) for x in entry.inputs]
            values = entry.dist.random(rng, inputs, (count, *registry.shape(entry)))
            drawn[entry.variable] = values = sorted_for(entry, values) if is_constrained(entry) else values
            if among(entry.bounds, drawn):
                values = _at_each(entry.unconstrain(entry.variable), drawn)
            elif entry.transform is not None:
                [values] = evaluate([entry.unconstrain(pt.constant(values))])
            columns[-1][:] = values.reshape(columns[-1].shape)
    return np.hstack(columns)


def _is_quick(entry: Free) -> bool:
    """Whether NumPy alone draws it, with no table of pairs, loop, solver or Op of the user's on the way."""
    if isinstance(entry, Imputed) or not (entry.dist.is_built_in or isinstance(entry.dist, CustomDist)):
        return False
    modules = (type(node.op).__module__ for node in ordered_nodes(entry.reads))
    return all(x.startswith(_QUICK_OPS) for x in modules) and not reads_pairs(entry.reads)


def _at_each(expression: Variable, drawn: dict[Variable, np.ndarray]) -> np.ndarray:
    """With a leading axis of draws, or of length 1."""
    if expression in drawn:
        return drawn[expression]
    compute = Evaluator(parents := among([expression], drawn), [expression])
    rows = list(zip(*(drawn[x] for x in parents), strict=True)) or [()]
    return np.array([compute(*row)[0] for row in rows])
