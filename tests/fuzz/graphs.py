"""A random graph under construction, with the value of every variable in it."""

import math

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from ppl_logp.compiler.reference import Reference

# Lengths 0 and 1, small ones, and those around each target's step of 4, 8 or 16 rows.
LENGTHS = [3, 2, 4, 1, 5, 3, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 67, 0, 1, 130]
SPECIAL = [0.0, 0.0, -0.0, 1.0, -1.0, 0.5, 2.0, np.inf, -np.inf, np.nan, 800.0, -800.0, 1e-30, 1e30]
MAX_SIZE = 1200


class Unsuitable(Exception):
    """A step does not fit the operands that it drew."""


class Draft:
    def __init__(self, random):
        self.random = random
        self.numbers = np.random.default_rng(random.randrange(2**32))
        self.has_special_values = self.chance(0.25)
        self.inputs = []
        self.values = {}
        self.results = []

    def chance(self, p):
        return self.random.randrange(100) >= 100 * (1 - p)

    def choice(self, options):
        return self.random.choice(list(options))

    def value(self, x):
        if x not in self.values:
            known = [each for each in ancestors([x], self.values) if each in self.values]
            [self.values[x]] = Reference(known, [x])(*map(self.values.get, known))
        return self.values[x]

    def shape(self, x):
        return self.value(x).shape

    def axis(self, x):
        return self.random.randrange(-x.ndim, x.ndim)

    def axes(self, x):
        return None if self.chance(0.3) else [a for a in range(x.ndim) if self.chance(0.5)] or None

    def new_shape(self, ndim):
        shape = []
        for _ in range(ndim):
            shape.append(self.choice(n for n in LENGTHS if n * math.prod(shape) <= MAX_SIZE // 3))
        self.random.shuffle(shape)
        return tuple(shape)

    def holding(self, array, role):
        """An input, a constant or a shared variable with this value."""
        static = [n if n == 1 or self.chance(0.3) else None for n in array.shape]
        if role == "constant":
            x = pt.constant(array, dtype=array.dtype.name)
        elif role == "shared":
            x = pytensor.shared(array, shape=static)
        else:
            x = pt.tensor(f"x{len(self.inputs)}", dtype=array.dtype.name, shape=static)
            self.inputs.append(x)
        self.values[x] = array
        return x

    def leaf(self, shape):
        array = np.array(self.numbers.normal(size=shape) * self.choice([1, 1, 0.1, 4]))
        if self.has_special_values and self.chance(0.6):
            pool = SPECIAL if self.chance(0.5) else SPECIAL[:7]
            array = np.where(self.numbers.random(shape) < 0.3, self.numbers.choice(pool, shape), array)
        elif self.chance(0.05):
            array = np.full(shape, self.choice(SPECIAL[:7]))
        role = self.choice(["input", "input", "input", "constant", "shared"])
        if role == "constant" and self.chance(0.3):
            array = np.asarray(self.numbers.integers(0, 4, shape)).astype(self.choice(["int64", "bool"]))
            return self.holding(array, role).astype("float64")
        return self.holding(array, role)

    def indices(self, length, shape):
        """Positions along an axis, with repeats and negative ones."""
        if not length and math.prod(shape):
            raise Unsuitable
        array = np.asarray(self.numbers.integers(-length * self.chance(0.5), max(length, 1), shape))
        if self.chance(0.2) and shape:
            array = np.sort(array)
        return self.holding(array, self.choice(["constant", "constant", "shared", "input"]))

    def operand(self, least=0, most=4):
        """A float variable: mostly the latest result, so that graphs grow deep."""
        earlier = [x for x in self.results if least <= x.ndim <= most]
        if earlier and not self.chance(0.1):
            return self.choice(earlier) if self.chance(0.25) else earlier[-1]
        return self.leaf(self.new_shape(self.choice(n for n in (1, 2, 1, 2, 0, 3) if least <= n <= most)))

    def like(self, x, broadcast=True):
        """A float variable with the shape of `x`, or one that broadcasts against it."""
        shape = self.shape(x)
        if same := [y for y in self.results if self.shape(y) == shape and self.chance(0.3)]:
            return self.choice(same)
        if broadcast and self.chance(0.5):
            kept = shape[self.random.randint(0, len(shape)) :]
            stretched = [
                self.choice([1, 1, 3]) if known == 1 else n
                for n, known in zip(kept, x.type.shape[x.ndim - len(kept) :], strict=True)
            ]
            shape = tuple(1 if self.chance(0.3) else n for n in stretched)
        return self.leaf(shape)

    def grow(self, step):
        """Add the step's result, unless it is too large or is not a valid expression."""
        try:
            x = step(self).astype("float64")
            if self.value(x).size <= MAX_SIZE:
                self.results.append(x)
        except (Unsuitable, ValueError, np.linalg.LinAlgError):
            pass


def random_graph(random, steps):
    """A draft, and the outputs to check."""
    draft = Draft(random)
    for _ in range(random.randint(2, 9)):
        draft.grow(draft.choice(steps))
    outputs = draft.results[-1:] + [x for x in draft.results[:-1] if draft.chance(0.12)]
    return draft, outputs or [draft.leaf((3,))]
