"""Random sums of the tensor IR, with each rule on and off, under the interpreter."""

import numpy as np
import pytest

from ppl_logp.compiler.reduction import RULES, reduce_data
from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.gradient import gradient
from ppl_logp.compiler.tensor.indexing import scatter, take
from ppl_logp.compiler.tensor.interpret import interpret, verify_graph
from ppl_logp.compiler.tensor.node import placeholder
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import logsumexp, sum_of
from ppl_logp.compiler.tensor.shaping import concatenate, reshape, stack
from ppl_logp.compiler.tensor.views import broadcast_to, constant, subscript, transpose

SIZE = 24


class RandomSum:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.shape = self.pick([(40,), (300,), (900,), (60, 5), (4, 90), (6, 7, 8)])
        self.q = placeholder((SIZE,))
        self.indices = [rng.integers(self.pick([2, 3, 8, 20]), size=self.some_axes()) for _ in range(3)]
        self.made = []

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def some_axes(self):
        return tuple(n if len(self.shape) == 1 or self.rng.random() < 0.7 else 1 for n in self.shape)

    def data(self):
        rng, shape = self.rng, self.some_axes()
        kinds = [
            lambda: rng.normal(size=shape),
            lambda: rng.gamma(2.0, size=shape),
            lambda: rng.poisson(1.0, shape),
            lambda: 5 + 1e-3 * rng.normal(size=shape),
            lambda: rng.choice([-1.0, 1.0], shape),
            lambda: rng.normal(size=SIZE)[self.pick(self.indices)],
        ]
        return constant(self.pick(kinds)() * 1.0)

    def condition(self):
        return (
            constant(self.rng.random(self.some_axes()) < 0.6) if self.rng.random() < 0.7 else self.leaf() > 0
        )

    def leaf(self):
        rng, q, size = self.rng, self.q, int(np.prod(self.shape))
        rows = rng.integers(self.pick([4, size]), size=size)
        kinds = [
            lambda: subscript(q, int(rng.integers(SIZE))),
            lambda: take(q, constant(self.pick(self.indices))),
            lambda: take(f.exp(subscript(q, slice(None, None, -1))), constant(self.pick(self.indices))),
            lambda: reshape(
                matmul(constant(rng.normal(size=(size, 3))[rows]), subscript(q, slice(3))), self.shape
            ),
            lambda: reshape(matmul(constant(self.sparse(size)), q), self.shape),
        ]
        return kinds[rng.choice(5, p=[0.3, 0.35, 0.15, 0.15, 0.05])]()

    def sparse(self, rows):
        """Dummies or a band, some of whose entries are missing, beside a few full columns."""
        rng, matrix = self.rng, np.zeros((rows, SIZE))
        first = rng.integers(SIZE // 2, size=rows)
        for columns in (first, first + self.pick([0, 1, SIZE // 2])):
            matrix[np.arange(rows), columns] = self.pick([1.0, rng.integers(-1, 3, rows)])
        matrix[:, : self.pick([0, 1, 2])] = rng.normal(size=(rows, 1))
        return matrix

    def linear(self):
        parts = [self.leaf() * self.data() if self.rng.random() < 0.4 else self.leaf() for _ in range(3)]
        return sum(parts[: self.pick([1, 2, 3])], self.data() if self.rng.random() < 0.4 else constant(0.0))

    def across(self, combine, depth):
        parts = stack([broadcast_to(self.expression(depth - 1), self.shape) for _ in range(3)])
        return combine(transpose(parts, [*range(1, parts.ndim), 0]), [-1])

    def in_parts(self, a, b):
        """Some rows of one expression, joined to those of another or added to them."""
        a, b = (reshape(broadcast_to(x, self.shape), (size := int(np.prod(self.shape)),)) for x in (a, b))
        cut, rows = int(self.rng.integers(1, size)), constant(self.rng.permutation(size)[: size // 2])
        joined = concatenate([subscript(a, slice(-cut, None)), subscript(b, slice(cut, None))])
        return reshape(self.pick([joined, a + scatter(f.sin(take(b, rows)), rows, size)]), self.shape)

    def responses(self):
        """Squares of something that is linear in each row's data, mixed by a matrix."""
        rows, columns = self.shape[0], int(np.prod(self.shape[1:]))
        data = constant(self.pick([0.0, 1e3]) + self.rng.normal(size=(rows, 3)))
        mixing = take(self.q, constant(self.rng.integers(SIZE, size=(3, columns))))
        mixed = matmul(data - subscript(self.q, slice(3)), mixing)
        mixed = mixed if self.rng.random() < 0.5 else transpose(matmul(transpose(mixing), transpose(data)))
        return f.square(reshape(mixed, self.shape) - self.pick([self.data, self.leaf])())

    def expression(self, depth):
        if self.made and self.rng.random() < 0.15:
            return self.pick(self.made)
        if depth <= 0:
            return self.linear()

        def inner():
            return self.expression(depth - 1)

        kinds = [
            lambda: inner() + inner(),
            lambda: inner() - inner(),
            lambda: inner() * self.data(),
            lambda: inner() * self.leaf(),
            lambda: inner() / f.exp(self.leaf()),
            lambda: (self.leaf() + abs(self.data())) * inner(),
            lambda: -0.5 * f.square((self.data() - self.linear()) / f.exp(self.leaf())),
            lambda: f.square(inner()),
            self.responses,
            lambda: self.in_parts(inner(), inner()),
            lambda: f.exp(self.linear()),
            lambda: f.softplus(f.sign(self.data()) * self.linear()),
            lambda: f.log((abs(self.data()) + 0.1) * f.exp(self.leaf())),
            lambda: f.sqrt(f.exp(self.leaf()) / (abs(self.data()) + 0.1)),
            lambda: f.log(self.leaf() + 0.7),
            lambda: select(self.condition(), inner(), inner()),
            lambda: select(self.condition(), inner(), 0.0),
            lambda: select(self.leaf() > 0, self.data(), self.data()) * inner(),
            lambda: select(self.leaf() > -0.7, inner(), -np.inf),
            lambda: select(abs(self.data()) * (self.leaf() + 0.7) >= 0, inner(), -np.inf),
            lambda: self.across(self.pick([sum_of, logsumexp]), depth - 1),
        ]
        self.made.append(self.pick(kinds)())
        return self.made[-1]


def check(seed):
    """Returns the notes of the reduction."""
    case = RandomSum(seed)
    rows = broadcast_to(case.expression(case.pick([1, 2, 3])), case.shape)
    plain = sum_of(rows, compensated=bool(seed % 2))
    reduced, notes = reduce_data(plain, [rule for rule in RULES if case.rng.random() < 0.1])
    outputs = [[density, *gradient(density, [case.q])[0]] for density in (plain, reduced)]
    verify_graph(outputs[1], "data reduction")
    for width in (0.2, 0.75):
        point = {case.q: case.rng.uniform(-width, width, SIZE)}
        (expected, slope), (value, actual) = (interpret(nodes, point) for nodes in outputs)
        if np.isfinite(expected):
            size = np.abs(interpret([rows], point)[0]).sum()
            np.testing.assert_allclose(value, expected, 0, 1e-11 * (size + 1))
            np.testing.assert_allclose(actual, slope, 0, 1e-11 * (np.abs(slope).max() + size + 1))
        else:
            assert not np.isfinite(value)
    return notes


@pytest.mark.parametrize("first", range(0, 600, 200))
def test_random_sums(first):
    text = "\n".join(note for seed in range(first, first + 200) for note in check(seed))
    assert {rule for rule in RULES if f"{rule}:" in text} == set(RULES)
