"""One call checks an expression's value and gradient against unoptimized PyTensor."""

import numpy as np
import pytensor
import pytensor.tensor as pt

from ppl_logp.compiler import ValueGradFunction, function, infer_shapes
from ppl_logp.compiler.tensor.node import Op

# Sums run in another order, and special functions differ by a few units in the last place.
RTOL, ATOL = 1e-10, 1e-11


def symbols(arrays):
    return [
        pt.tensor(f"x{k}", dtype=x.dtype.name, shape=[1 if n == 1 else None for n in x.shape])
        for k, x in enumerate(arrays)
    ]


def assert_same_values(build, *arrays, exclude=()):
    arrays = [np.asarray(x) for x in arrays]
    inputs = symbols(arrays)
    output = build(*inputs)
    compiled = function(inputs, output, exclude=exclude)
    actual, expected = compiled(*arrays), function(inputs, output, backend="pytensor")(*arrays)
    for a, b in zip(*([x] if isinstance(x, np.ndarray) else x for x in (actual, expected)), strict=True):
        np.testing.assert_allclose(a, b, RTOL, ATOL, strict=True)
    return compiled


def assert_compiles(build, *arrays, exclude=()):
    """The values and then the gradient, each by its own code. Returns the gradient's function."""
    assert_same_values(build, *[np.asarray(x, float) for x in arrays], exclude=exclude)
    return assert_same_gradient(build, *arrays, exclude=exclude)


def assert_same_gradient(build, *arrays, exclude=()):
    """A sum of the values with unequal weights, and its gradient. Returns their function."""
    arrays = [np.asarray(x, float) for x in arrays]
    inputs = symbols(arrays)
    output = build(*inputs)
    [shape] = infer_shapes([output], {x: array.shape for x, array in zip(inputs, arrays, strict=True)})
    cost = (output * np.random.default_rng(0).uniform(0.5, 1.5, shape)).sum()
    shapes, q = [x.shape for x in arrays], np.concatenate([x.ravel() for x in arrays])
    compiled = ValueGradFunction(cost, inputs, shapes, exclude=exclude)
    expected = ValueGradFunction(cost, inputs, shapes, backend="pytensor")(q)
    for _ in range(2):  # Nothing may be left over from the first call.
        for a, b in zip(compiled(q), expected, strict=True):
            np.testing.assert_allclose(a, b, RTOL, ATOL)
    return compiled


def normal(*shape, seed=1):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def kinds_of_node(base=Op):
    """The product's Ops that nothing derives from."""
    subclasses = [cls for cls in base.__subclasses__() if cls.__module__.startswith("ppl_logp.")]
    return {leaf for cls in subclasses for leaf in kinds_of_node(cls)} or {base}


def scan(*args, **kwargs):
    return pytensor.scan(*args, return_updates=False, **kwargs)
