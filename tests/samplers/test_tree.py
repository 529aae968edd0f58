"""The iterative tree against a recursive twin, which follows the points that the kernel evaluated."""

from dataclasses import dataclass

import numpy as np
import pytest

from ppl_logp.samplers import NUTS, Settings

from . import targets
from .checks import LARGEST_Z
from .engines import METRIC_KINDS, arbitrary_metric, engine_with_step, one_transition_from_each

MAX_DEPTH = 6


@dataclass
class State:
    x: np.ndarray
    velocity: np.ndarray
    energy: float


class Twin:
    def __init__(self, shapes, factor, step, frequency):
        self.shapes, self.factor, self.visited, self.diverged = shapes, factor, [], False
        angle = step * frequency
        self.kick = np.tan(angle / 2) / frequency if frequency else step / 2
        self.drift = np.sin(angle) / frequency if frequency else step

    def force(self, x):
        return self.factor.T @ (self.shapes - np.exp(x))

    def state(self, x, velocity):
        return State(x, velocity, np.exp(x).sum() - self.shapes @ x + velocity @ velocity / 2)

    def leapfrog(self, state, sign):
        velocity = state.velocity + sign * self.kick * self.force(state.x)
        x = state.x + sign * self.drift * self.factor @ velocity
        return self.state(x, velocity + sign * self.kick * self.force(x))

    def subtree(self, edge, sign, depth):
        """The new states in order, or None if they diverge or turn."""
        if depth == 0:
            self.visited.append(self.leapfrog(edge, sign))
            self.diverged = not self.visited[-1].energy - self.start.energy <= 1000
            return None if self.diverged else self.visited[-1:]
        left = self.subtree(edge, sign, depth - 1)
        right = left and self.subtree(left[-1], sign, depth - 1)
        return left + right if right and not turns(left, right) else None

    def follow(self, x, evaluated):
        """The tree's states, each one's chance of being chosen, and its depth."""
        # Reversing time and momentum together changes nothing, so the first step may be called forward.
        velocity = np.linalg.solve(self.factor, evaluated[0] - x) / self.drift - self.kick * self.force(x)
        self.start = self.state(x, velocity)
        tree, chances = [self.start], np.ones(1)
        for depth in range(MAX_DEPTH):
            forward = np.allclose(self.leapfrog(tree[-1], 1).x, evaluated[len(self.visited)], atol=1e-7)
            order = slice(None, None, 1 if forward else -1)
            old = tree[order]
            if (new := self.subtree(old[-1], order.step, depth)) is None:
                return tree, chances, depth
            weights, earlier = (np.exp([self.start.energy - s.energy for s in span]) for span in (new, old))
            jump = min(1.0, weights.sum() / earlier.sum())
            landing = weights / weights.sum() if jump else weights
            tree, chances = (old + new)[order], np.append(chances[order] * (1 - jump), landing * jump)[order]
            if turns(old, new):
                return tree, chances, depth + 1
        return tree, chances, MAX_DEPTH


def turns(left, right):
    spans = left + right, left + right[:1], left[-1:] + right
    return any(sum(s.velocity for s in span) @ span[end].velocity <= 0 for span in spans for end in (0, -1))


@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
@pytest.mark.parametrize("kind", METRIC_KINDS)
@pytest.mark.parametrize(("ndim", "step", "frequency"), [(1, 0.9, 0.0), (9, 0.45, 1.2), (3, 0.12, 0.0)])
def test_the_same_points_stops_and_choices(kind, ndim, step, frequency):
    rng, shapes = np.random.default_rng(ndim), np.linspace(0.4, 5, ndim)
    target, log = targets.logged_log_gamma(shapes, 2**MAX_DEPTH)
    engine = engine_with_step(target, Settings(step=NUTS(max_treedepth=MAX_DEPTH)), step)
    metric, factor = arbitrary_metric(kind, ndim, frequency, rng)
    engine.set_metric(metric)
    surprise, variance, depths = np.zeros(3), np.zeros(3), set()
    for x in np.log(rng.gamma(shapes, size=(300, ndim))):
        log[0] = 0
        [end], [report] = one_transition_from_each(engine, x[None])
        evaluated = log[1:].reshape(-1, ndim)[1 : int(log[0])]
        twin = Twin(shapes, factor, report["step_size"], frequency)
        tree, chances, depth = twin.follow(x, evaluated)

        np.testing.assert_allclose([state.x for state in twin.visited], evaluated, rtol=1e-6, atol=1e-7)
        assert (report["n_steps"], report["tree_depth"]) == (len(twin.visited), depth)
        assert report["diverging"] == twin.diverged
        errors = np.nan_to_num([state.energy - twin.start.energy for state in twin.visited], nan=np.inf)
        assert report["acceptance_rate"] == pytest.approx(np.exp(-np.maximum(errors, 0)).mean(), abs=1e-6)
        [chosen] = [i for i, state in enumerate(tree) if np.allclose(state.x, end, rtol=0, atol=1e-7)]
        assert chances[chosen] > 0 and report["energy"] == pytest.approx(tree[chosen].energy, abs=1e-6)
        if not twin.diverged:
            assert report["max_energy_error"] == pytest.approx(max(errors, key=abs), rel=1e-5, abs=1e-6)
        assert (report["max_energy_error"] > 1000) == twin.diverged

        distances = np.abs(np.arange(len(tree)) - [state is twin.start for state in tree].index(True))
        assert abs(report["index_in_trajectory"]) == distances[chosen]
        features = np.array([distances / len(tree), distances % 2, chances])
        surprise += features[:, chosen] - features @ chances
        variance += features**2 @ chances - (features @ chances) ** 2
        depths.add(depth)
    assert np.abs(surprise / np.sqrt(variance)).max() < LARGEST_Z
    assert len(depths) > 1
