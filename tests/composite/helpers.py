"""Short ways to draw from a distribution and to differentiate its density."""

import numpy as np
import pytensor.tensor as pt
from scipy import stats

from ppl_logp.compiler import ValueGradFunction
from ppl_logp.graph.evaluation import evaluate
from tests.distributions.checks import FALSE_ALARM


def value_of(expression):
    return evaluate([pt.as_tensor(expression)])[0]


def draw(dist, count, seed=1):
    shape = tuple(int(value_of(length)) for length in dist.shape)
    return dist.random(np.random.default_rng(seed), [x[None] for x in evaluate(dist.inputs)], (count, *shape))


def value_and_gradients(build, *arrays, backend="llvm", fixed_shapes=True):
    """The sum of build(*variables) at `arrays`, and its gradient in each."""
    arrays = [np.asarray(x, float) for x in arrays]
    shapes = [[n if fixed_shapes or n == 1 else None for n in x.shape] for x in arrays]
    variables = [pt.tensor(f"x{k}", dtype="float64", shape=shape) for k, shape in enumerate(shapes)]
    compiled = ValueGradFunction(
        build(*variables).sum(), variables, [x.shape for x in arrays], backend=backend
    )
    value, flat = compiled(np.concatenate([x.ravel() for x in arrays]))
    pieces = np.split(flat, np.cumsum([x.size for x in arrays])[:-1])
    return value, [piece.reshape(x.shape) for piece, x in zip(pieces, arrays, strict=True)]


def assert_mean_is_zero(samples):
    """Each column's mean is within Monte Carlo error of zero."""
    samples = samples.reshape(len(samples), -1)
    limit = stats.norm.isf(FALSE_ALARM / 2 / samples.shape[1])
    errors = samples.std(axis=0) / np.sqrt(len(samples))
    assert np.all(np.abs(samples.mean(axis=0)) <= limit * errors + 1e-12), samples.mean(axis=0) / errors
