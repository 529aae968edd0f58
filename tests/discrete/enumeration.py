"""The judge: the joint density at every state of the discrete variables, one state at a time."""

import itertools

import numpy as np
from scipy import special, stats

from ppl_logp.problem.scheme import Assignment, scheme_of

#: Of a test that fails by chance. There are a few hundred, and their seeds are fixed.
LEVEL = 1e-5


class Enumeration:
    """`values` gives, by name, the values to try for each element: more than are possible does no harm."""

    def __init__(self, model, values, seed=0):
        self.density = density = model.to_problem().density
        self.labels = np.r_[(slice(0, 0), *(at for x, at in density.columns.items() if x.is_discrete))]
        each = [
            list(values[x.name])
            for x in density.free
            if x.is_discrete
            for _ in range(np.prod(x.shape, dtype=int))
        ]
        self.states = np.array(list(itertools.product(*each)), float).reshape(-1, len(each))
        self.point = np.random.default_rng(seed).normal(0, 0.6, density.ndim)
        self.point[self.labels] = 0
        self.points = np.tile(self.point, (len(self.states), 1))
        self.points[:, self.labels] = self.states
        joint, logps, slopes = density.value_and_grad(), [], []
        for point in self.points:
            try:
                logp, slope = joint(point)
            except IndexError:  # A model of these tests does that only in an impossible state.
                logp, slope = -np.inf, point
            logps.append(logp if logp > -np.inf else -np.inf)
            slopes.append(slope if logp > -np.inf else 0 * point)
        self.logp, self.chances = special.logsumexp(logps), special.softmax(logps)
        self.gradient = self.chances @ np.array(slopes)

    def scheme(self, marginalize=True):
        return scheme_of(self.density, Assignment(marginalize))

    def check_law(self, states):
        """These independent rows of labels follow the joint law, and none is impossible."""
        known = {row.tobytes(): k for k, row in enumerate(self.states + 0.0)}
        counts = np.bincount([known[row.tobytes()] for row in states + 0.0], minlength=len(self.states))
        assert not counts[self.chances == 0].any()
        expected, order = self.chances * len(states), np.argsort(self.chances)
        # Rare states are pooled, so that each cell expects about twenty.
        cells = np.unique(np.cumsum(expected[order]) // 20, return_inverse=True)[1]
        seen, due = (np.bincount(np.maximum(cells - 1, 0), x[order]) for x in (counts, expected))
        assert len(due) == 1 or stats.chisquare(seen, due).pvalue > LEVEL

    def check_sum(self, draws=6000):
        """The marginal density and its gradient, and the law of the labels that are drawn back."""
        scheme = self.scheme()
        marginal = scheme.marginal
        assert not len(marginal.held), marginal.routes()
        logp, gradient = scheme(self.point)
        np.testing.assert_allclose(logp, self.logp, rtol=1e-11, atol=1e-11)
        np.testing.assert_allclose(gradient, self.gradient, rtol=1e-8, atol=1e-9)
        completion, moved = marginal.completion(), scheme.divided(self.point)[0]
        rows = np.random.default_rng(1).random((draws, completion.size))
        rows[:, : len(moved)] = moved
        self.check_law(completion.on_rows(rows, len(self.point))[1][:, self.labels])

    def check_probabilities(self, marginalize=True):
        marginal, start = self.scheme(marginalize).marginal, 0
        for position, x in enumerate(self.density.free):
            if x.is_discrete and x.name in marginal.drawn:
                own = self.points[:, self.density.columns[x]]
                values = range(int(own.min()), int(own.max()) + 1)
                expected = np.einsum("s,sek->ek", self.chances, own[..., None] == np.array(values))
                found = marginal.probabilities(position, values)(self.point, expected.size)[1]
                np.testing.assert_allclose(found, expected.ravel(), atol=1e-10)
                start += 1
        assert start

    def check_sweep(self, draws=4000):
        """A sweep leaves the joint law as it is, and does move."""
        scheme, rng = self.scheme(marginalize=False), np.random.default_rng(2)
        sweep, held = scheme.marginal.sweep(), scheme.marginal.held
        before = self.points[rng.choice(len(self.points), draws, p=self.chances)]
        after, moved = before.copy(), scheme.divided(self.point)[0]
        for row in after:
            row[held] = sweep(np.append(moved, rng.random(sweep.size - len(moved))), len(held), row[held])[1]
        if len(held) < len(self.labels):
            completion = scheme.marginal.completion()
            for row in after:
                row[:] = completion(
                    np.append(moved, rng.random(completion.size - len(moved))), len(row), row[held]
                )[1]
        self.check_law(after[:, self.labels])
        assert (after != before).any(axis=0)[held].any()
